"""Reads through fsspec's caching chains, which by themselves would keep and mix bad copies."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import BadAnswer
from fastonnx.io.remote.file_systems import PlainFile
from fastonnx.io.remote.transport import Chunks, Transport

_BLOCK = 1 << 20


class CachedBlocks(Transport):
    """A file of `blockcache::`. Each block is a file in the cache's folder, named by its version.

    fsspec's own list of blocks outlives the version that they came from.
    """

    self_checking = True

    def __init__(self, place: Remote, origin: Transport) -> None:
        super().__init__(place)
        self._origin, self.size = origin, origin.size
        key = repr((origin.place.name, place.path, sorted(origin.version.items())))
        self._stem = os.path.join(place.made.storage[-1], sha256(key.encode()).hexdigest())

    def has_ranges(self) -> bool:
        return True

    def require_unchanged(self) -> None:
        self._origin.require_unchanged()

    def require_current(self) -> None:
        self._origin.require_current()

    def chunks(self, start: int, end: int | None) -> Chunks:
        while end and start < end:
            index, skip = divmod(start, _BLOCK)
            yield self._block(index, skip, min(end - start, _BLOCK - skip))
            start += _BLOCK - skip

    def _block(self, index: int, skip: int, count: int) -> bytes:
        path, start = Path(f"{self._stem}.{index}"), index * _BLOCK
        length = min(_BLOCK, (self.size or 0) - start)
        with suppress(FileNotFoundError), path.open("rb") as file:
            if file.seek(0, os.SEEK_END) == length:
                file.seek(skip)
                return file.read(count)
        data = b""
        while len(data) < length:
            if not (more := b"".join(self._origin.chunks(start + len(data), start + length))):
                raise BadAnswer(f"it ended after {start + len(data):,} bytes")
            data += more
        if not self._origin.self_checking:
            self._origin.require_unchanged()
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(data)
        os.replace(draft.name, path)
        return data[skip : skip + count]


class CachedCopy(PlainFile):
    """A file of `simplecache::` or `filecache::`. Once there is a copy, that is the file."""

    def _copy(self) -> str | None:
        entry = self.place.fs._check_file(self.place.path)
        path: str | None = entry[1] if isinstance(entry, tuple) else entry
        return path

    def _version(self) -> dict[str, object]:
        with self._turn():
            if path := self._copy():
                return _version_of(os.stat(path))
            version = super()._version()
        if self.place.fs.compression:  # the copy is decompressed
            version.pop("size", None)
        return version

    def _open(self) -> Any:
        was_cached = self._copy()
        try:
            return self.place.fs.open(self.place.path, "rb")
        except BaseException as error:
            if not was_cached and (partial := self._copy()):
                os.remove(partial)
            if isinstance(error, FileNotFoundError):  # what fsspec makes of any refusal
                super()._version()
                raise ConnectionError("the download into the cache did not start") from None
            raise

    @contextmanager
    def _file(self) -> Iterator[Any]:
        with self._turn(), self._open() as file:
            copied = _version_of(os.fstat(file.fileno()))
            if "copied" not in self.version:  # the copy is younger than the version
                self.compare(super()._version())
            self.compare(copied)
            self.version = copied
            yield file

    def _one_pass(self, start: int) -> Chunks:
        while data := self._read(start, _BLOCK):
            yield data
            start += len(data)


def _version_of(copy: os.stat_result) -> dict[str, object]:
    return {"size": copy.st_size, "copied": copy.st_mtime_ns}
