"""Turns a layer's weight into codes and scales, when those are read."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fastonnx._core.memory.buffers import Memory, Payload, borrow
from fastonnx._core.quantizing.kernels import quantize_blocks
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.wire.output import join, map_pages
from fastonnx._faults import Fault, Site
from fastonnx._text import quote
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.model.ranges import stored_range
from fastonnx.ops.weights import Role
from fastonnx.transforms.quantizing.bands import BandCache, Bands, TensorLayout
from fastonnx.transforms.quantizing.layers import Layer
from fastonnx.transforms.quantizing.saturation import least_safe_scales

_BAND_WEIGHTS = 1 << 23
_CODE_TYPES = {8: DataType.INT8, 16: DataType.INT16}

_OUT_OF_RANGE = Fault(
    Code.VALUE_OUT_OF_RANGE,
    "weight {name} cannot be quantised: it holds NaN, infinity, or nearly the largest {dtype}",
    "`fastonnx tensors --stats` shows such weights; if it is meant, keep the node {reader}",
)


def encoded(layer: Layer, bits: int, cache: BandCache) -> list[Tensor]:
    """Return the codes, the scales and, for blocks, the zero points. Nothing is read yet."""
    if bits in layer.calibrated:
        return layer.calibrated[bits]
    if not layer.block_size:
        bands = Bands(lambda _: [*map(borrow, in_channels(layer, bits))], 1, 1, cache)
        return bands.tensors(channel_layouts(layer, bits))
    rows = max(_BAND_WEIGHTS // layer.depth, 1) if _has_bands(layer) else layer.channels
    compute = partial(in_blocks, layer, bits, None)
    return Bands(compute, layer.channels, rows, cache).tensors(block_layouts(layer, bits))


def out_of_range(layer: Layer) -> OnnxError:
    """Return the error for a weight that no scale fits."""
    use = layer.uses[0]
    site = Site(*layer.tensor._site()[:3]) if layer.tensor._structure else Site()
    return _OUT_OF_RANGE.error(
        site, name=quote(layer.name), dtype=use.dtype, reader=quote(use.label)
    )


# In blocks.


def block_layouts(layer: Layer, bits: int) -> list[TensorLayout]:
    """Return what MatMulNBits takes: codes, scales and zero points."""
    channels, blocks = layer.channels, -(-layer.depth // layer.block_size)
    return [
        TensorLayout(DataType.UINT8, (channels, blocks, layer.block_size * bits // 8)),
        TensorLayout(layer.uses[0].dtype, (channels, blocks)),
        TensorLayout(DataType.UINT8, (channels, -(-blocks * bits // 8))),
    ]


def in_blocks(
    layer: Layer, bits: int, mean_squares: Any, channels: range
) -> tuple[Memory, Memory, Memory]:
    """Quantise some channels. The inputs' `mean_squares` weigh the errors, or else the gains."""
    weights = _read_channels(layer, channels)
    if mean_squares is None:
        mean_squares = sum(gain.numpy().ravel().astype(np.float64) ** 2 for gain in layer.gains)
    greatest = np.max(mean_squares)
    importance = mean_squares / greatest if 0 < greatest < np.inf else np.ones(layer.depth)
    parts = quantize_blocks(
        weights,
        layer.tensor.dtype,
        borrow(importance.astype(np.float32).data),
        is_channel_major=layer.channel_axis == 0,
        bits=bits,
        block_size=layer.block_size,
        scale_type=layer.uses[0].dtype,
    )
    _require_unchanged(layer.tensor)
    if parts is None:
        raise out_of_range(layer)
    return parts


def _has_bands(layer: Layer) -> bool:
    """Return whether some channels can be read without the others, at no great cost."""
    stored = stored_range(layer.tensor)
    if stored is None or isinstance(stored.source, Computed):
        return False
    # A band of columns must be copied together first, so only a very large matrix is cut so.
    is_large = layer.tensor.nbytes > 16 * _BAND_WEIGHTS
    return layer.channel_axis == 0 or (is_large and isinstance(stored.source, LocalBytes))


def _read_channels(layer: Layer, channels: range) -> Memory:
    """Return the matrix that has only some of the channels."""
    whole, width = layer.tensor._payload(), layer.tensor.dtype.bitwidth // 8
    if layer.channel_axis == 0 or len(channels) == layer.channels:
        start, length = (count * layer.depth * width for count in (channels.start, len(channels)))
        memory = Payload(whole.source, whole.offset + start, length).open()
        map_pages([memory])
        return memory
    starts = range(channels.start * width, whole.length, layer.channels * width)
    return borrow(
        join([Payload(whole.source, whole.offset + s, len(channels) * width) for s in starts])
    )


def _require_unchanged(tensor: Tensor) -> None:
    """A mapped file may have changed while it was read."""
    if stored := stored_range(tensor):
        stored.source.verify()


# With a scale for each channel or group, to be turned back into floats.


def _scaled_view(layer: Layer) -> tuple[tuple[int, ...], int]:
    """Return the shape of the codes, and its axis that has a scale at each position."""
    if layer.group_size:
        return (layer.tensor.size // layer.group_size, layer.group_size), 0
    return layer.tensor.shape, layer.channel_axis


def channel_layouts(layer: Layer, bits: int) -> list[TensorLayout]:
    """Return signed codes, and float32 scales that broadcast to them."""
    shape, axis = _scaled_view(layer)
    scales = tuple(size if at == axis else 1 for at, size in enumerate(shape))
    return [TensorLayout(_CODE_TYPES[bits], shape), TensorLayout(DataType.FLOAT, scales)]


def in_channels(layer: Layer, bits: int) -> tuple[Any, Any]:
    """Return codes and scales, such that the largest magnitude under a scale gets the last code."""
    shape, scaled_axis = _scaled_view(layer)
    weights = layer.tensor.numpy(aligned=True).reshape(shape)
    others = tuple(axis for axis in range(weights.ndim) if axis != scaled_axis)
    with np.errstate(invalid="ignore"):
        extremes = weights.max(others, keepdims=True), -weights.min(others, keepdims=True)
        peaks = np.maximum(*extremes).astype(np.float32)
    if not (peaks <= 1e37).all():
        raise out_of_range(layer)
    # A runtime may take a subnormal scale for 0, and be slow with it.
    scales = np.maximum(peaks / np.float32(2 ** (bits - 1) - 1), np.finfo(np.float32).tiny)
    if layer.in_integers and layer.roles != {Role.TABLE}:
        scales = np.maximum(scales, least_safe_scales(layer).reshape(scales.shape))
    codes = np.empty(weights.shape, f"i{bits // 8}")
    step = max(_BAND_WEIGHTS // 32 // weights[0].size, 1)
    for start in range(0, len(weights), step):
        band = slice(start, start + step)
        divisors = scales[band] if scaled_axis == 0 else scales
        codes[band] = np.rint(weights[band].astype(np.float32, copy=False) / divisors)
    _require_unchanged(layer.tensor)
    return codes, np.ascontiguousarray(scales)
