"""safetensors: a u64 length, a JSON header of that length, and the tensors' bytes with no gaps."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import printable, quote
from fastonnx.io.reading.disk import LocalBytes
from fastonnx.io.weights.formats import ALIGNMENT, Cut, Malformed, is_unicode, tensor_at
from fastonnx.io.writing.copying import Copier, descriptor_sink, raw_place

_DTYPES = {
    "BOOL": DataType.BOOL,
    "U8": DataType.UINT8,
    "U16": DataType.UINT16,
    "U32": DataType.UINT32,
    "U64": DataType.UINT64,
    "I8": DataType.INT8,
    "I16": DataType.INT16,
    "I32": DataType.INT32,
    "I64": DataType.INT64,
    "F4": DataType.FLOAT4E2M1,
    "F6_E2M3": DataType.FLOAT6E2M3,
    "F6_E3M2": DataType.FLOAT6E3M2,
    "F8_E4M3": DataType.FLOAT8E4M3FN,
    "F8_E4M3FNUZ": DataType.FLOAT8E4M3FNUZ,
    "F8_E5M2": DataType.FLOAT8E5M2,
    "F8_E5M2FNUZ": DataType.FLOAT8E5M2FNUZ,
    "F8_E8M0": DataType.FLOAT8E8M0,
    "F16": DataType.FLOAT16,
    "BF16": DataType.BFLOAT16,
    "F32": DataType.FLOAT,
    "F64": DataType.DOUBLE,
    "C64": DataType.COMPLEX64,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


def starts(head: bytes) -> bool:
    """Return whether a file's first bytes are those of this format."""
    length = int.from_bytes(head[:8], "little")
    return length <= _MAX_HEADER_BYTES and len(head) > 8 and head[8] in b"{ \t\r\n"


def read(file: LocalBytes) -> Iterator[Tensor]:
    head = bytes(file.read(0, min(file.size, 9)))
    if not starts(head):
        raise Malformed("it does not start with a header", 0)
    start = 8 + int.from_bytes(head[:8], "little")
    if start > file.size:
        raise Cut("it ends inside its header", file.size)
    ranges = []
    for name, entry in _entries(bytes(file.read(8, start - 8))):
        dtype, shape, begin, end = _described(name, entry)
        if start + end > file.size:
            short = start + end - file.size
            raise Cut(f"it ends {short:,} bytes before {quote(name)} does", file.size)
        ranges.append((start + begin, start + end))
        yield tensor_at(Payload(file, start + begin, end - begin), dtype, shape, name)
    for begin, end in [*sorted(ranges), (file.size, file.size)]:
        if begin != start:
            raise Malformed("its tensors overlap or leave a gap", min(start, begin))
        start = end


def _entries(header: bytes) -> list[tuple[str, Any]]:
    try:
        # As pairs, so that a name that comes twice is not lost unseen.
        pairs = json.loads(header.decode(), object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"its header is not JSON: {printable(str(error))}", 8) from None
    if not isinstance(pairs, tuple):
        raise Malformed("its header is not a JSON object", 8)
    return [pair for pair in pairs if pair[0] != _METADATA]


def _described(name: str, entry: object) -> tuple[DataType, list[int], int, int]:
    match dict(entry) if isinstance(entry, tuple) else None:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [begin, end]} if (
            all(type(number) is int and number >= 0 for number in (*shape, begin, end))
            and begin <= end
            and is_unicode(name)
        ):
            if dtype not in _DTYPES:
                raise Malformed(f"{quote(name)} has the unsupported type {quote(dtype)}", 8)
            return _DTYPES[dtype], shape, begin, end
    raise Malformed(f"the entry of {quote(name)} is not a dtype, a shape and two offsets", 8)


def refusal(name: str, tensor: Tensor) -> str | None:
    if tensor.dtype not in _NAMES:
        return f"is {tensor.dtype}"
    if tensor.size * tensor.dtype.bitwidth % 8:
        return "does not fill whole bytes"
    return None if is_unicode(name) and name != _METADATA else "has a name that is not allowed"


def write(tensors: Mapping[str, Tensor], file: BinaryIO, copier: Copier) -> None:
    entries: dict[str, object] = dict.fromkeys(tensors)
    pieces = []
    end = 0
    # The format allows no padding, but with the widest types first every tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].dtype.bitwidth):
        pieces.append(raw_place(tensor))
        begin, end = end, end + tensor.nbytes
        entries[name] = {
            "dtype": _NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (begin, end),
        }
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % ALIGNMENT)
    pieces.insert(0, Payload.of(len(header).to_bytes(8, "little") + header))
    copier.expect([pieces])
    copier.copy(pieces, descriptor_sink(file.fileno()))
