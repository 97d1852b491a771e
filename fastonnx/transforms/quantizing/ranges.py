"""Finds the 256 levels that fit a value best, from a running histogram of its elements."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastonnx.model.model import Model
from fastonnx.running.runner import Progress, SlicedRun
from fastonnx.running.samples import Samples

# A bin is a float's sign, its exponent and the first bits of its fraction. Such bins fit any
# range, so they never have to be merged, and the order of the samples does not matter.
_DROPPED_BITS = 17
_BINS = 1 << 32 - _DROPPED_BITS
_CHUNK = 1 << 16

_STEPS = 255
_SHARES = np.geomspace(1, 1 / 16, 65)[:, None]  # of an extreme, to try as the end of the range
# Clipping errs always in one direction, and new inputs will go further than the samples have.
_CLIPPING_WEIGHT = 4
_LEAST_SCALE = 1e-18  # the product of two scales must be a normal float32


class Grid(NamedTuple):
    """A uint8 code stands for `(code - zero_point) * scale`, so real zero is exact."""

    scale: float
    zero_point: int


class Distribution(NamedTuple):
    """What the samples have shown of a value.

    Attributes:
        grid: None if the value was not finite, or never left zero.
        lowest, highest: Its range, widened to hold zero.
        mean_squares: For each axis that was asked for, those of the channels along it.
    """

    grid: Grid | None
    lowest: float
    highest: float
    mean_squares: dict[int, Any]

    @property
    def span(self) -> float:
        """The width of its range."""
        return self.highest - self.lowest

    def whole_grid(self, room: float = 1) -> Grid:
        """Return the grid that clips nothing, up to `room` times the extremes."""
        return _grid(self.lowest * room, self.highest * room)


def _grid(lowest: float, highest: float) -> Grid:
    # Rounded down, the top level stays within the bound of a Clip, which can then be dropped.
    scale = float(np.nextafter(np.float32((highest - lowest) / _STEPS), np.float32(0)))
    return Grid(scale, min(round(-lowest / scale), _STEPS))


class Histogram:
    """Counts the elements of a float32 value over any number of samples, in fixed memory."""

    def __init__(self, axes: Collection[int] = ()) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._lowest = self._highest = 0.0
        self._squares: dict[int, Any] = dict.fromkeys(axes, 0)
        self._size = 0

    def add(self, array: Any) -> None:
        """Count one sample's elements."""
        if not array.size:
            return
        self._size += array.size
        self._lowest = np.minimum(self._lowest, float(array.min()))  # unlike `min`, it keeps NaN
        self._highest = np.maximum(self._highest, float(array.max()))
        words = array.ravel().view(np.uint32)
        for start in range(0, words.size, _CHUNK):
            bins = words[start : start + _CHUNK] >> _DROPPED_BITS
            self._counts += np.bincount(bins, minlength=_BINS)
        for axis in self._squares:
            labels = list(range(array.ndim))
            squares = np.einsum(array, labels, array, labels, [labels[axis]])
            self._squares[axis] += squares.astype(np.float64)

    def distribution(self) -> Distribution:
        """Return what has been seen."""
        lowest, highest = float(self._lowest), float(self._highest)
        if not _LEAST_SCALE * _STEPS < highest - lowest < 1 / _LEAST_SCALE:
            return Distribution(None, lowest, highest, {})
        squares = {axis: sums * len(sums) / self._size for axis, sums in self._squares.items()}
        return Distribution(self._best_grid(), lowest, highest, squares)

    def _best_grid(self) -> Grid:
        """Weigh the squared errors of clipping at each end against those of rounding."""
        counts = self._counts.reshape(2, -1)[:, 1:]  # zeros have no error
        bins = np.flatnonzero(counts.any(axis=0))
        middles = ((bins + 1 << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).astype(np.uint32)
        ends, errors = [], []
        for extreme, side in zip((self._highest, -self._lowest), counts[:, bins], strict=True):
            magnitudes = np.minimum(middles.view(np.float32), extreme, dtype=np.float64)
            ends.append(extreme * _SHARES[:, 0])
            errors.append(np.maximum(magnitudes - extreme * _SHARES, 0) ** 2 @ side)
        steps = np.add.outer(*ends) / _STEPS
        total = _CLIPPING_WEIGHT * np.add.outer(*errors) + counts.sum() * steps**2 / 12
        best = np.unravel_index(total.argmin(), total.shape)
        return _grid(-float(ends[1][best[1]]), float(ends[0][best[0]]))


def distributions(
    model: Model, samples: Samples, axes: Mapping[str, Collection[int]], progress: Progress | None
) -> dict[str, Distribution]:
    """Run a model, and return the distribution of each value in `axes`, along those axes."""
    by_name: dict[str, Distribution] = {}
    for piece in SlicedRun(model, samples, axes.keys(), true_halves=False, progress=progress):
        histograms = {name: Histogram(axes[name]) for name in piece.watched}
        for values in piece.run():
            for name, histogram in histograms.items():
                histogram.add(values[name])
        by_name |= {name: histogram.distribution() for name, histogram in histograms.items()}
    return by_name
