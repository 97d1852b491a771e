"""Looks up the names that a caller gives."""

from collections.abc import Iterable
from itertools import islice

from fastonnx._core.graph.bodies import label
from fastonnx._core.graph.index import Index
from fastonnx._faults import Fault
from fastonnx._text import listed, quote, similar
from fastonnx.diagnostics import Code, OnnxError

_UNKNOWN_VALUE = Fault(Code.UNKNOWN_NAME, "the graph has no value named {name}", "{hint}")
_NESTED_VALUE = Fault(
    Code.UNKNOWN_NAME,
    "{name} cannot be reached from the main graph: it is defined inside {owner}",
    "use an input or output of the node that holds or calls it",
)

_MOST_COMPARED = 5_000


def known_values(index: Index, names: str | Iterable[str]) -> list[int]:
    """Return each value once, or raise for the first name that is no value of the main graph."""
    values = []
    for name in [names] if isinstance(names, str) else dict.fromkeys(names):
        if not isinstance(name, str):
            raise TypeError(f"a value is given by its name, not by a {type(name).__name__}")
        values.append(index.find(index.main, name))
        if not index.is_defined(values[-1]):
            raise _unknown_value(index, name)
    return values


def _unknown_value(index: Index, name: str) -> OnnxError:
    for body in map(index.owner, filter(index.is_defined, index.named([name]))):
        owner = f"{'function' if body.is_function else 'subgraph'} {quote(body.record.name)}"
        if body.control_flow_node >= 0:
            owner += f" of {label(index, body.control_flow_node)}"
        site = body.record._site()._replace(name="")
        return _NESTED_VALUE.error(site, name=quote(name), owner=owner)
    return _UNKNOWN_VALUE.error(name=quote(name), hint=_suggestion(index, name))


def _suggestion(index: Index, name: str) -> str:
    for node in index.records(index.nodes(index.main)):
        if name and node.name == name:
            return f"that is the name of a node, whose outputs are {listed(node.outputs)}"
    names = map(index.name, islice(index.defined(index.main), _MOST_COMPARED))
    if close := similar(name, names):
        return f"similar names are {listed(close)}"
    return "`fastonnx nodes` lists the values that each node reads and makes"
