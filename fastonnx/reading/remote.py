"""Reads files through fsspec: by ranges where the server has them, and else in one pass."""

from __future__ import annotations

import errno
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fastonnx._core.memory.buffers import Memory, Source, borrow
from fastonnx._extras import require
from fastonnx._faults import Fault, Site
from fastonnx._text import printable
from fastonnx.diagnostics import Code, OnnxError

if TYPE_CHECKING:
    from typing_extensions import Buffer

_T = TypeVar("_T")

_CHUNK = 1 << 20
_SILENT_SECONDS = 120
# Of what the file systems say about a file, the entries that change when it is replaced.
_VERSION_KEYS = ("size", "ETag", "etag", "Last-Modified", "generation", "mtime", "created")

_FAILED = Fault(
    Code.READ_FAILED,
    "the remote file could not be read: {cause}",
    "check the address, your access and the connection, and try again",
)
_REPLACED = Fault(
    Code.SOURCE_CHANGED, "the remote file has changed since it was opened", "load the model again"
)


class Remote(NamedTuple):
    """A file or folder on an fsspec file system."""

    fs: Any
    path: str

    @property
    def is_http(self) -> bool:
        """Whether `path` is a web address, with its escapes and perhaps a query."""
        return self.path.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        """The address for messages. A password or a signed query must not reach a log."""
        if self.is_http:
            return re.sub(r"(?<=://)[^/]*@", "", self._split()[0], count=1)
        return str(self.fs.unstrip_protocol(self.path))

    def _split(self) -> tuple[str, str]:
        cut = re.search("[?#]", self.path) if self.is_http else None
        return (self.path[: cut.start()], self.path[cut.start() :]) if cut else (self.path, "")

    def parent(self) -> Remote:
        """Return the folder of this file."""
        path, query = self._split()
        return Remote(self.fs, posixpath.dirname(path) + query)

    def child(self, location: str) -> Remote:
        """Return a file below this folder. `location` must have been normalised."""
        from urllib.parse import quote

        path, query = self._split()
        if self.is_http:
            location = quote(location, errors="surrogateescape")
        return Remote(self.fs, posixpath.join(path, location) + query)


def is_url(source: object) -> bool:
    """Tell whether a source is an fsspec URL. A `Path` never is."""
    return isinstance(source, str) and bool(re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", source))


def resolved(source: _T) -> _T | str | Remote:
    """Turn a URL, or what `fsspec.open` returns, into a `Remote` or a local path."""
    if isinstance(source, str):
        return _place_on(*_file_system(source)) if is_url(source) else source
    found: Any = source
    # A file that is open already is read as it is: it may have options that its path lacks.
    if hasattr(found, "fs") and hasattr(found, "path") and not hasattr(found, "read"):
        return _place_on(found.fs, found.path)
    return source


def _place_on(fs: Any, path: str) -> str | Remote:
    """Return a file of a file system. A local one is a path, so that it is mapped and confined."""
    return path if fs.protocol[0] == "file" else Remote(fs, path)


def _file_system(url: str) -> tuple[Any, str]:
    fsspec = require("fsspec", "remote")
    scheme, rest = url.split("://", 1)
    scheme, options = scheme.lower(), {}
    if scheme in ("http", "https"):
        # aiohttp's default ends any transfer after five minutes, however well it is going.
        timeout = require("aiohttp", "remote").ClientTimeout(
            sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS
        )
        configured = fsspec.config.conf.get(scheme, {}).get("client_kwargs", {})
        options["client_kwargs"] = {"timeout": timeout, **configured}
    try:
        fs, path = fsspec.url_to_fs(f"{scheme}://{rest}", **options)
    except (ImportError, FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # an unknown protocol, a damaged archive, a refused login
        raise _FAILED.error(cause=printable(str(error) or type(error).__name__)) from error
    return fs, path


class RemoteFile(Source):
    """A remote file that exists. Each read is whole, and of the version that was opened.

    Attributes:
        size: None if the server does not say.
    """

    def __init__(self, place: Remote) -> None:
        self.place = place
        self._lock = Lock()
        self._ranged: Any = None
        self._whole: Memory | None = None
        info = self._info()
        if info["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), place.name)
        self._version = [info.get(key) for key in _VERSION_KEYS]
        self.size: int | None = info["size"]
        self._may_range = bool(self.size and info.get("partial", True))

    def has_ranges(self) -> bool:
        """Find out, by asking for one, whether ranges are served. Few servers say beforehand."""
        with self._lock, self._failures():
            if self._may_range and self._ranged is None:
                file = self.place.fs.open(self.place.path, "rb", cache_type="none")
                try:
                    file.seek(1)
                    file.read(1)
                    self._ranged = file
                except ValueError:
                    self._may_range = False
                    file.close()
        return self._may_range

    def fetch(self, offset: int, length: int) -> bytes:
        """Return one range of a file that `has_ranges`."""
        try:
            with self._lock, self._failures(offset):
                self._ranged.seek(offset)
                data: bytes = self._ranged.read(length)
                if len(data) != length:
                    raise EOFError(f"{len(data):,} bytes came where {length:,} were asked for")
        except OnnxError:
            self.require_unchanged()  # a new upload would be the true cause
            raise
        return data

    def read(self, offset: int, length: int) -> Buffer:
        if length == 0:
            return b""
        if not self.has_ranges():
            return self.download().read(offset, length)
        data = self.fetch(offset, length)
        self.require_unchanged()
        return data

    def download(self) -> Memory:
        """Return the whole file, which is fetched once and then kept."""
        with self._lock:
            if self._whole is None:
                data = bytearray()
                with closing(Download(self)) as download:
                    while chunk := download.read(_CHUNK):
                        data += chunk
                self.require_unchanged()
                self._whole = borrow(data)
        return self._whole

    def require_unchanged(self) -> None:
        """Raise `source-changed` if the file is no longer the one that was opened."""
        try:
            info = self._info()
        except FileNotFoundError:
            info = {}
        if [info.get(key) for key in _VERSION_KEYS] != self._version:
            raise _REPLACED.error(Site(self.place.name))

    def _info(self) -> dict[str, Any]:
        name = self.place.name
        try:
            self.place.fs.invalidate_cache(self.place.path)
            return dict(self.place.fs.info(self.place.path))
        except FileNotFoundError as error:
            # For HTTP, fsspec calls every failure a missing file.
            cause = error.__cause__
            if self.place.is_http and cause and getattr(cause, "status", None) not in (404, 410):
                raise self._failure(cause) from cause
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name) from None
        except Exception as error:
            raise self._failure(error) from error

    @contextmanager
    def _failures(self, offset: int | None = None) -> Iterator[None]:
        """Give a code to whatever is raised: each file system has exceptions of its own."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise self._failure(error, offset) from error

    def _failure(self, error: BaseException, offset: int | None = None) -> OnnxError:
        if status := getattr(error, "status", None):
            cause = f"the server answered {status} {getattr(error, 'message', '')}".strip()
        else:
            cause = (str(error) or type(error).__name__).replace(self.place.path, self.place.name)
        return _FAILED.error(Site(self.place.name, offset=offset), cause=printable(cause))


class Download:
    """A file object for one pass over a remote file, in one request where that is possible."""

    def __init__(self, remote: RemoteFile) -> None:
        self._remote, self._offset = remote, 0
        options = {"block_size": 0} if remote.place.is_http else {}
        with remote._failures():
            self._file = remote.place.fs.open(remote.place.path, "rb", **options)

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes."""
        with self._remote._failures(self._offset):
            chunk: bytes = self._file.read(size)
            if not chunk and self._offset < (self._remote.size or 0):
                raise EOFError(f"it ended after {self._offset:,} of {self._remote.size:,} bytes")
        self._offset += len(chunk)
        return chunk

    def close(self) -> None:
        """End the transfer."""
        self._file.close()
