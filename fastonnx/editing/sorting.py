"""Puts nodes in an order that runs."""

from collections import ChainMap
from collections.abc import Collection
from copy import copy
from functools import partial
from typing import TypeVar

from fastonnx._core.graph.flow import Flow
from fastonnx._core.records.node import Node
from fastonnx._core.records.walk import replace_all
from fastonnx._faults import bounded_depth
from fastonnx.analysis.names import NameMaker
from fastonnx.analysis.ordering import run_order
from fastonnx.editing.renaming import Renamer
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model, require_model

_Scope = TypeVar("_Scope", Graph, Function)


def sort_nodes(model: Model) -> Model:
    """Put each node after those that it reads from, in every graph and function.

    Of the nodes that can run, the earliest in the file goes first, so a sorted model
    keeps its order. If a value moves ahead of a subgraph that has one of the same name, the
    subgraph's gets a number added.

    Raises:
        InvalidModelError: There is a cycle, or a value is defined twice.
    """
    require_model(model)
    sort = partial(_sorted, NameMaker(model))
    return copy(replace_all(replace_all(model, "Graph", sort), "Function", sort))


def _sorted(maker: NameMaker, scope: _Scope) -> _Scope:
    flow = Flow(scope)
    nodes = tuple(arranged(flow, run_order(flow), maker))
    return scope if nodes == flow.nodes else scope._edit({"node": nodes})


def arranged(
    flow: Flow, indices: list[int], maker: NameMaker, inputs: Collection[str] = ()
) -> list[Node]:
    """Return these nodes, with no subgraph defining a name that has newly come into its view.

    A subgraph may use the name of a value that is made after its node. That value can move
    ahead of the node, or become one of `inputs`.
    """
    nodes = list(map(flow.nodes.__getitem__, indices))
    if not flow.captures or not (inputs or indices != sorted(indices)):
        return nodes
    placed: set[int] = set()

    def clashes(holder: int, name: str) -> bool:
        producer = flow.producer(name)
        return name in inputs or (producer in placed and producer > holder)

    for position, index in enumerate(indices):
        if index in flow.captures:
            renamer = Renamer(partial(clashes, index), maker)
            with bounded_depth():
                nodes[position] = renamer.node(ChainMap(), nodes[position])
        placed.add(index)
    return nodes
