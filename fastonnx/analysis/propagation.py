"""Carries element types forward through nodes, subgraphs and function calls. Never a shape."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain, repeat

from fastonnx._core.graph.index import Index
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.schema.domains import canonical_domain, canonical_opsets
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.types import SequenceType, TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.type_rules import (
    Types,
    outputs_of,
    tensor_of,
    unwrapped,
    without_shape,
    wrapped,
)

_CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})


def declarations(graph: Graph) -> dict[str, ValueInfo]:
    """Return the best that a graph says about each value. Weights are left to `weight_type`."""
    found: dict[str, ValueInfo] = {}
    for value in chain(graph.value_info, graph.outputs, graph.inputs):
        if value.name not in found or without_shape(value.type):
            found[value.name] = value
    return found


def weight_type(graph: Graph, name: str) -> TensorType | None:
    """Return the type of an initializer. Nodes see a sparse one as a dense tensor."""
    weight = graph.initializers.get(name) or graph.sparse_initializers.get(name)
    return None if weight is None else TensorType(weight.dtype, weight.shape)


class Scope:
    """The types of one graph's or function's values, as far as they are known."""

    def __init__(
        self, frame: _Frame, known: dict[str, Type | None], parent: Scope | None = None
    ) -> None:
        self._frame, self._known, self._parent = frame, known, parent

    @classmethod
    def of(cls, model: Model, known: dict[str, Type | None]) -> Scope:
        """Return the scope of the main graph. `run` adds to `known`, whose types have no shape."""
        return cls(_Frame(_Calls(model), model.opsets, {}), known)

    def find(self, name: str) -> Type | None:
        """Return the type of a value here or further out."""
        if name in self._known or self._parent is None:
            return self._known.get(name)
        return self._parent.find(name)

    def run(self, nodes: Iterable[Node]) -> None:
        """Type the outputs of nodes that come in an order that runs."""
        known = self._known
        for node in nodes:
            found = self._outputs(node, [self.find(name) for name in node.inputs])
            for name, result in zip(node.outputs, chain(found, repeat(None)), strict=False):
                if name and known.get(name) is None:
                    known[name] = result

    def _outputs(self, node: Node, inputs: Types) -> Types:
        frame, domain = self._frame, canonical_domain(node.domain)
        if function := frame.calls.function(node):
            return frame.calls.results(function, inputs, frame.attributes(node))
        if not domain and node.op_type in _CONTROL_FLOW:
            return self._control_flow(node, inputs)
        outputs = outputs_of(domain, node.op_type, frame.opsets.get(domain, 0))
        found = [output.type_in(node, inputs, frame.attributes) for output in outputs]
        # Only the last formal output can be variadic.
        return found + found[-1:] * (len(node.outputs) - len(found))

    def _control_flow(self, node: Node, inputs: Types) -> Types:
        values = (attribute.value for attribute in self._frame.attributes(node).values())
        graphs = [value for value in values if isinstance(value, Graph)]
        if not graphs:
            return ()
        if node.op_type == "If":
            branches = zip(*(self._subgraph(graph, ()) for graph in graphs), strict=False)
            return [next(filter(None, types), None) for types in branches]
        if node.op_type == "Loop":
            counters = tensor_of(DataType.INT64), tensor_of(DataType.BOOL)
            return self._subgraph(graphs[0], [*counters, *inputs[2:]])[1:]
        if node.op_type == "Scan":  # in opset 8, the first input is not the body's
            return self._subgraph(graphs[0], inputs[len(inputs) - len(graphs[0].inputs) :])
        elements = [unwrapped(SequenceType, given) for given in inputs]
        return [wrapped(SequenceType, made) for made in self._subgraph(graphs[0], elements)]

    def _subgraph(self, graph: Graph, inputs: Types) -> Types:
        names = (value.name for value in graph.inputs)
        known = dict(zip(names, chain(inputs, repeat(None)), strict=False))
        for name in chain(graph.initializers, graph.sparse_initializers):
            known[name] = without_shape(weight_type(graph, name))
        known |= _stated(declarations(graph).values())
        return Scope(self._frame, known, self).results(graph, [v.name for v in graph.outputs])

    def results(self, body: Graph | Function, outputs: Iterable[str]) -> Types:
        """Type all of a body that this is the scope of, and return the types of some values."""
        index = Index(body)
        self.run(index.records(index.order(index.main)))
        return [self.find(name) for name in outputs]


def _stated(values: Iterable[ValueInfo]) -> dict[str, Type | None]:
    return {value.name: known for value in values if (known := without_shape(value.type))}


class _Frame:
    """What the main graph, or one call of a function, shares with its subgraphs."""

    def __init__(
        self, calls: _Calls, opsets: Mapping[str, int], arguments: Mapping[str, Attribute]
    ) -> None:
        self.calls, self._arguments = calls, arguments
        self.opsets = canonical_opsets(opsets)

    def attributes(self, node: Node) -> dict[str, Attribute]:
        """Return a node's attributes, with each reference resolved or else left out."""
        found = {
            name: self._arguments.get(a.ref_attr_name) if a.ref_attr_name else a
            for name, a in node.attributes.items()
        }
        return {name: attribute for name, attribute in found.items() if attribute is not None}


class _Calls:
    """Types the model's functions, once for each way that one is called."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._has_functions = bool(model.functions)
        self._results: dict[object, Types] = {}
        self._running: set[Function] = set()

    def function(self, node: Node) -> Function | None:
        if not self._has_functions:
            return None
        return self._model.function(node.op_type, node.domain, node.overload)

    def results(self, function: Function, inputs: Types, given: dict[str, Attribute]) -> Types:
        key = function, tuple(inputs), frozenset(given.items())
        if key not in self._results and function not in self._running:
            known = _stated(function.value_info)
            known |= {name: t for name, t in zip(function.inputs, inputs, strict=False) if t}
            frame = _Frame(self, function.opsets, {**function.attribute_defaults, **given})
            self._running.add(function)
            self._results[key] = Scope(frame, known).results(function, function.outputs)
            self._running.remove(function)
        return self._results.get(key, ())
