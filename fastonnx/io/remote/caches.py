"""Reads through fsspec's caching chains, which by themselves would keep and mix bad copies."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import BadAnswer, Changed
from fastonnx.io.remote.file_systems import PlainFile
from fastonnx.io.remote.transport import Chunks, Transport

_BLOCK = 1 << 20
_ORIGIN = ".origin"  # the suffix of a file beside a copy, which says what version was copied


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

    _is_confirmed = False  # whether the server has said that the copy is current

    def require_current_with(self, data_files: Sequence[Transport]) -> None:
        """Drop outdated copies, if they would be read together with a newer file."""
        self.require_current()
        copies = [file for file in data_files if isinstance(file, CachedCopy)]
        if any(file._may_differ_from(self) for file in copies):
            dropped = [file._drop_if_outdated() for file in (self, *copies)]
            if any(dropped):
                raise Changed

    def _may_differ_from(self, model: "CachedCopy") -> bool:
        """Return whether this data file is yet to be copied, or was copied before its model."""
        copy, of_model = self._copy(), model._copy()
        if not copy or not of_model:
            return True
        try:
            return os.path.getmtime(copy + _ORIGIN) < os.path.getmtime(of_model)
        except FileNotFoundError:  # another program made the copy
            return False

    def _drop_if_outdated(self) -> bool:
        if self._is_confirmed or not (copy := self._copy()):
            return False
        origin = Path(copy + _ORIGIN)
        self._is_confirmed = origin.exists() and origin.read_text() == ascii(super()._version())
        if self._is_confirmed:
            with suppress(OSError):  # the cache may be read-only
                origin.touch()
        else:
            os.remove(copy)
        return not self._is_confirmed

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
                self._note_origin()
            self.compare(copied)
            self.version = copied
            yield file

    def _note_origin(self) -> None:
        """Record the version of a new copy. One of another version than was opened must go."""
        origin, copy = super()._version(), self._copy()
        try:
            self.compare(origin)
        except Changed:
            if copy:
                os.remove(copy)
            raise
        if copy:
            Path(copy + _ORIGIN).write_text(ascii(origin))

    def _one_pass(self, start: int) -> Chunks:
        while data := self._read(start, _BLOCK):
            yield data
            start += len(data)


def _version_of(copy: os.stat_result) -> dict[str, object]:
    return {"size": copy.st_size, "copied": copy.st_mtime_ns}
