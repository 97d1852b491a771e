"""Operators that pick, place or rearrange elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.elements import converted
from fastonnx._core.shapes.families.operands import (
    agreed,
    chosen,
    divided,
    expect,
    expect_single,
    positive,
    ranked,
)
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.walk import Context


def _with(shape: Sequence[Dim], axis: int, size: Dim | None) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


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


@rule("GatherElements")
def _gather_elements(c: Context) -> tuple[Dim, ...]:
    return _indexed_elements(c)[1]


@rule("Scatter ScatterElements")
def _scatter_elements(c: Context) -> tuple[Dim, ...]:
    data, indices = _indexed_elements(c)
    expect(c, 2, indices, "of the same shape", 1)
    return data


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


rule("GatherND")(gather_nd_shape)


@rule("ScatterND")
def _scatter_slices(c: Context) -> tuple[Dim, ...]:
    if c[1].shape is not None and type(ranked(c, 1, 1)[-1]) is int:
        expect(c, 2, gather_nd_shape(c), "the shape of the slices that {1} names")
    return c.shape(0)


@rule("TensorScatter")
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


@rule("TopK")
def _top(c: Context) -> list[tuple[Dim, ...]]:
    expect(c, 1, (1,), "[1]")
    shape, count = c.shape(0), c.attr("k") if c.version < 10 else c.scalar(1)
    axis = c.axis(c.attr("axis"), len(shape))
    if count is not None:
        c.require(shape[axis], count, f"axis {axis} of {{0}} has fewer than k elements")
    return [_with(shape, axis, c.fresh() if count is None else count)] * 2


@rule("NonZero")
def _nonzero(c: Context) -> tuple[Any, ...]:
    rank = None if c[0].shape is None else len(c.shape(0))
    found = c.ints(0)
    count = None if found is None else sum(map(bool, found))
    return (agreed(c, 0, 1, "the indices of a scalar") if rank == 0 else rank, count)


@rule("Unique")
def _unique(c: Context) -> list[Any]:
    count, shape, axis = c.fresh(), c[0].shape, c.attr("axis")
    if shape is None:
        return [(count,) if axis is None else None, (count,), (None,), (count,)]
    if axis is None:
        shape, axis = (product(shape),), 0
    axis = c.axis(axis, len(shape))
    return [_with(shape, axis, count), (count,), (shape[axis],), (count,)]


@rule("Compress")
def _compress(c: Context) -> tuple[Any, ...]:
    if (axis := c.attr("axis")) is None and c[0].shape is None:
        return (None,)
    shape = (product(c.shape(0)),) if axis is None else c.shape(0)
    axis = c.axis(axis or 0, len(shape))
    kept = c.ints(1)
    is_counted = kept is not None and c.known.at_least(shape[axis], len(kept))
    return _with(shape, axis, sum(kept or ()) if is_counted else None)


@rule("OneHot")
def _one_hot(c: Context) -> tuple[Any, ...]:
    expect_single(c, 1)
    if c[2].shape is not None:
        c.equal(product(c.shape(2)), 2, "{2} must hold two values, for off and for on")
    shape, depth = c.shape(0), converted(c.known, c.scalar(1), DataType.INT64)
    axis = c.axis(c.attr("axis"), len(shape) + 1)
    return (*shape[:axis], depth, *shape[axis:])


@rule("Trilu")
def _triangle(c: Context) -> tuple[Dim, ...]:
    expect_single(c, 1)
    return ranked(c, 0, 2)


@rule("CumSum CumProd LogCumSumExp")
def _running(c: Context) -> tuple[Dim, ...]:
    expect_single(c, 1)
    shape = ranked(c, 0, 1)
    if type(axis := c.scalar(1) if c.has(1) else c.attr("axis")) is int:
        c.axis(axis, len(shape))
    return shape


@rule("ReverseSequence")
def _reverse(c: Context) -> tuple[Dim, ...]:
    shape, batch = ranked(c, 0, 2), c.attr("batch_axis")
    if batch == (time := c.attr("time_axis")) or max(batch, time) > 1:
        raise c.fail("one of batch_axis and time_axis must be 0, and the other 1")
    expect(c, 1, (shape[batch] if batch >= 0 else None,), "[batch]")
    return shape


@rule("DepthToSpace")
def _depth_to_space(c: Context) -> tuple[Dim, ...]:
    (batch, depth, height, width), block = c.shape(0, 4), positive(c, "blocksize")
    chosen(c, "mode", "DCR CRD")
    message = f"the channels of {{0}} do not divide into blocks of {block} by {block}"
    return (batch, divided(c, depth, block * block, message), height * block, width * block)


@rule("SpaceToDepth")
def _space_to_depth(c: Context) -> tuple[Dim, ...]:
    (batch, depth, *sizes), block = c.shape(0, 4), positive(c, "blocksize")
    chosen(c, "mode", "DCR CRD")
    message = f"{{0}} does not divide into blocks of {block} by {block}"
    return (batch, depth * block * block, *(divided(c, size, block, message) for size in sizes))
