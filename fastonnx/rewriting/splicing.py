"""Copies the nodes of one body into another, under names that are new there."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from fastonnx._core.graph.bodies import inputs_of
from fastonnx._core.graph.calls import Arguments
from fastonnx._core.graph.index import Body, Editor, Index
from fastonnx._core.records.attribute import Attribute
from fastonnx._faults import bounded_depth
from fastonnx.model.changing import renamed, with_graphs
from fastonnx.model.function import Function
from fastonnx.model.stored import with_fields
from fastonnx.rewriting.constants import add_constant
from fastonnx.rewriting.naming import with_renamed_mentions

_CONTENTS = ("input", "output", "node", "value_info")
_GRAPH_CONTENTS = (*_CONTENTS, "initializer", "sparse_initializer", "quantization_annotation")


def splice(
    editor: Editor,
    target: Body,
    source: Index,
    body: Body,
    given: Mapping[int, int],
    *,
    arguments: Arguments | None = None,
    functions: Mapping[Body, str] | None = None,
) -> list[int]:
    """Add a body's nodes and weights to `target`, and return the values of its outputs there.

    The body stays as it is. `source` may be the editor itself, and what the body captures is then
    read as it is. Domains are imported as needed; that the opsets agree is the caller's to see.

    Args:
        given: For inputs of the body, the editor's values; 0 for an omitted one. An input that is
            left out is omitted too, unless it has an initializer.
        arguments: The attributes of a call, to put in the place of references. A function's own
            declarations are then left behind, as they need not hold for this call.
        functions: Other names by which to call functions of the source.
    """
    copier = _BodyCopier(editor, source, arguments, functions or {}, keeps_names=False)
    inputs = (value for value, _ in body.inputs.values() if source.weight(value) is None)
    copier.values |= {**dict.fromkeys(inputs, 0), **given}
    with bounded_depth():
        copier.contents(body, target)
    return [copier.value(value) for value in source.results(body)]


def copy_function(editor: Editor, source: Index, body: Body, functions: Mapping[Body, str]) -> None:
    """Add another model's function, at the editor's opsets. It and its callees may be renamed."""
    record = with_fields(body.record, dict.fromkeys(_CONTENTS, ()))
    function: Function = record.replace(name=functions.get(body, record.name), opsets={})
    with bounded_depth():
        copier = _BodyCopier(editor, source, None, functions, keeps_names=True)
        copier.whole(body, editor.add_function(function))


class _BodyCopier:
    def __init__(
        self,
        editor: Editor,
        source: Index,
        arguments: Arguments | None,
        functions: Mapping[Body, str],
        *,
        keeps_names: bool,
    ) -> None:
        self._editor, self._source, self._keeps_names = editor, source, keeps_names
        self._arguments, self._functions = arguments, functions
        self._names: dict[int, str] = {}
        self.values = {0: 0}

    def value(self, value: int) -> int:
        if value in self.values or self._source is self._editor:
            return self.values.get(value, value)
        raise ValueError(f"{self._source.name(value)!r} is read, but nothing defines it")

    def whole(self, body: Body, target: Body) -> None:
        """Fill an empty body."""
        editor, source = self._editor, self._source
        for value, info in body.inputs.values():
            name = self._name(value)
            self.values[value] = editor.add_input(target, name, info and info.replace(name=name))
        self.contents(body, target, own_inputs=True)
        for (node, info), value in zip(body.outputs.items(), source.results(body), strict=True):
            output = editor.add_output(target, self.value(value), info)
            is_rewired = isinstance(source, Editor) and node in source.rewired
            if is_rewired or editor.owner(self.value(value)) is not target:
                editor.rewired.add(output)

    def contents(self, body: Body, target: Body, *, own_inputs: bool = False) -> None:
        editor, source = self._editor, self._source
        given = set() if own_inputs else set(inputs_of(body))
        for value, tensor in body.weights.values():
            if value not in given or value not in self.values:
                self.values[value] = self._weight(target, self._name(value), tensor)
        for node in source.order_on_demand(body):
            self._node(node, body, target)
        for info in body.record.value_info if self._arguments is None else ():
            if (value := source.find(body, info.name)) in self._names:
                editor.declared[self.values[value]] = info
        notes = () if body.is_function else body.record.quantization_annotations
        if notes and not target.is_function:
            record = with_fields(body.record, dict.fromkeys(_GRAPH_CONTENTS, ()))
            record = record.replace(quantization_annotations=notes)
            notes = renamed(record, partial(self._new_name, body)).quantization_annotations
            notes = (*target.record.quantization_annotations, *notes)
            editor.set_record(target, target.record.replace(quantization_annotations=notes))

    def _weight(self, target: Body, name: str, tensor: Any) -> int:
        editor = self._editor
        if not target.is_function:
            return editor.add_weight(target, name, tensor)
        return add_constant(editor, target, name, tensor)

    def _node(self, node: int, body: Body, target: Body) -> None:
        editor, source = self._editor, self._source
        record, operator = source.record(node), source.operator(node)
        inputs = [self.value(value) for value in source.inputs(node)]
        edits: dict[str, Any] = {
            "input": tuple(editor.names(inputs)),
            "output": tuple(map(self._name, source.outputs(node))),
            "name": editor.fresh_node_name(target, record.name) or None,
        }
        if operator.callee and operator.callee in self._functions:
            edits["op_type"] = self._functions[operator.callee]
        record = with_renamed_mentions(record, operator, partial(self._new_name, body))
        # A subgraph goes in empty and is then filled by numbers, which no other name can hide.
        shells: dict[int, Body] = {}
        if held := source.subgraphs(node):
            empty = [
                with_fields(inner.record, dict.fromkeys(_GRAPH_CONTENTS, ())) for inner in held
            ]
            shells = dict(zip(map(id, empty), held, strict=True))
            record = with_graphs(record, empty)
        if self._arguments is not None and source.has_references(node):
            bound = (_bound(own, self._arguments) for own in record.attributes.values())
            edits["attribute"] = tuple(filter(None, bound))
        if operator.opset:
            editor.add_opset(operator.domain, operator.opset)
        added = editor.add_node(target, with_fields(record, edits), inputs)
        self.values.update(zip(source.outputs(node), editor.outputs(added), strict=True))
        for inner in editor.subgraphs(added):
            if id(inner.record) in shells:
                if operator.domain:
                    self._keep_interface(shells[id(inner.record)], target)
                self.whole(shells[id(inner.record)], inner)

    def _keep_interface(self, body: Body, around: Body) -> None:
        """BeamSearch and its kin go by the names of their graphs' inputs and outputs."""
        editor, source = self._editor, self._source
        for value in *inputs_of(body), *source.results(body):
            name = source.name(value)
            is_free = source.is_input(value) or not editor.find(around, name)
            if is_free and source.owner(value) is body:
                self._names[value] = name
                editor.reserve(name)

    def _name(self, value: int) -> str:
        """Return the name of a value's copy."""
        if value and value not in self._names:
            name = self._source.name(value)
            is_free = self._keeps_names or not self._editor.is_used(name)
            self._names[value] = name if is_free else self._editor.fresh(name)
            self._editor.reserve(self._names[value])
        return self._names.get(value, "")

    def _new_name(self, body: Body, name: str) -> str:
        value = self._source.find(body, name)
        if value and value in self.values:
            return self._editor.name(self.values[value])
        return self._names.get(value, name)


def _bound(own: Attribute, arguments: Arguments) -> Attribute | None:
    if not own.ref_attr_name:
        return own
    given = arguments.get(own.ref_attr_name)
    return given and given.replace(name=own.name)
