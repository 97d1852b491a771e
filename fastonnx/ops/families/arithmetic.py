"""Elementwise arithmetic. Its shape rules also follow the elements of small tensors."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.formulas import Dim, Formula
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops import elements
from fastonnx.ops.axes import across
from fastonnx.ops.definitions import op
from fastonnx.ops.elements import Ratio
from fastonnx.ops.evaluation import (
    EXACT_IN_DOUBLE,
    Computation,
    as_double,
    exactly,
    in_double,
    np,
    require,
    require_fit,
    require_native,
    require_ordered,
    widened,
)
from fastonnx.ops.families.native import computed
from fastonnx.ops.following import Compute, arithmetic, following, linear, plainly
from fastonnx.ops.numerics import (
    ADDS,
    ARITHMETIC,
    BOUNDED,
    BOUNDS,
    COMPARES,
    COMPRESSES,
    COUNTS,
    FLOAT32,
    KEEPS_OFF_ZERO,
    LINEAR,
    POLE_IN_FIRST,
    POLE_IN_SECOND,
    SCALES,
    SHRINKS,
    WORKS,
)
from fastonnx.ops.operands import broadcast_shape
from fastonnx.ops.traits import (
    CLAMPS,
    COMMUTES,
    DISCONTINUOUS,
    ELEMENTWISE,
    FOLDS_IN_PIECES,
    HAS_INTEGER_KERNEL,
    ROUNDED,
    SIZE_ARITHMETIC,
)

_SIZES = ELEMENTWISE | SIZE_ARITHMETIC
_BASIC = _SIZES | FOLDS_IN_PIECES

# Sums and products.

_ADD = linear(plainly(operator.add), operator.add)


def _sum(known: Constraints, *operands: Any) -> Any:
    """Three floats round differently in each order, and a runtime may choose any."""
    is_rounded = len(operands) > 2 and any(
        isinstance(x, float) and not (x.is_integer() and abs(x) * len(operands) < 1 << 24)
        for x in operands
    )
    return None if is_rounded else _ADD(known, *operands)


def _ratio_quotient(known: Constraints, a: Ratio, b: Ratio) -> Ratio | None:
    if not known.at_least(b.above, 1):
        return None
    is_exact = isinstance(b.above, int) and b.above.bit_count() == 1
    return Ratio(a.above * b.below, a.below * b.above, is_exact)


def _evaluate_div(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    _require_divisible(a, b)
    return (a - np.fmod(a, b)) // b


def _require_divisible(a: Any, b: Any) -> None:
    overflows = a.dtype.kind == "i" and ((a == np.iinfo(a.dtype).min) & (b == -1)).any()
    require(b.all() and not overflows)


def _evaluate_sum(call: Computation, *arrays: Any, is_mean: bool = False) -> Any:
    require_native(*arrays)
    total = reduce(np.add, map(widened, arrays))
    require(np.isfinite(total.astype(call.dtype)).all())
    return (total / len(arrays) if is_mean else total).astype(call.dtype)


op("Add", _BASIC | COMMUTES | HAS_INTEGER_KERNEL, half=WORKS | ADDS, evaluate=exactly("add"))(
    following(_ADD)
)
op("Sub", _BASIC, half=WORKS | ADDS, evaluate=exactly("subtract"))(
    following(linear(plainly(operator.sub), operator.sub))
)
op(
    "Mul", _BASIC | COMMUTES | HAS_INTEGER_KERNEL, half=WORKS | SCALES, evaluate=exactly("multiply")
)(
    following(
        arithmetic(
            plainly(operator.mul),
            operator.mul,
            lambda _, a, b: Ratio(a.above * b.above, a.below * b.below),
        )
    )
)
op("Div", _BASIC, half=WORKS | SCALES | SHRINKS | POLE_IN_SECOND, evaluate=exactly(_evaluate_div))(
    following(arithmetic(elements.truncated, operator.truediv, _ratio_quotient))
)
op("Neg", _BASIC, half=WORKS | ARITHMETIC | LINEAR | KEEPS_OFF_ZERO, evaluate=exactly("negative"))(
    following(
        arithmetic(plainly(operator.neg), operator.neg, lambda _, a: Ratio(-a.above, a.below))
    )
)
op("Sum", _SIZES | COMMUTES | ROUNDED, half=WORKS | ADDS, evaluate=_evaluate_sum)(following(_sum))
op(
    "Mean",
    ELEMENTWISE | COMMUTES | ROUNDED,
    half=WORKS | ARITHMETIC,
    evaluate=partial(_evaluate_sum, is_mean=True),
)(broadcast_shape)


def _evaluate_mod(call: Computation, a: Any, b: Any) -> Any:
    require_native(a, b)
    like_c = call.attributes["fmod"]
    if a.dtype.kind == "f":
        require(like_c)
        return np.fmod(a, b)
    _require_divisible(a, b)
    for x in (a, b) if like_c else ():
        require((np.abs(x.astype(np.float64)) < EXACT_IN_DOUBLE).all())
    return np.fmod(a, b) if like_c else np.mod(a, b)


@op(
    "Mod",
    _SIZES | DISCONTINUOUS,
    half=WORKS | SHRINKS | COMPARES | POLE_IN_SECOND,
    evaluate=_evaluate_mod,
)
def _modulo(c: Context) -> Any:
    like_c = c.attr("fmod")

    def whole(known: Constraints, a: Dim, b: Dim) -> Dim | None:
        quotient = None if b == 0 else elements.truncated(known, a, b) if like_c else a // b
        return None if quotient is None else a - quotient * b

    return computed(arithmetic(whole, lambda *_: None), c)


# Powers.


def _power(_: Constraints, base: Dim, exponent: Dim) -> Dim | None:
    if not isinstance(exponent, int) or not 0 <= exponent <= 32:
        return None
    power = math.prod([base] * exponent)  # runtimes go by way of doubles
    return None if isinstance(power, int) and abs(power) >> 53 else power


def _real_power(base: float, exponent: float) -> float | None:
    """Libraries round a power each in their own way, and agree only on a whole result."""
    power = math.pow(base, exponent)
    return power if exponent in (0.5, 1, 2) and power.is_integer() and power < 1 << 12 else None


_POWER = arithmetic(_power, _real_power)


def _any_power(known: Constraints, base: Any, exponent: Any) -> Any:
    """The result has the base's type, and the exponent may have another."""
    if isinstance(base, int | Formula) and isinstance(exponent, float):
        return _power(known, base, int(exponent)) if exponent.is_integer() else None
    return _POWER(known, base, exponent)


def _evaluate_pow(call: Computation, base: Any, exponent: Any) -> Any:
    powers = exactly("power")(call, *(as_double(x) for x in (base, exponent)))
    if base.dtype.kind != "f":
        require(exponent.dtype.kind != "f" and ((exponent >= 0) & (exponent < 64)).all())
        require_fit(powers, base.dtype)
        return np.power(base, exponent.astype(base.dtype))
    require(np.isfinite(powers.astype(base.dtype)).all())
    return powers.astype(base.dtype)


op(
    "Pow",
    _SIZES | ROUNDED,
    half=WORKS | SHRINKS | POLE_IN_FIRST | COMPRESSES,
    evaluate=_evaluate_pow,
)(following(_any_power))
op(
    "Sqrt",
    _SIZES | ROUNDED,
    half=WORKS | SHRINKS | POLE_IN_FIRST | KEEPS_OFF_ZERO | COMPRESSES,
    evaluate=in_double("sqrt"),
)(following(arithmetic(lambda *_: None, math.sqrt)))
op(
    "Reciprocal",
    _SIZES | ROUNDED,
    half=WORKS | SHRINKS | POLE_IN_FIRST | COMPRESSES,
    evaluate=in_double("reciprocal"),
)(following(arithmetic(lambda *_: None, lambda x: 1 / x)))

# Extremes and signs.

_MIN, _MAX = linear(Constraints.minimum, min), linear(Constraints.maximum, max)


def _extreme(function: str, *arrays: Any) -> Any:
    require_ordered(*arrays)
    return reduce(getattr(np, function), arrays)


op("Min", _SIZES | COMMUTES, half=WORKS | BOUNDS, evaluate=exactly(partial(_extreme, "minimum")))(
    following(_MIN)
)
op("Max", _SIZES | COMMUTES, half=WORKS | BOUNDS, evaluate=exactly(partial(_extreme, "maximum")))(
    following(_MAX)
)
op("Abs", _SIZES, half=WORKS | ARITHMETIC | KEEPS_OFF_ZERO, evaluate=exactly("abs"))(
    following(arithmetic(lambda known, x: known.maximum(x, -x), abs))
)
op(
    "Relu",
    ELEMENTWISE | CLAMPS,
    half=WORKS,
    evaluate=exactly(lambda x: _extreme("maximum", x, np.zeros((), x.dtype))),
)(following(arithmetic(lambda known, x: known.maximum(x, 0), lambda x: max(x, 0.0))))
op(
    "Sign",
    _SIZES | DISCONTINUOUS,
    half=WORKS | BOUNDED,
    evaluate=exactly(lambda x: np.sign(_extreme("maximum", x))),
)(following(arithmetic(lambda k, x: k.minimum(k.maximum(x, -1), 1), lambda x: (x > 0) - (x < 0))))


def _evaluate_clip(call: Computation, x: Any, *_: Any) -> Any:
    """An omitted limit is the largest finite number."""
    require_native(x)
    info = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    limits = call.operand("min", info.min), call.operand("max", info.max)
    low, high = (limit.astype(x.dtype).reshape(()) for limit in limits)
    require_ordered(x, low, high)
    require(np.isfinite(x).all())
    return np.minimum(np.maximum(x, low), high)


@op("Clip", _SIZES | CLAMPS, half=WORKS | BOUNDS, evaluate=_evaluate_clip, axes=across)
def _clip(c: Context) -> Any:
    shape = c.shape(0)
    if c.version < 11 or not c.all_have_contents() or (clipped := c.contents(0)) is None:
        return shape
    for index, limit in (1, _MAX), (2, _MIN):
        if c.has(index):
            clipped = tuple(limit(c.known, element, c.scalar(index)) for element in clipped)
    return Fact(0, shape, clipped)


# Rounding.


def _rounding(sign: int) -> Compute:
    def compute(_: Constraints, x: Any) -> Any:
        if isinstance(x, Ratio):
            return Ratio(sign * (sign * x.above // x.below))
        return float(sign * math.floor(sign * x)) if x is not None and math.isfinite(x) else None

    return compute


op("Floor", _SIZES | DISCONTINUOUS, half=FLOAT32 | COUNTS, evaluate=exactly("floor"))(
    following(_rounding(1))
)
op("Ceil", _SIZES | DISCONTINUOUS, half=FLOAT32 | COUNTS, evaluate=exactly("ceil"))(
    following(_rounding(-1))
)
op("Round", _SIZES | DISCONTINUOUS, half=FLOAT32 | COUNTS, evaluate=exactly("rint"))(
    following(arithmetic(lambda *_: None, round, lambda _, a: a if a.below == 1 else None))
)
