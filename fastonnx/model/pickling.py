"""Pickles a record as its ONNX bytes, with external data brought inline."""

import copyreg
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fastonnx._core.index.indexer import KEEP_PAYLOADS, Indexer
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.record import Record, root_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._core.wire.output import join
from fastonnx.limits import DEFAULT_LIMITS, UNLIMITED


def inlined(tensor: Tensor) -> Tensor:
    """Return an external tensor with its data as raw_data, by reference; any other as it is."""
    return tensor if tensor._location is None else tensor._with_payload(tensor._payload())


def _reduce(record: Record) -> tuple[Any, ...]:
    limits = record._structure.limits if record._structure else DEFAULT_LIMITS
    data = join(encode(replace_all(record, "Tensor", inlined)))
    return _restore, (record._message, data, limits.max_dense_bytes)


# Stored pickles name this function and its arguments, so neither may change.
def _restore(message: str, data: bytes, max_dense_bytes: int) -> Record:
    limits = replace(UNLIMITED, max_dense_bytes=max_dense_bytes)
    indexer = Indexer(message, limits, min_payload=KEEP_PAYLOADS)
    indexer.feed(data, 0)
    return root_record(indexer.finish(len(data)))


def _subclasses(cls: type[Record]) -> Iterator[type[Record]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def enable() -> None:
    """Make every record class that has been defined picklable."""
    for cls in _subclasses(Record):
        copyreg.pickle(cls, _reduce)
