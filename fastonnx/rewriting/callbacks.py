"""Applies a caller's functions to every node, tensor or graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from typing import TYPE_CHECKING, Any

from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model

if TYPE_CHECKING:
    from numpy.typing import NDArray


def rewrite(
    model: Model,
    *,
    node: Callable[[Node], Node | Iterable[Node] | None] | None = None,
    tensor: Callable[[Tensor], Tensor | NDArray[Any]] | None = None,
    graph: Callable[[Graph], Graph] | None = None,
) -> Model:
    """Replace tensors, then nodes, then graphs, at any depth and in functions.

    Each callback sees inner records before those that hold them, and never its own results.
    What it returns unchanged is shared.

    Args:
        node: Returns a node, several, or none: an empty list or None removes the node.
        tensor: Returns a tensor or an array. One with no name takes that of the old tensor. It
            sees initializers, attributes, and the values and indices of sparse tensors.
        graph: Returns a graph.
    """
    require_model(model)
    if tensor is not None:
        model = replace_all(model, "Tensor", lambda old: _as_tensor(tensor(old), old))
    if node is not None:
        model = replace_all(model, "Node", lambda old: _as_nodes(node(old), old))
    if graph is not None:
        model = replace_all(model, "Graph", lambda old: _as_graph(graph(old)))
    return copy(model)


def _as_tensor(new: Any, old: Tensor) -> Tensor:
    if isinstance(new, Tensor):
        return new if new.name or not old.name else new.replace(name=old.name)
    if not hasattr(new, "__array__"):
        raise _wrong_result("tensor", "a Tensor or an array", new)
    return Tensor(new, old.name)


def _as_nodes(new: object, old: Node) -> Node | tuple[Node, ...]:
    if isinstance(new, Node):
        return new
    nodes = () if new is None else tuple(new) if isinstance(new, Iterable) else (new,)
    for entry in nodes:
        if not isinstance(entry, Node):
            raise _wrong_result("node", "a Node, several or None", entry)
    return old if nodes == (old,) else nodes


def _as_graph(new: object) -> Graph:
    if not isinstance(new, Graph):
        raise _wrong_result("graph", "a Graph", new)
    return new


def _wrong_result(callback: str, wanted: str, returned: object) -> TypeError:
    return TypeError(f"the {callback} callback must return {wanted}, not {type(returned).__name__}")
