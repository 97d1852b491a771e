"""Fetches the remote payloads of a long copy ahead of their turn, in few requests."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias

from fastonnx._core.memory.buffers import Payload
from fastonnx.io.read_ahead import MIN_READ
from fastonnx.io.remote.file import RemoteFile

if TYPE_CHECKING:
    from concurrent.futures import Future

_Fetches: TypeAlias = "list[Future[dict[int, Payload]]]"

_BATCHES_AHEAD = 2
_PARALLEL_REQUESTS = 6
_MAX_SPAN = 9 << 20  # a batch, and the structure between its payloads


def has_remote(pieces: list[Payload]) -> bool:
    """Return whether any of these payloads has to be fetched."""
    return any(isinstance(source, RemoteFile) for source in {piece.source for piece in pieces})


def prefetched(batches: Iterable[list[Payload]]) -> Iterator[list[Payload]]:
    """Yield each batch with its remote payloads in memory. A few batches are held at a time."""
    batches = iter(batches)
    for batch in batches:
        if has_remote(batch):
            yield from _pipelined(chain([batch], batches))
        else:
            yield batch


def _pipelined(batches: Iterable[list[Payload]]) -> Iterator[list[Payload]]:
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
    pending: deque[tuple[list[Payload], _Fetches]] = deque()
    try:
        for batch in batches:
            pending.append((batch, [pool.submit(_fetch, span) for span in _spans(batch)]))
            if len(pending) > _BATCHES_AHEAD:
                yield _filled(*pending.popleft())
        while pending:
            yield _filled(*pending.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _spans(batch: list[Payload]) -> Iterator[dict[int, Payload]]:
    """Group the remote pieces that one request should fetch, each under its place in the batch."""
    by_file: dict[RemoteFile, list[tuple[int, Payload]]] = {}
    for index, piece in enumerate(batch):
        if isinstance(piece.source, RemoteFile):
            by_file.setdefault(piece.source, []).append((index, piece))
    for file, pieces in by_file.items():
        gap = max(file.link.reach // _PARALLEL_REQUESTS, MIN_READ)  # requests share their delays
        span: dict[int, Payload] = {}
        start = end = 0
        for index, piece in sorted(pieces, key=lambda item: item[1].offset):
            stop = piece.offset + piece.length
            if not span or piece.offset > end + gap or stop > start + _MAX_SPAN:
                if span:
                    yield span
                span, start, end = {}, piece.offset, piece.offset
            span[index] = piece
            end = max(end, stop)
        yield span


def _fetch(span: dict[int, Payload]) -> dict[int, Payload]:
    pieces = list(span.values())
    start, end = pieces[0].offset, max(piece.offset + piece.length for piece in pieces)
    data = memoryview(Payload(pieces[0].source, start, end - start).open())
    # A view would keep the gaps in memory too.
    sparse = 2 * sum(piece.length for piece in pieces) < len(data)
    views = {index: data[p.offset - start :][: p.length] for index, p in span.items()}
    return {index: Payload.of(bytes(view) if sparse else view) for index, view in views.items()}


def _filled(batch: list[Payload], fetches: _Fetches) -> list[Payload]:
    fetched = {index: piece for fetch in fetches for index, piece in fetch.result().items()}
    return [fetched.get(index, piece) for index, piece in enumerate(batch)]
