"""Shows a graph's dataflow to networkx."""

from collections.abc import Iterator
from typing import Any

from fastonnx._core.graph.constants import is_constant
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._extras import require
from fastonnx.analysis.dataflow import Dataflow
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.value_info import ValueInfo

_Typed = ValueInfo | Tensor | SparseTensor
_Vertex = tuple[str, str | int]


def to_networkx(model_or_graph: Model | Graph, /) -> Any:
    """Return a `networkx.MultiDiGraph` of the inputs, initializers, nodes and outputs.

    A vertex is `("input", name)`, `("initializer", name)`, `("node", index)`, `("output", name)`,
    or `("free", name)` for a value from outside the graph. Each use of a value is an edge, and
    that includes its capture by a node's subgraphs. No weight is read.
    """
    graph = model_or_graph.graph if isinstance(model_or_graph, Model) else model_or_graph
    flow = Dataflow(graph)
    tensors: dict[str, _Typed] = {**graph.initializers, **graph.sparse_initializers}
    types = {v.name: v for v in (*graph.value_info, *graph.inputs, *graph.outputs)} | tensors
    result = require("networkx", "networkx").MultiDiGraph(name=graph.name)
    sources: dict[str, _Vertex] = {}

    def add(kind: str, name: str, tensor: _Typed | None = None) -> _Vertex:
        result.add_node((kind, name), **_described(kind, name, types.get(name), tensor))
        return kind, name

    def connect(name: str, target: _Vertex, slot: int | None) -> None:
        if name not in sources:
            sources[name] = add("free", name)
        result.add_edge(sources[name], target, value=name, slot=slot, **_type_of(types.get(name)))

    sources.update((value.name, add("input", value.name)) for value in graph.required_inputs)
    sources.update((name, add("initializer", name, tensor)) for name, tensor in tensors.items())
    for index, node in enumerate(graph.nodes):
        tensor = _constant(node)
        first = types.get(node.outputs[0]) if node.outputs else None
        facts = _described("node", node.name, tensor or first, tensor)
        facts.update(op_type=node.op_type, domain=node.domain, node=node)
        result.add_node(("node", index), **facts)
        sources.update(dict.fromkeys(node.outputs, ("node", index)))
    for index, node in enumerate(graph.nodes):
        for name, slot in _reads(node, flow):
            connect(name, ("node", index), slot)
    for slot, value in enumerate(graph.outputs):
        connect(value.name, add("output", value.name), slot)
    return result


def _described(kind: str, name: str, typed: _Typed | None, tensor: _Typed | None) -> dict[str, Any]:
    of_nodes = {"op_type": None, "domain": None, "node": None}
    return {"kind": kind, "name": name, **of_nodes, **_type_of(typed), "tensor": tensor}


def _type_of(typed: _Typed | None) -> dict[str, Any]:
    return {"dtype": typed and typed.dtype, "shape": typed and typed.shape}


def _constant(node: Node) -> Tensor | SparseTensor | None:
    constant = is_constant(node.domain, node.op_type)
    values = (attribute.value for attribute in node.attributes.values() if constant)
    return next((value for value in values if isinstance(value, Tensor | SparseTensor)), None)


def _reads(node: Node, flow: Dataflow) -> Iterator[tuple[str, int | None]]:
    yield from ((name, slot) for slot, name in enumerate(node.inputs) if name)
    yield from ((name, None) for name in flow.captures(node))
