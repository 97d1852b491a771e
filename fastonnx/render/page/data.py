"""The model as the page's script reads it: tables of columns.

The names of nodes, values and tensors stand in their columns. Any other text may repeat, so it
stands once in the table of texts, and a column holds its number.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeAlias, TypeVar

from fastonnx._core.graph.index import Body, Operator
from fastonnx._core.records.node import Node
from fastonnx._core.records.walk import children
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx._text import abridged, printable, shape_text
from fastonnx.analysis.inventory import placed_tensors
from fastonnx.model.model import Model
from fastonnx.model.stored import location_of
from fastonnx.render.attributes import setting_text
from fastonnx.render.page.places import Places
from fastonnx.render.scopes import scope_of_name
from fastonnx.render.settings import size_values
from fastonnx.render.value_types import ValueTypes, brief_sizes, brief_type

_LONGEST = 200  # of a derived text, such as a type, which could otherwise outgrow the model
_LARGEST_NUMBER = 1 << 63  # a bad shape can multiply to more than JavaScript can hold

_Table: TypeAlias = dict[str, Sequence[object]]
_Count = TypeVar("_Count", int, int | None)


def bounded(counts: list[_Count]) -> list[_Count]:
    """Return counts that the script can add up."""
    known = list(filter(None, counts))
    if min(known, default=0) >= 0 and max(known, default=0) <= _LARGEST_NUMBER:
        return counts
    return [number and min(max(number, 0), _LARGEST_NUMBER) for number in counts]


class PageData:
    """Collects the tables that script/model.js reads. -1 stands for no node or body."""

    def __init__(self, model: Model, places: Places, types: ValueTypes) -> None:
        self._model, self._places, self._types, self._index = model, places, types, places.index
        self._texts: dict[str, int] = defaultdict(count().__next__)
        self._text = self._texts.__getitem__  # gives a text's number, and a new text the next
        self._operators: dict[tuple[str, int, bool], int] = {}
        self._value_types: dict[tuple[int, ...], int] = {}
        self._lists: dict[str, dict[int, int]] = {}

    def list_nodes(self, name: str, noted: Iterable[tuple[str, str]]) -> int:
        """Add a list of nodes, each given by its path and a note or "". Return its length."""
        notes = self._lists[name] = {}
        for path, note in noted:
            kind, number = self._places.at(path) or ("", 0)
            if kind == "node":
                notes[number] = self._text(abridged(note, 2 * _LONGEST))
        return len(notes)

    def tables(self) -> dict[str, object]:
        """Return all of it, ready for JSON."""
        # The first tables add to the later ones.
        return {
            "nodes": self._nodes(),
            "values": self._values(),
            "types": _columns("type brief contents briefContents", self._value_types),
            "tensors": self._tensors(),
            "bodies": _columns(
                "name step role function holder start count inputs outputs", self._bodies()
            ),
            "operators": _columns(
                "name callee constant", ((self._text(n), *rest) for n, *rest in self._operators)
            ),
            "scopes": _columns("name parent", self._scopes()),
            "lists": self._lists,
            "dtypes": list(map(str, DataType)),
            "texts": list(map(printable, self._texts)),
        }

    def _nodes(self) -> _Table:
        index, places, text = self._index, self._places, self._text
        nodes = list(places.nodes)
        records, operators = index.records(nodes), list(map(index.operator, nodes))

        def settings(record: Node, operator: Operator) -> list[int]:
            pairs = ((a.name, setting_text(operator, a)) for a in record.attributes.values())
            return [text(word) for pair in pairs for word in pair]

        return {
            "name": [printable(record.name) for record in records],
            "operator": list(map(cache(self._operator), operators)),
            "body": [places.bodies[body] for body in map(index.body, nodes)],
            "scope": places.node_scopes,
            "inputs": list(map(index.inputs, nodes)),
            "outputs": list(map(index.outputs, nodes)),
            "attributes": [
                settings(record, operator) if record.attributes else ()
                for record, operator in zip(records, operators, strict=True)
            ],
        }

    def _operator(self, operator: Operator) -> int:
        callee = self._places.bodies[operator.callee] if operator.callee else -1
        key = abridged(operator.id, _LONGEST), callee, operator.is_constant
        return self._operators.setdefault(key, len(self._operators))

    def _values(self) -> _Table:
        index, places, facts = self._index, self._places, self._types.all_facts()
        sizes = size_values(index, places.nodes, lambda value: facts[value].has_contents)
        values, type_of = range(1, index.value_count), cache(self._value_type)
        no_type = self._value_types.setdefault((self._text(""),) * 4, 0)
        return {
            "name": ["", *map(printable, map(index.name, values))],
            "type": [no_type, *(type_of(facts[value], value in sizes) for value in values)],
            "body": [0, *(places.bodies[body] for body in map(index.owner, values))],
        }

    def _value_type(self, fact: Fact, holds_sizes: bool) -> int:
        """Return the row of a type, and of its elements if they are sizes: whole, and in brief."""

        def listed(elements: Sequence[int | str | None]) -> str:
            return shape_text(elements)[1:-1] if fact.shape == () else shape_text(elements)

        facts = self._types.facts
        type_ = facts.type_of(fact)
        contents = facts.contents_of(fact) if holds_sizes and fact.dtype == DataType.INT64 else None
        texts = [str(type_ or ""), str(brief_type(type_) or "")]
        texts += ("", "") if contents is None else (listed(contents), listed(brief_sizes(contents)))
        row = tuple(self._text(abridged(text, _LONGEST)) for text in texts)
        return self._value_types.setdefault(row, len(self._value_types))

    def _tensors(self) -> _Table:
        text, placed = self._text, list(placed_tensors(self._model))
        tensors = [each.tensor for each in placed]
        places = [self._places.at(each.path) or ("", 0) for each in placed]
        dtype_name, shape_name = cache(str), cache(shape_text)
        return {
            "name": [printable(each.name) for each in placed],
            "dtype": [text(dtype_name(tensor.dtype)) for tensor in tensors],
            "shape": [text(shape_name(tensor.shape)) for tensor in tensors],
            "file": [text(location_of(tensor) or "") for tensor in tensors],
            "elements": bounded([tensor.size for tensor in tensors]),
            "bytes": bounded([tensor.nbytes for tensor in tensors]),
            "holder": [number if kind == "node" else -1 for kind, number in places],
            "value": [number if kind == "value" else 0 for kind, number in places],
            "scope": [self._places.scope(scope_of_name(each.name)) for each in placed],
        }

    def _bodies(self) -> Iterator[tuple[object, ...]]:
        index, places = self._index, self._places
        attributes = cache(lambda node: dict(children(index.record(node), "Graph")))

        def role(body: Body) -> str:
            """Return the attribute that a subgraph is, such as `then_branch`."""
            if body.control_flow_node < 0:
                return ""
            step, _, field = body.step.partition(".")
            name = getattr(attributes(body.control_flow_node)[step], "name", "")
            return abridged(name, _LONGEST) + "".join(field.partition("[")[1:])

        for body, start in places.starts.items():
            yield (
                *map(self._text, (body.record.name, body.step, role(body))),
                body.is_function,
                places.nodes.get(body.control_flow_node, -1),
                start,
                len(index.nodes(body)),
                [value for value, _ in body.inputs.values()],
                index.results(body),
            )

    def _scopes(self) -> Iterator[tuple[object, ...]]:
        numbers = self._places.scopes
        for scope in numbers:
            yield (self._text(scope[-1]), numbers[scope[:-1]]) if scope else (self._text(""), -1)


def _columns(names: str, rows: Iterable[tuple[Any, ...]]) -> _Table:
    keys = names.split()
    return dict(zip(keys, list(zip(*rows, strict=True)) or [()] * len(keys), strict=True))
