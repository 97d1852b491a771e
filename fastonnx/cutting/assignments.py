"""Ready ways to label nodes for `partition`."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from operator import index as as_index

from fastonnx._core.graph.flow import Flow
from fastonnx._core.graph.regions import needed, static_nodes
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx.analysis.dataflow import Dataflow
from fastonnx.analysis.ordering import reads, run_order
from fastonnx.cutting.cutter import direct_calls, with_callees
from fastonnx.model.function import Function
from fastonnx.model.model import Model, require_model


def assign_by_device(model: Model) -> Callable[[Node], str]:
    """Label `Dataflow.shape_nodes` as `"host"`, and all other nodes as `"device"`."""
    require_model(model)
    host = Dataflow(model.graph).shape_nodes()
    return lambda node: "host" if node in host else "device"


def assign_by_weight(model: Model, max_bytes: int) -> Callable[[Node], int]:
    """Label nodes 0, 1, 2, ... in running order, with up to `max_bytes` of tensors a label.

    Initializers count, and so do tensors in attributes, subgraphs and called functions. A node
    whose own tensors pass the budget shares its label with no other that has any.
    """
    require_model(model)
    if as_index(max_bytes) < 1:
        raise ValueError(f"max_bytes must be at least 1, not {max_bytes}")
    flow = Flow(model.graph)
    live = needed(flow, run_order(flow), [value.name for value in model.graph.outputs])
    pipeline, behind = _Pipeline(max_bytes), cache(partial(_function_tensors, model))
    labels: dict[Node, int] = {}
    for step in _steps(flow, live):
        tensors = {flow.nodes[index]: _tensors(model, flow, index, behind) for index in step}
        together = set().union(*tensors.values())
        if _bytes(together) <= max_bytes:
            pipeline.add(together)
        for node, own in tensors.items():
            labels[node] = pipeline.add(own)
    return lambda node: labels.get(node, 0)


class _Pipeline:
    """Fills one stage after another."""

    def __init__(self, budget: int) -> None:
        self._budget, self._stage, self._used = budget, 0, 0
        self._held: set[Tensor] = set()

    def add(self, tensors: set[Tensor]) -> int:
        """Put tensors into the current stage or else a new one, and return its number."""
        extra = _bytes(tensors - self._held)
        if extra and self._used and self._used + extra > self._budget:
            self._stage, self._used, self._held = self._stage + 1, 0, set()
            extra = _bytes(tensors)
        self._used += extra
        self._held |= tensors
        return self._stage


def _steps(flow: Flow, live: list[int]) -> Iterator[list[int]]:
    """Yield each node that depends on an input, after the work on weights that it first needs.

    Exporters and quantizers put such work anywhere, often all at the start.
    """
    static = static_nodes(flow, live)
    waiting = {index: position for position, index in enumerate(live) if static[index]}
    for last in live:
        if static[last]:
            continue
        pulled: dict[int, int] = {}
        pending = [last]
        while pending:
            for maker in map(flow.producer, reads(flow, pending.pop())):
                if maker is not None and maker in waiting:
                    pulled[maker] = waiting.pop(maker)
                    pending.append(maker)
        yield [*sorted(pulled, key=pulled.__getitem__), last]
    yield list(waiting)


def _tensors(
    model: Model, flow: Flow, index: int, behind: Callable[[Function], set[Tensor]]
) -> set[Tensor]:
    """Return the tensors that a part has to hold for a node."""
    node, graph = flow.nodes[index], model.graph
    names = reads(flow, index)
    sparse = filter(None, map(graph.sparse_initializers.get, names))
    found = set(filter(None, map(graph.initializers.get, names)))
    for holder in (node, *sparse):
        found.update(find_all(holder, "Tensor"))
    return found.union(*map(behind, direct_calls(model, [node])))


def _function_tensors(model: Model, function: Function) -> set[Tensor]:
    return {tensor for called in with_callees(model, [function]) for tensor in called.all_tensors()}


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
