"""Reads through fsspec's own file objects, for every file system whose replies are hidden."""

import ftplib
import os
import posixpath
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from threading import RLock
from time import perf_counter
from typing import Any

from fsspec.implementations.cached import CachingFileSystem

from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import BadAnswer
from fastonnx.io.remote.transport import Chunks, Transport

_BLOCK = 1 << 23
# Of what the file systems say about a file, the entries that change when it is replaced.
# The names are in lower case, without `-` and `_`.
_MARKS = {"size", "etag", "generation", "versionid", "sha", "hex", "crc", "contentmd5", "digest"}
_MARKS |= {"lastmodified", "mtime", "modify", "modified", "modificationtime", "updated", "created"}

_LOCKS: dict[tuple[int, int], RLock] = {}  # by the ids of the file system and the process


def _uncached(fs: Any) -> Any:
    while isinstance(fs, CachingFileSystem):
        fs = fs.fs
    return fs


def _info(fs: Any, path: str) -> dict[str, Any]:
    fs = _uncached(fs)
    for stale in (path, posixpath.dirname(path)):  # some answer from their folder's listing
        fs.invalidate_cache(stale)
    return dict(fs.info(path))


def _marks(info: dict[str, Any]) -> dict[str, object]:
    named = {key.lower().replace("-", "").replace("_", ""): mark for key, mark in info.items()}
    return {key: named[key] for key in sorted(_MARKS) if named.get(key) is not None}


class PlainFile(Transport):
    """A file of any file system. Only `info` tells its version."""

    def __init__(self, place: Remote) -> None:
        super().__init__(place)
        self._idle: dict[int, list[Any]] = {}  # open files, by the process that owns them
        self._ranged: bool | None = None
        self.version = self._version()
        size = self.version.get("size")
        self.size = size if isinstance(size, int) else None

    def _turn(self) -> AbstractContextManager[object]:
        """Keep other threads off a file system that may have one connection, as FTP has."""
        fs = self.place.fs
        if type(fs).async_impl:
            return nullcontext()
        # All instances of memory:// hand out the same file object.
        owner = type(fs) if type(fs).protocol == "memory" else fs
        key, fresh = (id(owner), os.getpid()), RLock()
        if _LOCKS.setdefault(key, fresh) is fresh:
            weakref.finalize(owner, _LOCKS.pop, key)
        return _LOCKS[key]

    def _version(self) -> dict[str, object]:
        fs = self.place.fs
        with self._turn():
            info = _info(fs, self.place.path)
            if info["type"] == "directory":
                raise IsADirectoryError
            version = _marks(info)
            # An archive answers from the table of contents that it read at the start.
            archive: Any = getattr(fs, "of", None)
            if hasattr(archive, "fs") and hasattr(archive, "path"):
                version["archive"] = _marks(_info(archive.fs, archive.path))
        return version

    def require_unchanged(self) -> None:
        self.compare(self._version())

    def _open(self) -> Any:
        return self.place.fs.open(self.place.path, "rb", cache_type="none")

    @contextmanager
    def _file(self) -> Iterator[Any]:
        """Lend an open file. One that has failed is not lent again."""
        idle = self._idle.setdefault(os.getpid(), [])
        with self._turn():
            try:
                file = idle.pop()
            except IndexError:
                file = self._open()
            yield file
            idle.append(file)

    def _fetch(self, offset: int, count: int) -> bytes:
        with self._file() as file:
            file.seek(offset)
            data: bytes = file.read(count)
        return data

    def _read(self, offset: int, count: int) -> bytes:
        began = perf_counter()
        data = self._fetch(offset, count)
        self.link.note_read(len(data), perf_counter() - began)
        if len(data) > count:
            raise BadAnswer(f"{len(data):,} bytes came where {count:,} were asked for")
        return data

    def has_ranges(self) -> bool:
        if self._ranged is None and self.size:
            try:
                self._read(1, 1)
                self._ranged = True
            except ValueError:  # what fsspec and io raise for a file that cannot seek
                self._ranged = False
        return bool(self._ranged)

    def chunks(self, start: int, end: int | None) -> Chunks:
        if end is None or not self.has_ranges():
            yield from self._one_pass(start)
            return
        while start < end and (data := self._read(start, min(end - start, _BLOCK))):
            yield data
            start += len(data)

    def _one_pass(self, start: int) -> Chunks:
        if start:
            raise BadAnswer(f"it broke off after {start:,} bytes, and the server has no ranges")
        options = {"block_size": 0} if self.place.is_http else {}
        with self._turn():
            file = _uncached(self.place.fs).open(self.place.path, "rb", **options)
        with closing(file):
            while True:
                with self._turn():
                    data = file.read(_BLOCK)
                if not data:
                    return
                yield data


class FtpFile(PlainFile):
    """A file of `ftp://`. fsspec ends a range with ABOR, and may then wait for a second reply."""

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with super()._turn():
            try:
                yield
            except (EOFError, ConnectionError, TimeoutError, ftplib.error_temp):
                self.place.fs._connect()  # servers hang up on an idle client
                raise

    def _version(self) -> dict[str, object]:
        with self._turn():
            self.place.fs.ftp.voidcmd("NOOP")  # fsspec takes a server's goodbye for a missing file
        return super()._version()

    def _fetch(self, offset: int, count: int) -> bytes:
        with self._turn():
            ftp = self.place.fs.ftp
            ftp.voidcmd("TYPE I")
            connection = ftp.transfercmd(f"RETR {self.place.path}", offset or None)
            try:
                with connection, connection.makefile("rb") as stream:
                    data: bytes = stream.read(count)
            finally:
                with suppress(ftplib.Error):  # the server may call the transfer broken
                    ftp.voidresp()
        return data
