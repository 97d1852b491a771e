"""The sizes of concatenated tensors on the axes that they are not joined along.

The specification has those sizes equal. onnxruntime holds only the inputs with elements to that:
the result has the sizes of the first such input, or of the first input if all are empty.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastonnx._core.shapes.formulas import Atom, Dim, Formula
from fastonnx._core.shapes.inferrer import Context

_MOST_COMPARED = 16  # distinct shapes, each of which is compared with those before it


def joined_sizes(c: Context, shapes: Sequence[tuple[Any, ...] | None], axis: int) -> list[Any]:
    """Return the result's sizes, with None where they are not proved. Ignore the one at `axis`.

    At least one shape is known, and the known ones have one rank. An `axis` of -1 stacks them.
    """
    distinct = list(dict.fromkeys(shapes))
    ranked = [shape for shape in distinct if shape is not None]
    filled = [s for s in ranked if all(n is not None and c.known.at_least(n, 1) for n in s)]
    if filled:
        sizes = list(filled[0])
        for shape in filled[1:]:
            for at, size in enumerate(shape):
                if at != axis:
                    sizes[at] = c.equal(sizes[at], size, f"its inputs differ on axis {at}")
        return sizes
    sizes = list(ranked[0])
    if len(ranked) < len(distinct):
        return [None] * len(sizes)
    for place, shape in enumerate(ranked[1:], 1):
        differing = [at for at, size in enumerate(shape) if at != axis and size != sizes[at]]
        if differing and not (
            place <= _MOST_COMPARED and any(_fills(c, shape, earlier) for earlier in ranked[:place])
        ):
            c.reason = "an input that may be empty need not have the sizes of the others"
            for at in differing:
                sizes[at] = None
    return sizes


def _fills(c: Context, shape: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    """Return whether a tensor of the other shape has elements whenever one of this shape has."""
    if None in shape or None in other:
        return False
    known = c.inferrer.nothing
    formulas = [size for size in shape if isinstance(size, Formula)]

    def empties(symbol: Atom) -> bool:
        def zero(atom: Atom) -> Dim:
            return 0 if atom is symbol else atom.formula

        return any(known.at_least(0, known.substituted(size, zero)) for size in formulas)

    def from_one(symbol: Atom) -> Dim:
        return symbol.formula + int(symbol.low >= 0 and empties(symbol))

    assumed = c.known
    for size in formulas:
        assumed = assumed.with_at_least(size, 1)
    # The claims are about the symbols themselves, so they do not serve once those are shifted.
    return all(
        assumed.at_least(size, 1) or known.at_least(known.substituted(size, from_one), 1)
        for size in other
    )
