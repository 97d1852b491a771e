"""Turns a graph index back into records, sharing each one that nothing has changed."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any, TypeVar

from fastonnx._core.graph.bodies import default_opset, is_removed
from fastonnx._core.graph.index import Body, Editor, Index
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.domains import canonical_opsets
from fastonnx._core.shapes.inferrer import declared as declared_fact
from fastonnx._faults import TOO_DEEP_TO_EDIT, Fault, bounded_depth
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS
from fastonnx.model.changing import changed, differs, renamed, with_graphs
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.stored import field_of, with_fields
from fastonnx.model.types import TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.naming import (
    IDENTITY_OF_OPTIONALS,
    Naming,
    identity_takes,
    with_renamed_mentions,
)

_Importer = TypeVar("_Importer", Model, Function)

# The fields whose names the index gives, value by value.
_INDEXED = ("input", "output", "initializer", "sparse_initializer", "value_info")

_NO_IDENTITY = Fault(
    Code.UNSUPPORTED_FEATURE,
    "output {name} needs an Identity to keep its name, and at opset {opset} that takes no {type}",
    "give the output a node of its own; Identity takes sequences of tensors from opset 14, and"
    " optionals from 16",
)


class Assembly:
    """One rendering of an index. The index stays as it is, so it can be edited further.

    Args:
        names: New names for some values.
        dropped: Nodes to leave out.
        dropped_values: Weights to leave out, and values whose declarations to leave out.
        types: Other types for the declarations of values, as inputs or in `value_info`. An entry
            of `value_info` is left out for None.
        output_types: The same for outputs, by their keys in `Body.outputs`.
    """

    def __init__(
        self,
        index: Index,
        names: Mapping[int, str] | None = None,
        *,
        dropped: Collection[int] = (),
        dropped_values: Collection[int] = (),
        types: Mapping[int, Type | None] | None = None,
        output_types: Mapping[int, Type | None] | None = None,
    ) -> None:
        self._index, self._dropped, self._dropped_values = index, dropped, dropped_values
        self._types, self._output_types = types or {}, output_types or {}
        self._ir_version = index.ir_version
        self._naming = Naming(index, names or {})
        self._orders: dict[Body, list[int]] = {}

    def model(
        self, order: Callable[[Body], list[int]] | None = None, *, ir_version: int = 0
    ) -> Model:
        """Return the model. Edited bodies get an order that runs, and all get `order` if given.

        The IR version rises to `ir_version`, and to what new weights in subgraphs need.
        """
        index = self._index
        self.require_depth()
        bodies = [body for body in index.bodies if not body.is_draft and not self._is_gone(body)]
        self._naming.settle({b: self._order(b, order) for b in bodies if order or b.is_edited})
        if _lists_weights(index.ir_version) and index.main.is_edited:
            inner = (body for body in bodies if body is not index.main)
            if any(not index.is_input(v) for body in inner for v, _ in body.weights.values()):
                ir_version = max(ir_version, WITH_FREE_INITIALIZERS)
        self._ir_version = max(index.ir_version, ir_version)
        model: Model = copy(index.root)
        tops = {body.step: body for body in bodies if body.control_flow_node < 0}
        with bounded_depth():
            steps = (self._training(tops, i, info) for i, info in enumerate(model.training_info))
            model = changed(
                model, graph=lambda _: self.body(index.main), training_info=lambda _: next(steps)
            )
            functions = [self.body(body) for body in self._functions(bodies)]
        if differs(functions, model.functions):
            model = model.replace(functions=functions)
        if self._ir_version != index.ir_version:
            model = model.replace(ir_version=self._ir_version)
        model = _importing(model, index.main.opsets)
        return _importing(model, {"": self._identity_opset}) if self._naming.copies else model

    def require_depth(self) -> None:
        """Raise if subgraphs nest deeper than an edit can follow."""
        if max(body.depth for body in self._index.bodies) > sys.getrecursionlimit():
            raise TOO_DEEP_TO_EDIT.error()

    def draft(self, body: Body) -> Graph:
        """Return a graph that no node holds yet."""
        self._finish([body])
        with bounded_depth():
            graph: Graph = self.body(body)
        return graph

    def current(self, node: int) -> Node:
        """Return one node, with its edited subgraphs in an order that runs."""
        self._finish(list(self._index.subgraphs(node)))
        with bounded_depth():
            return self.node(node)

    def piece(self, nodes: list[int], inputs: Collection[int]) -> list[Node]:
        """Return some nodes of the main graph, for a graph that has these values as inputs."""
        self._naming.settle_piece(nodes, inputs)
        with bounded_depth():
            return self._records(nodes)

    def name(self, value: int) -> str:
        """Return the name that a value has here."""
        return self._naming.name(value)

    def node(self, node: int) -> Node:
        """Return a node with its subgraphs."""
        index = self._index
        record = index.record(node)
        if node in self._naming.stale:
            new = partial(self._naming.new_name, index.body(node))
            record = with_renamed_mentions(record, index.operator(node), new)
            for field, values in ("input", index.inputs(node)), ("output", index.outputs(node)):
                if not self._naming.names.keys().isdisjoint(values):
                    record = with_fields(record, {field: tuple(map(self.name, values))})
        if held := index.subgraphs(node):
            record = with_graphs(record, [self.body(body) for body in held])
        return record

    def body(self, body: Body) -> Any:
        """Return a graph or function."""
        index, record = self._index, body.record
        is_retyped = self._types or self._output_types or self._ir_version != index.ir_version
        if not (
            self._naming.names
            or self._orders
            or body.is_edited
            or self._dropped_values
            or is_retyped
        ):
            return record
        if body in self._orders or body.is_edited:
            nodes = self._records(self._orders[body] if body in self._orders else index.nodes(body))
        else:  # the cost follows the nodes that change
            nodes = list(record.nodes)
            for node in self._naming.to_rebuild[body]:
                nodes[index.position(node)] = self.node(node)
        outputs, copies = [], {}
        for node, value in zip(body.outputs, index.results(body), strict=True):
            name = self._naming.copies.get(node) or self.name(value)
            outputs.append(_named(_typed(body.outputs[node], self._output_types, node), name))
            if name != self.name(value):
                self._require_identity(body, body.outputs[node])
                copies[name] = Node("Identity", [self.name(value)], [name])
        nodes += copies.values()
        gone = self._dropped_values
        lists: dict[str, list[Any]] = {"node": nodes, "input": self._inputs(body)}
        lists["output"] = outputs
        if not body.is_function:
            lists["initializer"], lists["sparse_initializer"] = [], []
            for value, tensor in body.weights.values():
                if value not in gone and (not value or index.weight(value) is not None):
                    field = "initializer" if isinstance(tensor, Tensor) else "sparse_initializer"
                    lists[field].append(_named(tensor, self.name(value)))
        if self._prunes(body) or self._naming.names:
            lists["value_info"] = self._value_info(body)
        if self._prunes(body) and not body.is_function:
            record = self._with_current_annotations(body, record)
        if self._naming.names:
            record = renamed(record, partial(self._naming.new_name, body), skip=_INDEXED)
        edits = {}
        for field, entries in lists.items():
            old = field_of(record, field)
            names_only = body.is_function and field in ("input", "output")
            if tuple(entries) != old if names_only else differs(entries, old):
                edits[field] = tuple(entries)
        if body.is_function:
            record = self._with_defaults(body, record)
            if body.is_edited:
                used = {operator.domain for operator in index.operators_in(body)}
                used |= {""} if self._naming.copies or not used else set()
                record = _importing(record, {d: body.opsets.get(d) for d in sorted(used)})
                if self._naming.copies:
                    record = _importing(record, {"": self._identity_opset})
        return with_fields(record, edits)

    @cached_property
    def _identity_opset(self) -> int:
        """The version to import for an Identity, where the default domain is not imported."""
        return default_opset(self._index, IDENTITY_OF_OPTIONALS)

    def _require_identity(self, body: Body, output: ValueInfo | None) -> None:
        opset = body.opsets.get("") or self._identity_opset
        if output is not None and not identity_takes(declared_fact(output.type), opset):
            raise _NO_IDENTITY.error(name=quote(output.name), opset=opset, type=output.type)

    def _finish(self, bodies: list[Body]) -> None:
        """Settle the order and the outputs of some subgraphs, and of those in them."""
        index = self._index
        for body in bodies:
            if body.is_edited:
                self._naming.settle_copies(body)
                for node in index.control_flow_nodes(self._order(body, None)):
                    bodies += index.subgraphs(node)

    def _order(self, body: Body, order: Callable[[Body], list[int]] | None) -> list[int]:
        nodes = (order or self._index.order_on_demand)(body)
        if self._dropped:
            nodes = [node for node in nodes if node not in self._dropped]
        self._orders[body] = nodes
        return nodes

    def _functions(self, bodies: list[Body]) -> list[Body]:
        """Return the source's functions, with those that were added after or in place of them."""
        functions = [body for body in bodies if body.is_function]
        count = len(self._index.root.functions)
        added = {_identity(body): body for body in functions[count:]}
        return [added.pop(_identity(body), body) for body in functions[:count]] + list(
            added.values()
        )

    def _inputs(self, body: Body) -> list[Any]:
        index, gone = self._index, self._dropped_values
        # Up to IR 3 the weights are inputs too. After it, that would make them overridable.
        is_old = body is index.main and _lists_weights(index.ir_version)
        unlisted = is_old and not _lists_weights(self._ir_version)
        inputs = [
            _named(_typed(info, self._types, value), self.name(value))
            for value, info in body.inputs.values()
            if not (unlisted or value in gone) or index.weight(value) is None
        ]
        if is_old and not unlisted and body.is_edited:
            inputs += [
                ValueInfo(self.name(value), TensorType(tensor.dtype, tensor.shape))
                for value, tensor in body.weights.values()
                if value not in gone and not index.is_input(value)
            ]
        return inputs

    @cached_property
    def _declared(self) -> Mapping[Body, list[ValueInfo]]:
        index, by_body = self._index, defaultdict(list)
        declared = index.declared if isinstance(index, Editor) else {}
        returned = set(index.results(index.main)) if declared else ()
        for value, info in declared.items():
            if value not in returned:
                by_body[index.owner(value)].append(_named(info, index.name(value)))
        return by_body

    def _records(self, nodes: list[int]) -> list[Node]:
        index = self._index
        records = index.records(nodes)
        special = self._naming.stale.intersection(nodes) if self._naming.stale else set()
        special.update(index.control_flow_nodes(nodes))
        if len(special) > 8:
            return [
                self.node(n) if n in special else r for n, r in zip(nodes, records, strict=True)
            ]
        for node in special:
            records[nodes.index(node)] = self.node(node)
        return records

    def _is_gone(self, body: Body) -> bool:
        return is_removed(self._index, body) or body.control_flow_node in self._dropped

    def _prunes(self, body: Body) -> bool:
        """Return whether a body's declarations and annotations of removed values must go."""
        return bool(body.is_edited or self._dropped_values or self._types)

    def _is_kept(self, value: int) -> bool:
        return not value or (self._index.is_defined(value) and value not in self._dropped_values)

    def _value_info(self, body: Body) -> list[ValueInfo]:
        index, types, names = self._index, self._types, self._naming.names
        infos = (*body.record.value_info, *(self._declared.get(body, ()) if body.is_edited else ()))
        values = index.described(body, infos)
        gone = set(filterfalse(self._is_kept, values) if self._prunes(body) else ())
        kept = []
        for value, info in zip(values, infos, strict=True):
            if value not in gone and types.get(value, info) is not None:
                typed = info.replace(type=types[value]) if value in types else info
                kept.append(_named(typed, names[value]) if value in names else typed)
        return kept

    def _with_current_annotations(self, body: Body, graph: Graph) -> Graph:
        notes = graph.quantization_annotations
        kept = [note for note in notes if self._is_kept(self._index.find(body, note.tensor_name))]
        return graph if len(kept) == len(notes) else graph.replace(quantization_annotations=kept)

    def _with_defaults(self, function: Body, record: Any) -> Any:
        """Put in the graphs that are the defaults of a function's attributes."""
        bodies, following = self._index.bodies, function.id + 1

        def current(graph: Graph) -> Any:
            nonlocal following
            if following == len(bodies) or not bodies[following].step.startswith(
                f"{function.step}."
            ):
                return graph  # given after the function was indexed
            following += 1
            return self.body(bodies[following - 1])

        return changed(record, attribute_proto=partial(changed, g=current, graphs=current))

    def _training(self, tops: Mapping[str, Body], position: int, info: Any) -> Any:
        prefix = f"training_info[{position}]."
        scope = tops.get(f"{prefix}algorithm", self._index.main)
        return changed(
            renamed(info, partial(self._naming.new_name, scope)),
            initialization=lambda _: self.body(tops[f"{prefix}initialization"]),
            algorithm=lambda _: self.body(scope),
        )


def _lists_weights(ir_version: int) -> bool:
    return 0 < ir_version < WITH_FREE_INITIALIZERS


def _identity(function: Body) -> tuple[str, str, str]:
    return function.record.domain, function.record.name, function.record.overload


def _importing(record: _Importer, opsets: Mapping[str, int | None]) -> _Importer:
    """Return a model or function that imports these domains too."""
    own = canonical_opsets(record.opsets)
    more = {domain: version for domain, version in opsets.items() if version and domain not in own}
    return record.replace(opsets={**record.opsets, **more}) if more else record


def _typed(info: Any, types: Mapping[int, Type | None], key: int) -> Any:
    return info.replace(type=types[key]) if info is not None and key in types else info


def _named(record: Any, name: str) -> Any:
    """Return a declaration or weight under a name; or just the name, as a function lists it."""
    if record is None:
        return name
    return record if record.name == name else record.replace(name=name)
