"""Little-endian records: u32 name length, name, u32 rank, u32 per dimension, float32 values."""

import struct
from collections.abc import Iterator, Mapping
from math import prod
from typing import BinaryIO

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import quote
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.io.weights.formats import Cut, Malformed, tensor_at
from fastonnx.io.writing.copying import Copier, descriptor_sink, raw_place
from fastonnx.limits import DEFAULT_LIMITS


class _Cursor:
    def __init__(self, file: LocalBytes) -> None:
        self.file, self.offset = file, 0

    def take(self, length: int, what: str) -> Payload:
        missing = self.offset + length - self.file.size
        if missing > 0:
            raise Cut(f"it ends inside {what}, {missing:,} bytes short", self.offset)
        self.offset += length
        return Payload(self.file, self.offset - length, length)

    def numbers(self, count: int, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self.take(4 * count, what).open())


def read(file: LocalBytes) -> Iterator[Tensor]:
    cursor = _Cursor(file)
    while cursor.offset < file.size:
        (length,) = cursor.numbers(1, "the length of a name")
        if length == 0:  # zeros would read as one scalar after another
            raise Malformed("a record has no name", cursor.offset - 4)
        name = str(cursor.take(length, "a name").open(), "utf-8", "surrogateescape")
        (rank,) = cursor.numbers(1, f"the rank of {quote(name)}")
        if rank > DEFAULT_LIMITS.max_rank:
            raise Malformed(f"{quote(name)} has {rank:,} axes", cursor.offset - 4)
        shape = cursor.numbers(rank, f"the shape of {quote(name)}")
        values = cursor.take(4 * prod(shape), f"the values of {quote(name)}")
        yield tensor_at(values, DataType.FLOAT, shape, name)


def refusal(name: str, tensor: Tensor) -> str | None:
    if tensor.dtype is not DataType.FLOAT:
        return f"is {tensor.dtype}"
    if not all(0 <= size < 1 << 32 for size in tensor.shape):
        return "has an axis that does not fit 32 bits"
    return None if name else "has no name"


def write(tensors: Mapping[str, Tensor], file: BinaryIO, copier: Copier) -> None:
    pieces: list[Payload] = []
    for name, tensor in tensors.items():
        text, rank = name.encode("utf-8", "surrogateescape"), len(tensor.shape)
        head = struct.pack(f"<I{len(text)}sI{rank}I", len(text), text, rank, *tensor.shape)
        pieces += Payload.of(head), raw_place(tensor)
    copier.expect([pieces])
    copier.copy(pieces, descriptor_sink(file.fileno()))
