"""Questions about the bodies of an index, and the path and label that messages give a node."""

from __future__ import annotations

from fastonnx._core.graph.index import Body, Index, Operator
from fastonnx._core.records.node import Node
from fastonnx._core.schema.domains import operator_id
from fastonnx._text import printable, quote


def root_of(body: Body) -> Body:
    """Return the main graph or the function that a body lies in."""
    while body.parent is not None:
        body = body.parent
    return body


def inputs_of(body: Body) -> list[int]:
    """Return the values of a body's inputs, in their order."""
    return [value for value, _ in body.inputs.values()]


def is_removed(index: Index, body: Body) -> bool:
    """Return whether an edit has removed the node that holds a body."""
    return body.control_flow_node >= 0 and index.is_removed(body.control_flow_node)


def all_operators(index: Index) -> list[Operator]:
    """Return the operators that the main graph and the functions use, at any depth."""
    roots = index.main, *index.functions.values()
    return [operator for body in roots for operator in index.operators_in(body)]


def default_opset(index: Index, otherwise: int) -> int:
    """Return the default domain's version. A graph of calls may leave it to its functions."""
    roots = index.main, *index.functions.values()
    return next((body.opsets[""] for body in roots if "" in body.opsets), otherwise)


def node_path(index: Index, node: int) -> str:
    """Return the path that diagnostics give a node."""
    return index.path(index.body(node), node)


def label(index: Index, node: int) -> str:
    """Return what messages call a node of an index."""
    return node_label(index.record(node))


def node_label(node: Node) -> str:
    """Name a node by its operator, and its own name or its output's."""
    name = node.name or next(filter(None, node.outputs), "")
    return f"{printable(operator_id(node.domain, node.op_type))} {quote(name)}"
