"""numpy's npz: a zip archive with one `.npy` member for each array."""

from __future__ import annotations

import io
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from math import prod
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fastonnx import _faults
from fastonnx._core.memory.buffers import Memory, Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import STORAGE, DataType
from fastonnx._text import printable, quote
from fastonnx.limits import DEFAULT_LIMITS
from fastonnx.weights.formats import ALIGNMENT, Cut, Malformed, is_unicode, tensor_at
from fastonnx.writing.copying import Copier, object_sink, raw_place

_SUFFIX = ".npy"
_LOCAL_HEADER = struct.Struct("<26xHH")  # up to the lengths of the name and the extra field
_PADDING = struct.Struct("<HH")  # an extra field: its id and length
_PADDING_ID = 0xD935  # the one that zip aligners use
_ZIP64_BYTES = 20  # the extra field that `force_zip64` adds to a local header
# What zipfile and numpy raise for a damaged archive. RuntimeError is for an encrypted one.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


class _Reader(io.RawIOBase):
    """A file object over memory, which it does not copy as a whole."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._offset = memory, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._offset = max((0, self._offset, self._memory.size)[whence] + offset, 0)
        return self._offset

    def read(self, size: int = -1, /) -> bytes:
        start = min(self._offset, self._memory.size)
        self._offset = self._memory.size if size < 0 else min(start + size, self._memory.size)
        return bytes(self._memory.read(start, self._offset - start))


def read(file: Memory) -> Iterator[Tensor]:
    try:
        archive = zipfile.ZipFile(_Reader(file))
    except _DAMAGE as error:
        raise Cut(f"it does not end as a zip archive does ({printable(str(error))})") from None
    room = DEFAULT_LIMITS.max_dense_bytes + file.size
    for info in archive.infolist():
        if info.compress_type != zipfile.ZIP_STORED and (room := room - info.file_size) < 0:
            raise _faults.DENSE_SIZE.error(what="the archive", limit=DEFAULT_LIMITS.max_dense_bytes)
        try:
            tensor = _member(file, archive, info)
        except _DAMAGE as error:
            problem = f"{quote(info.filename)} is no array for ONNX: {printable(str(error))}"
            raise Malformed(problem, max(info.header_offset, 0)) from None
        yield tensor


def _member(file: Memory, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Tensor:
    name = info.filename.removesuffix(_SUFFIX)
    with archive.open(info) as member:
        shape, by_column, dtype = _header(member)
        skip, length = member.tell(), prod(shape) * dtype.itemsize
        if skip + length != info.file_size:
            raise ValueError(f"its shape needs {length:,} bytes, not {info.file_size - skip:,}")
        if info.compress_type == zipfile.ZIP_STORED:
            names = _LOCAL_HEADER.unpack(file.read(info.header_offset, _LOCAL_HEADER.size))
            start = info.header_offset + _LOCAL_HEADER.size + sum(names) + skip
            if start + length > file.size:
                raise ValueError("it runs past the end of the archive")
            data = Payload(file, start, length)
        else:
            data = Payload.of(member.read())

    def array() -> NDArray[Any]:
        return np.ndarray(shape, dtype, memoryview(data.open()), order="F" if by_column else "C")

    kind = DataType.from_numpy(dtype)
    if kind is DataType.STRING:
        return Tensor(array(), name)
    if by_column or dtype != kind.numpy():
        return Tensor.lazy(array, kind, shape, name)
    return tensor_at(data, kind, shape, name)


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = npy.read_magic(member)
    header = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(member)
    if header[2].hasobject:
        raise ValueError("it holds pickled objects, and loading those could run code")
    if not header[2].itemsize:
        raise ValueError("its elements take no bytes")
    return header


def refusal(name: str, tensor: Tensor) -> str | None:
    if tensor.dtype not in STORAGE or STORAGE[tensor.dtype].module != "numpy":
        return f"is {tensor.dtype}"
    if tensor.dtype is DataType.STRING and any(s.endswith("\0") for s in tensor.numpy().flat):
        return "has a string that ends in NUL"
    return None if is_unicode(name) and "\0" not in name else "has a name that is not allowed"


def write(tensors: Mapping[str, Tensor], file: BinaryIO, copier: Copier) -> None:
    members = {name: _npy_file(tensor) for name, tensor in tensors.items()}
    copier.expect(members.values())
    with zipfile.ZipFile(file, "w") as archive:
        for name, pieces in members.items():
            info = zipfile.ZipInfo(name + _SUFFIX)  # dated 1980, so equal weights give equal files
            ahead = _LOCAL_HEADER.size + len(info.filename.encode()) + _PADDING.size + _ZIP64_BYTES
            gap = -(archive.start_dir + ahead) % ALIGNMENT
            info.extra = _PADDING.pack(_PADDING_ID, gap) + bytes(gap)
            with archive.open(info, "w", force_zip64=True) as member:
                copier.copy(pieces, object_sink(member))


def _npy_file(tensor: Tensor) -> list[Payload]:
    if tensor.dtype is DataType.STRING:
        strings = tensor.numpy().astype(str)
        dtype, data = strings.dtype, Payload.of(strings.tobytes())
    else:
        dtype, data = tensor.dtype.numpy(), raw_place(tensor)
    header = io.BytesIO()
    npy.write_array_header_1_0(
        header, {"descr": dtype.str, "fortran_order": False, "shape": tensor.shape}
    )
    return [Payload.of(header.getvalue()), data]
