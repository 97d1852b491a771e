"""onnxruntime's fused, quantized and channels-last convolutions and pools."""

from __future__ import annotations

from functools import partial

from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import by_sample
from fastonnx.ops.definitions import MICROSOFT, NCHWC, op
from fastonnx.ops.families.native import conv_shape
from fastonnx.ops.families.windows import (
    conv_macs,
    conv_transpose_macs,
    conv_transpose_shape,
    global_pool_shape,
    pool_shape,
)
from fastonnx.ops.numerics import FLOAT32, QUANTIZED, WORKS
from fastonnx.ops.traits import PLAIN, PROJECTS
from fastonnx.ops.weights import weights_at

_BLOCKS = 8, 16  # the channels in a block of the NCHWc layout, on one processor or another

op(
    "FusedConv",
    PROJECTS,
    domain=MICROSOFT,
    half=WORKS,
    macs=conv_macs,
    weights=weights_at(1, channel_axis=0),
    axes=by_sample(0, 3),
)(conv_shape)
op("NhwcConv", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=conv_macs)(
    partial(conv_shape, channels_last=True, weight_channels_last=True)
)
op("NhwcFusedConv", PROJECTS, domain=MICROSOFT, half=FLOAT32, macs=conv_macs)(
    partial(conv_shape, channels_last=True)
)
op("NhwcMaxPool", PLAIN, domain=MICROSOFT, half=FLOAT32)(partial(pool_shape, channels_last=True))
op("MaxpoolWithMask", PLAIN, domain=MICROSOFT, half=FLOAT32)(pool_shape)
op("Conv", PROJECTS, domain=NCHWC, half=FLOAT32, macs=conv_macs)(conv_shape)
op("AveragePool MaxPool", PLAIN, domain=NCHWC, half=FLOAT32)(pool_shape)
op("GlobalAveragePool GlobalMaxPool", PLAIN, domain=NCHWC, half=FLOAT32)(global_pool_shape)


@op(
    "QLinearConv",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32 | QUANTIZED,
    macs=partial(conv_macs, weight=3),
)
def _quantized_conv(c: Context) -> tuple[Dim, ...]:
    return conv_shape(c, 0, 3, 8, channels_last=bool(c.attr("channels_last")))


@op("QLinearAveragePool", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)
def _quantized_pool(c: Context) -> tuple[Dim, ...]:
    return pool_shape(c, channels_last=bool(c.attr("channels_last")))


@op("QLinearGlobalAveragePool", PLAIN, domain=MICROSOFT, half=FLOAT32 | QUANTIZED)
def _quantized_global_pool(c: Context) -> tuple[Dim, ...]:
    return global_pool_shape(c, channels_last=bool(c.attr("channels_last")))


@op(
    "ConvTransposeWithDynamicPads",
    PROJECTS,
    domain=MICROSOFT,
    half=FLOAT32,
    macs=conv_transpose_macs,
    size_inputs="Pads",
)
def _padded_conv_transpose(c: Context) -> tuple[Dim | None, ...]:
    batch, channels, *sizes = conv_transpose_shape(c, bias=3)
    pads = c.contents(2) if c.attr("auto_pad") == "NOTSET" else None
    if pads is None or None in pads:
        return batch, channels, *[None] * len(sizes)
    rows = zip(sizes, pads[: len(sizes)], pads[len(sizes) :], strict=True)
    return batch, channels, *(size - before - after for size, before, after in rows)


@op("ReorderInput", PLAIN, domain=NCHWC, half=FLOAT32)
def _to_blocks(c: Context) -> tuple[Dim, ...]:
    batch, *sizes = c.shape(0)
    channels = sizes.pop(-1 if c.attr("channels_last") else 0)
    padded, *others = {(channels + block - 1) // block * block for block in _BLOCKS}
    if others:
        padded = c.fresh("the channels are padded to a block, whose size depends on the processor")
    return batch, padded, *sizes


@op("ReorderOutput", PLAIN, domain=NCHWC, half=FLOAT32)
def _from_blocks(c: Context) -> tuple[Dim, ...]:
    (batch, _, *sizes), channels = c.shape(0), c.attr("channels")
    return (batch, *sizes, channels) if c.attr("channels_last") else (batch, channels, *sizes)


@op("Upsample", PLAIN, domain=NCHWC, half=FLOAT32)
def _upsample(c: Context) -> tuple[Dim, ...]:
    return tuple(size * scale for size, scale in zip(c.shape(0, 4), c.attr("scales"), strict=True))
