"""Inference that does not take two axes to be equal because they share a symbol."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from typing import Any

from fastonnx._core.graph.index import Index
from fastonnx._core.shapes.formulas import Formula
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.shapes.formula_text import NO_SYMBOLS
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.model.types import MapType, ShapedType, Type, WrapperType


class SeparateFacts(Facts):
    """Facts in which each input axis that has one of `symbols` is a size of its own.

    Exporters reuse names, and runtimes do not enforce them. The symbols made here are for proofs,
    and must not be written into a model.
    """

    def __init__(
        self, index: Index, symbols: Set[str], *, types: GivenTypes = None, rules: Rules = None
    ) -> None:
        super().__init__(index, types=types, rules=rules)
        self._symbols = symbols
        self._taken: set[str] = set()
        self._own_types = {
            value: self._with_own_symbols(self.stated(info), value)
            for value, info in index.main.inputs.values()
            if info is not None
        }

    def source(self, value: int, stated: Fact | None) -> Fact:
        return super().source(value, self._own_types.get(value, stated))

    def _with_own_symbols(self, stated: Fact, value: int) -> Fact:
        """Return an input's type with a new name for each symbol that an earlier axis has."""

        def own(axis: int, size: Any) -> Any:
            if not isinstance(size, str) or size not in self._symbols:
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


class ProvedFacts(SeparateFacts):
    """Facts that a rewrite may rest on.

    Args:
        dims: What the caller has set in this model. Each symbol among its values has one size.
    """

    takes_usual_sizes = False

    def __init__(
        self,
        index: Index,
        dims: Dims | None = None,
        *,
        types: GivenTypes = None,
        rules: Rules = None,
    ) -> None:
        super().__init__(index, reused_symbols(index, dims), types=types, rules=rules)


def reused_symbols(index: Index, dims: Dims | None) -> set[str]:
    """Return the symbols that several input axes have, unless `dims` says that those are equal."""
    counts: Counter[str] = Counter()
    for _, info in index.main.inputs.values():
        type_ = info and info.type
        while isinstance(type_, WrapperType | MapType):
            type_ = type_.value_type if isinstance(type_, MapType) else type_.elem_type
        if isinstance(type_, ShapedType):
            counts.update(size for size in type_.shape or () if isinstance(size, str))
    equal = {*NO_SYMBOLS, *(dims or {}).values()}
    return {symbol for symbol, count in counts.items() if count > 1 and symbol not in equal}


def without_unproved(new: Type | None, proved: Fact, old: Type | None = None) -> Type | None:
    """Return an inferred type without the rank or sizes that rest on a reused symbol.

    A runtime computes with declared numbers, and shares memory between values with equal symbols.
    What the declaration `old` states stays.
    """
    if isinstance(new, WrapperType) and proved.item is not None:
        was = old.elem_type if isinstance(old, WrapperType) else None
        item = without_unproved(new.elem_type, proved.item, was)
        return new if item is new.elem_type else new.replace(elem_type=item)
    if not isinstance(new, ShapedType) or new.shape is None:
        return new
    rank, unknown = len(new.shape), (None,) * len(new.shape)
    stated = old.shape if isinstance(old, ShapedType) else None
    sizes, stated = (
        s if s is not None and len(s) == rank else None for s in (proved.shape, stated)
    )
    if sizes is None and stated is None:
        return new.replace(shape=None)
    axes = zip(new.shape, sizes or unknown, stated or unknown, strict=True)
    shape = tuple(
        axis if axis == was or _may_stand_for(axis, size) else None for axis, size, was in axes
    )
    return new if shape == new.shape else new.replace(shape=shape)


def _may_stand_for(axis: int | str | None, size: Any) -> bool:
    """Return whether an axis may be declared for a proved size.

    A symbol may stand for any of its namesakes and for their broadcast, as runtimes infer that
    themselves. It may not stand for the lesser or the greater of two.
    """
    if not isinstance(axis, str):
        return bool(axis == size)
    return "(" in axis or not (isinstance(size, Formula) and size.has_min_or_max)
