"""Operators that reduce some axes to one element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.axes import AxisMap, rank, reducing
from fastonnx.ops.definitions import op
from fastonnx.ops.elements import RANGES, fitted
from fastonnx.ops.evaluation import (
    Computation,
    Kernel,
    as_double,
    np,
    require,
    require_fit,
    require_ordered,
)
from fastonnx.ops.families.native import counted_axes
from fastonnx.ops.numerics import (
    ADDS_UP,
    ARITHMETIC,
    COMPRESSES,
    FLOAT32,
    OVERFLOWS,
    POLE_IN_FIRST,
    SUMS_SQUARES,
    WORKS,
)
from fastonnx.ops.traits import DISCONTINUOUS, PLAIN, REDUCES, ROUNDED, SIZE_ARITHMETIC


def reduced(shape: Sequence[Dim], axes: Sequence[int], keep: bool) -> tuple[Dim, ...]:
    """Return a shape without some axes, or with size 1 there."""
    gone = set(axes)
    return tuple(1 if i in gone else size for i, size in enumerate(shape) if keep or i not in gone)


def _reduce(c: Context) -> Any:
    """The rule of a reduction whose axes are an attribute or its second input."""
    keep, given = c.attr("keepdims", 1) == 1, c.operand("axes", ())
    count = product(c.shape(1)) if given is None else len(given)
    if count == 0:
        if c.attr("noop_with_empty_axes"):
            return c.shape(0)
        return (1,) * len(c.shape(0)) if keep else ()
    shape = c.shape(0)
    axes = None if given is None else counted_axes(c, given, len(shape))
    if axes is not None:
        return reduced(shape, axes, keep)
    if keep:
        return tuple(1 if size == 1 else None for size in shape)
    if count != 1 or not shape:  # two may be the same one
        raise Unknown("the number of axes to reduce is not known")
    return (None,) * (len(shape) - 1)


def _with_contents(fold: Callable[[Constraints, Dim, Dim], Dim], c: Context) -> Any:
    shape = _reduce(c)
    if c.dtypes[0] not in RANGES or any(size != 1 for size in shape):
        return shape
    entries = c.contents(0)
    if not entries or None in entries:
        return shape
    return Fact(0, shape, [fitted(reduce(partial(fold, c.known), entries), c.dtypes[0])])


def _reduced_axes(call: Computation, x: Any) -> tuple[int, ...] | None:
    given = call.operand("axes", ()).tolist()
    require(x.size and (given or not call.attributes.get("noop_with_empty_axes")))
    return tuple(given) or None


def _summing(total: Kernel, finished: Kernel | None = None) -> Kernel:
    """Return the kernel of a reduction that adds or multiplies, and then may scale its total."""

    def kernel(call: Computation, x: Any, *_: Any) -> Any:
        axes, wide = _reduced_axes(call, x), as_double(x)
        if x.dtype.kind == "f":  # no sum on the way may overflow
            require(np.all(total(np.abs(wide), axes) <= np.finfo(x.dtype).max))
        else:
            require(finished is None)
            require_fit(total(np.maximum(np.abs(wide), 1), axes), x.dtype)
        result = total(wide, axes)
        result = finished(result, x.size // result.size) if finished else result
        return np.reshape(result, call.shape).astype(x.dtype)

    return kernel


def _extreme(method: str) -> Kernel:
    def kernel(call: Computation, x: Any, *_: Any) -> Any:
        require_ordered(x)
        return np.reshape(getattr(x, method)(_reduced_axes(call, x)), call.shape)

    return kernel


def _sum(x: Any, axes: Any) -> Any:
    return x.sum(axes)


def _sum_of_squares(x: Any, axes: Any) -> Any:
    return np.square(x).sum(axes)


def _reduction_axes(n: Any) -> AxisMap:
    return reducing(n, n.axes or (() if n.noop_with_empty_axes else range(rank(n.data))))


def _reduction(
    op_type: str, traits: int, kernel: Kernel | None, fold: Any = None, *, half: int
) -> None:
    """`fold` joins two elements, for the reductions that exporters apply to sizes."""
    traits |= REDUCES | SIZE_ARITHMETIC * bool(fold)
    infer = partial(_with_contents, fold) if fold else _reduce
    op(op_type, traits, half=half, size_inputs="axes", evaluate=kernel, axes=_reduction_axes)(infer)


_reduction(
    "ReduceSum", ROUNDED, _summing(_sum), lambda _, a, b: a + b, half=WORKS | ARITHMETIC | ADDS_UP
)
_reduction(
    "ReduceProd",
    ROUNDED,
    _summing(lambda x, axes: x.prod(axes)),
    lambda _, a, b: a * b,
    half=FLOAT32 | ARITHMETIC | OVERFLOWS,
)
_reduction("ReduceMin", 0, _extreme("min"), Constraints.minimum, half=WORKS | ARITHMETIC)
_reduction("ReduceMax", 0, _extreme("max"), Constraints.maximum, half=WORKS | ARITHMETIC)
_reduction(
    "ReduceMean",
    ROUNDED,
    _summing(_sum, lambda total, count: total / count),
    half=WORKS | ARITHMETIC | ADDS_UP,
)
_reduction("ReduceL1", ROUNDED, _summing(lambda x, axes: np.abs(x).sum(axes)), half=WORKS)
_reduction(
    "ReduceL2",
    ROUNDED,
    _summing(_sum_of_squares, lambda total, _: np.sqrt(total)),
    half=FLOAT32 | SUMS_SQUARES | COMPRESSES,
)
_reduction("ReduceSumSquare", ROUNDED, _summing(_sum_of_squares), half=FLOAT32 | SUMS_SQUARES)
_reduction("ReduceLogSum", 0, None, half=WORKS | POLE_IN_FIRST | COMPRESSES)
_reduction("ReduceLogSumExp", 0, None, half=WORKS)


@op("ArgMax ArgMin", PLAIN | DISCONTINUOUS, half=WORKS, axes=lambda n: reducing(n, [n.axis]))
def _position(c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0)
    return reduced(shape, [c.axis(c.attr("axis"), len(shape))], c.attr("keepdims") == 1)
