"""Operators that sample an image at other places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import MAX_INT, Dim, product
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap, across, by_sample, entries, rank
from fastonnx.ops.definitions import op
from fastonnx.ops.elements import as_ratio, fitted
from fastonnx.ops.families.native import listed
from fastonnx.ops.numerics import (
    ARITHMETIC,
    COORDINATES,
    COORDINATES_AFTER_FIRST,
    COUNTS,
    FLOAT32,
    WORKS,
)
from fastonnx.ops.operands import agreed, chosen, expect, positive, ranked
from fastonnx.ops.traits import KEEPS_CODES, NO_MACS, PLAIN, PURE, SAMPLES

_ROUNDING = "how a float scale rounds"
_CROPPED = "the specification and onnxruntime differ on whether the region scales the size"


def _single(number: float) -> float:
    """Round to float32, in which onnxruntime computes sizes."""
    rounded = fitted(number, DataType.FLOAT)
    return float(MAX_INT + 1 if rounded is None else min(rounded, MAX_INT + 1))


def scaled(c: Context, size: Dim, scale: Any) -> Any:
    """Return the size of an axis that is resized by an element of a float tensor."""
    if isinstance(scale, float):
        if not 0 < scale < math.inf:
            raise c.fail(f"it cannot resize {{0}} by {scale}")
        if isinstance(size, int) and scale != 1:
            exact = math.floor(size * Fraction(scale))
            return agreed(c, exact, int(_single(_single(size) * scale)), _ROUNDING)
    if scale is not None and not isinstance(size, int) and not c.inferrer.takes_usual_sizes:
        return c.fresh("onnxruntime rounds a long axis to float32")
    # A whole scale gives a size, and a power of two changes only the exponent. Others may round.
    if (ratio := as_ratio(scale)) is not None and (ratio.below == 1 or ratio.above == 1):
        return size * ratio.above // ratio.below
    return None if scale is None else c.fresh("the product with a float scale is not exact")


def _named_axes(c: Context, rank: int) -> list[int]:
    axes = [c.axis(axis, rank) for axis in c.attr("axes") or range(rank)]
    if len(set(axes)) < len(axes):
        raise c.fail("its attribute axes names an axis of {0} twice")
    return axes


def _for_axes(c: Context, index: int, count: int) -> Sequence[Any]:
    if (shape := c[index].shape) is not None:
        message = f"{{{index}}} must have {count} entries, one for each axis of {{0}} that it sets"
        c.equal(product(shape), count, message)
    return c.contents(index) or (None,) * count


def _replaced(shape: Sequence[Dim], axes: Sequence[int], sizes: Sequence[Any]) -> tuple[Any, ...]:
    new = dict(zip(axes, sizes, strict=True))
    return tuple(new.get(axis, size) for axis, size in enumerate(shape))


def _in_proportion(c: Context, old: Sequence[Any], limits: Sequence[Any], policy: str) -> list[Any]:
    if not all(type(size) is int and size > 0 for size in (*old, *limits)):
        reason = None if None in limits else "keeping the aspect ratio rounds a float scale"
        return [c.fresh(reason) for _ in old]
    scale = (min if policy == "not_larger" else max)(map(Fraction, limits, old))
    rounded = _single(float(scale))
    return [
        agreed(c, (2 * scale * size + 1) // 2, int(_single(rounded * size) + 0.5), _ROUNDING)
        for size in old
    ]


def _is_empty(c: Context, index: int) -> bool:
    return not c.has(index) or 0 in (c[index].shape or ())


def _resize_axes(n: Any) -> AxisMap:
    """An axis that keeps its size keeps its elements, unless the coordinates are shifted."""
    count, mode = rank(n.X), n.coordinate_transformation_mode
    axes = [axis % count for axis in n.axes or range(count)]
    rounds_down = n.mode == "nearest" and n.nearest_mode in ("floor", "round_prefer_floor")
    if mode == "tf_crop_and_resize" or (mode == "tf_half_pixel_for_nn" and not rounds_down):
        return across(n, axes)
    if n.sizes is None or n.sizes.shape == (0,):
        scales = zip(axes, entries(n, "scales") or [None] * len(axes), strict=True)
        return across(n, [axis for axis, scale in scales if scale != 1])
    if n.keep_aspect_ratio_policy not in (None, "stretch") or rank(n.result) != count:
        return across(n, axes)
    old, new = n.X.shape, n.result.shape
    changed = [axis for axis in axes if old[axis] is None or old[axis] != new[axis]]
    return across(n, changed)._replace(sizes=("sizes", axes))


@op(
    "Resize",
    PURE | NO_MACS | SAMPLES | KEEPS_CODES,
    half=WORKS | ARITHMETIC,
    size_inputs="roi scales sizes",
    axes=_resize_axes,
)
def _resize(c: Context) -> tuple[Any, ...]:
    chosen(c, "mode", "nearest linear cubic")
    scales, sizes = (1, -1) if c.version < 11 else (2, 3)
    given = [index for index in (scales, sizes) if not _is_empty(c, index)]
    if not given or (len(given) == 2 and c.contents(scales) and c.contents(sizes)):
        raise c.fail("it needs either scales or sizes to resize {0}, and not both")
    if len(given) == 2 and c.known.at_least(product(c[scales].shape or [0]), 1):
        given.pop()
    if c[0].shape is None and not c.attr("axes"):
        shape = c.shape(0, len(listed(c, given[-1]) or ()))
    else:
        shape = ranked(c, 0, 1)
    axes = _named_axes(c, len(shape))
    old = [shape[axis] for axis in axes]
    if len(given) == 2 and not c.contents(sizes):
        return _replaced(shape, axes, [None] * len(axes))
    new = _for_axes(c, given[-1], len(axes))
    if given[-1] == sizes:
        policy = chosen(c, "keep_aspect_ratio_policy", "stretch not_larger not_smaller")
        return _replaced(
            shape, axes, new if policy == "stretch" else _in_proportion(c, old, new, policy)
        )
    new = [scaled(c, size, scale) for size, scale in zip(old, new, strict=True)]
    if c.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        region = c.contents(1) or ()
        for i in range(len(axes)):
            if region[i :: len(axes)] != (0, 1):
                new[i] = c.fresh(_CROPPED)
    return _replaced(shape, axes, new)


def _upsample_axes(n: Any) -> AxisMap:
    return across(n, [at for at, scale in enumerate(entries(n, "scales") or ()) if scale != 1])


@op("Upsample", PURE | NO_MACS | SAMPLES, half=WORKS, size_inputs="scales", axes=_upsample_axes)
def _upsample(c: Context) -> tuple[Any, ...]:
    if c.version >= 9:
        shape = c.shape(0, len(listed(c, 1) or ()) if c[0].shape is None else None)
        scales = _for_axes(c, 1, len(shape))
    else:
        scales = c.attr("scales") or (1.0, 1.0, c.attr("height_scale"), c.attr("width_scale"))
        shape = c.shape(0, len(scales))
    return tuple(scaled(c, size, scale) for size, scale in zip(shape, scales, strict=True))


@op("CenterCropPad", PURE | NO_MACS, half=WORKS, size_inputs="shape")
def _crop_or_pad(c: Context) -> tuple[Any, ...]:
    shape = c.shape(0)
    axes = _named_axes(c, len(shape))
    is_spread = len(axes) > 1 and c[1].shape in ((), (1,))  # onnxruntime takes one size for all
    return _replaced(shape, axes, [None] * len(axes) if is_spread else _for_axes(c, 1, len(axes)))


@op("GridSample", PLAIN | SAMPLES, half=FLOAT32 | COORDINATES_AFTER_FIRST, axes=by_sample(0, 1))
def grid_sample_shape(c: Context) -> tuple[Dim, ...]:
    """Return the shape of an image that is sampled at the points of a grid."""
    first = 1 if c[0].shape is None else 0
    rank = 4 if c.version < 20 and c[first].shape is None else len(ranked(c, first, 3))
    (batch, channels, *_), grid = c.shape(0, rank), c.shape(1, rank)
    expect(c, 1, (batch, *[None] * (rank - 2), rank - 2), "[batch, ..., spatial axes]")
    return (batch, channels, *grid[1:-1])


@op("AffineGrid", PURE | NO_MACS, half=FLOAT32 | COUNTS, size_inputs="size")
def _affine_grid(c: Context) -> tuple[Any, ...]:
    count = c.shape(0, 3)[1] if c[1].shape is None else None
    size = [None] * (count + 2) if count in (2, 3) else listed(c, 1) or ()
    if len(size) not in (4, 5):
        raise c.fail("the size {1} must have 4 or 5 entries")
    batch, _, *sizes = size
    expect(c, 0, (None, len(sizes), len(sizes) + 1), "[batch, 2, 3] or [batch, 3, 4]", 1)
    return (c.shape(0, 3)[0] if batch is None else batch, *sizes, len(sizes))


@op("RoiAlign", PLAIN | SAMPLES, half=FLOAT32 | COORDINATES_AFTER_FIRST)
def _aligned_regions(c: Context) -> tuple[Dim, ...]:
    chosen(c, "mode", "avg max")
    count, corners = c.shape(1, 2)
    c.equal(corners, 4, "the regions {1} must have 4 coordinates each")
    expect(c, 2, (count,), "one index for each region", 1)
    return (count, c.shape(0, 4)[1], positive(c, "output_height"), positive(c, "output_width"))


@op("MaxRoiPool", PLAIN | SAMPLES, half=FLOAT32 | COORDINATES_AFTER_FIRST)
def _pooled_regions(c: Context) -> tuple[Dim, ...]:
    (count, entries), sizes = c.shape(1, 2), c.attr("pooled_shape", ())
    c.equal(entries, 5, "the regions {1} must have an index and 4 coordinates each")
    if len(sizes) != 2 or min(sizes) < 1:
        raise c.fail("its attribute pooled_shape must give two sizes of at least 1")
    return (count, c.shape(0, 4)[1], *sizes)


@op("NonMaxSuppression", PLAIN, half=FLOAT32 | COORDINATES)
def _suppression(c: Context) -> tuple[Any, ...]:
    batch, boxes, corners = c.shape(0, 3)
    c.equal(corners, 4, "the boxes {0} must have 4 coordinates each")
    expect(c, 1, (batch, None, boxes), "[batch, classes, boxes]")
    return (None, 3)


@op("ImageDecoder", PLAIN, half=FLOAT32)
def _decoded_image(c: Context) -> tuple[Any, ...]:
    c.shape(0, 1)
    return (None, None, 1 if chosen(c, "pixel_format", "RGB BGR Grayscale") == "Grayscale" else 3)
