"""The inferred type of each value, as listings and pictures show it."""

from collections.abc import Iterable
from functools import cached_property
from itertools import zip_longest

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.model.types import TensorType, Type

_LONGEST_FORMULA = 40


def brief_sizes(sizes: Iterable[int | str | None]) -> list[int | str | None]:
    """Return sizes for a picture: None if one rests on a made-up symbol, `…` if it is long."""
    return [
        None if "unk__" in str(size) else "…" if len(str(size)) > _LONGEST_FORMULA else size
        for size in sizes
    ]


def brief_type(type_: Type | None) -> Type | None:
    """Return a type with `brief_sizes`."""
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    return TensorType(type_.dtype, brief_sizes(type_.shape))


class ValueTypes:
    """Types by value id. A value in a function has what all calls agree on."""

    def __init__(self, index: Index) -> None:
        self.index, self.facts = index, Facts(index)

    def fact(self, value: int) -> Fact:
        """Return what is known of a value."""
        if value and self.index.functions and _outermost(self.index.owner(value)).is_function:
            return self._of_calls.get(value) or self.facts.fact(value)
        return self.facts.fact(value)

    def all_facts(self) -> list[Fact]:
        """Return the `fact` of each value, by its id."""
        found = [] if self.index.functions else self.facts.found_facts()
        values = range(self.index.value_count)
        return [fact or self.fact(value) for value, fact in zip_longest(values, found)]

    def type(self, value: int) -> Type | None:
        """Return a value's type, or None if not even its kind is known."""
        return self.facts.type_of(self.fact(value))

    @cached_property
    def _of_calls(self) -> dict[int, Fact | None]:
        facts = self.facts
        facts.infer(self.index.main)
        agreed: dict[int, Fact | None] = {}
        for instance in facts.instances():
            for value, fact in instance.facts.items():
                agreed[value] = self._shared(agreed.get(value, fact), fact)
        return agreed

    def _shared(self, a: Fact | None, b: Fact | None) -> Fact | None:
        if a is b:
            return a
        if a is None or b is None or not a.kind == b.kind == "tensor" or a.dtype != b.dtype:
            return None
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return Fact(a.dtype)
        return Fact(a.dtype, [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)])


def _outermost(body: Body) -> Body:
    while body.parent is not None and body.control_flow_node >= 0:
        body = body.parent
    return body
