"""Indexes a path, a URL, a bytes-like object or a file object."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from fastonnx._core.memory.buffers import Memory, Source, borrow
from fastonnx._core.structure.indexer import KEEP_PAYLOADS, Indexer
from fastonnx._core.structure.structure import Structure
from fastonnx._faults import Fault, Site
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.compression import Decompressed, is_compressed
from fastonnx.io.identify import explain
from fastonnx.io.reading.chunks import (
    CHUNK_BYTES,
    Readable,
    check_expansion,
    disk_file,
    name_of,
    read_chunks,
    readable,
)
from fastonnx.io.reading.disk import ModelFile, file_source, stamp_of
from fastonnx.io.reading.pieces import Pieces
from fastonnx.io.remote import Remote, is_url, public_name, resolved
from fastonnx.limits import Limits

if TYPE_CHECKING:
    from io import FileIO

    from typing_extensions import Buffer

    from fastonnx.io.remote.file import RemoteFile

ModelSource: TypeAlias = "str | os.PathLike[str] | Buffer | Readable"

PATHS = (str, os.PathLike)

CHANGING = Fault(
    Code.SOURCE_CHANGED,
    "the file changed while it was being read",
    "wait for the program that writes it, and load it again",
)


class Indexed(NamedTuple):
    """A source that has passed the structure pass."""

    structure: Structure
    head: bytes
    folder: str | Remote | None
    """The absolute folder of the file, as it was named: links are not followed."""
    file: ModelFile | RemoteFile | None
    """The file itself, if it has a name and has external data."""


class Opened(NamedTuple):
    """A source that is ready to be read."""

    data: Memory | RemoteFile | Readable
    name: str = ""
    folder: str | Remote | None = None
    compressed: bool = False
    status: os.stat_result | None = None
    """Of a regular file on disk."""

    @property
    def remote(self) -> RemoteFile | None:
        """The file, if it is a remote one."""
        return cast("RemoteFile", self.data) if isinstance(self.folder, Remote) else None

    def model_file(self) -> ModelFile | None:
        """Return the file on disk, if it is known by a path."""
        if self.status is None or self.folder is None:
            return None
        return ModelFile(absolute(self.name), stamp_of(self.status))

    def chunks(self) -> Iterator[bytes | memoryview]:
        """Yield the model's bytes in one pass. A chunk is valid until the next is asked for."""
        if isinstance(self.data, Memory):
            view = memoryview(self.data)
            yield from (view[i : i + CHUNK_BYTES] for i in range(0, len(view), CHUNK_BYTES))
        elif self.remote is not None:
            from fastonnx.io.remote.file import Download

            with closing(Download(self.remote)) as download:
                yield from self._chunks_of(download)
        else:
            yield from self._chunks_of(cast(Readable, self.data))

    def _chunks_of(self, file: Readable) -> Iterator[bytes | memoryview]:
        return read_chunks(Decompressed(file, self.name) if self.compressed else file, self.name)


@contextmanager
def opened(source: ModelSource | Remote) -> Iterator[Opened]:
    """Open a source of any kind. A file object that the caller gave is left open."""
    source = source if isinstance(source, Remote) else resolved(source)
    if isinstance(source, Remote):
        from fastonnx.io.remote.file import RemoteFile

        yield Opened(RemoteFile(source), source.name, source.parent(), is_compressed(source.name))
    elif isinstance(source, PATHS):
        with open(source, "rb", buffering=0) as file:
            yield _opened_file(file, file, os.fsdecode(source))
    else:
        try:
            handle = Opened(borrow(source))  # type: ignore[arg-type]
        except TypeError:
            handle = _opened_file(readable(source), disk_file(source), name_of(source))
            if handle.folder and not _is_at_its_name(handle):
                handle = handle._replace(folder=None)
        yield handle


def _opened_file(file: Readable, disk: FileIO | None, name: str) -> Opened:
    if disk is None:
        return Opened(file, name)
    status = os.fstat(disk.fileno())
    if not stat.S_ISREG(status.st_mode):
        return Opened(file, name, None, is_compressed(name))
    folder = os.path.dirname(absolute(name)) if name else None
    return Opened(file, name, folder, is_compressed(name), status)


def _is_at_its_name(handle: Opened) -> bool:
    """A file object's name may be `<stdin>`, or count from an earlier working directory."""
    try:
        return handle.status is not None and os.path.samestat(handle.status, os.stat(handle.name))
    except OSError:
        return False


def absolute(path: str | os.PathLike[str]) -> str:
    """Pin a path to today's working directory. `os.path.abspath` would misread `link/..`."""
    path = os.fsdecode(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def local(path: str) -> str:
    """Return the path of a file that is read only from disk, or raise for a URL."""
    if is_url(path) and not os.path.exists(path):
        cause = "Such a file is not read from a URL; download it first"
        raise FileNotFoundError(errno.ENOENT, cause, public_name(path))
    return path


def index(
    source: ModelSource | Remote,
    root: str,
    limits: Limits,
    *,
    mmap: bool | None = None,
    weights: bool = True,
    strings: bool = True,
) -> Indexed:
    """Check the bytes of one `root` message, and return its structure.

    Payloads stay in a source that can be read again, unless `mmap` is False. Any other source
    has them copied into memory, or skipped if `weights` is False. If `strings` is False too, so
    are the long strings of attributes and tensors.
    """
    with opened(source) as handle:
        unread = not (weights or strings) and handle.status is not None  # spares the guard
        payloads = _lasting(handle, mmap) if (mmap is None or mmap) and not unread else None
        if payloads is None and weights:
            indexer = Indexer(root, limits, handle.name, KEEP_PAYLOADS)
        else:
            indexer = Indexer(root, limits, handle.name)
            if payloads is None and strings:
                indexer.keep_strings()
        try:
            structure = _read(indexer, handle, payloads is not None, limits)
        except OnnxError as error:
            raise explain(error, indexer.head, root) from error.__cause__
    if payloads is not None or not weights:
        structure.source = payloads or Pieces()
    file: ModelFile | RemoteFile | None = None
    if structure.has_external_data:
        file = handle.model_file() if handle.remote is None else handle.remote
    return Indexed(structure, indexer.head, handle.folder, file)


def _lasting(handle: Opened, mmap: bool | None) -> Source | None:
    """Return what can give payloads later on, if the source allows it."""
    data: Any = handle.data
    if isinstance(data, Memory):
        return data
    if handle.remote is not None:
        return data if not handle.compressed and data.has_ranges() else None
    if _is_whole_file(handle):
        return file_source(data.fileno(), absolute(handle.name) if handle.folder else "", mmap)
    return None


def _is_whole_file(handle: Opened) -> bool:
    file: Any = handle.data
    return bool(
        handle.status and handle.status.st_size and not handle.compressed and not file.tell()
    )


def _read(indexer: Indexer, handle: Opened, lasting: bool, limits: Limits) -> Structure:
    if isinstance(handle.data, Memory):
        indexer.feed(handle.data, 0)
        return indexer.finish(handle.data.size)
    if handle.remote is not None and lasting:
        return _read_ranges(indexer, handle.remote)
    if handle.status and (lasting or _is_whole_file(handle)):
        return _read_regular(indexer, handle.data, handle.status, handle.name)
    size = 0
    for chunk in handle.chunks():
        indexer.feed(chunk, size)
        size += len(chunk)
        if handle.compressed:
            check_expansion(indexer.held, limits, handle.name)
    return indexer.finish(size)


def _read_regular(indexer: Indexer, file: Any, status: os.stat_result, name: str) -> Structure:
    try:
        indexer.read_file(file.fileno(), status.st_size)
        return indexer.finish(status.st_size)
    finally:
        # A writer at work is the true cause of any fault, and may have left none.
        now = os.fstat(file.fileno())
        if (now.st_size, now.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
            raise CHANGING.error(Site(name))


def _read_ranges(indexer: Indexer, file: RemoteFile) -> Structure:
    size = file.size or 0
    indexer.check_size(size)
    try:
        with closing(file.parts(lambda: indexer.position)) as parts:
            for chunk, offset in parts:
                indexer.feed(chunk, offset)
        structure = indexer.finish(size)
    except OnnxError as error:
        if error.code not in (Code.READ_FAILED, Code.SOURCE_CHANGED):
            file.require_unchanged()  # parts of two uploads need not fit together
        raise
    file.require_unchanged()
    return structure
