"""Questions about the bodies of an index, and about where a node lies among them."""

from __future__ import annotations

from fastonnx._core.graph.index import Body, Index, Operator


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


def node_path(index: Index, node: int) -> str:
    """Return the path that diagnostics give a node."""
    return index.path(index.body(node), node)
