"""Finds an order of nodes that runs."""

from fastonnx._core.graph.flow import Flow
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.diagnostics import Code, OnnxError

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
