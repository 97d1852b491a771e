"""Indexes a path, a bytes-like object or a file object."""

from __future__ import annotations

import io
import os
import stat
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from fastonnx import _faults
from fastonnx._core.indexer import KEEP_PAYLOADS, Indexer
from fastonnx._core.mapping import MappedFile
from fastonnx._core.memory import borrow
from fastonnx._core.structure import Structure
from fastonnx._faults import Fault, Site
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.limits import Limits
from fastonnx.reading.compression import Decompressed, is_compressed
from fastonnx.reading.identify import explain

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Readable(Protocol):
    """A binary file object."""

    def read(self, size: int, /) -> bytes: ...


ModelSource: TypeAlias = "str | os.PathLike[str] | Buffer | Readable"

_CHUNK = 1 << 20

_CHANGING = Fault(
    Code.SOURCE_CHANGED,
    "the file changed while it was being read",
    "wait for the program that writes it, and load it again",
)


class Indexed(NamedTuple):
    """A source that has passed the index pass."""

    structure: Structure
    head: bytes
    folder: str | None
    """The absolute folder of the file, as it was named: links are not followed."""


def index(source: ModelSource, root: str, limits: Limits, *, mmap: bool = True) -> Indexed:
    """Check the bytes of one `root` message, and return its structure."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb", buffering=0) as file:
            return _index_file(file, os.fsdecode(source), root, limits, mmap)
    try:
        memory = borrow(source)  # type: ignore[arg-type]
    except TypeError:
        return _index_file(_readable(source), _name_of(source), root, limits, mmap)
    indexer = Indexer(root, limits) if mmap else Indexer(root, limits, "", KEEP_PAYLOADS)
    try:
        indexer.feed(memory, 0)
        structure = indexer.finish(memory.size)
    except OnnxError as error:
        raise explain(error, indexer.head) from None
    if mmap:
        structure.source = memory
    return Indexed(structure, indexer.head, None)


def absolute(path: str | os.PathLike[str]) -> str:
    """Pin a path to today's working directory. `os.path.abspath` would misread `link/..`."""
    path = os.fsdecode(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _readable(source: Any) -> Readable:
    if isinstance(source, io.TextIOBase):
        raise TypeError("a model is binary; open the file with mode 'rb'")
    if not hasattr(source, "read"):
        raise TypeError(
            f"a source is a path, bytes or a binary file object, not {type(source).__name__}"
        )
    readable: Readable = source
    return readable


def _disk_file(file: object) -> io.FileIO | None:
    """Return the file on disk whose very bytes `file` gives. A GzipFile has a `fileno` too."""
    raw = file.raw if isinstance(file, io.BufferedReader | io.BufferedRandom) else file
    return raw if isinstance(raw, io.FileIO) else None


def _name_of(file: object) -> str:
    name = getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""


def _index_file(file: Any, name: str, root: str, limits: Limits, mmap: bool) -> Indexed:
    disk = _disk_file(file)
    status = os.fstat(disk.fileno()) if disk else None
    regular = status is not None and stat.S_ISREG(status.st_mode)
    path = absolute(name) if name and regular else ""
    compressed = disk is not None and is_compressed(name)
    seeks = regular and not compressed and file.tell() == 0
    maps = mmap and seeks and bool(status and status.st_size)
    indexer = Indexer(root, limits, name) if maps else Indexer(root, limits, name, KEEP_PAYLOADS)
    try:
        if status and status.st_size and seeks:
            structure = _read_regular(indexer, file.fileno(), status, path, maps)
        elif compressed:
            plain = Decompressed(file, name)
            structure = _read_all(indexer, plain, Site(name), limits.max_dense_bytes)
        else:
            structure = _read_all(indexer, file, Site(name), None)
    except OnnxError as error:
        raise explain(error, indexer.head) from None
    return Indexed(structure, indexer.head, os.path.dirname(path) or None)


def _read_regular(
    indexer: Indexer, fd: int, status: os.stat_result, path: str, maps: bool
) -> Structure:
    mapping = MappedFile(fd, path) if maps else None
    try:
        indexer.read_file(fd, status.st_size)
        structure = indexer.finish(status.st_size)
    finally:
        # A writer at work is the true cause of any fault, and may have left none.
        now = os.fstat(fd)
        if (now.st_size, now.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
            raise _CHANGING.error(Site(path))
    if mapping is not None:
        structure.source = mapping
    return structure


def _read_all(indexer: Indexer, file: Readable, site: Site, limit: int | None) -> Structure:
    size = 0
    while chunk := file.read(_CHUNK):
        if limit is not None and size + len(chunk) > limit:
            what = "the compressed file"
            raise _faults.DENSE_SIZE.error(site._replace(offset=limit), what=what, limit=limit)
        indexer.feed(chunk, size)
        size += len(chunk)
    return indexer.finish(size)
