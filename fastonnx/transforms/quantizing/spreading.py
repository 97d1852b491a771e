"""Rounds a layer so that its outputs change least, in the manner of GPTQ.

The weights of a channel are rounded one after another. Inputs are correlated, so each weight can
make up for some of the error that the earlier ones have left.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastonnx.transforms.quantizing.encoding import block_layouts, in_blocks, in_channels
from fastonnx.transforms.quantizing.layers import Layer

_LEAST_DAMPING, _DAMPING_FOR_FEW = 0.01, 0.1
_BATCH = 64
_BAND_WEIGHTS = 1 << 22


class Gram:
    """The sum of the outer products of a layer's input vectors, each with itself."""

    def __init__(self) -> None:
        self.matrix: Any = 0
        self.count = 0

    @classmethod
    def of(cls, grams: Sequence[Gram]) -> Gram:
        """Return the sum of several. A single one is its own, so layers share its feedback."""
        if len(grams) == 1:
            return grams[0]
        total = cls()
        total.matrix = sum(gram.matrix for gram in grams)
        total.count = sum(gram.count for gram in grams)
        return total

    def add(self, inputs: Any) -> None:
        """Add the vectors along the last axis."""
        vectors = inputs.reshape(-1, inputs.shape[-1]).astype(np.float32, copy=False)
        self.count += len(vectors)
        with np.errstate(over="ignore", invalid="ignore"):
            self.matrix += vectors.T @ vectors

    @property
    def damping(self) -> float:
        """What to add to the diagonal. It stands for inputs that the samples have not shown."""
        share = max(_LEAST_DAMPING, _DAMPING_FOR_FEW * len(self.matrix) / self.count)
        return share * float(self.matrix.diagonal().mean(dtype=np.float64))

    @cached_property
    def feedback(self) -> tuple[Any, Any]:
        """The order in which to round, and the share of each earlier error that each weight takes.

        If the matrix is U D U' for a unit upper triangle U, an error e costs |e' U|^2 weighed by
        D. Entry k of e' U is smallest if weight k is rounded after adding the sum of e[j] U[j, k].
        """
        weakest_first = np.argsort(self.matrix.diagonal(), kind="stable")
        matrix = self.matrix[np.ix_(weakest_first, weakest_first)].astype(np.float64)
        matrix[np.diag_indices_from(matrix)] += self.damping
        lower = np.linalg.cholesky(matrix)
        lower /= lower.diagonal().copy()
        return weakest_first[::-1], np.ascontiguousarray(lower[::-1, ::-1].T, np.float32)


def rounded(layer: Layer, bits: int, gram: Gram) -> list[Any] | None:
    """Return the arrays of `encoding.encoded`, or None if the inputs tell nothing."""
    if not (np.isfinite(gram.matrix).all() and gram.matrix.diagonal().any()):
        return None
    return _in_blocks(layer, bits, gram) if layer.block_size else _in_channels(layer, bits, gram)


def _in_blocks(layer: Layer, bits: int, gram: Gram) -> list[Any]:
    mean_squares = gram.matrix.diagonal().astype(np.float64) + gram.damping
    parts = in_blocks(layer, bits, mean_squares, range(layer.channels))
    nearest, scales, zero_points = (
        np.frombuffer(memoryview(part), dtype.numpy()).reshape(shape)
        for part, (dtype, shape) in zip(parts, block_layouts(layer, bits), strict=True)
    )
    zeros = zero_points if bits == 8 else np.stack([zero_points & 15, zero_points >> 4], -1)
    zeros = zeros.reshape(layer.channels, -1)
    weights = np.moveaxis(layer.tensor.numpy(), layer.channel_axis, 1)
    codes = np.zeros((layer.channels, scales.shape[1] * layer.block_size), np.uint8)
    step = max(_BAND_WEIGHTS // layer.depth, 1)
    for band in (slice(start, start + step) for start in range(0, layer.channels, step)):
        grid = scales[band].T, zeros[band].T
        codes[band, : layer.depth] = _spread(
            weights[:, band], *grid, layer.block_size, (0, 2**bits - 1), gram
        ).T
    stored = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    return [stored.reshape(nearest.shape), scales, zero_points]


def _in_channels(layer: Layer, bits: int, gram: Gram) -> list[Any]:
    """Each position of a filter counts as a channel of its own."""
    codes, scales = in_channels(layer, bits)
    summed_axis, top = 1 if layer.channel_axis == 0 else 0, 2 ** (bits - 1) - 1
    arrays = layer.tensor.numpy(), np.broadcast_to(scales, codes.shape), codes
    weights, steps, results = (
        np.moveaxis(a.reshape(layer.tensor.shape), summed_axis, 0) for a in arrays
    )
    weights, steps = weights.reshape(len(weights), -1), steps.reshape(len(steps), -1)
    zeros = np.zeros((len(steps), 1))
    results[...] = _spread(weights, steps, zeros, 1, (-top, top), gram).reshape(results.shape)
    return [codes, scales]


def _spread(
    weights: Any, scales: Any, zeros: Any, block_size: int, limits: tuple[int, int], gram: Gram
) -> Any:
    """Return codes for weights of [depth, channels]. Scales and zeros have a row for each block."""
    order, shares = gram.feedback
    errors = np.ascontiguousarray(weights[order], np.float32)  # a row is a weight until rounded
    scales, zeros = (np.ascontiguousarray(array, np.float32) for array in (scales, zeros))
    lowest, highest = limits[0] - zeros, limits[1] - zeros
    codes = np.empty(errors.shape, np.int16)
    for start in range(0, len(errors), _BATCH):
        batch = slice(start, start + _BATCH)
        targets = errors[batch] + shares[batch, :start] @ errors[:start]
        for at, target in enumerate(targets, start):
            block = order[at] // block_size
            target += shares[at, start:at] @ errors[start:at]
            steps = np.rint(target / scales[block])
            np.minimum(np.maximum(steps, lowest[block], out=steps), highest[block], out=steps)
            codes[order[at]] = steps + zeros[block]
            errors[at] -= steps * scales[block]
    return codes
