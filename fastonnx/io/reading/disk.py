"""Tells one version of a file on disk from another, and gives its bytes."""

from __future__ import annotations

import errno
import os
from typing import NamedTuple

from fastonnx import _faults
from fastonnx._core.memory.buffers import Source
from fastonnx._core.memory.mapping import MappedFile
from fastonnx._text import quote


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
        """Tell whether the path holds another version. A save never leaves it empty."""
        try:
            return stamp_of(os.stat(self.path)) != self.stamp
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except OSError as error:
            raise _faults.unreachable(os.path.basename(self.path), error.errno or 0) from None


class _UnmappedFile(Source):
    """A file that is opened for each read, so that thousands of them hold no descriptor."""

    def __init__(self, path: str, stamp: Stamp) -> None:
        self.path, self._stamp = path, stamp

    def read(self, offset: int, length: int) -> bytes:
        name = os.path.basename(self.path)
        try:
            with open(self.path, "rb") as file:
                file.seek(offset)
                data = file.read(length)
                if stamp_of(os.fstat(file.fileno())) == self._stamp:
                    return data
        except FileNotFoundError:
            pass
        except OSError as error:
            raise _faults.unreachable(name, error.errno or 0) from None
        raise _faults.SOURCE_CHANGED.error(file=quote(name))


def file_source(fd: int, path: str) -> Source:
    """Map a file, or read it by ranges if the address space or the file system allows no map."""
    try:
        return MappedFile(fd, path)
    except OSError as error:
        if not path or error.errno not in (errno.ENOMEM, errno.ENODEV):
            raise
    return _UnmappedFile(path, stamp_of(os.fstat(fd)))
