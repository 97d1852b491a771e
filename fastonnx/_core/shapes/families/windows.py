"""Convolutions and pools: operators that slide a window over the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastonnx._core.shapes.families.operands import (
    agreed,
    chosen,
    divided,
    expect,
    expect_count,
    positive,
    ranked,
)
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.families.shaping import listed
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.walk import Context

_SHORT_WINDOWS_DROPPED = 22  # the version from which ceil_mode is specified as onnxruntime has it


class Window(NamedTuple):
    """How a kernel moves along one axis. `span` is its extent with the dilation."""

    kernel: Dim
    span: Dim
    stride: int
    before: int
    after: int
    is_same: bool
    is_valid: bool

    def slack(self, size: Dim) -> Dim:
        """Return how far the window can move within an axis and its padding."""
        return size + (self.before + self.after - self.span)

    def positions(self, size: Dim) -> Dim:
        """Return the number of places at which it stops."""
        more = -1 if self.is_same else self.before + self.after - self.span
        return (size + (more + self.stride)) // self.stride


def _per_axis(c: Context, name: str, count: int, least: int, of: int) -> Sequence[int]:
    values: Sequence[int] = c.attr(name) or (least,) * count
    if len(values) != count:
        raise c.fail(f"its attribute {name} has {len(values)} entries, and {{{of}}} needs {count}")
    if min(values, default=least) < least:
        raise c.fail(f"its attribute {name} has {min(values)}, and none may be below {least}")
    return values


def windows(c: Context, kernel: Sequence[Dim], of: int = 0) -> list[Window]:
    """Read the attributes `auto_pad`, `pads`, `strides` and `dilations`, for the input `of`."""
    count, mode = len(kernel), "NOTSET"
    if c.attr("auto_pad"):
        mode = chosen(c, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER")
    pads = _per_axis(c, "pads", 2 * count, 0, of) if mode == "NOTSET" else (0,) * 2 * count
    strides, dilations = (_per_axis(c, name, count, 1, of) for name in ("strides", "dilations"))
    modes = mode.startswith("SAME"), mode == "VALID"
    return [
        Window(size, (size - 1) * dilations[i] + 1, strides[i], pads[i], pads[count + i], *modes)
        for i, size in enumerate(kernel)
    ]


def _split(shape: Sequence[Dim], channels_last: bool) -> tuple[Dim, Dim, Sequence[Dim]]:
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def _laid(batch: Dim, channels: Dim, sizes: Sequence[Dim], channels_last: bool) -> tuple[Dim, ...]:
    return (batch, *sizes, channels) if channels_last else (batch, channels, *sizes)


def _operands(c: Context, x: int, w: int) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    """Return the shapes of a convolution's input and weight, either of which gives the rank."""
    kernel = c.attr("kernel_shape")
    if kernel and c[x].shape is None and c[w].shape is None:
        rank = len(kernel) + 2
    else:
        rank = len(ranked(c, w if c[x].shape is None else x, 3))
    if c[w].shape is not None and len(c.shape(w)) != rank:
        raise c.fail(f"{{{x}}} and its weight {{{w}}} must have the same number of axes")
    return c.shape(x, rank), c.shape(w, rank)


def _kernel(c: Context, sizes: Sequence[Dim], w: int) -> Sequence[Dim]:
    if not (stated := c.attr("kernel_shape")):
        return sizes
    message = f"its attribute kernel_shape is {list(stated[:8])}, which does not fit {{{w}}}"
    if len(stated) != len(sizes):
        raise c.fail(message)
    return [c.equal(size, wanted, message) for size, wanted in zip(sizes, stated, strict=True)]


def conv_shape(
    c: Context,
    x: int = 0,
    w: int = 1,
    bias: int = 2,
    *,
    channels_last: bool = False,
    weight_channels_last: bool = False,
) -> tuple[Dim, ...]:
    """Return the shape of a convolution with its operands at these inputs."""
    image, weight = _operands(c, x, w)
    batch, channels, sizes = _split(image, channels_last)
    filters, depth, kernel = _split(weight, weight_channels_last)
    group = positive(c, "group", 1)
    groups = f" in {group} groups" if group > 1 else ""
    c.equal(channels, depth * group, f"the channels of {{{x}}} do not fit {{{w}}}{groups}")
    divided(c, filters, group, f"the filters of {{{w}}} do not divide into {group} groups")
    expect_count(c, bias, filters, "each filter", w)
    found = []
    for size, window in zip(sizes, windows(c, _kernel(c, kernel, w), x), strict=True):
        slack = window.slack(size) if type(size) is int and not window.is_same else 0
        if type(slack) is int and slack < 0:
            raise c.fail(f"the kernel of {{{w}}} is larger than {{{x}}} with its padding")
        found.append(window.positions(size))
    return _laid(batch, filters, found, channels_last)


rule("Conv")(conv_shape)


@rule("ConvInteger")
def _conv_integer(c: Context) -> tuple[Dim, ...]:
    return conv_shape(c, bias=-1)


@rule("QLinearConv")
def _quantized_conv(c: Context) -> tuple[Dim, ...]:
    return conv_shape(c, 0, 3, 8)


@rule("DeformConv")
def _deformed_conv(c: Context) -> tuple[Dim, ...]:
    batch, _, *sizes = shape = conv_shape(c, bias=3)
    points = positive(c, "offset_group") * product(c.shape(1, len(shape))[2:])
    expect(c, 2, (batch, points * len(sizes), *sizes), "an offset for each point of each window")
    expect(c, 4, (batch, points, *sizes), "a factor for each point of each window")
    return shape


def conv_transpose_shape(c: Context, x: int = 0, w: int = 1, bias: int = 2) -> tuple[Dim, ...]:
    """Return the shape of a transposed convolution with its operands at these inputs."""
    (batch, channels, *sizes), (depth, filters, *kernel) = _operands(c, x, w)
    group = positive(c, "group", 1)
    c.equal(channels, depth, f"the channels of {{{x}}} do not fit {{{w}}}")
    divided(c, depth, group, f"the channels of {{{w}}} do not divide into {group} groups")
    expect_count(c, bias, filters * group, "each output channel", w)
    moves = windows(c, _kernel(c, kernel, w), x)
    if stated := c.attr("output_shape"):
        if len(stated) not in (len(sizes), len(sizes) + 2):
            raise c.fail(f"its attribute output_shape does not have the spatial axes of {{{x}}}")
        return (batch, filters * group, *stated[-len(sizes) :])
    extras, found = _per_axis(c, "output_padding", len(sizes), 0, x), []
    for size, window, extra in zip(sizes, moves, extras, strict=True):
        full = (size - 1) * window.stride + extra + window.span - window.before - window.after
        if window.is_same:
            same = size * window.stride
            full = agreed(c, same, c.known.minimum(same, full), "SAME padding past the kernel")
        found.append(full)
    return (batch, filters * group, *found)


rule("ConvTranspose")(conv_transpose_shape)


def _pool_kernel(c: Context, x: int) -> tuple[tuple[Dim, ...], list[Window]]:
    kernel = c.attr("kernel_shape")
    if not kernel or min(kernel) < 1:
        raise c.fail("its attribute kernel_shape must give sizes of at least 1")
    if c[x].shape is not None and len(c.shape(x)) != len(kernel) + 2:
        raise c.fail(f"a kernel of {len(kernel)} axes does not fit {{{x}}}")
    return c.shape(x, len(kernel) + 2), windows(c, kernel, x)


def _pooled(c: Context, size: Dim, window: Window) -> Any:
    """A size that is not fixed is taken to hold the window at least once."""
    specified, stride, case = (
        window.positions(size),
        window.stride,
        "a window larger than its input",
    )
    if window.is_same:
        if window.span == window.kernel:
            return specified
        # onnxruntime pads as if there were no dilation.
        case = "SAME padding with dilations"
        window = window._replace(after=(specified - 1) * stride + window.kernel - size)  # type: ignore[arg-type]
    slack = window.slack(size)
    if c.attr("ceil_mode") != 1:
        toward_zero = -(-slack // stride) if type(slack) is int and slack < 0 else slack // stride
        return agreed(c, specified, toward_zero + 1, case)
    computed = ceiling = (slack + stride - 1) // stride + 1
    if not window.is_same:
        case = "the last window of ceil_mode"
        starting_inside = (size + window.before - 1) // stride + 1
        if window.after + stride > window.span:  # type: ignore[operator]
            computed = c.known.maximum(starting_inside, ceiling - 1)
        if not window.is_valid:
            specified = computed if c.version >= _SHORT_WINDOWS_DROPPED else ceiling
    return agreed(c, specified, computed, case)


def pool_shape(c: Context, x: int = 0, *, channels_last: bool = False) -> tuple[Dim, ...]:
    """Return the shape of a pool over this input."""
    image, moves = _pool_kernel(c, x)
    batch, channels, sizes = _split(image, channels_last)
    found = [_pooled(c, size, window) for size, window in zip(sizes, moves, strict=True)]
    return _laid(batch, channels, found, channels_last)


@rule("AveragePool LpPool MaxPool")
def _pool(c: Context) -> list[tuple[Dim, ...]]:
    return [pool_shape(c)] * 2


def global_pool_shape(c: Context, x: int = 0, *, channels_last: bool = False) -> tuple[Dim, ...]:
    """Return the shape of a pool over all the spatial axes of this input."""
    batch, channels, sizes = _split(ranked(c, x, 2), channels_last)
    return _laid(batch, channels, [1] * len(sizes), channels_last)


rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")(global_pool_shape)


@rule("MaxUnpool")
def _unpool(c: Context) -> Any:
    image, moves = _pool_kernel(c, 0)
    expect(c, 1, image, "of the same shape")
    if c.has(2):
        expect_count(c, 2, len(image), "each axis")
        return c.contents(2) or (None,) * len(image)
    pairs = zip(image[2:], moves, strict=True)
    return (*image[:2], *((n - 1) * w.stride + w.span - w.before - w.after for n, w in pairs))


@rule("Col2Im")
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


@rule("CausalConvWithState")
def _causal_conv(c: Context) -> list[tuple[Dim, ...]]:
    (batch, channels, length), (filters, _, kernel) = c.shape(0, 3), c.shape(1, 3)
    chosen(c, "activation", "none silu swish")
    expect(c, 1, (channels, 1, None), "[channels, 1, kernel]")
    expect(c, 2, (filters,), "[channels]")
    state = batch, channels, (kernel - 1) * positive(c, "dilation", 1)
    expect(c, 3, state, "[batch, channels, (kernel - 1)*dilation]")
    return [(batch, channels, length), state]
