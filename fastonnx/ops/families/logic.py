"""Comparisons, logic, bits and casts."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.shapes.constraints import Constraints
from fastonnx.ops import elements
from fastonnx.ops.axes import across
from fastonnx.ops.definitions import op
from fastonnx.ops.evaluation import (
    Computation,
    exactly,
    has_negative_zero,
    np,
    require,
    require_native,
)
from fastonnx.ops.families.native import cast_shape
from fastonnx.ops.following import Compute, following
from fastonnx.ops.numerics import COMPARES, FLOAT32, FOLLOWS, WORKS
from fastonnx.ops.operands import broadcast_shape, same_shape
from fastonnx.ops.traits import (
    CHEAP,
    COMMUTES,
    ELEMENTWISE,
    FOLDS_IN_PIECES,
    MOVES,
    SIZE_ARITHMETIC,
)

_SIZES = ELEMENTWISE | SIZE_ARITHMETIC

op("Equal", _SIZES | COMMUTES, half=WORKS | COMPARES, evaluate=exactly("equal"))(
    following(elements.equal)
)
op("Less", _SIZES, half=WORKS | COMPARES, evaluate=exactly("less"))(following(elements.less))
op("LessOrEqual", _SIZES, half=WORKS | COMPARES, evaluate=exactly("less_equal"))(
    following(partial(elements.less, or_equal=True))
)
op("Greater", _SIZES, half=WORKS | COMPARES, evaluate=exactly("greater"))(
    following(lambda known, a, b: elements.less(known, b, a))
)
op("GreaterOrEqual", _SIZES, half=WORKS | COMPARES, evaluate=exactly("greater_equal"))(
    following(lambda known, a, b: elements.less(known, b, a, or_equal=True))
)
op("IsNaN", ELEMENTWISE | CHEAP, half=WORKS, evaluate=exactly("isnan"))(same_shape)
op("IsInf", ELEMENTWISE | CHEAP, half=WORKS)(same_shape)


def _either(winner: int) -> Compute:
    return lambda _, a, b: winner if winner in (a, b) else b if a == 1 - winner else None


op("And", _SIZES | COMMUTES, half=FLOAT32, evaluate=exactly("logical_and"))(following(_either(0)))
op("Or", _SIZES | COMMUTES, half=FLOAT32, evaluate=exactly("logical_or"))(following(_either(1)))
op("Xor", _SIZES | COMMUTES, half=FLOAT32, evaluate=exactly("logical_xor"))(
    following(lambda _, a, b: None if None in (a, b) else (a + b) % 2)
)
op("Not", _SIZES, half=FLOAT32, evaluate=exactly("logical_not"))(
    following(lambda _, a: None if a is None else 1 - a)
)


def _choice(_: Constraints, condition: Any, a: Any, b: Any) -> Any:
    return a if condition == 1 or a == b else b if condition == 0 else None


def _evaluate_where(call: Computation, condition: Any, x: Any, y: Any) -> Any:
    chosen = np.where(condition, x, y)
    require(not has_negative_zero(chosen))  # onnxruntime gives 0.0 for some
    return chosen


op("Where", _SIZES | MOVES, half=WORKS, evaluate=_evaluate_where)(following(_choice))


def _evaluate_bit_shift(call: Computation, x: Any, count: Any) -> Any:
    require(x.dtype.kind == "u" and (count < 8 * x.itemsize).all())
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[call.attributes["direction"]](x, count)


op("BitShift", ELEMENTWISE, half=FLOAT32, evaluate=_evaluate_bit_shift)(broadcast_shape)
op("BitwiseAnd", ELEMENTWISE | COMMUTES, half=FLOAT32, evaluate=exactly("bitwise_and"))(
    broadcast_shape
)
op("BitwiseOr", ELEMENTWISE | COMMUTES, half=FLOAT32, evaluate=exactly("bitwise_or"))(
    broadcast_shape
)
op("BitwiseXor", ELEMENTWISE | COMMUTES, half=FLOAT32, evaluate=exactly("bitwise_xor"))(
    broadcast_shape
)
op("BitwiseNot", ELEMENTWISE, half=FLOAT32, evaluate=exactly("invert"))(same_shape)


def _evaluate_cast(call: Computation, x: Any, *_: Any) -> Any:
    to = call.dtype
    if x.dtype.name == "bfloat16":
        x = x.astype(np.float32)
    require_native(x)
    require(to.name == "bfloat16" or (to.kind in "biuf" and to.isbuiltin == 1))
    if x.dtype.kind == "f" and to.kind in "iu":
        whole, info = np.trunc(x.astype(np.float64)), np.iinfo(to)
        require(((whole >= info.min) & (whole < float(info.max + 1))).all())
    result = x.astype(to)
    if to.kind not in "biu" and to.itemsize == 2 and x.dtype != np.float32:
        # A runtime may round twice, by way of float32.
        require(result.tobytes() == x.astype(np.float32).astype(to).tobytes())
    return result


op("Cast", _SIZES | FOLDS_IN_PIECES, half=FOLLOWS, evaluate=_evaluate_cast)(cast_shape)
op(
    "CastLike",
    _SIZES,
    half=FOLLOWS,
    evaluate=_evaluate_cast,
    axes=lambda n: across(n)._replace(ignored=[1]),
)(cast_shape)
