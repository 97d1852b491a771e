"""The operators that compute. Integers wrap around, as they do in a runtime."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from fastonnx.transforms.simplifying.evaluation import Computation, Kernel, kernel, require
from fastonnx.transforms.simplifying.evaluation.movement import has_negative_zero

_EXACT_IN_DOUBLE = 1 << 53
_MAX_PRODUCTS = 1 << 26  # of a MatMul
_MAX_ERF = 1 << 16


def _require_native(*arrays: Any) -> None:
    require(all(x.dtype.kind in "biuf" and x.dtype.isbuiltin == 1 for x in arrays))


def _require_ordered(*arrays: Any) -> None:
    """Which of 0.0 and -0.0 is less, and what a NaN gives, is up to the processor."""
    _require_native(*arrays)
    require(not any(has_negative_zero(x) or np.isnan(x).any() for x in arrays))


def _require_fit(bound: Any, dtype: Any) -> None:
    """Runtimes work some integers out in doubles, and may saturate."""
    require(np.all(np.abs(bound) < min(np.iinfo(dtype).max, _EXACT_IN_DOUBLE)))


def _plain(function: Kernel, call: Computation, *arrays: Any) -> Any:
    _require_native(*arrays)
    require(not call.attributes.get("broadcast"))  # its rules were others before opset 7
    found = function(*arrays)
    # onnxruntime works float16 out in float32, where it does not overflow.
    require(found.dtype != np.float16 or np.isfinite(found).all())
    return found


def _in_double(function: Kernel, call: Computation, x: Any) -> Any:
    """Runtimes approximate these, and part ways at the ends of the range."""
    _require_native(x)
    found = function(x.astype(np.float64)).astype(x.dtype)
    require(x.dtype.kind == "f" and np.isfinite(x).all() and np.isfinite(found).all())
    return found


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    _require_divisible(a, b)
    return (a - np.fmod(a, b)) // b


def _require_divisible(a: Any, b: Any) -> None:
    overflows = a.dtype.kind == "i" and ((a == np.iinfo(a.dtype).min) & (b == -1)).any()
    require(b.all() and not overflows)


def _extreme(function: Kernel, *arrays: Any) -> Any:
    _require_ordered(*arrays)
    return reduce(function, arrays)


_EXACT: dict[str, Kernel] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Min": partial(_extreme, np.minimum),
    "Max": partial(_extreme, np.maximum),
    "Relu": lambda x: _extreme(np.maximum, x, np.zeros((), x.dtype)),
    "Sign": lambda x: np.sign(_extreme(np.maximum, x)),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseNot": np.invert,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "IsNaN": np.isnan,
}
_APPROXIMATE: dict[str, Kernel] = {
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": partial(np.logaddexp, 0),
}
for _kind, _function in _EXACT.items():
    kernel(_kind)(partial(_plain, _function))
for _kind, _function in _APPROXIMATE.items():
    kernel(_kind, rounded=True)(partial(_in_double, _function))


@kernel("Erf", rounded=True)
def _erf(call: Computation, x: Any) -> Any:
    require(x.size <= _MAX_ERF)
    return _in_double(np.vectorize(math.erf, [np.float64]), call, x)


@kernel("Sum Mean", rounded=True)
def _sum(call: Computation, *arrays: Any) -> Any:
    _require_native(*arrays)
    total = reduce(np.add, map(_widened, arrays))
    require(np.isfinite(total.astype(call.dtype)).all())
    return (total if call.kind == "Sum" else total / len(arrays)).astype(call.dtype)


def _widened(x: Any) -> Any:
    """Return float16 as float32, in which onnxruntime adds it up."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


@kernel("Mod")
def _mod(call: Computation, a: Any, b: Any) -> Any:
    _require_native(a, b)
    like_c = call.attributes["fmod"]
    if a.dtype.kind == "f":
        require(like_c)
        return np.fmod(a, b)
    _require_divisible(a, b)
    for x in (a, b) if like_c else ():
        require((np.abs(x.astype(np.float64)) < _EXACT_IN_DOUBLE).all())
    return np.fmod(a, b) if like_c else np.mod(a, b)


@kernel("Pow", rounded=True)
def _pow(call: Computation, base: Any, exponent: Any) -> Any:
    found = _plain(np.power, call, *(_as_double(x) for x in (base, exponent)))
    if base.dtype.kind != "f":
        require(exponent.dtype.kind != "f" and ((exponent >= 0) & (exponent < 64)).all())
        _require_fit(found, base.dtype)
        return np.power(base, exponent.astype(base.dtype))
    require(np.isfinite(found.astype(base.dtype)).all())
    return found.astype(base.dtype)


def _as_double(x: Any) -> Any:
    _require_native(x)
    return x.astype(np.float64)


@kernel("BitShift")
def _bit_shift(call: Computation, x: Any, count: Any) -> Any:
    require(x.dtype.kind == "u" and (count < 8 * x.itemsize).all())
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[call.attributes["direction"]](x, count)


@kernel("Clip")
def _clip(call: Computation, x: Any, low: Any = None, high: Any = None) -> Any:
    """An omitted limit is the largest finite number."""
    _require_native(x)
    info = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    low = call.attributes.get("min", info.min) if low is None else low
    high = call.attributes.get("max", info.max) if high is None else high
    low, high = (np.array(limit, x.dtype).reshape(()) for limit in (low, high))
    _require_ordered(x, low, high)
    require(np.isfinite(x).all())
    return np.minimum(np.maximum(x, low), high)


@kernel("Cast CastLike")
def _cast(call: Computation, x: Any, *_: Any) -> Any:
    to = call.dtype
    if x.dtype.name == "bfloat16":
        x = x.astype(np.float32)
    _require_native(x)
    require(to.name == "bfloat16" or (to.kind in "biuf" and to.isbuiltin == 1))
    if x.dtype.kind == "f" and to.kind in "iu":
        whole, info = np.trunc(x.astype(np.float64)), np.iinfo(to)
        require(((whole >= info.min) & (whole < float(info.max + 1))).all())
    found = x.astype(to)
    if to.kind not in "biu" and to.itemsize == 2 and x.dtype != np.float32:
        # A runtime may round twice, by way of float32.
        require(found.tobytes() == x.astype(np.float32).astype(to).tobytes())
    return found


@kernel("Range")
def _range(call: Computation, start: Any, limit: Any, step: Any) -> Any:
    """The specification multiplies the step, and onnxruntime adds it up."""
    _require_native(start)
    start, step, (count,) = start.reshape(()), step.reshape(()), call.shape
    found = start + np.arange(count).astype(start.dtype) * step
    if start.dtype.kind == "f":
        added = np.cumsum(np.append(start, np.full(max(count - 1, 0), step)), dtype=start.dtype)
        require(found.tobytes() == added[:count].tobytes())
    else:
        _require_fit(np.array([start.item(), limit.item(), step.item()], np.float64), np.int64)
    return found


@kernel("CumSum", rounded=True)
def _cumulative_sum(call: Computation, x: Any, axis: Any) -> Any:
    _require_native(x)
    along, step = axis.item(), -1 if call.attributes["reverse"] else 1
    rows = np.moveaxis(_widened(x), along, 0)[::step]
    found = np.cumsum(rows, 0, rows.dtype).astype(x.dtype)
    require(x.dtype != np.float16 or np.isfinite(found).all())
    if call.attributes["exclusive"]:
        found = np.concatenate([np.zeros_like(found[:1]), found[:-1]])
    return np.moveaxis(found[::step], 0, along)


_REDUCTIONS: dict[str, Kernel] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMean": np.mean,
    "ReduceL1": lambda x, axes: np.sum(np.abs(x), axes),
    "ReduceSumSquare": lambda x, axes: np.sum(np.square(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(np.sum(np.square(x), axes)),
}
_SUMMED = {"ReduceMean": "ReduceSum", "ReduceL2": "ReduceSumSquare"}


def _reduced_axes(call: Computation, x: Any, axes: Any) -> tuple[int, ...] | None:
    given = call.attributes.get("axes", ()) if axes is None else axes.tolist()
    require(x.size and (given or not call.attributes.get("noop_with_empty_axes")))
    return tuple(given) or None


@kernel(" ".join(_REDUCTIONS), rounded=True)
def _reduce(call: Computation, x: Any, axes: Any = None) -> Any:
    function, along, wide = _REDUCTIONS[call.kind], _reduced_axes(call, x, axes), _as_double(x)
    if x.dtype.kind == "f":  # no sum on the way may overflow
        bound = _REDUCTIONS[_SUMMED.get(call.kind, call.kind)](np.abs(wide), along)
        require(np.all(bound <= np.finfo(x.dtype).max))
    else:
        require(call.kind not in ("ReduceMean", "ReduceL2"))
        _require_fit(function(np.maximum(np.abs(wide), 1), along), x.dtype)
    return np.reshape(function(wide, along), call.shape).astype(x.dtype)


@kernel("ReduceMin ReduceMax")
def _reduce_to_extreme(call: Computation, x: Any, axes: Any = None) -> Any:
    _require_ordered(x)
    function = np.min if call.kind == "ReduceMin" else np.max
    return np.reshape(function(x, _reduced_axes(call, x, axes)), call.shape)


@kernel("MatMul", rounded=True)
def _matmul(call: Computation, a: Any, b: Any) -> Any:
    _require_native(a, b)
    require(a.size and b.size and math.prod(call.shape) * a.shape[-1] <= _MAX_PRODUCTS)
    found = np.matmul(a, b) if a.dtype.kind != "f" else np.matmul(_as_double(a), _as_double(b))
    require(np.isfinite(found.astype(a.dtype)).all())
    return found.astype(a.dtype)
