"""Operators that pick, place or rearrange elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap, across, across_all, across_axis, all_but, by_sample, rank
from fastonnx.ops.definitions import op
from fastonnx.ops.elements import converted
from fastonnx.ops.evaluation import Computation, np, require, require_native, widened
from fastonnx.ops.families.native import gather_shape
from fastonnx.ops.numerics import COORDINATES, COUNTS, FLOAT32, GATHERS, NOT_WITH_REDUCTION, WORKS
from fastonnx.ops.operands import agreed, chosen, divided, expect, expect_single, positive, ranked
from fastonnx.ops.traits import (
    CHEAP,
    DISCONTINUOUS,
    MOVES,
    NO_MACS,
    NO_SIZE_INPUTS,
    PLAIN,
    PURE,
    ROUNDED,
    SIZE_ARITHMETIC,
)
from fastonnx.ops.weights import gather_weights


def _with(shape: Sequence[Dim], axis: int, size: Dim | None) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _evaluate_gather(call: Computation, x: Any, indices: Any) -> Any:
    axis = call.attributes["axis"] % x.ndim
    return x[(slice(None),) * axis + (indices,)]


def _gather_axes(n: Any) -> AxisMap:
    data = all_but(rank(n.data), [n.axis])
    axis, indices = data.index(None), [("index", at) for at in range(rank(n.indices))]
    return AxisMap([data, indices], [[*data[:axis], *indices, *data[axis + 1 :]]], indexed=[axis])


op(
    "Gather",
    MOVES | NO_SIZE_INPUTS | SIZE_ARITHMETIC,
    half=WORKS | GATHERS,
    evaluate=_evaluate_gather,
    weights=gather_weights,
    axes=_gather_axes,
)(gather_shape)


def _indexed_elements(c: Context) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    """Return the shapes of data and of indices that name one element each."""
    rank = len(ranked(c, 1 if c[0].shape is None else 0, 1))
    if c[1].shape is not None and len(c.shape(1)) != rank:
        raise c.fail("{0} and its indices {1} must have the same number of axes")
    data, indices, axis = c.shape(0, rank), c.shape(1, rank), c.axis(c.attr("axis"), rank)
    for at, (size, count) in enumerate(zip(data, indices, strict=True)):
        if at != axis and c.known.at_least(count, size + 1):
            raise c.fail(f"the indices {{1}} are longer than {{0}} on axis {at}")
    if isinstance(size := data[axis], int):
        for index in c.ints(1) or ():
            if not -size <= index < size:
                raise c.fail(f"index {index} of {{1}} is out of range for axis {axis} of {{0}}")
    return data, indices


def _evaluate_gather_elements(call: Computation, x: Any, indices: Any) -> Any:
    where = list(np.indices(indices.shape, sparse=True))
    where[call.attributes["axis"]] = indices
    return x[tuple(where)]


@op(
    "GatherElements",
    MOVES | NO_SIZE_INPUTS | CHEAP,
    half=WORKS | GATHERS,
    evaluate=_evaluate_gather_elements,
    axes=lambda n: across(n, [n.axis], inputs=2),
)
def _gather_elements(c: Context) -> tuple[Dim, ...]:
    return _indexed_elements(c)[1]


def _evaluate_scatter_elements(call: Computation, x: Any, indices: Any, updates: Any) -> Any:
    """Decline an element that is written twice, since the order of the writes is not defined."""
    axis, where = call.attributes["axis"], list(np.indices(indices.shape, sparse=True))
    require(call.attributes.get("reduction", "none") == "none")
    where[axis] = np.where(indices < 0, indices + x.shape[axis], indices)
    places = np.ravel_multi_index(tuple(where), x.shape)
    require(np.unique(places).size == places.size)
    result = x.copy()
    result.reshape(-1)[places] = updates
    return result


@op("Scatter", MOVES | NO_SIZE_INPUTS, half=WORKS)
@op(
    "ScatterElements",
    MOVES | NO_SIZE_INPUTS | CHEAP,
    half=WORKS | NOT_WITH_REDUCTION,
    evaluate=_evaluate_scatter_elements,
    axes=lambda n: across(n, [n.axis], inputs=3),
)
def _scatter_elements(c: Context) -> tuple[Dim, ...]:
    data, indices = _indexed_elements(c)
    expect(c, 2, indices, "of the same shape", 1)
    return data


def _evaluate_gather_nd(call: Computation, x: Any, indices: Any) -> Any:
    require(not call.attributes.get("batch_dims"))
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _gather_nd_axes(n: Any) -> AxisMap:
    first, count = n.attributes.get("batch_dims") or 0, rank(n.indices) - 1
    if type(depth := n.indices.shape[-1]) is not int:
        raise Unknown("the length of an index is not known")
    indexed = range(first, first + depth)
    data = all_but(rank(n.data), indexed)
    indices = [*range(first), *(("index", at) for at in range(first, count))]
    result = [*indices, *data[first + depth :]]
    return AxisMap(
        [data, indices], [result], indexed=() if first else indexed, has_coordinates=True
    )


@op(
    "GatherND",
    MOVES | NO_SIZE_INPUTS | CHEAP,
    half=WORKS | GATHERS,
    evaluate=_evaluate_gather_nd,
    axes=_gather_nd_axes,
)
def gather_nd_shape(c: Context) -> tuple[Dim, ...]:
    """Return the shape of the slices of the first input that the second one names."""
    data, (*outer, depth), batch = ranked(c, 0, 1), ranked(c, 1, 1), c.attr("batch_dims", 0)
    if not 0 <= batch <= min(len(data) - 1, len(outer)):
        raise c.fail(f"batch_dims is {batch}, which does not fit {{0}} and {{1}}")
    if not isinstance(depth, int):
        raise Unknown("the length of an index is not known")
    if batch + depth > len(data):
        raise c.fail("the indices {1} name more axes than {0} has")
    return (*outer, *data[batch + depth :])


def _evaluate_scatter_nd(call: Computation, x: Any, indices: Any, updates: Any) -> Any:
    """Which of two updates to one place wins is not defined."""
    where, depth = tuple(np.moveaxis(indices, -1, 0)), indices.shape[-1]
    require(call.attributes.get("reduction", "none") == "none")
    require(depth and updates.shape == indices.shape[:-1] + x.shape[depth:])
    result, hit = x.copy(), np.zeros(x.shape[:depth], bool)
    result[where], hit[where] = updates, True
    require(hit.sum() * depth == indices.size)
    return result


def _scatter_nd_axes(n: Any) -> AxisMap:
    read = _gather_nd_axes(n)
    return read._replace(
        inputs=[*read.inputs, *read.outputs], outputs=read.inputs[:1], scatters=True
    )


@op(
    "ScatterND",
    MOVES | NO_SIZE_INPUTS | CHEAP,
    half=WORKS | NOT_WITH_REDUCTION,
    evaluate=_evaluate_scatter_nd,
    axes=_scatter_nd_axes,
)
def _scatter_slices(c: Context) -> tuple[Dim, ...]:
    if c[1].shape is not None and type(ranked(c, 1, 1)[-1]) is int:
        expect(c, 2, gather_nd_shape(c), "the shape of the slices that {1} names")
    return c.shape(0)


@op("TensorScatter", MOVES | NO_SIZE_INPUTS, half=WORKS)
def _scatter_into_cache(c: Context) -> tuple[Dim, ...]:
    shape = ranked(c, 0, 2)
    chosen(c, "mode", "linear circular")
    if (axis := c.axis(c.attr("axis"), len(shape))) == 0:
        raise c.fail("it cannot write along the batch axis of {0}")
    expect(c, 1, _with(shape, axis, None), f"of the same shape but for axis {axis}")
    expect(c, 2, shape[:1], "[batch]")
    if c[1].shape is not None:
        c.require(shape[axis], c.shape(1)[axis], "the update {1} is longer than the cache {0}")
    return shape


@op("TopK", PURE | NO_MACS | DISCONTINUOUS, half=WORKS, size_inputs="K", axes=across_axis)
def _top(c: Context) -> list[tuple[Dim, ...]]:
    expect(c, 1, (1,), "[1]")
    shape, (count,) = c.shape(0), c.operand("K") or (None,)
    axis = c.axis(c.attr("axis"), len(shape))
    if count is not None:
        c.require(shape[axis], count, f"axis {axis} of {{0}} has fewer than k elements")
    return [_with(shape, axis, c.fresh() if count is None else count)] * 2


def _evaluate_nonzero(call: Computation, x: Any) -> Any:
    require(x.ndim)
    return np.array(np.nonzero(x), np.int64)


@op("NonZero", PLAIN, half=FLOAT32, evaluate=_evaluate_nonzero, axes=across_all)
def _nonzero(c: Context) -> tuple[Any, ...]:
    rank = None if c[0].shape is None else len(c.shape(0))
    entries = c.ints(0)
    count = None if entries is None else sum(map(bool, entries))
    return (agreed(c, 0, 1, "the indices of a scalar") if rank == 0 else rank, count)


@op("Unique", PLAIN | DISCONTINUOUS, half=WORKS, axes=across_all)
def _unique(c: Context) -> list[Any]:
    count, shape, axis = c.fresh(), c[0].shape, c.attr("axis")
    if shape is None:
        return [(count,) if axis is None else None, (count,), (None,), (count,)]
    if axis is None:
        shape, axis = (product(shape),), 0
    axis = c.axis(axis, len(shape))
    return [_with(shape, axis, count), (count,), (shape[axis],), (count,)]


@op("Compress", MOVES | NO_SIZE_INPUTS, half=WORKS)
def _compress(c: Context) -> tuple[Any, ...]:
    if (axis := c.attr("axis")) is None and c[0].shape is None:
        return (None,)
    shape = (product(c.shape(0)),) if axis is None else c.shape(0)
    axis = c.axis(axis or 0, len(shape))
    kept = c.ints(1)
    is_counted = kept is not None and c.known.at_least(shape[axis], len(kept))
    return _with(shape, axis, sum(kept or ()) if is_counted else None)


def _one_hot_axes(n: Any) -> AxisMap:
    result = all_but(rank(n.result), [n.axis])
    return AxisMap([[label for label in result if label is not None]], [result])


# In its first version, onnx's shape inference reads the indices too.
@op(
    "OneHot",
    PURE | NO_MACS | DISCONTINUOUS,
    half=FLOAT32 | COORDINATES,
    size_inputs="indices depth",
    axes=_one_hot_axes,
)
def _one_hot(c: Context) -> tuple[Any, ...]:
    expect_single(c, 1)
    if c[2].shape is not None:
        c.equal(product(c.shape(2)), 2, "{2} must hold two values, for off and for on")
    shape, depth = c.shape(0), converted(c.known, c.scalar(1), DataType.INT64)
    axis = c.axis(c.attr("axis"), len(shape) + 1)
    return (*shape[:axis], depth, *shape[axis:])


def _evaluate_trilu(call: Computation, x: Any, k: Any = None) -> Any:
    limit = max(x.shape[-2:]) + 1
    offset = 0 if k is None else min(max(k.item(), -limit), limit)
    require(x.ndim >= 2 and x.size)
    return np.triu(x, offset) if call.attributes["upper"] else np.tril(x, offset)


@op(
    "Trilu",
    MOVES | NO_SIZE_INPUTS | CHEAP,
    half=WORKS,
    evaluate=_evaluate_trilu,
    axes=lambda n: across(n, [-2, -1]),
)
def _triangle(c: Context) -> tuple[Dim, ...]:
    expect_single(c, 1)
    return ranked(c, 0, 2)


def _evaluate_cumulative_sum(call: Computation, x: Any, axis: Any) -> Any:
    require_native(x)
    along, step = axis.item(), -1 if call.attributes["reverse"] else 1
    rows = np.moveaxis(widened(x), along, 0)[::step]
    sums = np.cumsum(rows, 0, rows.dtype).astype(x.dtype)
    require(x.dtype != np.float16 or np.isfinite(sums).all())
    if call.attributes["exclusive"]:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::step], 0, along)


@op(
    "CumSum",
    PLAIN | CHEAP | ROUNDED,
    half=FLOAT32 | COUNTS,
    evaluate=_evaluate_cumulative_sum,
    axes=across_axis,
)
@op("CumProd LogCumSumExp", PLAIN, half=FLOAT32)
def _running(c: Context) -> tuple[Dim, ...]:
    expect_single(c, 1)
    shape = ranked(c, 0, 1)
    (axis,) = c.operand("axis") or (None,)
    if type(axis) is int:
        c.axis(axis, len(shape))
    return shape


@op("ReverseSequence", MOVES | NO_SIZE_INPUTS, half=WORKS)
def _reverse(c: Context) -> tuple[Dim, ...]:
    shape, batch = ranked(c, 0, 2), c.attr("batch_axis")
    if batch == (time := c.attr("time_axis")) or max(batch, time) > 1:
        raise c.fail("one of batch_axis and time_axis must be 0, and the other 1")
    expect(c, 1, (shape[batch] if batch >= 0 else None,), "[batch]")
    return shape


@op("DepthToSpace", MOVES | NO_SIZE_INPUTS, half=WORKS, axes=by_sample(0))
def _depth_to_space(c: Context) -> tuple[Dim, ...]:
    (batch, depth, height, width), block = c.shape(0, 4), positive(c, "blocksize")
    chosen(c, "mode", "DCR CRD")
    message = f"the channels of {{0}} do not divide into blocks of {block} by {block}"
    return (batch, divided(c, depth, block * block, message), height * block, width * block)


@op("SpaceToDepth", MOVES | NO_SIZE_INPUTS, half=WORKS, axes=by_sample(0))
def _space_to_depth(c: Context) -> tuple[Dim, ...]:
    (batch, depth, *sizes), block = c.shape(0, 4), positive(c, "blocksize")
    chosen(c, "mode", "DCR CRD")
    message = f"{{0}} does not divide into blocks of {block} by {block}"
    return (batch, depth * block * block, *(divided(c, size, block, message) for size in sizes))
