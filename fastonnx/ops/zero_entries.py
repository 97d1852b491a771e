"""What a computed entry of a Reshape's shape gives, since a 0 there copies the input's size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.formulas import Dim, Formula, product
from fastonnx._core.shapes.inferrer import Context


def size_of_entry(c: Context, entries: Sequence[Any], axis: int) -> Dim | None:
    """Return the size of the axis whose entry is a formula that may be 0, or None.

    Another entry is None if it is -1 or unknown.
    """
    old, known = c[0].shape, c.known
    entry: Formula = entries[axis]
    if old is None:
        return None
    if axis >= len(old) or _is_zero_with(known, old[axis], entry):
        return entry
    others = [*entries[:axis], *entries[axis + 1 :]]
    if None not in others:
        if all(known.at_least(size, 1) for size in others):
            return None  # the count of elements decides
        # If a 0 here empties the input, the node runs only when another axis is 0 as well.
        if c.inferrer.takes_usual_sizes and _is_zero_with(known, product(old), entry):
            return entry
    copied: Dim = old[axis] * (1 - known.minimum(entry, 1))
    return entry + copied


def _is_zero_with(known: Constraints, size: Dim, entry: Formula) -> bool:
    """Return whether a size is 0 whenever the entry is."""
    if isinstance(size, int):
        return size == 0
    if size // entry * entry == size or known.at_least(entry, size):
        return True
    monomial, *more = entry.terms
    if more:
        return False
    factors = (entry.algebra.atoms[number].formula for number in monomial)
    return all(
        known.at_least(factor, 1) or known.at_least(0, _at_zero(known, size, factor))
        for factor in factors
    )


def _at_zero(known: Constraints, size: Dim, symbol: Formula) -> Dim:
    return known.substituted(size, lambda atom: 0 if atom.formula is symbol else atom.formula)
