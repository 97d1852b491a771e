"""numpy's npz: a zip archive with one `.npy` member for each array."""

from __future__ import annotations

import io
import lzma
import re
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import count
from math import prod
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fastonnx import _faults
from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import STORAGE, DataType
from fastonnx._text import printable, quote
from fastonnx.diagnostics import Code
from fastonnx.io.reading.disk import CheckedFile, LocalBytes
from fastonnx.io.weights.formats import ALIGNMENT, Cut, Malformed, is_unicode, tensor_at
from fastonnx.io.writing.copying import Copier, object_sink, raw_place
from fastonnx.limits import DEFAULT_LIMITS

_SUFFIX = ".npy"
_LOCAL_HEADER = struct.Struct("<26xHH")  # up to the lengths of the name and the extra field
_PADDING = struct.Struct("<HH")  # an extra field: its id and length
_PADDING_ID = 0xD935  # the one that zip aligners use
_ZIP64_BYTES = 20  # the extra field that `force_zip64` adds to a local header
# A member whose name is not its weight's has the latter in its comment, after this.
_NAME_MARK = b"fastonnx.name="
_MAX_NAME_BYTES = 65_000  # zip counts the bytes of a name or a comment in 16 bits
# What may lead an unpacked member out of its folder: "..", a backslash, a drive or a host.
_LEAVES_FOLDER = re.compile(r"(?:^|/)\.\.[. ]*/|\\|^[A-Za-z]:/|^//")
# numpy pads each string to the longest. Up to so many bytes, or times ONNX's size, that is fine.
_FREE_PADDING_BYTES = 4 << 20
_MAX_PADDING_RATIO = 256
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
_WRONG_CRC = _faults.Fault(
    Code.BAD_WEIGHTS_FILE,
    "the bytes of {name} do not match their checksum in the npz file",
    "the file is damaged; fetch or write it again",
)


class _Reader(io.RawIOBase):
    """A file object over a source, which it does not copy as a whole."""

    def __init__(self, file: LocalBytes) -> None:
        self._file, self._offset = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._offset = max((0, self._offset, self._file.size)[whence] + offset, 0)
        return self._offset

    def read(self, size: int = -1, /) -> bytes:
        start = min(self._offset, self._file.size)
        self._offset = self._file.size if size < 0 else min(start + size, self._file.size)
        return bytes(self._file.read(start, self._offset - start))


class _Padded(Source):
    """Strings as numpy lays them out. They are padded a piece at a time, as they are written."""

    def __init__(self, tensor: Tensor) -> None:
        self._strings = tensor.numpy().ravel()
        self.width = max(map(len, self._strings), default=0) or 1
        self.size = 4 * self.width * self._strings.size

    def read(self, offset: int, length: int) -> bytes:
        start, stop, width = offset // 4, (offset + length + 3) // 4, self.width
        parts = []
        for head in range(start - start % width, stop, width):
            begin, end = max(start - head, 0), min(stop - head, width)
            parts.append(self._strings[head // width][begin:end].ljust(end - begin, "\0"))
        return "".join(parts).encode("utf-32-le", "surrogatepass")[offset % 4 :][:length]


def read(file: LocalBytes) -> Iterator[Tensor]:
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


def _member(file: LocalBytes, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Tensor:
    name = info.filename.removesuffix(_SUFFIX)
    if info.comment.startswith(_NAME_MARK):
        name = info.comment.removeprefix(_NAME_MARK).decode()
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
            damage = partial(_WRONG_CRC.error, name=quote(name))
            checked = CheckedFile(file, range(start - skip, start + length), info.CRC, damage)
            data = Payload(checked, start, length)
        else:
            data = Payload.of(member.read())

    def array() -> NDArray[Any]:
        return np.ndarray(shape, dtype, memoryview(data.open()), order="F" if by_column else "C")

    kind = DataType.from_numpy(dtype)
    if kind is DataType.STRING:
        if dtype.kind == "U":
            _require_text(np.frombuffer(memoryview(data.open()), dtype.byteorder + "u4"))
        return Tensor.from_numpy(array(), name)
    if by_column or dtype != kind.numpy():
        return Tensor.lazy(array, kind, shape, name)
    return tensor_at(data, kind, shape, name)


def _require_text(codes: NDArray[Any]) -> None:
    """Of the surrogates, only those that stand for a byte outside UTF-8 can be stored."""
    high = codes[codes >= 0xD800]
    bad = high[(high < 0xDC80) | ((high > 0xDCFF) & (high < 0xE000)) | (high > 0x10FFFF)]
    if bad.size:
        raise ValueError(f"its strings hold {int(bad[0]):#x}, which is no character")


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
    if not is_unicode(name) or "\0" in name:
        return "has a name that is not allowed"
    return None if len(name.encode()) <= _MAX_NAME_BYTES else "has a name that is too long"


def bloated(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    """Return the weights that padding would swell out of proportion, each with its size then."""
    strings = {name: t for name, t in tensors.items() if t.dtype is DataType.STRING}
    return {
        name: size
        for name, t in strings.items()
        if (size := _Padded(t).size)
        > max(_FREE_PADDING_BYTES, _MAX_PADDING_RATIO * (t.nbytes + 2 * t.size))
    }


def write(tensors: Mapping[str, Tensor], file: BinaryIO, copier: Copier) -> None:
    deflated, limit = bloated(tensors), DEFAULT_LIMITS.max_dense_bytes
    if sum(deflated.values()) > limit:  # `read` would refuse it
        raise _faults.DENSE_SIZE.error(what="the archive's padded text", limit=limit)
    members = {name: _npy_file(tensor) for name, tensor in tensors.items()}
    copier.expect(members.values())
    with zipfile.ZipFile(file, "w") as archive:
        for info, (name, pieces) in zip(_entries(members), members.items(), strict=True):
            info.compress_type = zipfile.ZIP_DEFLATED if name in deflated else zipfile.ZIP_STORED
            ahead = _LOCAL_HEADER.size + len(info.filename.encode()) + _PADDING.size + _ZIP64_BYTES
            gap = -(archive.start_dir + ahead) % ALIGNMENT
            info.extra = _PADDING.pack(_PADDING_ID, gap) + bytes(gap)
            with archive.open(info, "w", force_zip64=True) as member:
                copier.copy(pieces, object_sink(member))


def _entries(names: Collection[str]) -> Iterator[zipfile.ZipInfo]:
    """Yield a member for each weight. They are dated 1980, so equal weights give equal files."""
    numbers = count(1)
    for name in names:
        if _LEAVES_FOLDER.search(name):
            plain = re.sub(r"[/\\:]", "_", name)
            numbered = (f"{plain}#{number}" for number in numbers)
            info = zipfile.ZipInfo(next(new for new in numbered if new not in names) + _SUFFIX)
            info.comment = _NAME_MARK + name.encode()
            yield info
        else:
            yield zipfile.ZipInfo(name + _SUFFIX)


def _npy_file(tensor: Tensor) -> list[Payload]:
    if tensor.dtype is DataType.STRING:
        strings = _Padded(tensor)
        dtype, data = np.dtype(f"<U{strings.width}"), Payload(strings, 0, strings.size)
    else:
        dtype, data = tensor.dtype.numpy(), raw_place(tensor)
    header = io.BytesIO()
    npy.write_array_header_1_0(
        header, {"descr": dtype.str, "fortran_order": False, "shape": tensor.shape}
    )
    return [Payload.of(header.getvalue()), data]
