"""Tensors that are computed together while they are saved, a band of rows at a time.

A file holds all codes of a weight, then its scales, then its zero points. One read of a band gives
all three, so those that are not yet wanted wait in a cache.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import prod
from threading import Lock
from typing import NamedTuple

from fastonnx._core.memory.buffers import Memory, Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.wire.output import join
from fastonnx.io.writing.layout import Piecewise

_CACHE_BYTES = 64 << 20


class TensorLayout(NamedTuple):
    """The type and the shape of one of the tensors."""

    dtype: DataType
    shape: tuple[int, ...]


class BandCache:
    """What one model has computed and not yet handed out. Beyond its size, the oldest goes."""

    def __init__(self) -> None:
        self._bands: dict[Hashable, Memory] = {}
        self._size, self._lock = 0, Lock()

    def take(self, key: Hashable) -> Memory | None:
        """Remove a band and return it, if it is there."""
        with self._lock:
            band = self._bands.pop(key, None)
            self._size -= 0 if band is None else band.size
            return band

    def put(self, key: Hashable, band: Memory) -> None:
        """Hold a band. The newest one stays, however large it is."""
        with self._lock:
            if key not in self._bands:
                self._bands[key] = band
                self._size += band.size
            while self._size > _CACHE_BYTES + band.size:
                self._size -= self._bands.pop(next(iter(self._bands))).size


class Bands(NamedTuple):
    """Some tensors of `rows` rows each. `compute` gives the bytes of each, for a range of rows."""

    compute: Callable[[range], Sequence[Memory]]
    rows: int
    rows_per_band: int
    cache: BandCache

    def tensors(self, layouts: Sequence[TensorLayout]) -> list[Tensor]:
        """Return the tensors, without computing any."""
        tensors = []
        for number, (dtype, shape) in enumerate(layouts):
            size = prod(shape) * dtype.bitwidth // 8
            source = _Part(self, number, size // self.rows * self.rows_per_band)
            tensors.append(Tensor._from_payload(Payload(source, 0, size), dtype, shape, ""))
        return tensors

    def take(self, band: int, number: int) -> Memory:
        """Return a band of one tensor. If it must be computed, the others' go into the cache."""
        if (cached := self.cache.take((self, band, number))) is not None:
            return cached
        first = band * self.rows_per_band
        parts = self.compute(range(first, min(first + self.rows_per_band, self.rows)))
        for other, part in enumerate(parts):
            if other != number:
                self.cache.put((self, band, other), part)
        return parts[number]


class _Part(Piecewise):
    def __init__(self, bands: Bands, number: int, band_bytes: int) -> None:
        self._bands, self._number, self._band_bytes = bands, number, band_bytes

    def read(self, offset: int, length: int) -> Memory | bytes:
        bands, pieces, end = self._bands, [], offset + length
        while offset < end:
            band, start = divmod(offset, self._band_bytes)
            memory = bands.take(band, self._number)
            count = min(memory.size - start, end - offset)
            if start + count < memory.size:  # the next read will want the rest
                bands.cache.put((bands, band, self._number), memory)
            pieces.append(Payload(memory, start, count))
            offset += count
        return pieces[0].open() if len(pieces) == 1 else join(pieces)
