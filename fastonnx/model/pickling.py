"""Pickles a record as its ONNX bytes, with external data brought inline."""

import copyreg
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from fastonnx._core.memory.buffers import Payload, borrow
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.record import Record, root_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all, replace_all
from fastonnx._core.structure.indexer import KEEP_PAYLOADS, Indexer
from fastonnx._core.wire.output import join
from fastonnx.limits import DEFAULT_LIMITS, UNLIMITED, Limits
from fastonnx.model.ranges import Range, runs_of, stored_range
from fastonnx.model.stored import inlined, pointing_at


class _SharedBytes:
    """Stored bytes. A pickler keeps what it has met alive, so it writes an equal run once."""

    def __init__(self, place: Range) -> None:
        self._place = place

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(Payload(*self._place).open()),)


_RUNS: WeakValueDictionary[Range, _SharedBytes] = WeakValueDictionary()


def detached(record: Record) -> Record:
    """Return a copy, in memory of its own, of a record that holds no tensor."""
    return _restore(record._message, join(encode(record)), DEFAULT_LIMITS.max_dense_bytes)


def _reduce(record: Record) -> tuple[Any, ...]:
    limits = record._structure.limits if record._structure else DEFAULT_LIMITS
    if shared := _shared(record):
        return _restore_shared, (record._message, *_apart(record, shared), limits.max_dense_bytes)
    data = join(encode(replace_all(record, "Tensor", inlined)))
    return _restore, (record._message, data, limits.max_dense_bytes)


def _shared(record: Record) -> dict[Tensor, tuple[Range, Range]]:
    """Return the tensors that may share bytes with another, each with its range and its run."""
    if record._structure and not record._structure.has_external_data and not record._edited:
        return {}
    if isinstance(record, Tensor):  # it may be pickled along with others, as in a mapping
        own = None if record._location is None else stored_range(record)
        return {record: (own, own)} if own else {}
    ranges = {t: span for t in find_all(record, "Tensor") if (span := stored_range(t))}
    runs = runs_of(ranges.values())
    users = Counter(runs[span] for span in ranges.values())
    return {t: (span, runs[span]) for t, span in ranges.items() if users[runs[span]] > 1}


def _apart(
    record: Record, shared: dict[Tensor, tuple[Range, Range]]
) -> tuple[bytes, list[_SharedBytes]]:
    """Return a record's bytes, and its runs. A tensor's location is the number of its run."""
    numbers = {run: n for n, run in enumerate(dict.fromkeys(run for _, run in shared.values()))}

    def change(tensor: Tensor) -> Tensor:
        if tensor not in shared:
            return inlined(tensor)
        span, run = shared[tensor]
        return pointing_at(tensor, location=numbers[run], offset=span.offset - run.offset)

    data = join(encode(replace_all(record, "Tensor", change)))
    return data, [_RUNS.setdefault(run, _SharedBytes(run)) for run in numbers]


# Stored pickles name these functions and their arguments, so neither may change.
def _restore_shared(message: str, data: bytes, runs: list[bytes], max_dense_bytes: int) -> Record:
    sources = list(map(borrow, runs))

    def change(tensor: Tensor) -> Tensor:
        if (where := tensor.external) is None:
            return tensor
        run = sources[int(where.location)]
        return tensor._with_payload(Payload(run, where.offset, where.length))

    return replace_all(_restore(message, data, max_dense_bytes), "Tensor", change)


def _restore(message: str, data: bytes, max_dense_bytes: int) -> Record:
    indexer = Indexer(message, _limits(max_dense_bytes), min_payload=KEEP_PAYLOADS)
    indexer.feed(data, 0)
    return root_record(indexer.finish(len(data)))


@lru_cache(maxsize=1)
def _limits(max_dense_bytes: int) -> Limits:
    return replace(UNLIMITED, max_dense_bytes=max_dense_bytes)


def _subclasses(cls: type[Record]) -> Iterator[type[Record]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def enable() -> None:
    """Make every record class that has been defined picklable."""
    for cls in _subclasses(Record):
        copyreg.pickle(cls, _reduce)
