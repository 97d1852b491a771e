"""Tells one version of a file on disk from another, and gives its bytes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fastonnx import _faults
from fastonnx._core.memory.buffers import Memory, Source, borrow
from fastonnx._core.memory.disk_file import DiskFile, descriptors_in_use, map_file
from fastonnx._system import descriptor_limit, open_plain_file
from fastonnx._text import quote
from fastonnx.diagnostics import Code, OnnxError

if TYPE_CHECKING:
    from typing_extensions import Buffer

_CRC_BYTES = 8 << 20
_MAX_DESCRIPTORS = 512  # so that the program's own stay low enough for `select`


class Stamp(NamedTuple):
    """Which file this is, and which version of it."""

    device: int
    inode: int
    size: int
    modified_ns: int


def stamp_of(status: os.stat_result) -> Stamp:
    """Return the part of a status that a replacement or a rewrite changes."""
    return Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class ModelFile(NamedTuple):
    """A model's own file, as it was when it was read.

    A save replaces this file before any data file that it names. So a data file that is seen
    before `is_replaced` says no belongs to this version of the model.
    """

    path: str
    stamp: Stamp

    def is_replaced(self) -> bool:
        """Return whether the path holds another version. A save never leaves it empty."""
        try:
            return stamp_of(os.stat(self.path)) != self.stamp
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except OSError as error:
            raise _faults.unreachable(os.path.basename(self.path), error.errno or 0) from None


class ClosedFile(Source):
    """A file that is opened for each read, so that thousands of them hold no descriptor.

    Only its path can show that it is unchanged, so it must stay there. With `always_view` it is
    mapped instead, and is taken to be unchanged once it has gone.
    """

    def __init__(self, fd: int, path: str, always_view: bool) -> None:
        self.path, self._real_path = path, os.path.realpath(path)
        self._stamp = stamp_of(os.fstat(fd))
        self.size = self._stamp.size
        self._viewed: Memory | None = map_file(fd, self.size) if always_view else None
        self._held: Memory | None = None

    def verify(self) -> None:
        if self._is_at_path() is False:
            raise self._changed()

    def read(self, offset: int, length: int) -> Memory:
        if self._viewed is not None:
            self.verify()
            return self._viewed.read(offset, length)
        if self._held is not None and self._is_at_path() is None:
            return self._held.read(offset, length)
        with self._opened() as fd, open(fd, "rb", closefd=False) as file:
            file.seek(offset)
            return borrow(file.read(length))

    def hold(self) -> None:
        """Keep the bytes of a file that the caller is about to replace or delete."""
        with self._opened() as fd, open(fd, "rb", closefd=False) as file:
            # Nobody can open a file that has lost its only name, so a mapping of it stays true.
            mapping = map_file(fd, self.size) if os.fstat(fd).st_nlink == 1 else None
            held = mapping or borrow(file.read())
        self._held = held

    def _is_at_path(self) -> bool | None:
        """Return True if the file is unchanged, False if it has changed, None if it has gone."""
        try:
            now = stamp_of(os.stat(self._real_path))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except OSError as error:
            raise _faults.unreachable(os.path.basename(self.path), error.errno or 0) from None
        is_same_file = (now.device, now.inode) == (self._stamp.device, self._stamp.inode)
        return now == self._stamp if is_same_file else None

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """Give a descriptor, and raise unless the file is unchanged both before and after."""
        if not self._is_at_path():
            raise self._changed()
        try:
            fd = open_plain_file(self._real_path)
            try:
                yield fd
                now = stamp_of(os.fstat(fd))
            finally:
                os.close(fd)
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise _faults.unreachable(os.path.basename(self.path), error.errno or 0) from None
        if now != self._stamp:
            raise self._changed()

    def _changed(self) -> OnnxError:
        return _faults.SOURCE_CHANGED.error(file=quote(os.path.basename(self.path)))


class CheckedFile(Source):
    """A file in which one range has a CRC-32. The first read holds the range against it."""

    def __init__(
        self, file: LocalBytes, span: range, crc: int, error: Callable[[], OnnxError]
    ) -> None:
        self._file, self._span, self._crc, self._error = file, span, crc, error
        self.size: int = file.size
        self._is_intact = False

    def verify(self) -> None:
        self._file.verify()

    def read(self, offset: int, length: int) -> Buffer:
        if not self._is_intact:
            import zlib

            crc = 0
            for start in self._span[::_CRC_BYTES]:
                crc = zlib.crc32(
                    self._file.read(start, min(_CRC_BYTES, self._span.stop - start)), crc
                )
            if crc != self._crc:
                self.verify()
                raise self._error()
            self._is_intact = True
        return self._file.read(offset, length)


LocalBytes: TypeAlias = Memory | DiskFile | ClosedFile | CheckedFile
"""A source that has a size, and gives any range without computing or downloading it."""


def file_source(fd: int, path: str, mmap: bool | None, *, is_data: bool = False) -> LocalBytes:
    """Return the bytes of an open, regular file, in the way that `load`'s `mmap` asks for.

    Files stay open up to a quarter of the process's limit. Data files, of which one model may have
    thousands, leave half of that to the others.
    """
    if mmap is None or mmap:
        allowed = min(descriptor_limit() // 4, _MAX_DESCRIPTORS) // (2 if is_data else 1)
        if descriptors_in_use() < allowed:
            try:
                return DiskFile(fd, path, bool(mmap))
            except OnnxError as error:
                if error.code != Code.READ_FAILED:  # else there may be no descriptor left
                    raise
        if path:
            return ClosedFile(fd, path, bool(mmap))
    with open(fd, "rb", buffering=0, closefd=False) as file:
        memory = borrow(file.readall())
        file.seek(0)
    return memory
