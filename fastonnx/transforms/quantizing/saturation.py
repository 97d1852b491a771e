"""Keeps the integer products of a layer from overflowing, on any CPU.

An x86 CPU without VNNI multiplies two neighbouring uint8 inputs with their int8 weights, and adds
the products in an int16 that saturates. So two neighbouring codes may sum to at most 128. That
costs about half a bit, where the usual limit of 64 for each code costs a whole one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastonnx.transforms.quantizing.layers import Layer

MAX_PAIR = (2**15 - 1) // 255
MAX_BIAS = 1 << 30
MAX_DEPTH = 1 << 16
"""A sum of this many products fits in an int32, together with a bias of `MAX_BIAS`."""

_BAND_WEIGHTS = 1 << 18


def _bands(layer: Layer, array: Any) -> Iterator[Any]:
    """Yield views of a few channels each, with the weights in the order that a kernel sums them.

    For a filter that is position by position, and within a position by input channel.
    """
    channels = np.moveaxis(np.moveaxis(array, layer.channel_axis, 0), 1, -1)
    step = max(_BAND_WEIGHTS // layer.depth, 1)
    return (channels[start : start + step] for start in range(0, len(channels), step))


def least_safe_scales(layer: Layer) -> Any:
    """Return the smallest scale of each channel at which its pairs and its bias fit."""
    sums = []
    for band in _bands(layer, layer.tensor.numpy(aligned=True)):
        rows = band.astype(np.float32, order="C").reshape(len(band), -1)
        sums.append(abs(rows[:, 1:] + rows[:, :-1]).max(axis=1, initial=0))
    return np.maximum(np.concatenate(sums) / MAX_PAIR, layer.least_scales, dtype=np.float32)


def within_pair_limit(layer: Layer, codes: Any) -> Any:
    """Return a copy of some codes, with the pairs lowered that rounding took over the limit."""
    codes = np.array(codes)
    for band in _bands(layer, codes):
        rows = band.astype(np.int16, order="C").reshape(len(band), -1)
        for start in 0, 1:  # a kernel's pairs may begin at either
            left, right = rows[:, start:-1:2], rows[:, start + 1 :: 2]
            excess = (sums := left + right) - sums.clip(-MAX_PAIR, MAX_PAIR)
            left -= excess // 2
            right -= excess - excess // 2
        band[...] = rows.reshape(band.shape)
    return codes
