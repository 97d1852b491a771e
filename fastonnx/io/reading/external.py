"""Gives external tensors their data, from a folder or from memory."""

from __future__ import annotations

import copy
import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

from fastonnx import _faults
from fastonnx._core.memory.buffers import Payload, Source, borrow
from fastonnx._core.records.places import ExternalData
from fastonnx._faults import LFS_PULL, Fault
from fastonnx._system import open_plain_file
from fastonnx._text import printable, quote
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.identify import is_lfs_pointer
from fastonnx.io.reading.disk import ClosedFile, ModelFile, Stamp, file_source, stamp_of
from fastonnx.io.reading.locations import confined, normalised, tidied
from fastonnx.io.reading.sources import absolute
from fastonnx.io.remote import Remote, resolved

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from fastonnx.io.remote.file import RemoteFile

DataDir: TypeAlias = "str | os.PathLike[str] | Mapping[str, Buffer] | None"

_MAX_POINTER_BYTES = 1024  # the Git LFS specification's limit
_PARALLEL_REQUESTS = 16  # some exporters write a file for each tensor
_SYSTEM_FAILURES = (errno.ESTALE, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE)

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

    def look_up(self, locations: Iterable[str]) -> None:  # noqa: B027
        """Ask about files all at once, where to ask in turn would be slow."""

    def is_orphaned(self) -> bool:
        """Return whether the files may by now be those of a later model."""
        return False

    def size_of(self, location: str) -> int | None:
        """Return a file's size, or None if only a download would tell. Raises as `open` does."""
        return self.open(location)[1]

    def verified_size(self, location: str) -> int:
        """Return a file's size at any cost. Raises as `open` does, and if the file has changed."""
        source, size = self.open(location)
        source.verify()
        return size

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

    Any other is taken as it is found, unless the `owner`, which names them, has been replaced.
    If `mmap` is False, a file is read whole into private memory on its first use.
    """

    def __init__(
        self,
        path: str,
        locations: Iterable[str] = (),
        *,
        mmap: bool | None = None,
        owner: ModelFile | None = None,
    ) -> None:
        super().__init__()
        self.path, self.owner, self.locations = path, owner, tuple(locations)
        self._mmap = mmap
        self._stamps: dict[str, Stamp] = {}
        self._sources: dict[Stamp, tuple[Source, int]] = {}  # links give a file many locations
        for location in self.locations:
            if stamp := self._stamp_at(location):
                self._stamps[normalised(location)] = stamp

    def is_current(self, location: str) -> bool:
        """Return whether a location has the file that it had at the start, or still has none."""
        return self._stamp_at(location) == self._stamps.get(tidied(location))

    def is_orphaned(self) -> bool:
        return self.owner is not None and self.owner.is_replaced()

    def size_of(self, location: str) -> int:
        return self.verified_size(location)

    def verified_size(self, location: str) -> int:
        if normalised(location) not in self._opened:
            with self._descriptor(location) as (fd, _):
                size = self._require_same(fd, location).size
            if size >= _MAX_POINTER_BYTES:
                return size
        return super().verified_size(location)

    def _stamp_at(self, location: str) -> Stamp | None:
        # Whatever is wrong with a location is reported when its tensor is read.
        with suppress(OnnxError, OSError):
            return stamp_of(os.stat(os.path.join(self.path, normalised(location))))
        return None

    @contextmanager
    def _descriptor(self, location: str) -> Iterator[tuple[int, str]]:
        """Open a file, and give its descriptor and its link-free path."""
        try:
            path = confined(self.path, location)
            _require_regular(os.lstat(path))  # merely opening a device can have effects
            fd = open_plain_file(path)
            try:
                _require_regular(os.fstat(fd))
                yield fd, path
            finally:
                os.close(fd)
        except OSError as error:
            if error.errno in _SYSTEM_FAILURES:
                raise _faults.unreachable(location, error.errno) from None
            if self.is_orphaned():
                raise _changed(location) from None
            raise _MISSING.error(
                location=quote(location), cause=error.strerror, folder=printable(self.path)
            ) from None

    def _require_same(self, fd: int, location: str) -> Stamp:
        now, known = stamp_of(os.fstat(fd)), self._stamps.get(normalised(location))
        if self.is_orphaned() if known is None else known != now:
            raise _changed(location)
        return now

    def _open(self, location: str) -> tuple[Source, int]:
        with self._descriptor(location) as (fd, path):
            stamp = self._require_same(fd, location)
            if stamp.inode and stamp in self._sources:  # some file systems number no inodes
                return self._sources[stamp]
            source = file_source(fd, path, self._mmap if stamp.size else False, is_data=True)
            if stamp_of(os.fstat(fd)) != stamp:
                raise _changed(location)
        self._sources[stamp] = source, stamp.size
        return source, stamp.size

    def hold(self, location: str) -> None:
        """Keep the bytes of a file that the caller is about to replace or delete."""
        if isinstance(source := self.open(location)[0], ClosedFile):
            source.hold()


class RemoteFolder(DataFiles):
    """Data files on a remote file system. Those named in `locations` must stay what they are now.

    A tensor is fetched each time that it is read.
    """

    def __init__(
        self,
        folder: Remote,
        locations: Iterable[str] = (),
        owner: ModelFile | RemoteFile | None = None,
    ) -> None:
        super().__init__()
        self._folder, self._owner = folder, owner
        self._found: dict[str, RemoteFile] = {}
        self._failed: dict[str, OnnxError] = {}
        self.look_up(locations)

    def look_up(self, locations: Iterable[str]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            for location in locations:
                # Whatever is wrong with a location is reported when its tensor is read.
                pool.submit(self._pin, location)

    def is_orphaned(self, *new: RemoteFile) -> bool:
        if isinstance(self._owner, ModelFile):
            return self._owner.is_replaced()
        return self._owner is not None and self._owner.is_replaced([*self._found.values(), *new])

    def _file(self, key: str) -> RemoteFile:
        from fastonnx.io.remote.file import RemoteFile

        return RemoteFile(self._folder.child(key))

    def _pin(self, location: str) -> None:
        key = normalised(location)
        try:
            if key not in self._found:
                self._found[key] = self._file(key)
        except OnnxError as error:
            self._failed[key] = error  # a later success might be of a later upload

    def _find(self, location: str) -> RemoteFile:
        key = normalised(location)
        if key in self._failed:
            raise copy.copy(self._failed[key])
        if key not in self._found:
            try:
                file = self._file(key)
            except (FileNotFoundError, IsADirectoryError) as error:
                raise _MISSING.error(
                    location=quote(location),
                    cause=error.strerror,
                    folder=printable(self._folder.name),
                ) from None
            if self.is_orphaned(file):
                raise _changed(location)
            self._found.setdefault(key, file)
        return self._found[key]

    def _open(self, location: str) -> tuple[Source, int]:
        file = self._find(location)
        if file.size is not None:
            # Even a scan reads so small a file, and a cache would keep it beside an older model.
            if file.size < _MAX_POINTER_BYTES and self.is_orphaned():
                raise _changed(location)
            return file, file.size
        memory = file.download()
        return memory, memory.size

    def size_of(self, location: str) -> int | None:
        return None if self._find(location).size is None else super().size_of(location)


def _changed(location: str) -> OnnxError:
    return _faults.SOURCE_CHANGED.error(file=f"the data file {quote(location)}")


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")


def data_files(
    data_dir: DataDir,
    folder: str | Remote | None,
    locations: Iterable[str],
    *,
    mmap: bool | None = None,
    owner: ModelFile | RemoteFile | None = None,
) -> DataFiles | None:
    """Return the data files that `data_dir` names, or else those in the model's `folder`."""
    if isinstance(data_dir, Mapping):
        return GivenFiles(data_dir)
    if data_dir is not None:
        place = resolved(data_dir)
        folder = place if isinstance(place, Remote) else absolute(place)
    if isinstance(folder, Remote):
        return RemoteFolder(folder, locations, owner)
    owner = owner if isinstance(owner, ModelFile) else None
    return None if folder is None else Folder(folder, locations, mmap=mmap, owner=owner)
