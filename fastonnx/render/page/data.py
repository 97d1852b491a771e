"""The model as the page's script reads it: tables of columns, in which each text stands once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any

from fastonnx._core.graph.index import Body, Operator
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


def bounded(number: int) -> int:
    """Return a count that the script can add up."""
    return 0 if number < 0 else number if number < _LARGEST_NUMBER else _LARGEST_NUMBER


class PageData:
    """Collects the tables that script/model.js reads. -1 stands for no node or body."""

    def __init__(self, model: Model, places: Places, types: ValueTypes) -> None:
        self._model, self._places, self._types, self._index = model, places, types, places.index
        self._texts: dict[str, int] = defaultdict(count().__next__)
        self._text = self._texts.__getitem__  # gives a text's number, and a new text the next
        self._operators: dict[tuple[str, int, bool], int] = {}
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
            "nodes": _columns("name operator body scope inputs outputs attributes", self._nodes()),
            "values": _columns("name type brief contents briefContents body", self._values()),
            "tensors": _columns(
                "name dtype shape file elements bytes holder value scope", self._tensors()
            ),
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

    def _nodes(self) -> Iterator[tuple[object, ...]]:
        index, places, text = self._index, self._places, self._text
        number_of = cache(self._operator)
        for node, scope in zip(places.nodes, places.node_scopes, strict=True):
            record, operator = index.record(node), index.operator(node)
            name = text(record.name)
            settings: list[int] = []
            for a in record.attributes.values():
                settings += text(a.name), text(setting_text(operator, a))
            yield (
                name,
                number_of(operator),
                places.bodies[index.body(node)],
                scope,
                index.inputs(node),
                index.outputs(node),
                settings,
            )

    def _operator(self, operator: Operator) -> int:
        callee = self._places.bodies[operator.callee] if operator.callee else -1
        key = abridged(operator.id, _LONGEST), callee, operator.is_constant
        return self._operators.setdefault(key, len(self._operators))

    def _values(self) -> Iterator[tuple[object, ...]]:
        index, fact, worded = self._index, self._types.fact, cache(self._worded)
        sizes = size_values(index, self._places.nodes, lambda value: fact(value).has_contents)
        yield *[self._text("")] * 5, 0
        for value in range(1, index.value_count):
            body = self._places.bodies[index.owner(value)]
            yield self._text(index.name(value)), *worded(fact(value), value in sizes), body

    def _worded(self, fact: Fact, holds_sizes: bool) -> list[int]:
        """Return a value's type, and its elements if they are sizes: each whole, and in brief."""

        def listed(elements: Sequence[int | str | None]) -> str:
            return shape_text(elements)[1:-1] if fact.shape == () else shape_text(elements)

        facts = self._types.facts
        type_ = facts.type_of(fact)
        contents = facts.contents_of(fact) if holds_sizes and fact.dtype == DataType.INT64 else None
        texts = [str(type_ or ""), str(brief_type(type_) or "")]
        texts += ("", "") if contents is None else (listed(contents), listed(brief_sizes(contents)))
        return [self._text(abridged(text, _LONGEST)) for text in texts]

    def _tensors(self) -> Iterator[tuple[object, ...]]:
        worded = cache(shape_text)
        for path, name, tensor in placed_tensors(self._model):
            kind, number = self._places.at(path) or ("", 0)
            texts = name, str(tensor.dtype), worded(tensor.shape), location_of(tensor) or ""
            yield (
                *map(self._text, texts),
                bounded(tensor.size),
                bounded(tensor.nbytes),
                number if kind == "node" else -1,
                number if kind == "value" else 0,
                self._places.scope(scope_of_name(name)),
            )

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


def _columns(names: str, rows: Iterable[tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
    keys = names.split()
    return dict(zip(keys, list(zip(*rows, strict=True)) or [()] * len(keys), strict=True))
