"""Tensors that change their float type as they are read, a piece at a time."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from typing import Literal, TypeAlias, TypeVar

from fastonnx._core.memory.buffers import Block, Memory, Payload, Source
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.wire.kernels import from_halves, to_halves
from fastonnx._core.wire.output import map_pages
from fastonnx._faults import Fault
from fastonnx._text import quote
from fastonnx.diagnostics import Code
from fastonnx.io.writing.layout import Piecewise
from fastonnx.model.ranges import stored_range
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.stored import field_of, location_of, raw_data_of
from fastonnx.ops.data_types import LARGEST
from fastonnx.ops.evaluation import np

OnOverflow: TypeAlias = Literal["keep", "warn", "clamp", "error"]
_Weight = TypeVar("_Weight", Tensor, SparseTensor)

MASK_FILL = {DataType.FLOAT16: -(2.0**14), DataType.BFLOAT16: -(2.0**126)}
"""What masks are clamped to: a quarter of the range, so that masks and scores can be added."""

_PIECE = 1 << 22  # elements
_OVERFLOW = Fault(
    Code.VALUE_OUT_OF_RANGE,
    "tensor {name} has finite values beyond {largest:.5g}, the largest of {dtype}",
    'on_overflow="keep" leaves the nodes that read it in float32, and "clamp" clamps it',
)


class TensorConverter:
    """Converts the tensors of one model. Those that share their bytes go on sharing them."""

    def __init__(self, target: DataType, on_overflow: OnOverflow) -> None:
        self._target, self._on_overflow = target, on_overflow
        self._sources: dict[Hashable, Source] = {}

    def __call__(self, tensor: _Weight, name: str, *, is_mask: bool = False) -> _Weight:
        """Return a tensor of the target type, without reading it. `name` is for reports."""
        if isinstance(tensor, SparseTensor):
            return tensor.replace(
                values=tensor.values and self(tensor.values, name, is_mask=is_mask)
            )
        new = tensor.replace(dtype=self._target)

        def make_source(stored: Payload) -> Source:
            if tensor.dtype.bitwidth == 64:
                return _In32Bits(stored, self._target)
            if self._target is DataType.FLOAT:
                return _Widened(stored, tensor.dtype)
            narrowed = _ClampedMask if is_mask else _Narrowed
            return narrowed(stored, self._target, name, self._on_overflow)

        stored = _raw_layout(tensor)
        if stored is None:

            def compute() -> Tensor:
                whole = Payload.of(tensor._payload().open())
                return new._with_payload(Payload(make_source(whole), 0, new.nbytes))

            source: Source = Computed(compute, self._target, tensor.shape, name)
        else:
            key = stored.source, stored.offset, stored.length, is_mask
            source = self._sources.setdefault(key, make_source(stored))
        return new._with_payload(Payload(source, 0, new.nbytes))


def raw_pieces(tensor: Tensor) -> Iterator[Memory]:
    """Yield a tensor's elements in their raw layout, a few megabytes at a time if possible."""
    stored = _raw_layout(tensor)
    if stored is None:
        yield tensor._payload().open()
    else:
        yield from _pieces(stored, 0, stored.length, 4 * _PIECE)


def _pieces(stored: Payload, start: int, end: int, step: int) -> Iterator[Memory]:
    for offset in range(start, end, step):
        piece = Payload(stored.source, stored.offset + offset, min(step, end - offset)).open()
        map_pages([piece])
        yield piece
    stored.source.verify()  # a mapped file may have changed meanwhile


def _raw_layout(tensor: Tensor) -> Payload | None:
    """Return where the elements lie, if a part of them can be read without the rest."""
    if (stored := stored_range(tensor)) is not None:
        return None if isinstance(stored.source, Computed) else Payload(*stored)
    if location_of(tensor) is None and raw_data_of(tensor) is None:
        runs: tuple[Payload, ...] = field_of(tensor, "float_data")
        if tensor.dtype is DataType.FLOAT and [run.length for run in runs] == [tensor.nbytes]:
            return runs[0]
    return None


class _Converted(Piecewise):
    """The elements of a payload in another type. The widths are in bytes."""

    old_width: int
    new_width: int

    def __init__(self, stored: Payload, half: DataType) -> None:
        self._stored, self._half = stored, half

    def read(self, offset: int, length: int) -> Memory:
        stored, width, out = self._stored, self.old_width, Block()
        first, skipped = divmod(offset, self.new_width)
        end = -(-(offset + length) // self.new_width)
        for piece in _pieces(stored, first * width, end * width, _PIECE * width):
            self._convert(piece, out)
        return out.seal().read(skipped, length)

    def _convert(self, piece: Memory, out: Block) -> None:
        raise NotImplementedError


class _Widened(_Converted):
    old_width, new_width = 2, 4

    def _convert(self, piece: Memory, out: Block) -> None:
        from_halves(piece, out, self._half is DataType.BFLOAT16)


class _Narrowed(_Converted):
    old_width, new_width = 4, 2

    def __init__(self, stored: Payload, half: DataType, name: str, on_overflow: OnOverflow) -> None:
        super().__init__(stored, half)
        self._name, self._on_overflow = name, on_overflow

    def read(self, offset: int, length: int) -> Memory:
        halves = super().read(offset, length)
        if self._stored.length == 4 and offset == 0 < length:
            # A scalar that is not 0 may be a divisor, so it becomes the smallest subnormal.
            magnitude = int.from_bytes(self._stored.open(), "little") & 0x7FFFFFFF
            if 0 < magnitude <= (0x8000 if self._half is DataType.BFLOAT16 else 0x33000000):
                return Payload.of(b"\1" + bytes(halves)[1:]).open()
        return halves

    def _convert(self, piece: Memory, out: Block) -> None:
        if to_halves(piece, out, self._half is DataType.BFLOAT16) and self._on_overflow != "clamp":
            half = self._half
            error = _OVERFLOW.error(name=quote(self._name), largest=LARGEST[half], dtype=half)
            if self._on_overflow != "warn":
                raise error
            warnings.warn(f"{error.diagnostic.message}; they are clamped", stacklevel=1)


class _ClampedMask(_Narrowed):
    def _convert(self, piece: Memory, out: Block) -> None:
        floats = np.frombuffer(memoryview(piece), "<f4").copy()
        floats[(floats < MASK_FILL[self._half]) & np.isfinite(floats)] = MASK_FILL[self._half]
        super()._convert(Payload.of(floats.tobytes()).open(), out)


class _In32Bits(Piecewise):
    """Doubles as floats, or int64 as int32. The caller has seen to it that they fit."""

    def __init__(self, stored: Payload, target: DataType) -> None:
        self._stored, self._kind = stored, "<f" if target is DataType.FLOAT else "<i"

    def read(self, offset: int, length: int) -> Memory:
        first, skipped = divmod(offset, 4)
        end = -(-(offset + length) // 4)
        elements = np.empty(end - first, f"{self._kind}4")
        for at, piece in enumerate(_pieces(self._stored, 8 * first, 8 * end, 8 * _PIECE)):
            wide = np.frombuffer(memoryview(piece), f"{self._kind}8")
            with np.errstate(all="ignore"):
                elements[at * _PIECE :][:_PIECE] = wide
        return Payload.of(elements.view(np.uint8).data).open().read(skipped, length)
