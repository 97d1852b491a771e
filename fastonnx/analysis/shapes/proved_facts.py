"""Inference for rewrites, which does not take two axes to be equal because they share a symbol."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.graph.index import Index, Operator
from fastonnx._core.shapes.formulas import Dim, Formula, product
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.analysis.shapes.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.ops.definitions import ShapeRule
from fastonnx.ops.signatures import Signature


class ProvedFacts(Facts):
    """Facts in which each free axis of an input has a symbol of its own.

    Exporters reuse names, and runtimes do not enforce them. The symbols made here are for proofs,
    and must not be written into a model.

    Args:
        dims: What the caller has set in this model. Each symbol among its values has one size.
    """

    def __init__(
        self,
        index: Index,
        dims: Dims | None = None,
        *,
        types: GivenTypes = None,
        rules: Rules = None,
    ) -> None:
        super().__init__(index, types=types, rules=rules)
        self._shared = {*NO_SYMBOLS, *(dims or {}).values()}
        self._taken: set[str] = set()
        self._inputs = {
            value: self._with_own_symbols(self.stated(info), value)
            for value, info in index.main.inputs.values()
            if info is not None
        }

    def source(self, value: int, stated: Fact | None) -> Fact:
        return super().source(value, self._inputs.get(value, stated))

    def rule(self, operator: Operator) -> tuple[ShapeRule, Signature]:
        infer, signature = super().rule(operator)
        if operator.id == "Reshape" and operator.callee is None and "Reshape" not in self.custom:
            infer = partial(_reshape_with_zeros, infer)
        return infer, signature

    def _with_own_symbols(self, stated: Fact, value: int) -> Fact:
        """Return an input's type with a new name for each symbol that an earlier axis has."""

        def own(axis: int, size: Any) -> Any:
            if not isinstance(size, str) or size in self._shared:
                return size
            if size in self._taken:
                size = f"{size}_{value}_{axis}"
                while size in self.algebra.named:
                    size += "_"
                self.algebra.symbol(size)
            self._taken.add(size)
            return size

        shape = None if stated.shape is None else [own(*pair) for pair in enumerate(stated.shape)]
        item = stated.item and self._with_own_symbols(stated.item, value)
        return Fact(stated.dtype, shape, stated.contents(), kind=stated.kind, item=item)


def _reshape_with_zeros(rule: ShapeRule, c: Context) -> Any:
    """Infer a Reshape, allowing for a computed 0, which stands for the input's size on its axis."""
    result = rule(c)
    entries = c.contents(1) if c.has(1) and not c.attr("allowzero") else None
    old = c[0].shape
    unsure = [axis for axis, size in enumerate(entries or ()) if _may_copy(c, size, axis)]
    if not entries or not unsure:
        return result
    shape = list(result.shape or () if isinstance(result, Fact) else result)
    for axis, size in enumerate(entries):
        if axis in unsure or size is None or not c.known.at_least(size, 0):
            shape[axis] = None
    others = [size for size in shape if size is not None]
    is_determined = len(others) + 1 == len(shape) and all(c.known.at_least(n, 1) for n in others)
    if old is not None and is_determined:
        shape[shape.index(None)] = product(old) // product(others)
    return tuple(shape)


def _may_copy(c: Context, size: Dim | None, axis: int) -> bool:
    """Return whether an entry of a Reshape's shape may be 0 while the input has elements."""
    old = c[0].shape
    if not isinstance(size, Formula) or c.known.at_least(size, 1):
        return False
    if old is None:
        return True
    count = product(old)
    return axis < len(old) and size not in old and count // size * size != count
