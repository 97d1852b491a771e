"""The elements of small tensors: where each lies, and arithmetic on them as a runtime does it.

An element is an `int` (a bool too), a `Formula`, a `float`, a `Ratio`, or None if it is unknown.
A size is taken to fit int32, which Cast allows only where no rewrite rests on it. It is followed
through float32 only if its bounds show that nothing rounds.
"""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.formulas import Dim, Formula, bounds
from fastonnx._core.shapes.inferrer import gathered as gathered
from fastonnx._core.shapes.inferrer import is_small as is_small

MAX_ELEMENTS = 64
"""The elements of a larger result are not followed."""

RANGES: dict[int, tuple[int, int]] = {DataType.BOOL: (0, 1)}
for _bits in 8, 16, 32, 64:
    RANGES[DataType[f"INT{_bits}"]] = -(1 << _bits - 1), (1 << _bits - 1) - 1
    RANGES[DataType[f"UINT{_bits}"]] = 0, (1 << _bits) - 1
REALS = (DataType.FLOAT, DataType.DOUBLE)

_MAX_FACTOR = 1 << 10  # of the constants that are followed in float arithmetic on sizes
_MAX_SINGLE = 1 << 24  # up to which float32 holds every integer
_MAX_SIZE = 1 << 31


class Ratio(NamedTuple):
    """A float that is a size over a positive one.

    Unless it is `exact`, it was rounded, and only its floor and ceiling are known.
    """

    above: Dim
    below: Dim = 1
    exact: bool = True


def fitted(element: Any, dtype: int) -> Any:
    """Return an element as a type stores it, or None if it may not fit."""
    if type(element) is int and dtype in RANGES:
        low, high = RANGES[dtype]
        return element if low <= element <= high else None
    if dtype in REALS and isinstance(element, int | float):
        try:
            wide = float(element)
            if isinstance(element, int) and wide != element and dtype != DataType.DOUBLE:
                return None  # it would be rounded twice here, and a runtime rounds once
            return (
                wide if dtype == DataType.DOUBLE else struct.unpack("f", struct.pack("f", wide))[0]
            )
        except OverflowError:
            return None
    if dtype not in RANGES or not isinstance(element, Formula):
        is_real = isinstance(element, Ratio) and dtype in REALS
        return element if is_real and _is_held(element, dtype) else None
    low, high = RANGES[dtype]
    if high >> 30:
        # Symbols are far smaller than the type's range, so the coefficients must be too.
        is_modest = max(map(abs, element.terms.values())) <= high >> (8 if high >> 32 == 0 else 24)
        may_fit = element.low <= high and low <= element.high and (low or element.low >= 0)
        return element if is_modest and may_fit else None
    return element if low <= element.low and element.high <= high else None


def _is_held(ratio: Ratio, dtype: int) -> bool:
    """Return whether a float type holds a ratio's numerator without rounding it.

    float32 rounds `n` from 2**24 on, and `441*n` from n = 38,044 on.
    """
    above = ratio.above
    terms = above.terms if isinstance(above, Formula) else {(): above}
    common = math.gcd(*terms.values())
    power_of_two = common & -common or 1  # it changes only the exponent
    if not ratio.exact:  # a large quotient has too few digits left to tell its floor
        below = ratio.below
        divisors = below.terms.values() if isinstance(below, Formula) else [below]
        power_of_two = math.gcd(power_of_two, *divisors)
    if dtype == DataType.DOUBLE:
        most = sum(abs(factor) * _MAX_SIZE ** len(monomial) for monomial, factor in terms.items())
        return bool(most <= power_of_two << 53)
    return bool(max(map(abs, bounds(above))) <= _MAX_SINGLE * power_of_two)


def as_ratio(element: Any) -> Ratio | None:
    """Return an exact float as a ratio, if products with it stay exact."""
    if isinstance(element, Ratio):
        return element if element.exact else None
    if not isinstance(element, float) or not math.isfinite(element):
        return None
    above, below = element.as_integer_ratio()
    odd = abs(above) // (above & -above or 1)
    return Ratio(above, below) if max(odd, below) <= _MAX_FACTOR else None


def truncated(known: Constraints, a: Dim, b: Dim) -> Dim | None:
    """Divide as C does, towards zero."""
    if b == 0:
        return None
    signs = [1 if known.at_least(x, 0) else -1 if known.at_least(0, x) else 0 for x in (a, b)]
    if signs[0] and signs[1]:
        return signs[0] * signs[1] * (signs[0] * a // (signs[1] * b))
    if not signs[1]:
        return None
    b *= signs[1]
    return signs[1] * (known.maximum(a, 0) // b - known.maximum(-a, 0) // b)


def converted(known: Constraints, element: Any, dtype: int) -> Any:
    """Cast an element."""
    if dtype == DataType.BOOL:
        return None if (zero := equal(known, element, 0)) is None else 1 - zero
    if dtype in REALS:
        return fitted(Ratio(element) if isinstance(element, Formula) else element, dtype)
    if isinstance(element, Ratio):
        element = truncated(known, element.above, element.below)
    elif isinstance(element, float):
        element = int(element) if math.isfinite(element) else None
    return fitted(element, dtype)


def _comparable(a: Any, b: Any) -> tuple[Any, Any] | None:
    """Return two sizes, or two numbers, that compare as these elements do."""
    if isinstance(a, Ratio) or isinstance(b, Ratio):
        x, y = (as_ratio(float(e) if isinstance(e, int) else e) for e in (a, b))
        return (x.above * y.below, y.above * x.below) if x and y else None
    return None if a is None or b is None else (a, b)


def equal(known: Constraints, a: Any, b: Any) -> int | None:
    """Return 1, 0, or None if either may be."""
    if (pair := _comparable(a, b)) is None:
        return None
    a, b = pair
    if a == b or not (isinstance(a, Formula) or isinstance(b, Formula)):
        return int(a == b)
    return 0 if known.differ(a, b) else None


def less(known: Constraints, a: Any, b: Any, *, or_equal: bool = False) -> int | None:
    """Return 1, 0, or None if either may be."""
    if (pair := _comparable(a, b)) is None:
        return None
    a, b = pair
    if not (isinstance(a, Formula) or isinstance(b, Formula)):
        return int(a <= b if or_equal else a < b)
    b += or_equal
    return 1 if known.at_least(b, a + 1) else 0 if known.at_least(a, b) else None
