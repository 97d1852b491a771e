"""Operators that work on each element, of one input or of several that broadcast."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from types import NoneType
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes import elements
from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.elements import RANGES, REALS, Ratio, as_ratio, fitted, is_small
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.formulas import Dim, Formula
from fastonnx._core.shapes.walk import Context, Fact
from fastonnx.diagnostics import Code

_Compute = Callable[..., Any]
"""Takes the knowledge, and one element of each input."""
_WHOLE = {int, bool, Formula}
_DTYPE_COUNT = len(DataType)


@rule(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh Elu Erf Exp Expm1 Gelu HardSigmoid "
    "HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Selu Shrink Sigmoid Sin Sinh Softplus Softsign "
    "Swish Tan Tanh ThresholdedRelu"
)
def same_shape(c: Context) -> tuple[Dim, ...]:
    """The rule of an operator whose one output has the shape of its first input."""
    return c.shape(0)


@rule("Softmax LogSoftmax Hardmax")
def _along_axis(c: Context) -> tuple[Dim, ...]:
    if c.version >= 11:
        c.axis(c.attr("axis"), len(c.shape(0)))
    return c.shape(0)


@rule("BitShift BitwiseAnd BitwiseOr BitwiseXor Mean")
def broadcast_shape(c: Context) -> tuple[Dim, ...]:
    """Return the shape that all the inputs broadcast to."""
    if c.version < 7 and c.attr("broadcast") is not None:  # the second input stretches, or neither
        return c.shape(0)
    return c.broadcast_inputs()


@rule("PRelu")
def _prelu(c: Context) -> tuple[Dim, ...]:
    # onnxruntime broadcasts both ways, so a slope that stretches the input is no error.
    return c.shape(0) if c.version < 7 else c.broadcast_inputs()


def stretched_to(c: Context, shape: tuple[Dim, ...], index: int) -> tuple[Dim, ...]:
    """Return a shape, after checking that an input of known rank can broadcast with it."""
    if (other := c[index].shape) is not None:
        c.broadcast(shape, other, f"{{{index}}} does not broadcast to the result of {{0}}")
    return shape


def _computed(compute: _Compute, c: Context) -> Any:
    shape = c.broadcast_inputs() if c.version >= 7 else broadcast_shape(c)
    if not (c.all_have_contents() and is_small(shape)) or (c.version < 7 and c.attr("broadcast")):
        return shape
    columns = []
    for i in range(len(c)):
        if (contents := c.contents(i)) is None:
            return shape
        columns.append(elements.expanded(contents, c.shape(i), shape))
    known, dtype = c.known, c.dtypes[0]
    found = [fitted(compute(known, *row), dtype) for row in zip(*columns, strict=True)]
    return Fact(0, shape, found)


def _arithmetic(whole: _Compute, real: _Compute, ratios: _Compute | None = None) -> _Compute:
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


def _plainly(function: _Compute) -> _Compute:
    return lambda _, *operands: function(*operands)


def _over_one_divisor(whole: _Compute) -> _Compute:
    return lambda known, a, b: Ratio(
        whole(known, a.above * b.below, b.above * a.below), a.below * b.below
    )


def _linear(whole: _Compute, real: _Compute) -> _Compute:
    pair = _arithmetic(whole, real, _over_one_divisor(whole))
    return lambda known, *operands: reduce(partial(pair, known), operands)


def _ratio_quotient(known: Constraints, a: Ratio, b: Ratio) -> Ratio | None:
    if not known.at_least(b.above, 1):
        return None
    is_exact = isinstance(b.above, int) and b.above.bit_count() == 1
    return Ratio(a.above * b.below, a.below * b.above, is_exact)


def _rounding(sign: int) -> _Compute:
    def compute(_: Constraints, x: Any) -> Any:
        if isinstance(x, Ratio):
            return Ratio(sign * (sign * x.above // x.below))
        return float(sign * math.floor(sign * x)) if x is not None and math.isfinite(x) else None

    return compute


def _power(_: Constraints, base: Dim, exponent: Dim) -> Dim | None:
    if not isinstance(exponent, int) or not 0 <= exponent <= 32:
        return None
    found = math.prod([base] * exponent)  # runtimes go by way of doubles
    return None if isinstance(found, int) and abs(found) >> 53 else found


def _real_power(base: float, exponent: float) -> float | None:
    """Libraries round a power each in their own way, and agree only on a whole result."""
    found = math.pow(base, exponent)
    return found if exponent in (0.5, 1, 2) and found.is_integer() and found < 1 << 12 else None


def _any_power(known: Constraints, base: Any, exponent: Any) -> Any:
    """The result has the base's type, and the exponent may have another."""
    if isinstance(base, int | Formula) and isinstance(exponent, float):
        return _power(known, base, int(exponent)) if exponent.is_integer() else None
    return _POWER(known, base, exponent)


def _sum(known: Constraints, *operands: Any) -> Any:
    """Three floats round differently in each order, and a runtime may choose any."""
    is_rounded = len(operands) > 2 and any(
        isinstance(x, float) and not (x.is_integer() and abs(x) * len(operands) < 1 << 24)
        for x in operands
    )
    return None if is_rounded else _ADD(known, *operands)


def _choice(_: Constraints, condition: Any, a: Any, b: Any) -> Any:
    return a if condition == 1 or a == b else b if condition == 0 else None


def _either(winner: int) -> _Compute:
    return lambda _, a, b: winner if winner in (a, b) else b if a == 1 - winner else None


def _absolute(known: Constraints, x: Dim) -> Dim:
    return known.maximum(x, -x)


_ADD = _linear(_plainly(operator.add), operator.add)
_POWER = _arithmetic(_power, _real_power)
_MIN, _MAX = _linear(Constraints.minimum, min), _linear(Constraints.maximum, max)
_COMPUTED: dict[str, _Compute] = {
    "Add": _ADD,
    "Sum": _sum,
    "Sub": _linear(_plainly(operator.sub), operator.sub),
    "Mul": _arithmetic(
        _plainly(operator.mul),
        operator.mul,
        lambda _, a, b: Ratio(a.above * b.above, a.below * b.below),
    ),
    "Div": _arithmetic(elements.truncated, operator.truediv, _ratio_quotient),
    "Pow": _any_power,
    "Min": _MIN,
    "Max": _MAX,
    "Neg": _arithmetic(_plainly(operator.neg), operator.neg, lambda _, a: Ratio(-a.above, a.below)),
    "Abs": _arithmetic(_absolute, abs),
    "Relu": _arithmetic(lambda known, x: known.maximum(x, 0), lambda x: max(x, 0.0)),
    "Sign": _arithmetic(lambda k, x: k.minimum(k.maximum(x, -1), 1), lambda x: (x > 0) - (x < 0)),
    "Floor": _rounding(1),
    "Ceil": _rounding(-1),
    "Round": _arithmetic(lambda *_: None, round, lambda _, a: a if a.below == 1 else None),
    "Sqrt": _arithmetic(lambda *_: None, math.sqrt),
    "Reciprocal": _arithmetic(lambda *_: None, lambda x: 1 / x),
    "Equal": elements.equal,
    "Less": elements.less,
    "LessOrEqual": partial(elements.less, or_equal=True),
    "Greater": lambda known, a, b: elements.less(known, b, a),
    "GreaterOrEqual": lambda known, a, b: elements.less(known, b, a, or_equal=True),
    "Not": lambda _, a: None if a is None else 1 - a,
    "And": _either(0),
    "Or": _either(1),
    "Xor": lambda known, a, b: None if None in (a, b) else (a + b) % 2,
    "Where": _choice,
}
for _op_types, _compute in _COMPUTED.items():
    rule(_op_types)(partial(_computed, _compute))


@rule("Mod")
def _modulo(c: Context) -> Any:
    like_c = c.attr("fmod")

    def whole(known: Constraints, a: Dim, b: Dim) -> Dim | None:
        quotient = None if b == 0 else elements.truncated(known, a, b) if like_c else a // b
        return None if quotient is None else a - quotient * b

    return _computed(_arithmetic(whole, lambda *_: None), c)


@rule("Clip")
def _clip(c: Context) -> Any:
    shape = c.shape(0)
    if c.version < 11 or not c.all_have_contents() or (found := c.contents(0)) is None:
        return shape
    for index, limit in (1, _MAX), (2, _MIN):
        if c.has(index):
            found = tuple(limit(c.known, element, c.scalar(index)) for element in found)
    return Fact(0, shape, found)


def named_dtype(c: Context, attribute: str, default: int = 0) -> int:
    """Return the data type that an attribute names, or fail if it names none."""
    code = c.attr(attribute, default)
    if isinstance(code, str):  # Cast took a name before opset 6
        code = DataType.__members__.get(code.upper(), -1)
    if attribute in c.attributes and not 0 < code < _DTYPE_COUNT:
        raise c.fail(
            f"its attribute {attribute} is {code}, which is no data type", Code.TYPE_MISMATCH
        )
    return int(code)


@rule("Cast CastLike")
def _cast(c: Context) -> Any:
    dtype = c.dtypes[0] = c[1].dtype if c.has(1) else named_dtype(c, "to")
    shape = c.shape(0)
    if not (is_small(shape) and (dtype in RANGES or dtype in REALS) and (found := c.contents(0))):
        return shape
    return Fact(dtype, shape, [elements.converted(c.known, element, dtype) for element in found])
