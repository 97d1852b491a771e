"""A remote file as a source of payloads: whole reads of one version, or a coded error."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from fastonnx._core.memory.buffers import Memory, Source, borrow
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.read_ahead import MIN_READ
from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import BadAnswer, Changed, Retries, failure, is_missing
from fastonnx.io.remote.transport import Chunks, Transport

if TYPE_CHECKING:
    from threading import Lock

    from typing_extensions import Buffer

_T = TypeVar("_T")


def _transport(place: Remote) -> Transport:
    kinds = {kind.__name__ for kind in type(place.made).__mro__}
    if "HfFileSystem" in kinds or ("HTTPFileSystem" in kinds and place.is_http):
        from fastonnx.io.remote.web import HubFile, WebFile

        return (HubFile if "HfFileSystem" in kinds else WebFile)(place)
    if "S3FileSystem" in kinds:
        from fastonnx.io.remote.s3 import S3Object

        return S3Object(place)
    from fastonnx.io.remote.caches import CachedBlocks, CachedCopy
    from fastonnx.io.remote.file_systems import FtpFile, PlainFile

    if "WholeFileCacheFileSystem" in kinds:
        return CachedCopy(place)
    if "CachingFileSystem" not in kinds:
        return (FtpFile if "FTPFileSystem" in kinds else PlainFile)(place)
    origin = _transport(place._replace(made=place.made.fs))
    can_keep = origin.has_ranges() and origin.version.keys() - {"size"}
    return CachedBlocks(place, origin) if can_keep else origin


class RemoteFile(Source):
    """A remote file that exists. Each read is whole, and of the version that was opened.

    Attributes:
        size: None if the server does not say.
    """

    def __init__(self, place: Remote) -> None:
        self.place = place
        self._locks: dict[int, Lock] = {}  # by process: a fork may copy one that is held
        self._whole: Memory | None = None
        try:
            self._transport = Retries(reached=False).call(lambda: _transport(place))
        except Exception as error:
            raise failure(error, place.name) from None
        self.size, self.link = self._transport.size, self._transport.link

    def has_ranges(self) -> bool:
        """Return whether a part of the file can be had without all that lies before it."""
        return self._ask(self._transport.has_ranges)

    def require_unchanged(self) -> None:
        """Raise `source-changed` if the file is no longer the one that was opened."""
        self._ask(self._transport.require_unchanged)

    def is_replaced(self, data_files: Iterable[RemoteFile] = ()) -> bool:
        """Return whether the file's address has come to stand for another version, or for none."""
        transports = [file._transport for file in data_files]
        try:
            self._ask(lambda: self._transport.require_current_with(transports))
        except OnnxError as error:
            if error.code is not Code.SOURCE_CHANGED:
                raise
            return True
        return False

    def read(self, offset: int, length: int) -> Buffer:
        if length == 0:
            return b""
        if not self.has_ranges():
            return self.download().read(offset, length)
        data = _joined(self.chunks(offset, offset + length))
        if not self._transport.self_checking:
            self.require_unchanged()
        return data

    def download(self) -> Memory:
        """Return the whole file, which is fetched once and then kept."""
        from threading import Lock

        with self._locks.setdefault(os.getpid(), Lock()):
            if self._whole is None:
                self._whole = borrow(_joined(self.whole()))
        return self._whole

    def whole(self) -> Chunks:
        """Yield all of the file, in one request where that is possible."""
        yield from self.chunks(0, self.size)
        self.require_unchanged()  # it may have been overwritten in place, under the transfer

    def chunks(self, start: int, end: int | None) -> Chunks:
        """Yield a range, going on from where a transfer stopped. The caller checks the version."""
        retries = Retries()
        while end is None or start < end:
            before = start
            try:
                with closing(self._transport.chunks(start, end)) as chunks:
                    for chunk in chunks:
                        start += len(chunk)
                        yield chunk
                if end is None:
                    return
                if start == before:
                    raise BadAnswer(f"it ended after {start:,} of {self.size:,} bytes")
            except Exception as error:
                retries = Retries() if start > before else retries
                if not retries.wait_after(error):
                    raise self._failure(error, start) from None

    def parts(self, wanted: Callable[[], int]) -> Generator[tuple[bytes, int], None, None]:
        """Yield chunks and their offsets, for a reader whose next byte is `wanted()`.

        A gap is jumped if that is quicker than to read through it. The caller checks the version.
        """
        link, streams, size = self.link, self._transport.streams, self.size or 0
        offset = run = 0
        while (start := wanted()) < size:
            run = run if start - offset <= link.reach else 0
            if streams and link.reach:
                # A jump is often followed by another, so the first range after one is short.
                end = size if run else start + MIN_READ
            else:
                end = start + link.read_size(run)
            offset, end = start, min(end, size)
            with closing(self.chunks(start, end)) as chunks:
                for chunk in chunks:
                    yield chunk, offset
                    offset, run = offset + len(chunk), run + len(chunk)
                    # Leaving a range closes its connection, which costs a second delay.
                    if min(wanted(), end) - offset > max(2 * link.reach, MIN_READ):
                        break

    def _ask(self, request: Callable[[], _T]) -> _T:
        try:
            return Retries().call(request)
        except Exception as error:
            raise failure(Changed() if is_missing(error) else error, self.place.name) from None

    def _failure(self, error: Exception, offset: int) -> Exception:
        if not isinstance(error, Changed | MemoryError):
            try:
                self._transport.require_unchanged()  # a new upload would be the true cause
            except Exception as found:
                error = found if isinstance(found, Changed) or is_missing(found) else error
        return failure(Changed() if is_missing(error) else error, self.place.name, offset)


def _joined(chunks: Chunks) -> Buffer:
    """Join chunks in memory that grows as they come: a server's sizes may be false."""
    first = next(chunks, b"")
    if (second := next(chunks, None)) is None:
        return first
    data = bytearray(first)
    data += second
    for chunk in chunks:
        data += chunk
    return data


class Download:
    """A file object for one pass over a remote file."""

    def __init__(self, remote: RemoteFile) -> None:
        self._chunks, self._chunk, self._taken = remote.whole(), b"", 0

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes."""
        if self._taken >= len(self._chunk):
            self._chunk, self._taken = next(self._chunks, b""), 0
        start, self._taken = self._taken, self._taken + size
        return self._chunk[start : self._taken]

    def close(self) -> None:
        """End the transfer."""
        self._chunks.close()
