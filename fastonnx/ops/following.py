"""Builds the shape rules of elementwise operators that follow the elements of small tensors.

Exporters compute sizes with these operators, so later shapes depend on those elements.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from types import NoneType
from typing import Any, TypeAlias

from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.formulas import Formula
from fastonnx.ops.definitions import ShapeRule
from fastonnx.ops.elements import Ratio, as_ratio
from fastonnx.ops.families.native import computed

Compute: TypeAlias = Callable[..., Any]
"""Takes the constraints, and one element of each input."""
_WHOLE = {int, bool, Formula}


def following(compute: Compute) -> ShapeRule:
    """Return the shape rule of an operator that broadcasts, and computes each element thus."""
    return partial(computed, compute)


def arithmetic(whole: Compute, real: Compute, ratios: Compute | None = None) -> Compute:
    """Join what an operator does on integers, on floats, and on floats that hold sizes."""

    def compute(known: Constraints, *operands: Any) -> Any:
        kinds = set(map(type, operands))
        if kinds <= _WHOLE:
            return whole(known, *operands)
        if NoneType in kinds:
            return None
        if Ratio in kinds or Formula in kinds:
            exact = list(map(as_ratio, operands))
            return ratios(known, *exact) if ratios and None not in exact else None
        try:
            return real(*operands) if all(map(math.isfinite, operands)) else None
        except (ArithmeticError, ValueError):
            return None

    return compute


def plainly(function: Compute) -> Compute:
    """Adapt a function of the elements that needs no constraints."""
    return lambda _, *operands: function(*operands)


def _over_one_divisor(whole: Compute) -> Compute:
    return lambda known, a, b: Ratio(
        whole(known, a.above * b.below, b.above * a.below), a.below * b.below
    )


def linear(whole: Compute, real: Compute) -> Compute:
    """Join the same for a sum, a difference or an extreme, of any number of operands."""
    pair = arithmetic(whole, real, _over_one_divisor(whole))
    return lambda known, *operands: reduce(partial(pair, known), operands)
