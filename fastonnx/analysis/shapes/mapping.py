"""The type and shape of every value of a model. Code that has an index uses `Facts` itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from fastonnx._core.graph.bodies import node_path
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.node import Node
from fastonnx.analysis.shapes.contradictions import diagnostics
from fastonnx.analysis.shapes.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.shapes.sizes import Dims, with_dims
from fastonnx.diagnostics import Diagnostic
from fastonnx.model.model import Model, require_model
from fastonnx.model.types import Type


class Gap(NamedTuple):
    """A node at which a type, a rank or a size was first lost."""

    node: Node
    path: str
    reason: str


class _GraphShapes(Mapping[str, Type | None]):
    """The types of one graph's values."""

    def __init__(self, facts: Facts, body: Body) -> None:
        self._facts, self._body = facts, body

    def __getitem__(self, name: str) -> Type | None:
        return self._facts.type_of(self._facts.fact(self._value(name)))

    def __iter__(self) -> Iterator[str]:
        return map(self._facts.index.name, self._values)

    def __len__(self) -> int:
        return len(self._values)

    def contents(self, name: str) -> tuple[int | str, ...] | None:
        """Return the elements of a small integer tensor, such as `("batch", 12, 32)`, or None."""
        return self._facts.contents_of(self._facts.fact(self._value(name)))

    @cached_property
    def _values(self) -> list[int]:
        return self._facts.index.defined(self._body)

    def _value(self, name: str) -> int:
        """A subgraph answers for the values around it too."""
        index = self._facts.index
        value = index.find(self._body, name) if isinstance(name, str) else 0
        if not index.is_defined(value):
            raise KeyError(name)
        return value


class Shapes(_GraphShapes):
    """A mapping from each value of the main graph to its type; None if its kind is unknown.

    An axis is a number, or a formula of the inputs' symbols such as `"past + seq"`, or has a fresh
    symbol, `unk__N`, where it cannot be known. What is stated holds in every run that succeeds.

    Args:
        dims: Sizes for the inputs' symbols, as for `set_dims`.
        types: A `Type` or a data type for some values. It flows on to the values after them.
        rules: By `"domain::Op"`, a function `rule(node, context)` that returns the outputs' types.
    """

    def __init__(
        self,
        model: Model,
        *,
        dims: Dims | None = None,
        types: GivenTypes = None,
        rules: Rules = None,
    ) -> None:
        require_model(model)
        index = Index(with_dims(model, dims) if dims else model)
        super().__init__(inferred(index, types=types, rules=rules), index.main)

    def within(self, path: str) -> _GraphShapes:
        """Return the same for a subgraph, such as `graph.node[3].attribute[0].g`."""
        if path not in self._bodies:
            raise KeyError(f"the model has no subgraph at {path!r}")
        return _GraphShapes(self._facts, self._bodies[path])

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The contradictions: errors where no run can succeed, and warnings for the rest."""
        return diagnostics(self._facts)

    @cached_property
    def gaps(self) -> tuple[Gap, ...]:
        """The nodes at which knowledge was first lost."""
        return gaps(self._facts)

    @cached_property
    def _bodies(self) -> dict[str, Body]:
        index = self._facts.index
        return {index.path(body): body for body in index.bodies}

    def __repr__(self) -> str:
        return f"Shapes({len(self):,} values, {len(self.gaps):,} gaps)"


def inferred(index: Index, *, types: GivenTypes = None, rules: Rules = None) -> Facts:
    """Return the facts of a model, with all of its main graph inferred."""
    facts = Facts(index, types=types, rules=rules)
    facts.infer(index.main)
    return facts


def unfixed_values(model: Model) -> list[tuple[str, Type | None]]:
    """Return the values of a model's graphs that are read, and whose shape may vary."""
    facts = inferred(index := Index(model))
    unfixed = []
    for body in index.bodies_in(index.main):
        for value in index.defined(body):
            fact = whole = facts.fact(value)
            while fact.item is not None:
                fact = fact.item
            is_fixed = fact.shape is not None and all(type(size) is int for size in fact.shape)
            if not is_fixed and (index.is_read(value) or index.is_input(value)):
                unfixed.append((index.name(value), facts.type_of(whole)))
    return unfixed


def gaps(facts: Facts) -> tuple[Gap, ...]:
    """Return each node at which knowledge was lost, once."""
    index = facts.index
    reasons = {f.node: f.message for f in facts.findings if f.code is None}
    return tuple(Gap(index.record(n), node_path(index, n), r) for n, r in reasons.items())
