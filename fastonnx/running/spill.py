"""Holds the values of many samples in little memory, by writing most to a temporary file."""

from __future__ import annotations

import ctypes
import sys
import tempfile
import weakref
from collections import defaultdict
from functools import cached_property
from io import BufferedRandom
from typing import Any

import numpy as np

_MEMORY_BYTES = 16 << 20
_OVERHEAD_BYTES = 128  # of an array, apart from its elements


def release_free_memory() -> None:
    """Give the gaps in glibc's heap back to the system. They grow with the number of samples."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


class Held:
    """A value that stays in memory. Its room is given back when the object is dropped."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def get(self) -> Any:
        """Return the value, which the caller must not change."""
        return self._value


class _Written(Held):
    def __init__(self, spill: Spill, offset: int, array: np.ndarray[Any, Any]) -> None:
        self._spill, self._offset = spill, offset
        self._shape, self._dtype = array.shape, array.dtype
        spill.file.seek(offset)
        spill.file.write(array.reshape(-1).view(np.uint8).data)

    def get(self) -> Any:
        array = np.empty(self._shape, self._dtype)
        self._spill.file.seek(self._offset)
        self._spill.file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


class _HeldList(Held):
    def get(self) -> Any:
        return [item.get() for item in self._value]


class Spill:
    """A store for values. The file has no name, so nothing is left if the process is killed.

    Attributes:
        file_bytes: The most that the file has had to hold at once, with its gaps.
    """

    def __init__(self) -> None:
        self.file_bytes = self._memory_bytes = 0
        self._free_offsets: defaultdict[int, list[int]] = defaultdict(list)  # by block size

    def hold(self, value: Any) -> Held:
        """Store what onnxruntime takes or gives: an array, a list of values, a map or None."""
        if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
            return _HeldList([self.hold(item) for item in value])
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return Held(value)
        if value.nbytes <= _OVERHEAD_BYTES or self._memory_bytes + value.nbytes <= _MEMORY_BYTES:
            # A caller may fill the same array again for the next sample.
            held = Held(value.copy())
            self._memory_bytes += value.nbytes
            weakref.finalize(held, self._release, value.nbytes)
            return held
        block_bytes = 1 << (value.nbytes - 1).bit_length()
        if not (free := self._free_offsets[block_bytes]):
            free.append(self.file_bytes)
            self.file_bytes += block_bytes
        offset = free.pop()
        held = _Written(self, offset, np.asarray(value, order="C"))
        weakref.finalize(held, free.append, offset)
        return held

    def _release(self, count: int) -> None:
        self._memory_bytes -= count

    @cached_property
    def file(self) -> BufferedRandom:
        """The temporary file, made when it is first needed."""
        file = tempfile.TemporaryFile(prefix="fastonnx-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
