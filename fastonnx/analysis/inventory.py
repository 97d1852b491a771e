"""Every node and tensor of a model, with its path and the name that people know it by."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from fastonnx._core.graph.constants import is_constant
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import children
from fastonnx._core.schema.domains import operator_id
from fastonnx._text import abridged
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor

_LONGEST_STEM = 400  # of a name that several tensors are named after


class PlacedNode(NamedTuple):
    """A node. `weight_bytes` counts its tensor attributes and the initializers that it reads."""

    path: str
    node: Node
    weight_bytes: int
    id: int


class PlacedTensor(NamedTuple):
    """A tensor. That of a Constant node has the name of the node's output."""

    path: str
    name: str
    tensor: Tensor


def placed_nodes(index: Index) -> Iterator[PlacedNode]:
    """Yield the nodes at every depth in file order, each before those of its subgraphs."""
    size = cache(lambda value: stored_bytes(index.weight(value)))
    for node in in_file_order(index, _outermost(index)):
        record, read = index.record(node), sum(map(size, set(index.inputs(node))))
        path = index.path(index.body(node), node)
        yield PlacedNode(path, record, read + stored_bytes(record), node)


def in_file_order(index: Index, bodies: Sequence[Body]) -> list[int]:
    """Return the nodes of some bodies at every depth, each before those of its subgraphs."""
    pending = _nodes_in(index, bodies)
    if not index.control_flow_nodes(pending):
        return pending[::-1]
    nodes = []
    while pending:
        nodes.append(node := pending.pop())
        if inner := index.subgraphs(node):
            pending += _nodes_in(index, inner)
    return nodes


def placed_bodies(index: Index) -> list[Body]:
    """Return each graph and function in file order, the main graph first."""
    bodies, pending = [], _outermost(index)[::-1]
    while pending:
        bodies.append(body := pending.pop())
        for node in reversed(index.control_flow_nodes(index.nodes(body))):
            pending += reversed(index.subgraphs(node))
    return bodies


def _outermost(index: Index) -> list[Body]:
    return [body for body in index.bodies if body.control_flow_node < 0]


def _nodes_in(index: Index, bodies: Sequence[Body]) -> list[int]:
    """Return the nodes of some bodies as a stack, with the first on top."""
    return [node for body in bodies for node in index.nodes(body)][::-1]


def placed_tensors(model: Model) -> Iterator[PlacedTensor]:
    """Yield the tensors at every depth, in file order."""
    pending: list[tuple[str, str, Record]] = [("", "", model)]
    while pending:
        path, name, record = pending.pop()
        if isinstance(record, Tensor):
            yield PlacedTensor(path[1:], name, record)
            continue
        inside = children(record, "Tensor")
        stem = abridged(name, _LONGEST_STEM) if len(inside) > 1 else name
        constant = isinstance(record, Node) and is_constant(record.domain, record.op_type)
        for step, child in reversed(inside):
            if isinstance(child, Node) and not child.attributes:
                continue
            label = stem if constant else _label(record, stem, step, child)
            pending.append((f"{path}.{step}", label, child))


def _label(parent: Record, stem: str, step: str, record: Record) -> str:
    if isinstance(record, Node):
        output = record.outputs[0] if record.outputs else ""
        constant = is_constant(record.domain, record.op_type)
        return (output or record.name) if constant else (record.name or output)
    if isinstance(record, Attribute):
        return f"{stem}.{record.name}"
    if isinstance(parent, SparseTensor):
        return f"{stem}.{step}"
    if isinstance(parent, Attribute):
        return stem + "".join(step.partition("[")[1:])
    return getattr(record, "name", "")


def operator_name(node: Node) -> str:
    """Return `op_type`, after `domain::` unless the domain is ONNX's own."""
    return operator_id(node.domain, node.op_type)


def stored_bytes(record: Record | None) -> int:
    """Return the bytes of a tensor, or of those that a record holds outside its subgraphs."""
    if record is None or isinstance(record, Graph):
        return 0
    if isinstance(record, Node) and not record.attributes:
        return 0
    if isinstance(record, Tensor):
        return record.nbytes
    return sum(stored_bytes(child) for _, child in children(record, "Tensor"))
