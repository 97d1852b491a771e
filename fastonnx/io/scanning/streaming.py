"""Decodes a model as its bytes arrive."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from fastonnx._core.memory.buffers import borrow
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.structure.indexer import HEAD_BYTES
from fastonnx._faults import Site
from fastonnx.diagnostics import OnnxError
from fastonnx.io.identify import VAGUE, explain
from fastonnx.io.reading.chunks import check_expansion
from fastonnx.io.reading.external import DataDir, DataFiles, data_files
from fastonnx.io.reading.loading import NO_GRAPH
from fastonnx.io.reading.sources import ModelSource, opened
from fastonnx.io.scanning.events import Event as Event
from fastonnx.io.scanning.framer import Framer
from fastonnx.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from typing_extensions import Buffer

Tensors: TypeAlias = bool | Callable[[str, DataType, tuple[int, ...]], object]


class StreamDecoder:
    """Turns chunks of a model file, of any size, into events. It does no I/O.

    Args:
        limits: What to refuse.
        tensors: Whether to keep tensors' data: a bool, or a predicate on a tensor's name, dtype
            and shape. Reading data that was not kept raises `payload-skipped`.
    """

    def __init__(self, *, limits: Limits = DEFAULT_LIMITS, tensors: Tensors = True) -> None:
        self._decoding = _Decoding(limits, _checked(tensors))

    def feed(self, chunk: Buffer) -> list[Event]:
        """Take the next bytes, and return the events that they complete. `chunk` is not kept.

        Raises:
            ParseError: The bytes are not a model, or pass a limit. Damage in the first 512 bytes
                is raised once those have come, as they may show what the file really is.
        """
        events = self._decoding.push(chunk)
        self._decoding.raise_fault()
        return events

    def close(self) -> None:
        """Say that the file has ended.

        Raises:
            ParseError: It has ended early, or was no model.
        """
        self._decoding.close()


def stream(
    source: ModelSource,
    *,
    limits: Limits = DEFAULT_LIMITS,
    data_dir: DataDir = None,
    tensors: Tensors = True,
) -> Iterator[Event]:
    """Read a model in one pass, and yield each of its parts as soon as it is complete.

    Memory follows the largest single record. The source need not be able to seek.

    Args:
        source: As for `load`. A file object is read from where it stands, and left open.
        limits: What to refuse.
        data_dir: As for `load`.
        tensors: As for `StreamDecoder`.

    Raises:
        ParseError: After the events that precede the fault.
    """
    return _events(source, limits, data_dir, _checked(tensors))


def _events(
    source: ModelSource, limits: Limits, data_dir: DataDir, tensors: Tensors
) -> Iterator[Event]:
    with opened(source) as handle:
        files = data_files(data_dir, handle.folder, (), owner=handle.model_file())
        decoding = _Decoding(limits, tensors, handle.name, files)
        for chunk in handle.chunks():
            yield from decoding.push(chunk)
            decoding.raise_fault()
            if handle.compressed:
                check_expansion(decoding.framer.held, limits, handle.name)
        decoding.close()


def _checked(tensors: Tensors) -> Tensors:
    if not (isinstance(tensors, bool) or callable(tensors)):
        raise TypeError(
            f"tensors takes a bool or a function of name, dtype and shape, not {tensors!r}"
        )
    return tensors


class _Decoding:
    """A framer, and the fault that has ended it."""

    def __init__(
        self, limits: Limits, tensors: Tensors, name: str = "", files: DataFiles | None = None
    ) -> None:
        self.framer = Framer(limits, name, tensors, files)
        self._name = name
        self._head = b""
        self._fault: OnnxError | None = None
        self._closed = False

    def push(self, chunk: Buffer) -> list[Event]:
        """Return the events before any fault, which is kept for `raise_fault`."""
        if self._closed:
            raise ValueError("the decoder is closed")
        events: list[Event] = []
        if len(self._head) < HEAD_BYTES:
            self._head += memoryview(borrow(chunk))[: HEAD_BYTES - len(self._head)]
        if self._fault is None:
            try:
                self.framer.push(chunk, events)
            except OnnxError as error:
                self._fault = error
        return events

    def raise_fault(self) -> None:
        """Raise the fault, unless more of the file's head could still give it a better name."""
        if self._fault is None:
            return
        if self._closed or len(self._head) == HEAD_BYTES or self._fault.code not in VAGUE:
            raise explain(self._fault, self._head) from None

    def close(self) -> None:
        """Raise if the bytes so far are not a whole model."""
        if not self._closed and self._fault is None:
            try:
                self.framer.finish(self.framer.size)
                if not self.framer.has_graph:
                    raise NO_GRAPH.error(Site(self._name, "graph", self.framer.size))
            except OnnxError as error:
                self._fault = error
        self._closed = True
        self.raise_fault()
