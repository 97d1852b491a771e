"""Reads a file object once, from where it stands to its end."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Iterator
from typing import Any, Protocol

from fastonnx import _faults
from fastonnx._faults import Fault, Site
from fastonnx.diagnostics import Code
from fastonnx.limits import Limits

CHUNK_BYTES = 1 << 18  # small enough to be copied on while it is still in the cache

_CUT = Fault(Code.TRUNCATED, "the stream broke off before its end", _faults.TRUNCATED.hint)


class Readable(Protocol):
    """A binary file object."""

    def read(self, size: int, /) -> bytes: ...


def readable(source: Any) -> Readable:
    """Return a source that has to be a binary file object, or raise TypeError."""
    if isinstance(source, io.TextIOBase):
        raise TypeError("a model is binary; open the file with mode 'rb'")
    if hasattr(source, "SerializeToString"):
        raise TypeError("this is a protobuf message; convert it with fastonnx.interop.from_onnx")
    if not hasattr(source, "read"):
        raise TypeError(
            f"a source is a path, a URL, bytes or a binary file object, not {type(source).__name__}"
        )
    file: Readable = source
    return file


def name_of(file: object) -> str:
    """Return the name of a file object, or an empty string."""
    name = getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""


def disk_file(file: object) -> io.FileIO | None:
    """Return the file on disk whose very bytes `file` gives. A GzipFile has a `fileno` too."""
    raw = file.raw if isinstance(file, io.BufferedReader | io.BufferedRandom) else file
    return raw if isinstance(raw, io.FileIO) else None


def read_chunks(file: Readable, name: str) -> Iterator[bytes | memoryview]:
    """Yield a file's bytes as they come. A chunk is valid only until the next is asked for."""
    size = 0
    try:
        for chunk in _reads(file):
            if chunk is None:
                raise BlockingIOError(errno.EAGAIN, "feed a non-blocking source to a StreamDecoder")
            if not chunk:
                break
            size += len(chunk)
            yield chunk
    except Exception as error:
        from http.client import IncompleteRead
        from tarfile import ReadError

        if isinstance(error, EOFError | IncompleteRead | ReadError):
            raise _CUT.error(Site(name, offset=size)) from error
        raise
    if missing := _undelivered(file):
        raise _faults.TRUNCATED.error(Site(name, offset=size), missing=missing)


def _undelivered(file: object) -> int:
    """Return what a server still owes: urllib's `read(size)` takes a lost connection for an end."""
    if not hasattr(file, "length"):
        return 0
    from http.client import HTTPResponse

    return (file.length or 0) if isinstance(file, HTTPResponse) else 0


def _reads(file: Readable) -> Iterator[bytes | memoryview | None]:
    if not isinstance(file, io.BufferedReader | io.FileIO):
        while True:
            yield file.read(CHUNK_BYTES)
    # These return what a pipe or a socket has now, where `read` would wait for a full chunk.
    read_into = file.readinto1 if isinstance(file, io.BufferedReader) else file.readinto
    buffer = memoryview(bytearray(CHUNK_BYTES))
    while True:
        count = read_into(buffer)
        yield None if count is None else buffer[:count]


def check_expansion(held: int, limits: Limits, name: str) -> None:
    """Raise if more of a compressed file is in memory than the limits allow."""
    limit = limits.max_dense_bytes
    if held > limit:
        site = Site(name, offset=limit)
        raise _faults.DENSE_SIZE.error(site, what="the compressed file", limit=limit)
