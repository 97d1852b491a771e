"""Gives external tensors their data, from a folder or from memory."""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from fastonnx import _faults
from fastonnx._core.memory.buffers import Memory, Payload, Source, borrow
from fastonnx._core.memory.mapping import MappedFile
from fastonnx._core.records.places import ExternalData
from fastonnx._faults import LFS_PULL, Fault
from fastonnx._system import open_plain_file
from fastonnx._text import printable, quote
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.reading.identify import is_lfs_pointer
from fastonnx.reading.locations import confined, normalised
from fastonnx.reading.remote import Remote, RemoteFile, resolved
from fastonnx.reading.sources import absolute

if TYPE_CHECKING:
    from typing_extensions import Buffer

DataDir: TypeAlias = "str | os.PathLike[str] | Mapping[str, Buffer] | None"

_MAX_POINTER_BYTES = 1024  # the Git LFS specification's limit
_PARALLEL_REQUESTS = 16  # some exporters write a file for each tensor

_MISSING = Fault(
    Code.EXTERNAL_MISSING,
    "the data file {location} cannot be opened: {cause}",
    "put it in {folder}, or pass data_dir= to say where it is",
)
_NOT_GIVEN = Fault(
    Code.EXTERNAL_MISSING, "data_dir has no entry {location}", "add that file's bytes to it"
)
_LFS_POINTER = Fault(
    Code.EXTERNAL_LFS_POINTER,
    "the data file {location} is a Git LFS pointer, not the data that it stands for",
    LFS_PULL,
)


class DataFiles(ABC):
    """The data files of one model. Each is opened on first use, and then kept."""

    def __init__(self) -> None:
        self._opened: dict[str, tuple[Source, int]] = {}

    @abstractmethod
    def _open(self, location: str) -> tuple[Source, int]:
        """Return a file's source and size."""

    def open(self, location: str) -> tuple[Source, int]:
        """Return a file's source and size, or raise the coded error for why not."""
        if location in self._opened:
            return self._opened[location]
        key = normalised(location)
        if key not in self._opened:
            source, size = self._open(location)
            if size < _MAX_POINTER_BYTES and is_lfs_pointer(bytes(source.read(0, size))):
                raise _LFS_POINTER.error(location=quote(location))
            self._opened.setdefault(key, (source, size))
        return self._opened[key]

    def size_of(self, location: str) -> int | None:
        """Return a file's size, or None if only a download would tell. Raises as `open` does."""
        return self.open(location)[1]

    def payload(self, external: ExternalData) -> Payload:
        """Return the place of a tensor's data."""
        source, size = self.open(external.location)
        end = external.offset + external.length
        if end > size:
            raise _faults.EXTERNAL_RANGE.error(
                end=end, location=quote(external.location), size=size
            )
        return Payload(source, external.offset, external.length)


class GivenFiles(DataFiles):
    """Data files that the caller has in memory."""

    def __init__(self, files: Mapping[str, Buffer]) -> None:
        super().__init__()
        self._files = files

    def _open(self, location: str) -> tuple[Source, int]:
        for key in (location, normalised(location)):
            if key in self._files:
                memory = borrow(self._files[key])
                return memory, memory.size
        raise _NOT_GIVEN.error(location=quote(location))


class Folder(DataFiles):
    """Data files on disk. Those named in `locations` must stay what they are now.

    Without `mmap`, a file is read whole into private memory on its first use.
    """

    def __init__(self, path: str, locations: Iterable[str] = (), *, mmap: bool = True) -> None:
        super().__init__()
        self.path = path
        self.text_model = ""
        """The path of the model that owns the files, if it was parsed from text."""
        self._mmap = mmap
        self._stamps: dict[str, tuple[int, ...]] = {}
        for location in locations:
            if stamp := self._stamp_at(location):
                self._stamps[normalised(location)] = stamp

    def is_current(self, location: str) -> bool:
        """Tell whether a location has the file that it had at the start, or still has none."""
        return self._stamp_at(location) == self._stamps.get(os.path.normpath(location))

    def _stamp_at(self, location: str) -> tuple[int, ...] | None:
        # Whatever is wrong with a location is reported when its tensor is read.
        with suppress(OnnxError, OSError):
            return _stamp(os.stat(os.path.join(self.path, normalised(location))))
        return None

    def _open(self, location: str) -> tuple[Source, int]:
        try:
            path = confined(self.path, location)
            _require_regular(os.lstat(path))  # merely opening a device can have effects
            fd = open_plain_file(path)
            try:
                return self._take(fd, path, location)
            finally:
                os.close(fd)
        except OSError as error:
            raise _MISSING.error(
                location=quote(location), cause=error.strerror, folder=printable(self.path)
            ) from None

    def _take(self, fd: int, path: str, location: str) -> tuple[Source, int]:
        status = os.fstat(fd)
        _require_regular(status)
        if self._mmap and status.st_size:
            memory: Memory = MappedFile(fd, path)
        else:
            with open(fd, "rb", buffering=0, closefd=False) as file:
                memory = borrow(file.readall())
        now = _stamp(os.fstat(fd))
        if self._stamps.get(normalised(location), now) != now:
            raise _faults.SOURCE_CHANGED.error(file=f"the data file {quote(location)}")
        return memory, memory.size


class RemoteFolder(DataFiles):
    """Data files on a remote file system. Those named in `locations` must stay what they are now.

    A tensor is fetched each time that it is read.
    """

    def __init__(self, folder: Remote, locations: Iterable[str] = ()) -> None:
        from concurrent.futures import ThreadPoolExecutor

        super().__init__()
        self._folder = folder
        self._found: dict[str, RemoteFile] = {}
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            for location in locations:
                # Whatever is wrong with a location is reported when its tensor is read.
                pool.submit(self._find, location)

    def _find(self, location: str) -> RemoteFile:
        key = normalised(location)
        if key not in self._found:
            try:
                self._found[key] = RemoteFile(self._folder.child(key))
            except (FileNotFoundError, IsADirectoryError) as error:
                raise _MISSING.error(
                    location=quote(location),
                    cause=error.strerror,
                    folder=printable(self._folder.name),
                ) from None
        return self._found[key]

    def _open(self, location: str) -> tuple[Source, int]:
        file = self._find(location)
        if file.size is not None:
            return file, file.size
        memory = file.download()
        return memory, memory.size

    def size_of(self, location: str) -> int | None:
        return None if self._find(location).size is None else super().size_of(location)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")


def data_files(
    data_dir: DataDir, folder: str | Remote | None, locations: Iterable[str], *, mmap: bool = True
) -> DataFiles | None:
    """Return the data files that `data_dir` names, or else those in the model's `folder`."""
    if isinstance(data_dir, Mapping):
        return GivenFiles(data_dir)
    if data_dir is not None:
        place = resolved(data_dir)
        folder = place if isinstance(place, Remote) else absolute(place)
    if isinstance(folder, Remote):
        return RemoteFolder(folder, locations)
    return None if folder is None else Folder(folder, locations, mmap=mmap)
