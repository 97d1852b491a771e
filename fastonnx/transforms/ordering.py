"""Puts nodes in an order that runs."""

from collections import ChainMap
from collections.abc import Collection
from functools import partial
from typing import TypeVar

from fastonnx._core.flow import Flow
from fastonnx._core.node import Node
from fastonnx._core.walk import replace_all
from fastonnx._faults import Fault, bounded_depth
from fastonnx._text import quote
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.transforms.names import NameMaker
from fastonnx.transforms.renaming import Renamer
from fastonnx.transforms.wording import listed
from fastonnx.writing.arguments import require_model

_Scope = TypeVar("_Scope", Graph, Function)

_CYCLE = Fault(
    Code.CYCLE,
    "no order of the nodes can run, because these values depend on themselves: {values}",
    "a graph cannot feed back; express the recurrence with Loop or Scan",
)
_DUPLICATE_VALUE = Fault(
    Code.DUPLICATE_VALUE,
    "{name} is defined twice, so it is not clear which one its readers mean",
    "give each value a name of its own",
)


def sort_nodes(model: Model) -> Model:
    """Put each node after those that it reads from, in every graph and function.

    Of the nodes that can run, the earliest in the file goes first, so a sorted model comes
    back as it is. If a value moves ahead of a subgraph that has one of the same name, the
    subgraph's gets a number added.

    Raises:
        InvalidModelError: There is a cycle, or a value is defined twice.
    """
    require_model(model)
    sort = partial(_sorted, NameMaker(model))
    return replace_all(replace_all(model, "Graph", sort), "Function", sort)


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


def run_order(flow: Flow) -> list[int]:
    """Return the indices of all nodes in an order that runs, or raise if there is none."""
    if flow.duplicate is not None:
        index, name = flow.duplicate
        raise _DUPLICATE_VALUE.error(flow.nodes[index]._site(), name=quote(name))
    order = flow.order()
    if len(order) < len(flow.nodes):
        raise _cycle_error(flow, set(range(len(flow.nodes))).difference(order))
    return order


def reads(flow: Flow, index: int) -> list[str]:
    """Return the names that a node takes as inputs or captures."""
    return [name for name in flow.nodes[index].inputs + flow.captures.get(index, ()) if name]


def _cycle_error(flow: Flow, stuck: set[int]) -> OnnxError:
    # Each stuck node waits for another, so walking back from any must come round.
    waits_for: dict[int, str] = {}
    index = min(stuck)
    while index not in waits_for:
        producers = ((name, flow.producer(name)) for name in reads(flow, index))
        waits_for[index], index = next((n, p) for n, p in producers if p is not None and p in stuck)
    values = list(waits_for.values())[list(waits_for).index(index) :]
    return _CYCLE.error(flow.nodes[index]._site(), values=listed(values[::-1]))
