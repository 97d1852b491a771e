"""Reads a file from HTTP replies, each of which must show its version and its range."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from time import perf_counter
from typing import Any

from fsspec.asyn import sync

from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import BadAnswer, Refused
from fastonnx.io.remote.sessions import content_range
from fastonnx.io.remote.transport import Chunks, Transport

_FIRST_CHUNK, _MAX_CHUNK = 1 << 16, 1 << 18
_PAGE = 4096


class Reply:
    """A reply whose body is yet to be read, on an event loop in another thread.

    Attributes:
        encoded: Whether the headers count other bytes than the file's, such as those of gzip.
        span: The start and end that `Content-Range` gives, if any.
        length: What `Content-Length` gives, if anything.
        size: Of the whole file, if the reply tells.
    """

    def __init__(
        self,
        loop: Any,
        status: int,
        headers: Mapping[str, str],
        read: Callable[[int], Awaitable[bytes]] | None = None,
        close: Callable[[], object] | None = None,
        *,
        encoded: bool = False,
    ) -> None:
        self._loop, self._read, self._close = loop, read, close
        self._error: Exception | None = None
        self.status, self.headers, self.encoded = status, headers, encoded
        self.span, self.size = content_range(headers)
        length = headers.get("content-length", "")
        self.length = int(length) if length.isdecimal() else None
        if encoded:
            self.size = None
        elif status == 200 and not self.span:
            self.size = self.length

    def read(self, count: int) -> bytes:
        """Return `count` bytes, or fewer at the end or before an error."""
        data: bytes = sync(self._loop, self._gather, count)
        return data

    async def _gather(self, count: int) -> bytes:
        if self._error:
            raise self._error
        parts = []
        try:
            while count and self._read and (part := await self._read(count)):
                parts.append(part)
                count -= len(part)
        except Exception as error:
            # The whole pages that came are progress, from which the next attempt goes on.
            self._error, data = error, b"".join(parts)
            if len(data) < _PAGE:
                raise
            return data[: len(data) - len(data) % _PAGE]
        return b"".join(parts)

    def close(self) -> None:
        """End the transfer. A connection whose body was read to its end is used again."""
        if self._close and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._close)


class HttpTransport(Transport):
    """A file behind GET and HEAD requests."""

    streams = True
    marks: tuple[str, ...] = ("etag", "last-modified", "content-md5", "digest")
    """The headers that change when the file is replaced."""

    def __init__(self, place: Remote) -> None:
        super().__init__(place)
        self.self_checking, self._ranged = True, False
        self._open()

    @abstractmethod
    def _send(self, method: str, wanted: str | None) -> Reply:
        """Send a request with the `Range` header `wanted`, and raise for an error's status."""

    def _open(self) -> None:
        """Ask for one byte. Few servers say beforehand whether they have ranges."""
        try:
            self._adopt(reply := self._first_byte())
            self._ranged = bool(reply.span) and not reply.encoded
        except Refused as error:
            if error.status not in (416, 501):  # an empty file, or no ranges
                raise
        if not (self._ranged and self.size and self._is_marked(self.version)):
            with suppress(Refused):  # a signature may be for GET alone
                self._adopt(self._head())

    def _adopt(self, reply: Reply) -> None:
        self.version = {**self.version, **self._version_of(reply)}
        self.size = self.size if reply.size is None else reply.size

    def _request(self, method: str, wanted: str | None = None) -> Reply:
        began = perf_counter()
        reply = self._send(method, wanted)
        self.link.note_wait(perf_counter() - began)
        return reply

    def _head(self) -> Reply:
        with closing(self._request("HEAD")) as reply:
            reply.size = reply.size or None  # some servers count the body that they left out
            return reply

    def _first_byte(self) -> Reply:
        with closing(self._request("GET", "bytes=0-0")) as reply:
            if reply.span == (0, 1):
                reply.read(2)
            return reply

    def _version_of(self, reply: Reply) -> dict[str, object]:
        headers = {key: reply.headers.get(key, "").removeprefix("W/") for key in self.marks}
        if reply.span:
            headers.pop("content-md5", None)  # it is of the body, not of the file
        version: dict[str, object] = {key: mark for key, mark in headers.items() if mark}
        return version if reply.size is None else {**version, "size": reply.size}

    def _is_marked(self, version: Mapping[str, object]) -> bool:
        return any(key in version and key in self.version for key in self.marks)

    def has_ranges(self) -> bool:
        return self._ranged and bool(self.size)

    def require_unchanged(self) -> None:
        try:
            reply = self._head()
        except Refused:
            reply = self._first_byte()
        self.compare(self._version_of(reply))

    def chunks(self, start: int, end: int | None) -> Chunks:
        wanted = f"bytes={start}-{end - 1}" if end and self.has_ranges() else None
        if start and not wanted and not self._is_marked(self.version):
            raise BadAnswer(f"it broke off after {start:,} bytes, and the server has no ranges")
        with closing(self._request("GET", wanted)) as reply:
            self._require_version(reply)
            offset, last = self._span_of(reply, start, wanted)
            stop = end if last is None or end is None else min(last, end)
            count = _FIRST_CHUNK
            while stop is None or offset < stop:
                began = perf_counter()
                count = count if stop is None else min(count, stop - offset)
                # One byte more shows a body that is too long, and frees the connection.
                data = reply.read(count + (offset + count == last))
                self.link.note_transfer(len(data), perf_counter() - began)
                if not data and stop is None and offset >= start:
                    return
                if not data:
                    raise EOFError(f"it ended after {offset:,} bytes")
                if len(data) > count:
                    raise BadAnswer("the server sent more bytes than it announced")
                if offset + len(data) > start:
                    yield data[max(start - offset, 0) :]
                offset, count = offset + len(data), _MAX_CHUNK

    def _require_version(self, reply: Reply) -> None:
        version = self._version_of(reply)
        if not reply.span and version.pop("size", self.size) != self.size and self.size is not None:
            raise BadAnswer(f"the server sends {reply.size:,} of {self.size:,} bytes")
        self.compare(version)
        if self._is_marked(self.version) and not self._is_marked(version):
            self.self_checking = False  # only HEAD tells the version

    def _span_of(self, reply: Reply, start: int, wanted: str | None) -> tuple[int, int | None]:
        """Return where in the file a body lies. A server may answer any range with all of it."""
        if reply.encoded and wanted:
            raise BadAnswer("the server compressed a range")
        if reply.status == 200 and not reply.span:
            return 0, self.size
        if not (wanted and reply.span and reply.span[0] == start < reply.span[1]):
            sent = reply.headers.get("content-range", f"status {reply.status} and no range")
            raise BadAnswer(f"the server answered {wanted or 'a plain request'} with {sent}")
        if reply.length not in (None, needed := reply.span[1] - start):
            raise BadAnswer(f"{reply.length:,} bytes came where {needed:,} were announced")
        return reply.span
