"""Ready ways to label nodes for `partition`."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from operator import index as as_index
from typing import TypeVar

from fastonnx._core.graph.calls import CallGraph
from fastonnx._core.graph.index import Body, Index, needed_in, static_nodes
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import quote
from fastonnx.analysis.shape_nodes import shape_nodes
from fastonnx.model.model import Model, require_model
from fastonnx.transforms.cutting.holdings import held_for

_Label = TypeVar("_Label")
_Held = Tensor | Body
"""What a part holds as a whole: a tensor, or a function."""


def assign_by_device(model: Model) -> Callable[[Node], str]:
    """Label `Dataflow.shape_nodes` as `"host"`, and all other nodes as `"device"`."""
    require_model(model)
    index = Index(model.graph)
    host = shape_nodes(index, index.order(index.main))
    return assignment(index, dict.fromkeys(host, "host"), "device")


def assign_by_weight(model: Model, max_bytes: int) -> Callable[[Node], int]:
    """Label nodes 0, 1, 2, ... in running order, with up to `max_bytes` of tensors a label.

    Initializers count, and so do tensors in attributes, subgraphs and called functions. A node
    whose own tensors pass the budget shares its label with no other that has any.
    """
    require_model(model)
    if as_index(max_bytes) < 1:
        raise ValueError(f"max_bytes must be at least 1, not {max_bytes}")
    index = Index(model)
    live = needed_in(index, index.main, index.results(index.main))
    pipeline = _Pipeline(index, max_bytes)
    labels: dict[int, int] = {}
    for step in _steps(index, live):
        held = {node: held_for(index, node) for node in step}
        if len(step) > 1:
            pipeline.add(set().union(*held.values()), if_it_fits=True)
        for node, own in held.items():
            labels[node] = pipeline.add(own)
    return assignment(index, labels, 0)


def assignment(
    index: Index, labels: Mapping[int, _Label], otherwise: _Label
) -> Callable[[Node], _Label]:
    """Return an `assign` that knows a node by what it makes, so that it fits a copy as well."""

    def assign(node: Node) -> _Label:
        made = next(filter(None, node.outputs), "")
        producer = index.producer(index.find(index.main, made))
        if producer is not None:
            return labels.get(producer, otherwise)
        if made and made not in inner_names():
            raise ValueError(
                f"these labels are for another model, in which no node makes {quote(made)}; "
                "make the assignment from the model that is to be split"
            )
        return otherwise

    @cache
    def inner_names() -> set[str]:
        return {name for body in index.bodies[1:] for name in index.names(index.defined(body))}

    return assign


class _Pipeline:
    """Fills one stage after another."""

    def __init__(self, index: Index, budget: int) -> None:
        self._budget, self._stage, self._used = budget, 0, 0
        self._held: set[_Held] = set()
        self._calls = CallGraph(index)
        self._function_bytes = cache(lambda f: sum(t.nbytes for t in f.record.all_tensors()))
        self._called_bytes = cache(lambda called: self._bytes(self._new(called, set())))

    def add(self, wanted: set[_Held], *, if_it_fits: bool = False) -> int:
        """Put something into the current stage or else a new one, and return its number."""
        if if_it_fits:
            called = frozenset(entry for entry in wanted if isinstance(entry, Body))
            if self._bytes(wanted - called) + self._called_bytes(called) > self._budget:
                return self._stage
        new = self._new(wanted, self._held)
        extra = self._bytes(new)
        if extra and self._used and self._used + extra > self._budget:
            self._stage, self._used, self._held = self._stage + 1, 0, set()
            new = self._new(wanted, self._held)
            extra = self._bytes(new)
        self._used += extra
        self._held |= new
        return self._stage

    def _new(self, wanted: set[_Held], held: set[_Held]) -> set[_Held]:
        functions = (entry for entry in wanted if isinstance(entry, Body))
        return {*(wanted - held), *self._calls.reached(functions, held)}

    def _bytes(self, held: set[_Held]) -> int:
        return sum(h.nbytes if isinstance(h, Tensor) else self._function_bytes(h) for h in held)


def _steps(index: Index, live: list[int]) -> Iterator[list[int]]:
    """Yield each node that depends on an input, after the work on weights that it first needs.

    Exporters and quantizers put such work anywhere, often all at the start.
    """
    static = static_nodes(index, live)
    waiting = {node: position for position, node in enumerate(live) if static[node]}
    for last in live:
        if static[last]:
            continue
        pulled: dict[int, int] = {}
        pending = [last]
        while pending:
            for producer in map(index.producer, index.reads(pending.pop())):
                if producer is not None and producer in waiting:
                    pulled[producer] = waiting.pop(producer)
                    pending.append(producer)
        yield [*sorted(pulled, key=pulled.__getitem__), last]
    yield list(waiting)
