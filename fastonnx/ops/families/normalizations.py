"""Normalisations, dropout and losses."""

from __future__ import annotations

from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap, across, across_axis, broadcast, by_sample, rank
from fastonnx.ops.definitions import op
from fastonnx.ops.numerics import BOUNDED, FLOAT32, RMS_NORM, STORED_VARIANCE, WORKS
from fastonnx.ops.operands import (
    chosen,
    divided,
    expect,
    expect_single,
    named_dtype,
    never_stretches,
    positive,
    ranked,
)
from fastonnx.ops.traits import ELEMENTWISE, PLAIN, RANDOM


def _batch_axes(n: Any) -> AxisMap:
    """In training, it takes its statistics from the whole batch."""
    return AxisMap() if len(n.results) > 1 or n.training_mode else AxisMap([[0]], [[0]])


@op("BatchNormalization", PLAIN, half=WORKS | BOUNDED | STORED_VARIANCE, axes=_batch_axes)
def _batch(c: Context) -> list[Any]:
    if c.version >= 14 and c.output_count != (count := 3 if c.attr("training_mode") else 1):
        raise c.fail(f"it has {c.output_count} outputs, and its training_mode gives {count}")
    if c[0].shape is None:
        return [None] + [c[3].shape] * 4
    shape = ranked(c, 0, 1)
    is_spatial = c.version < 7 or c.attr("spatial", 1)
    statistics = (shape[1:2] or (1,)) if is_spatial else shape[1:]
    for index in range(1, 5):
        expect(c, index, statistics, "[channels]" if is_spatial else "the shape of one sample")
    return [shape] + [statistics] * 4


@op("InstanceNormalization", PLAIN, half=WORKS | BOUNDED, axes=by_sample(0))
def _instance(c: Context) -> tuple[Dim, ...]:
    shape = ranked(c, 0, 2)
    for index in 1, 2:
        expect(c, index, shape[1:2], "[channels]")
    return shape


@op("GroupNormalization", PLAIN, half=WORKS | BOUNDED, axes=by_sample(0))
def _group(c: Context) -> tuple[Dim, ...]:
    shape, groups = ranked(c, 0, 2), positive(c, "num_groups")
    divided(c, shape[1], groups, f"the channels of {{0}} do not divide into {groups} groups")
    for index in (1, 2) if c.version >= 21 else ():
        if never_stretches(c, [product(c[index].shape or ())], shape[1:2]):
            raise c.fail(f"{{{index}}} must have one element for each channel of {{0}}")
    return shape


def layer_norm_axes(n: Any) -> AxisMap:
    """Map a normalisation across the axes from `axis` on."""
    crossed = range(rank(n.result))[n.axis :]
    return broadcast(n, crossed)._replace(broadcasts=[1, 2])


@op("LayerNormalization", PLAIN, half=WORKS | BOUNDED, gain_input=1, axes=layer_norm_axes)
@op("RMSNormalization", PLAIN, half=WORKS | RMS_NORM, gain_input=1, axes=layer_norm_axes)
def layer_norm_shapes(c: Context) -> list[tuple[Dim, ...]]:
    """Return the shapes of the result and of two statistics, for a scale and a bias after X."""
    for index in range(1, c.output_count):
        c.dtypes[index] = named_dtype(c, "stash_type", DataType.FLOAT)
    shape = c.shape(0)
    axis = c.axis(c.attr("axis", -1), len(shape))
    for index in 1, 2:
        # onnxruntime also takes any shape with the right number of elements.
        if (other := c[index].shape) is not None and never_stretches(c, other, shape):
            message = f"{{{index}}} does not fit the axes of {{0}} from {axis} on"
            c.equal(product(other), product(shape[axis:]), message)
        elif other and type(other[-1]) is int and other[-1] != 1:
            c.equal(other[-1], shape[-1], f"{{{index}}} does not fit the last axis of {{0}}")
    statistics = shape[:axis] + (1,) * (len(shape) - axis)
    return [shape, statistics, statistics]


@op("LpNormalization", PLAIN, half=WORKS | BOUNDED, axes=across_axis)
def _by_norm(c: Context) -> tuple[Dim, ...]:
    if c.attr("p") not in (1, 2):
        raise c.fail(f"its attribute p is {c.attr('p')}, and must be 1 or 2")
    c.axis(c.attr("axis"), len(c.shape(0)))
    return c.shape(0)


@op(
    "MeanVarianceNormalization",
    PLAIN,
    half=FLOAT32 | BOUNDED,
    axes=lambda n: across(n, n.axes or range(rank(n.X))),
)
def _by_variance(c: Context) -> tuple[Dim, ...]:
    for axis in c.attr("axes") if "axes" in c.attributes else ():
        c.axis(axis, len(c.shape(0)))
    return c.shape(0)


@op("LRN", PLAIN, half=WORKS, axes=by_sample(0))
def _local(c: Context) -> tuple[Dim, ...]:
    positive(c, "size")
    return ranked(c, 0, 2)


@op("Dropout", ELEMENTWISE | RANDOM, half=WORKS, axes=lambda n: across(n, outputs=2))
def _dropout(c: Context) -> list[tuple[Dim, ...]]:
    expect_single(c, 1, 2)
    return [c.shape(0)] * 2


@op("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", PLAIN, half=WORKS)
def _loss(c: Context) -> list[Any]:
    is_reduced = chosen(c, "reduction", "mean sum none") != "none"
    if c[0].shape is None:
        return [() if is_reduced else c[1].shape, None]
    batch, _, *rest = shape = ranked(c, 0, 2)
    expect(c, 1, (batch, *rest), "its shape without the classes")
    return [() if is_reduced else (batch, *rest), shape]
