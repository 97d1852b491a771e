"""Looks up the names that a caller gives, and makes up new ones."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from fastonnx._core.graph.flow import Flow, subgraphs
from fastonnx._core.records.walk import find_all
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model

_UNKNOWN_VALUE = Fault(Code.UNKNOWN_NAME, "the graph has no value named {name}", "{hint}")
_NESTED_VALUE = Fault(
    Code.UNKNOWN_NAME,
    "{name} cannot be reached from the main graph: it is defined inside {holder}",
    "use an input or output of the node that holds or calls it",
)

_MOST_COMPARED = 5_000


def defined_names(graph: Graph) -> Iterator[str]:
    """Yield the names that a graph itself gives a value."""
    yield from (value.name for value in graph.inputs)
    yield from graph.initializers
    yield from graph.sparse_initializers
    yield from (name for node in graph.nodes for name in node.outputs if name)


def known_values(model: Model, flow: Flow, names: str | Iterable[str]) -> list[str]:
    """Return each name once, or raise for the first that is no value of the main graph."""
    found = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in found:
        if not isinstance(name, str):
            raise TypeError(f"a value is given by its name, not by a {type(name).__name__}")
        if not flow.defines(name):
            raise _unknown_value(model, name)
    return found


def _unknown_value(model: Model, name: str) -> OnnxError:
    for node in model.all_nodes():
        for graph in subgraphs(node):
            if name in defined_names(graph):
                owner = f"{quote(node.op_type)} node {quote(node.name)}"
                holder = f"subgraph {quote(graph.name)} of {owner}"
                site = graph._site()._replace(name="")
                return _NESTED_VALUE.error(site, name=quote(name), holder=holder)
    for function in model.functions:
        if Flow(function).defines(name):
            holder = f"function {quote(function.name)}"
            site = function._site()._replace(name="")
            return _NESTED_VALUE.error(site, name=quote(name), holder=holder)
    return _UNKNOWN_VALUE.error(name=quote(name), hint=_suggestion(model.graph, name))


def _suggestion(graph: Graph, name: str) -> str:
    from difflib import get_close_matches

    for node in graph.nodes:
        if name and node.name == name:
            return f"that is the name of a node, whose outputs are {listed(node.outputs)}"
    # difflib is slow on many or long names.
    short = (other for other in defined_names(graph) if len(other) <= 200)
    if close := get_close_matches(name, list(islice(short, _MOST_COMPARED)), 3, cutoff=0.8):
        return f"similar names are {listed(close)}"
    return "`fastonnx nodes` lists the values that each node reads and makes"


class NameMaker:
    """Makes names that no scope of a model defines."""

    def __init__(self, model: Model, reserved: Iterable[str] = ()) -> None:
        self._model, self._reserved = model, reserved
        self._counts: dict[str, int] = {}

    @cached_property
    def _taken(self) -> set[str]:
        graphs = find_all(self._model, "Graph")
        taken = {*self._reserved, *(name for graph in graphs for name in defined_names(graph))}
        for function in self._model.functions:
            taken.update(function.inputs, *(node.outputs for node in function.nodes))
        return taken

    def like(self, stem: str) -> str:
        """Return the stem with the first number that makes it new."""
        while True:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            if (name := f"{stem}_{count}") not in self._taken:
                self._taken.add(name)
                return name
