"""Computes shapes from the axes of other values, where inference proves the sizes equal."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce
from struct import pack
from typing import Any

from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import MAX, MIN, QUOTIENT, Dim, Formula, bounds
from fastonnx.analysis.shapes.proved_facts import ProvedFacts

_WITH_INTEGER_CONSTANTS = 9  # opsets
_WITH_PLAIN_CONSTANTS = 12


class SizeSources:
    """The sizes that some values have as axes."""

    def __init__(self, facts: ProvedFacts, values: Iterable[int]) -> None:
        self._facts, self._index = facts, facts.index
        self._opset = facts.index.main.opsets.get("", 0)
        self._axes: dict[Dim, tuple[int, int]] = {}
        for value in values:
            fact = facts.fact(value)
            if fact.kind == "tensor" and not fact.hinted:
                for axis, dim in enumerate(fact.shape or ()):
                    self._axes.setdefault(dim, (value, axis))
        self._made: dict[object, str] = {}
        self._nodes: list[Node] = []

    def can_give(self, value: int) -> bool:
        """Tell whether a value is a size or a list of sizes, all of which follow from the axes."""
        fact = self._facts.fact(value)
        if fact.kind != "tensor" or fact.dtype != DataType.INT64 or fact.hinted:
            return False
        if fact.shape is None or len(fact.shape) > 1 or self._opset < _WITH_INTEGER_CONSTANTS:
            return False
        return all(map(self._has, fact.contents() or [None]))

    def nodes(self, values: Iterable[int]) -> list[Node]:
        """Return nodes that make such values, under their own names, in an order that runs."""
        for value in values:
            fact, name = self._facts.fact(value), self._index.name(value)
            shape = (1,) if fact.shape else ()
            sizes = [self._size(dim, shape) for dim in fact.contents() or ()]
            last = ("Concat", sizes, [name], {"axis": 0}) if shape else ("Identity", sizes, [name])
            self._nodes.append(Node(*last))
        return self._nodes

    def _has(self, dim: Dim | None) -> bool:
        if not isinstance(dim, Formula):
            return isinstance(dim, int)
        if dim in self._axes:
            return True
        if dim.atom is None:
            return all(self._has(dim.algebra.atoms[n].formula) for m in dim.terms for n in m)
        if dim.atom.kind in (MIN, MAX):
            return all(map(self._has, dim.atom.operands))
        if dim.atom.kind != QUOTIENT:
            return False
        dividend, divisor = dim.atom.operands
        # Div rounds towards zero, and a formula rounds down.
        return isinstance(divisor, int) and bounds(dividend)[0] >= 0 and self._has(dividend)

    def _size(self, dim: Dim, shape: tuple[int, ...]) -> str:
        """Return the name of a value that holds one size: a scalar, or a list of one."""
        if isinstance(dim, int):
            return self._constant(dim, shape)
        if dim in self._axes:
            value, axis = self._axes[dim]
            whole = self._add("Shape", self._index.name(value))
            return self._add("Gather", whole, self._constant(axis, shape))
        if dim.atom is not None:
            a, b = (self._size(each, shape) for each in dim.atom.operands)
            if dim.atom.kind == QUOTIENT:
                return self._add("Div", a, b)
            # Min and Max take no integers before opset 12.
            choices = (a, b) if dim.atom.kind == MIN else (b, a)
            return self._add("Where", self._add("Less", a, b), *choices)
        terms = []
        for monomial, coefficient in dim.terms.items():
            factors: list[Dim] = [dim.algebra.atoms[number].formula for number in monomial]
            factors += [coefficient] if coefficient != 1 or not factors else []
            terms.append(reduce(partial(self._add, "Mul"), (self._size(f, shape) for f in factors)))
        return reduce(partial(self._add, "Add"), terms)

    def _constant(self, number: int, shape: tuple[int, ...]) -> str:
        if self._opset >= _WITH_PLAIN_CONSTANTS:
            plain = {"value_ints": (number,)} if shape else {"value_int": number}
            return self._add("Constant", **plain)
        key = number, shape
        if key not in self._made:
            tensor = Tensor.from_bytes(pack("<q", number), DataType.INT64, shape)
            self._made[key] = self._add("Constant", value=tensor)
        return self._made[key]

    def _add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        key = op_type, inputs, *attributes.items()
        if key not in self._made:
            name = self._made[key] = self._index.fresh("size")
            self._nodes.append(Node(op_type, inputs, [name], attributes))
        return self._made[key]
