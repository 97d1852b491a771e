"""The formats of weight files. Each module is a `Format`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, Protocol

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import quote
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.io.writing.copying import Copier
from fastonnx.limits import DEFAULT_LIMITS

ALIGNMENT = 64


class Format(Protocol):
    """One kind of weight file."""

    def read(self, file: LocalBytes) -> Iterator[Tensor]:
        """Yield a file's tensors, as places in it where possible, or raise `Malformed`."""

    def refusal(self, name: str, tensor: Tensor) -> str | None:
        """Say why the format cannot hold a weight, in words that follow its name."""

    def write(self, tensors: Mapping[str, Tensor], file: BinaryIO, copier: Copier) -> None:
        """Write tensors that have no refusal, each under its key."""


class Malformed(Exception):
    """A file breaks its format."""

    def __init__(self, problem: str, offset: int | None = None) -> None:
        self.problem, self.offset = problem, offset


class Cut(Malformed):
    """A file ends before its data does."""


def is_unicode(name: str) -> bool:
    """Return whether a name can be written as UTF-8."""
    return not any("\ud800" <= character <= "\udfff" for character in name)


def tensor_at(data: Payload, dtype: DataType, shape: Sequence[int], name: str) -> Tensor:
    """Return a tensor whose raw layout is that place."""
    if len(shape) > DEFAULT_LIMITS.max_rank or any(size >> 63 for size in shape):
        raise Malformed(f"{quote(name)} has an impossible shape", data.offset)
    try:
        return Tensor._from_payload(data, dtype, shape, name)
    except OnnxError as error:
        raise Malformed(f"in {quote(name)}, {error.diagnostic.message}", data.offset) from None
