"""Streams payloads to a file, a bounded batch at a time."""

from __future__ import annotations

import errno
import io
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Protocol, TypeAlias

from fastonnx._core.memory.buffers import Memory, Payload, Source, borrow
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.wire.output import join, map_pages, start_flush
from fastonnx._system import write_some
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.io.remote.prefetch import has_remote, prefetched
from fastonnx.model.stored import location_of, raw_data_of

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Writable(Protocol):
    """A binary file object."""

    def write(self, data: Buffer, /) -> int | None: ...


Progress: TypeAlias = Callable[[int, int], object]
Sink: TypeAlias = Callable[[list[Memory]], None]

_BATCH_BYTES = 8 << 20
_BATCH_PARTS = 1024  # what `writev` takes on Linux, macOS and the BSDs


def size_of(pieces: Iterable[Payload]) -> int:
    """Return the length of payloads together."""
    return sum([piece.length for piece in pieces])


def raw_place(tensor: Tensor) -> Payload:
    """Return a tensor's raw layout as a place. Typed fields are decoded only when it is read."""
    if location_of(tensor) is None and raw_data_of(tensor) is None:
        decoded = Computed(lambda: tensor, tensor.dtype, tensor.shape, tensor.name)
        return Payload(decoded, 0, tensor.nbytes)
    return tensor._payload()


def descriptor_sink(fd: int) -> Sink:
    """Write to a file descriptor, with one system call for a batch."""

    def write(parts: list[Memory]) -> None:
        map_pages(parts)
        while parts:
            parts = _after(parts, write_some(fd, parts))
        start_flush(fd)

    return write


def object_sink(file: Writable) -> Sink:
    """Write to a file object. An unbuffered one may take less than it is given."""

    def write(parts: list[Memory]) -> None:
        for part in parts:
            rest = memoryview(part)
            while rest:
                written = file.write(rest)
                if written is None and isinstance(file, io.RawIOBase):  # it took nothing
                    raise BlockingIOError(errno.EAGAIN, "The target is non-blocking, and is full")
                rest = rest[len(rest) if written is None else written :]

    return write


def _after(parts: list[Memory], count: int) -> list[Memory]:
    for index, part in enumerate(parts):
        if count < part.size:
            return [part.read(count, part.size - count), *parts[index + 1 :]]
        count -= part.size
    return []


class Copier:
    """Copies the payloads of one job, which may span several files, and reports progress."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._done, self._total, self._progress = 0, 0, progress

    def expect(self, files: Iterable[list[Payload]]) -> None:
        """Announce all that the job will copy."""
        self._total = sum(map(size_of, files))
        self._advance(0)

    def copy(self, pieces: Iterable[Payload], sink: Sink) -> None:
        """Write payloads in order. Memory holds one batch, or one computed tensor."""
        for batch in prefetched(_batches(_coalesced(pieces))):
            self._write(batch, sink)

    def _write(self, batch: list[Payload], sink: Sink) -> None:
        if isinstance(batch[0].source, Computed) and batch[0].length > _BATCH_BYTES:
            whole = batch[0].open()
            return self.copy([Payload.of(whole)], sink)
        try:
            sink([_opened(piece) for piece in batch])
        finally:
            # An unguarded file that changed meanwhile is the cause of any error, or has left none.
            for source in {piece.source for piece in batch}:
                if isinstance(source, LocalBytes):
                    source.verify()
        return self._advance(size_of(batch))

    def _advance(self, count: int) -> None:
        self._done += count
        if self._progress is not None:
            self._progress(self._done, self._total)


def joined(pieces: list[Payload]) -> bytes:
    """Read payloads into one bytes object, and remote ones in few requests."""
    if not has_remote(pieces):
        if any(piece.length > _BATCH_BYTES for piece in pieces):  # a source may make its bytes
            pieces = [piece for batch in _batches(_coalesced(pieces)) for piece in batch]
        return join(pieces)
    Copier().copy(pieces, object_sink(buffer := io.BytesIO()))
    return buffer.getvalue()


def _opened(piece: Payload) -> Memory:
    """Read a piece of a batch. The next lazy tensor may be computed into this one's array."""
    memory = piece.open()
    return borrow(bytes(memory)) if isinstance(piece.source, Computed) else memory


def _coalesced(pieces: Iterable[Payload]) -> Iterator[tuple[Source, int, int]]:
    """Yield ranges as (source, start, end), with neighbours in one source joined."""
    source, start, end = None, 0, 0
    for piece in pieces:
        if not piece.length:
            continue
        if piece.source is not source or piece.offset != end:
            if source is not None:
                yield source, start, end
            source, start = piece.source, piece.offset
        end = piece.offset + piece.length
    if source is not None:
        yield source, start, end


def _batches(ranges: Iterable[tuple[Source, int, int]]) -> Iterator[list[Payload]]:
    """Cut and gather ranges. A computed one is never cut, since each read computes all of it."""
    batch: list[Payload] = []
    room = _BATCH_BYTES
    for source, start, end in ranges:
        whole = isinstance(source, Computed)
        while start < end:
            length = end - start if whole else min(end - start, room)
            if batch and (length > room or room <= 0 or len(batch) == _BATCH_PARTS):
                yield batch
                batch, room = [], _BATCH_BYTES
                continue
            batch.append(Payload(source, start, length))
            start += length
            room -= length
    if batch:
        yield batch
