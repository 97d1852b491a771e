"""Convolutions and pools: operators that slide a window over the spatial axes."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import by_sample
from fastonnx.ops.counting import Sized
from fastonnx.ops.defaults import last_sizes_of
from fastonnx.ops.definitions import op
from fastonnx.ops.families.native import (
    Window,
    conv_kernel,
    conv_operands,
    conv_shape,
    joined_image,
    listed,
    per_axis,
    split_image,
    windows,
)
from fastonnx.ops.numerics import ADDS_UP, FLOAT32, QUANTIZED, WORKS
from fastonnx.ops.operands import agreed, chosen, divided, expect, expect_count, positive, ranked
from fastonnx.ops.traits import HAS_INTEGER_KERNEL, KEEPS_CODES, NO_MACS, PLAIN, PROJECTS, PURE
from fastonnx.ops.weights import conv_weights, weights_at

_SHORT_WINDOWS_DROPPED = 22  # the version from which ceil_mode is specified as onnxruntime has it


def conv_macs(n: Sized, weight: int = 1) -> int:
    """Count a convolution whose filters are the input `weight`."""
    return n.results() * n.count(weight, slice(1, None))


def conv_transpose_macs(n: Sized) -> int:
    """Count a transposed convolution."""
    return n.count(0) * n.count(1, slice(1, None))


_KERNEL_OF_WEIGHT = {"kernel_shape": last_sizes_of(1)}

op(
    "Conv",
    PROJECTS | HAS_INTEGER_KERNEL,
    half=WORKS,
    macs=conv_macs,
    weights=conv_weights,
    prose_defaults=_KERNEL_OF_WEIGHT,
    axes=by_sample(0),
)(conv_shape)


op(
    "ConvInteger",
    PROJECTS,
    half=FLOAT32 | QUANTIZED,
    macs=conv_macs,
    prose_defaults=_KERNEL_OF_WEIGHT,
    axes=by_sample(0),
)(partial(conv_shape, bias=-1))


@op(
    "QLinearConv",
    PROJECTS,
    half=FLOAT32 | QUANTIZED,
    macs=partial(conv_macs, weight=3),
    prose_defaults={"kernel_shape": last_sizes_of(3)},
    axes=by_sample(0),
)
def _quantized_conv(c: Context) -> tuple[Dim, ...]:
    return conv_shape(c, 0, 3, 8)


@op(
    "DeformConv",
    PROJECTS,
    half=WORKS,
    macs=conv_macs,
    weights=weights_at(1, channel_axis=0),
    prose_defaults=_KERNEL_OF_WEIGHT,
    axes=by_sample(0, 2, 4),
)
def _deformed_conv(c: Context) -> tuple[Dim, ...]:
    batch, _, *sizes = shape = conv_shape(c, bias=3)
    points = positive(c, "offset_group") * product(c.shape(1, len(shape))[2:])
    expect(c, 2, (batch, points * len(sizes), *sizes), "an offset for each point of each window")
    expect(c, 4, (batch, points, *sizes), "a factor for each point of each window")
    return shape


@op(
    "ConvTranspose",
    PROJECTS,
    half=WORKS,
    macs=conv_transpose_macs,
    weights=weights_at(1, channel_axis=1),
    prose_defaults=_KERNEL_OF_WEIGHT,
    axes=by_sample(0),
)
def conv_transpose_shape(c: Context, bias: int = 2) -> tuple[Dim, ...]:
    """Return the shape of a transposed convolution whose bias is this input."""
    (batch, channels, *sizes), (depth, filters, *kernel) = conv_operands(c, 0, 1)
    group = positive(c, "group", 1)
    c.equal(channels, depth, "the channels of {0} do not fit {1}")
    divided(c, depth, group, f"the channels of {{1}} do not divide into {group} groups")
    expect_count(c, bias, filters * group, "each output channel", 1)
    moves = windows(c, conv_kernel(c, kernel, 1), 0)
    if stated := c.attr("output_shape"):
        if len(stated) not in (len(sizes), len(sizes) + 2):
            raise c.fail("its attribute output_shape does not have the spatial axes of {0}")
        return (batch, filters * group, *stated[-len(sizes) :])
    extras, output_sizes = per_axis(c, "output_padding", len(sizes), 0, 0), []
    for size, window, extra in zip(sizes, moves, extras, strict=True):
        full = (size - 1) * window.stride + extra + window.span - window.before - window.after
        if window.is_same:
            same = size * window.stride
            full = agreed(c, same, c.known.minimum(same, full), "SAME padding past the kernel")
        output_sizes.append(full)
    return (batch, filters * group, *output_sizes)


def _pool_kernel(c: Context) -> tuple[tuple[Dim, ...], list[Window]]:
    kernel = c.attr("kernel_shape")
    if not kernel or min(kernel) < 1:
        raise c.fail("its attribute kernel_shape must give sizes of at least 1")
    if c[0].shape is not None and len(c.shape(0)) != len(kernel) + 2:
        raise c.fail(f"a kernel of {len(kernel)} axes does not fit {{0}}")
    return c.shape(0, len(kernel) + 2), windows(c, kernel, 0)


def _pooled(c: Context, size: Dim, window: Window) -> Any:
    """A pool, unlike a convolution, runs on an axis that is shorter than its window."""
    specified, stride = window.positions(size), window.stride
    case = "a window larger than its input"
    if window.is_same:
        if window.span == window.kernel:
            return specified
        # onnxruntime pads as if there were no dilation.
        case = "SAME padding with dilations"
        window.after = (specified - 1) * stride + window.kernel - size
    slack = window.slack(size)
    if c.attr("ceil_mode") != 1:
        computed = slack // stride + 1
        if stride > 1 and not c.known.at_least(slack, 0):
            # onnx's inference and onnxruntime divide towards zero, so a window that overhangs by
            # less than a stride counts once.
            overhanging = c.known.minimum(c.known.maximum(slack + stride, 0), 1)
            if type(slack) is int:
                computed = 1 - -slack // stride
            else:
                computed = c.known.maximum(computed, overhanging)
                specified = specified if window.is_same else computed
        return agreed(c, specified, computed, case)
    computed = ceiling = (slack + stride - 1) // stride + 1
    if not window.is_same:
        case = "the last window of ceil_mode"
        starting_inside = (size + window.before - 1) // stride + 1
        if window.after + stride > window.span:  # type: ignore[operator]
            computed = c.known.maximum(starting_inside, ceiling - 1)
        if not window.is_valid:
            specified = computed if c.version >= _SHORT_WINDOWS_DROPPED else ceiling
    return agreed(c, specified, computed, case)


def pool_shape(c: Context, *, channels_last: bool = False) -> tuple[Dim, ...]:
    """Return the shape of a pool."""
    image, moves = _pool_kernel(c)
    batch, channels, sizes = split_image(image, channels_last)
    output_sizes = [_pooled(c, size, window) for size, window in zip(sizes, moves, strict=True)]
    return joined_image(batch, channels, output_sizes, channels_last)


@op("AveragePool", PLAIN | HAS_INTEGER_KERNEL, half=WORKS | ADDS_UP, axes=by_sample(0))
@op("LpPool", PLAIN, half=WORKS, axes=by_sample(0))
@op("MaxPool", PLAIN | KEEPS_CODES, half=WORKS, axes=by_sample(0))
def _pool(c: Context) -> list[tuple[Dim, ...]]:
    return [pool_shape(c)] * 2


def global_pool_shape(c: Context, *, channels_last: bool = False) -> tuple[Dim, ...]:
    """Return the shape of a pool over all the spatial axes."""
    batch, channels, sizes = split_image(ranked(c, 0, 2), channels_last)
    return joined_image(batch, channels, [1] * len(sizes), channels_last)


op("GlobalAveragePool", PLAIN | HAS_INTEGER_KERNEL, half=WORKS | ADDS_UP, axes=by_sample(0))(
    global_pool_shape
)
op("GlobalLpPool GlobalMaxPool", PLAIN, half=WORKS, axes=by_sample(0))(global_pool_shape)


@op("MaxUnpool", PURE | NO_MACS, half=WORKS, size_inputs="output_shape")
def _unpool(c: Context) -> Any:
    image, moves = _pool_kernel(c)
    expect(c, 1, image, "of the same shape")
    if c.has(2):
        expect_count(c, 2, len(image), "each axis")
        return c.contents(2) or (None,) * len(image)
    pairs = zip(image[2:], moves, strict=True)
    return (*image[:2], *((n - 1) * w.stride + w.span - w.before - w.after for n, w in pairs))


@op("Col2Im", PURE | NO_MACS, half=WORKS, size_inputs="image_shape block_shape")
def _columns_to_image(c: Context) -> Any:
    batch, rows, columns = c.shape(0, 3)
    count = len(listed(c, 2 if c[1].shape is None else 1) or ())
    image: Any = c.contents(1) or (None,) * count
    block: Any = c.contents(2) or (None,) * count
    if len(image) != len(block):
        raise c.fail("the image's shape {1} and the block's {2} differ in length")
    if None in block:
        return (batch, None, *image)
    moves = windows(c, block, 1)
    if None not in image:
        blocks = product(window.positions(size) for size, window in zip(image, moves, strict=True))
        c.equal(columns, blocks, "{0} must have one column for each block of the image {1}")
    return (batch, divided(c, rows, product(block), "{0} does not hold whole blocks {2}"), *image)


@op("CausalConvWithState", PROJECTS, half=WORKS, macs=conv_macs)
def _causal_conv(c: Context) -> list[tuple[Dim, ...]]:
    (batch, channels, length), (filters, _, kernel) = c.shape(0, 3), c.shape(1, 3)
    chosen(c, "activation", "none silu swish")
    expect(c, 1, (channels, 1, None), "[channels, 1, kernel]")
    expect(c, 2, (filters,), "[channels]")
    state = batch, channels, (kernel - 1) * positive(c, "dilation", 1)
    expect(c, 3, state, "[batch, channels, (kernel - 1)*dilation]")
    return [(batch, channels, length), state]
