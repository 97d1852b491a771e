"""Inference for rewrites, which does not take two axes to be equal because they share a symbol."""

from __future__ import annotations

from typing import Any

from fastonnx._core.graph.index import Index
from fastonnx._core.shapes.spelling import NO_SYMBOLS
from fastonnx._core.shapes.walk import Fact
from fastonnx.analysis.facts import Facts, GivenTypes, Rules
from fastonnx.analysis.sizes import Dims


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
