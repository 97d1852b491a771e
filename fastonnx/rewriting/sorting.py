"""Puts nodes in an order that runs."""

from fastonnx._core.graph.index import Index
from fastonnx.model.model import Model, require_model
from fastonnx.rewriting.assembly import Assembly


def sort_nodes(model: Model) -> Model:
    """Put each node after those that it reads from, in every graph and function.

    Of the nodes that can run, the earliest in the file goes first, so a sorted model
    keeps its order. If a value moves ahead of a subgraph that has one of the same name, the
    subgraph's gets a number added.

    Raises:
        InvalidModelError: There is a cycle, or a value is defined twice.
    """
    require_model(model)
    index = Index(model)
    return Assembly(index).model(index.order)
