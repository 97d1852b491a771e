"""Operators that make tensors, read their shapes, or lay the same elements out anew."""

from __future__ import annotations

import math
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, Formula, product
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.axes import AxisMap, across, aligned, all_but, entries, rank
from fastonnx.ops.definitions import MICROSOFT, op
from fastonnx.ops.elements import MAX_ELEMENTS, Ratio, fitted, gathered, is_small
from fastonnx.ops.evaluation import Computation, np, require, require_fit, require_native
from fastonnx.ops.families.native import (
    constant_shape,
    counted_axes,
    expand_shape,
    filled_shape,
    listed,
    require_vector,
    reshape_shape,
    reshaped,
    sizes_shape,
    transpose_shape,
    unsqueeze_shape,
)
from fastonnx.ops.numerics import COUNTS, FLOAT32, FOLLOWS, WORKS
from fastonnx.ops.traits import (
    CHEAP,
    DISCONTINUOUS,
    FOLDS_IN_PIECES,
    KEEPS_CODES,
    MOVES,
    NEVER_DECLINES,
    NO_MACS,
    NO_SIZE_INPUTS,
    PLAIN,
    PURE,
    READS_SHAPE,
    RESHAPES,
    SIZE_ARITHMETIC,
)

op("Constant", PLAIN | CHEAP, half=FOLLOWS)(constant_shape)


def _evaluate_fill(call: Computation, _: Any) -> Any:
    value = call.attributes.get("value")
    return np.broadcast_to(
        np.float32(0) if value is None else value.numpy().reshape(()), call.shape
    )


def _is_float_zero(tensors: tuple[Any, ...], _: object) -> bool:
    return all(
        t.dtype == DataType.FLOAT and t.size == 1 and t.tobytes() == bytes(4) for t in tensors
    )


op(
    "ConstantOfShape",
    PURE | NO_MACS | CHEAP,
    half=WORKS,
    size_inputs="input",
    evaluate=_evaluate_fill,
    prose_defaults={"value": _is_float_zero},
    axes=lambda n: AxisMap([], [range(rank(n.result))]),
)(filled_shape)


def _evaluate_range(call: Computation, start: Any, limit: Any, step: Any) -> Any:
    """The specification multiplies the step, and onnxruntime adds it up."""
    require_native(start)
    start, step, (count,) = start.reshape(()), step.reshape(()), call.shape
    numbers = start + np.arange(count).astype(start.dtype) * step
    if start.dtype.kind == "f":
        added = np.cumsum(np.append(start, np.full(max(count - 1, 0), step)), dtype=start.dtype)
        require(numbers.tobytes() == added[:count].tobytes())
    else:
        require_fit(np.array([start.item(), limit.item(), step.item()], np.float64), np.int64)
    return numbers


@op(
    "Range",
    PURE | NO_MACS | CHEAP | DISCONTINUOUS,
    half=FLOAT32 | COUNTS,
    size_inputs="start limit delta",
    evaluate=_evaluate_range,
)
@op("Range", PURE | NO_MACS, domain=MICROSOFT, half=FLOAT32, size_inputs="start limit delta")
def _range(c: Context) -> Any:
    """The rule of Range. An omitted step is 1."""
    for i in range(len(c)):
        if len(c[i].shape or ()) > 1:
            raise c.fail(f"{{{i}}} must be a scalar")
    start, limit, step = c.scalar(0), c.scalar(1), c.scalar(2) if c.has(2) else 1
    if step == 0:
        raise c.fail("its step {2} is 0")
    if all(isinstance(x, float) and math.isfinite(x) for x in (start, limit, step)):
        # onnxruntime divides in double precision, and the specification in the inputs' own.
        own = fitted(fitted(limit - start, c.dtypes[0]) / step, c.dtypes[0])
        counts = {max(math.ceil(x), 0) for x in (own, (limit - start) / step)}
        if len(counts) > 1:
            return (c.fresh("the count depends on how floats are rounded"),)
        return (counts.pop(),)
    start, limit, step = map(_whole, (start, limit, step))
    if start is None or limit is None or step is None:
        return (None,)
    sign = 1 if c.known.at_least(step, 0) else -1 if c.known.at_least(0, step) else 0
    if not sign:
        return (None,)
    count = c.known.maximum((sign * (limit - start + step) - 1) // (sign * step), 0)
    if not isinstance(count, int) or count > MAX_ELEMENTS or c.dtypes[0] not in _INDEX_TYPES:
        return (count,)
    return Fact(0, (count,), [start + i * step for i in range(count)])


_INDEX_TYPES = (DataType.INT32, DataType.INT64)


def _whole(element: Any) -> Dim | None:
    if isinstance(element, Ratio):
        return element.above if element.below == 1 and element.exact else None
    if isinstance(element, float):
        return int(element) if element.is_integer() else None
    return element if isinstance(element, int | Formula) else None


def _evaluate_shape(call: Computation, x: Any) -> Any:
    return np.array(x.shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


def _shape_axes(n: Any) -> AxisMap:
    """It reads no element. `sizes` tells whose sizes it gives, or multiplies."""
    axes = range(rank(n.data))[n.attributes.get("start") : n.attributes.get("end")]
    return AxisMap(sizes=("data", axes))


op("Shape", READS_SHAPE, half=FOLLOWS, evaluate=_evaluate_shape, axes=_shape_axes)(sizes_shape)


@op("Size", READS_SHAPE, half=FOLLOWS, evaluate=lambda _, x: np.int64(x.size), axes=_shape_axes)
def _size(c: Context) -> Fact:
    count = None if c[0].shape is None else fitted(product(c.shape(0)), DataType.INT64)
    return Fact(0, (), None if count is None else (count,))


def _reshape_axes(n: Any) -> AxisMap:
    return AxisMap(sizes=("shape", range(rank(n.result))), regroups=True)


def _unsqueeze_axes(n: Any) -> AxisMap:
    result = all_but(rank(n.result), n.axes)
    return AxisMap([[label for label in result if label is not None]], [result])


def _transpose_axes(n: Any) -> AxisMap:
    axes = range(rank(n.data))
    return AxisMap([axes], [n.perm or axes[::-1]])


op("Reshape", RESHAPES, half=WORKS, size_inputs="shape", axes=_reshape_axes)(reshape_shape)
op("Unsqueeze", RESHAPES, half=WORKS, size_inputs="axes", axes=_unsqueeze_axes)(unsqueeze_shape)
op(
    "Transpose",
    MOVES | KEEPS_CODES | NO_SIZE_INPUTS | SIZE_ARITHMETIC | NEVER_DECLINES | FOLDS_IN_PIECES,
    half=WORKS,
    evaluate=lambda call, x: x.transpose(call.attributes.get("perm")),
    prose_defaults={"perm": lambda perm, _: perm == tuple(reversed(range(len(perm))))},
    axes=_transpose_axes,
)(transpose_shape)


@op("Identity", RESHAPES | NO_SIZE_INPUTS, half=WORKS, axes=across)
@op("MemcpyFromHost MemcpyToHost", PLAIN, half=FLOAT32)
def _identity(c: Context) -> Fact:
    return c[0]


def _flatten_axes(n: Any) -> AxisMap:
    rows = range(rank(n.input))[: n.axis]
    return AxisMap([[int(at not in rows) for at in range(rank(n.input))]], [[0, 1]], regroups=True)


@op("Flatten", RESHAPES | NO_SIZE_INPUTS, half=WORKS, axes=_flatten_axes)
def _flatten(c: Context) -> Any:
    if c[0].shape is None:
        return (1 if c.attr("axis") == 0 else None, None)
    shape, axis = c.shape(0), c.attr("axis")
    axis = axis if axis == len(shape) else c.axis(axis, len(shape))
    return reshaped(c, (product(shape[:axis]), product(shape[axis:])))


def _squeeze_axes(n: Any) -> AxisMap:
    """Without axes, it would also remove any other axis that came to have size 1."""
    count = rank(n.data)
    axes = n.axes or [axis for axis, size in enumerate(n.data.shape) if size == 1]
    if not axes or rank(n.result) != count - len(axes):
        raise Unknown("it names no axes, so it removes whichever have size 1")
    labels = all_but(count, axes)
    restated: dict[Any, Any] = {} if n.axes else {label: {"axes": axes} for label in labels}
    return AxisMap([labels], [[x for x in labels if x is not None]], restated=restated)


@op("Squeeze", RESHAPES, half=WORKS, size_inputs="axes", axes=_squeeze_axes)
def _squeeze(c: Context) -> Any:
    shape, given = c.shape(0), listed(c, "axes")
    if not given:
        if given is not None and 1 in shape:
            raise Unknown("the specification and onnxruntime differ on an empty list of axes")
        if not all(type(size) is int or c.known.differ(size, 1) for size in shape):
            raise Unknown("which axes have size 1 depends on the inputs")
        return reshaped(c, [size for size in shape if size != 1])
    axes = counted_axes(c, given, len(shape))
    if axes is None:
        if len(given) > 1:  # two may be the same one
            raise Unknown("the number of axes to remove is not known")
        return (None,) * max(len(shape) - 1, 0)
    for axis in (gone := dict.fromkeys(axes)):
        c.equal(shape[axis], 1, f"axis {axis} of {{0}} is not of size 1")
    return reshaped(c, [size for axis, size in enumerate(shape) if axis not in gone])


def _evaluate_expand(call: Computation, x: Any, shape: Any) -> Any:
    require((shape >= 0).all())
    return np.broadcast_to(x, call.shape)


def _expand_axes(n: Any) -> AxisMap:
    labels = range(rank(n.result))
    listed = labels[len(labels) - n.inputs[1].shape[0] :]
    return AxisMap([aligned(n.input, labels)], [labels], broadcasts=[0], sizes=("shape", listed))


op(
    "Expand",
    MOVES | CHEAP | NEVER_DECLINES,
    half=WORKS,
    size_inputs="shape",
    evaluate=_evaluate_expand,
    axes=_expand_axes,
)(expand_shape)


def _tile_axes(n: Any) -> AxisMap:
    """To repeat an axis of size 1 is to broadcast it."""
    if n.version < 6 or len(repeats := entries(n, "repeats") or ()) != rank(n.input):
        raise Unknown("its repeats are not known")
    pairs = enumerate(zip(repeats, n.input.shape, strict=True))
    return across(n, [axis for axis, pair in pairs if 1 not in pair])._replace(broadcasts=[0])


@op(
    "Tile",
    MOVES | CHEAP | NEVER_DECLINES,
    half=WORKS,
    size_inputs="repeats tiles axis",
    evaluate=lambda _, x, repeats: np.tile(x, repeats),
    axes=_tile_axes,
)
def _tile(c: Context) -> Any:
    repeats: list[Any]
    if c.version < 6:  # it took a count and an axis
        count, axis = _whole(c.scalar(1)), _whole(c.scalar(2))
        repeats = [1 if type(axis) is int else None] * len(c.shape(0))
        if type(axis) is int:
            repeats[axis] = count
    else:
        require_vector(c, 1)
        has_length = c[1].shape is not None and is_small(c.shape(1))
        repeats = list(listed(c, 1) or ()) if has_length else [None] * len(c.shape(0))
    if c[0].shape is not None and len(c.shape(0)) != len(repeats):
        raise c.fail("{1} must have an entry for each axis of {0}")
    old: Any = c.shape(0, len(repeats))
    shape = [None if n is None else size * n for size, n in zip(old, repeats, strict=True)]
    if not (c[0].has_contents and is_small(shape) and (contents := c.contents(0))):
        return tuple(shape)
    picks = [[i % size for i in range(total or 0)] for size, total in zip(old, shape, strict=True)]
    return Fact(0, shape, gathered(contents, old, picks))
