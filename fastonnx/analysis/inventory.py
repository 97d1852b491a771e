"""Every node and tensor of a model, with its path and the name that people know it by."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.domains import operator_id
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model

_CHILDREN = {
    "Model": ("graph", "training_info", "functions"),
    "TrainingInfo": ("initialization", "algorithm"),
    "Function": ("node", "attribute_proto"),
    "Graph": ("node", "initializer", "sparse_initializer"),
    "Node": ("attribute",),
    "Attribute": ("t", "g", "tensors", "graphs", "sparse_tensor", "sparse_tensors"),
    "SparseTensor": ("values", "indices"),
    "Tensor": (),
}


class PlacedNode(NamedTuple):
    """A node. `weight_bytes` counts its tensor attributes and the initializers that it reads."""

    path: str
    node: Node
    weight_bytes: int


class PlacedTensor(NamedTuple):
    """A tensor. That of a Constant node has the name of the node's output."""

    path: str
    name: str
    tensor: Tensor


class _Scope(NamedTuple):
    sizes: Mapping[str, int]
    outer: "_Scope | None"


def placed_nodes(model: Model) -> Iterator[PlacedNode]:
    """Yield the nodes at every depth in file order, each before those of its subgraphs."""
    for path, record, scope, _ in _walk(model):
        if isinstance(record, Node):
            read = sum(_size_in(scope, name) for name in set(record.inputs))
            yield PlacedNode(path, record, read + attribute_bytes(record))


def placed_tensors(model: Model) -> Iterator[PlacedTensor]:
    """Yield the tensors at every depth, in file order."""
    for path, record, _, label in _walk(model):
        if isinstance(record, Tensor):
            yield PlacedTensor(path, label, record)


def placed_bodies(model: Model) -> Iterator[tuple[str, Graph | Function]]:
    """Yield the path of each graph and function with it, the main graph first."""
    for path, record, _, _ in _walk(model):
        if isinstance(record, Graph | Function):
            yield path, record


def operator_name(node: Node) -> str:
    """Return `op_type`, after `domain::` unless the domain is ONNX's own."""
    return operator_id(node.domain, node.op_type)


def initializer_sizes(graph: Graph) -> dict[str, int]:
    """Return the stored bytes of each initializer, dense or sparse."""
    stored = {**graph.initializers, **graph.sparse_initializers}
    return {name: _stored_bytes(tensor) for name, tensor in stored.items()}


def attribute_bytes(node: Node) -> int:
    """Return the bytes of the tensors that a node's attributes hold, outside subgraphs."""
    return sum(map(_stored_bytes, node._get("attribute")))


def _stored_bytes(record: Record) -> int:
    if isinstance(record, Tensor):
        return record.nbytes
    return sum(_stored_bytes(c) for _, c in _children(record) if not isinstance(c, Graph))


def _size_in(scope: _Scope | None, name: str) -> int:
    while scope is not None and name not in scope.sizes:
        scope = scope.outer
    return scope.sizes[name] if scope else 0


def _children(record: Record) -> Iterator[tuple[str, Record]]:
    for field in _CHILDREN[record._message]:
        value = record._get(field)
        if isinstance(value, tuple):
            yield from ((f"{field}[{i}]", child) for i, child in enumerate(value))
        elif value is not None:
            yield field, value


def _walk(model: Model) -> Iterator[tuple[str, Record, _Scope | None, str]]:
    """Yield each record with its path, the initializers in scope, and its label."""
    levels: list[tuple[str, Iterator[tuple[str, Record]], _Scope | None, Record, str]]
    levels = [("", _children(model), None, model, "")]
    while levels:
        prefix, children, scope, parent, parent_label = levels[-1]
        step, record = next(children, ("", None))
        if record is None:
            levels.pop()
            continue
        if isinstance(record, Graph):
            inputs = dict.fromkeys((value.name for value in record.inputs), 0)
            scope = _Scope(inputs | initializer_sizes(record), scope)
        label = _label(record, step, parent, parent_label)
        yield prefix + step, record, scope, label
        levels.append((f"{prefix}{step}.", _children(record), scope, record, label))


def _label(record: Any, step: str, parent: Record, parent_label: str) -> str:
    name: str = getattr(record, "name", "")
    if isinstance(record, Node):
        output = record.outputs[0] if record.outputs else ""
        return (output or name) if record.op_type == "Constant" else (name or output)
    if record._message == "Attribute":
        constant = isinstance(parent, Node) and parent.op_type == "Constant"
        return parent_label if constant else f"{parent_label}.{name}"
    if parent._message == "SparseTensor":
        return f"{parent_label}.{step}"
    if parent._message == "Attribute":
        return parent_label + "".join(step.partition("[")[1:])
    return name
