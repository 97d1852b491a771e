"""Compares the elements of two tensors, a piece at a time, however each is stored."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import place
from fastonnx.diagnostics import OnnxError
from fastonnx.model.sparse import SparseTensor, spread
from fastonnx.model.stored import is_lazy, stored_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

Weight: TypeAlias = Tensor | SparseTensor
_Pieces: TypeAlias = "Iterator[tuple[NDArray[Any], NDArray[Any]]]"

_PIECE = 1 << 17  # elements; a multiple of 8, so that packed ones end on a byte


class Distance(NamedTuple):
    """`largest` is None where elements cannot be subtracted, and infinite for a lone NaN."""

    close: bool
    largest: float | None = None


def distance(a: Weight, b: Weight, atol: float, rtol: float) -> Distance:
    """Compare tensors. The tolerances are those of `numpy.isclose`, for floats only."""
    if a.shape != b.shape or _segment(a) != _segment(b):
        return Distance(False)
    if DataType.STRING in (a.dtype, b.dtype):
        return Distance(a.dtype == b.dtype and all((x == y).all() for x, y in _pieces(a, b)))
    close, largest = a.dtype == b.dtype, 0.0
    exact = not any(kind in t.dtype.name for t in (a, b) for kind in ("FLOAT", "DOUBLE", "COMPLEX"))
    for x, y in _pieces(a, b):
        piece = _integer_distance(x, y) if exact else _float_distance(x, y, atol, rtol)
        close, largest = close and piece.close, max(largest, piece.largest or 0.0)
    return Distance(close, largest)


def _segment(tensor: Weight) -> object:
    return tensor.segment if isinstance(tensor, Tensor) else None


def _integer_distance(x: NDArray[Any], y: NDArray[Any]) -> Distance:
    import numpy as np

    # A float would round 64-bit integers, and their own type can overflow.
    wide = np.int64 if max(x.itemsize, y.itemsize) < 8 else object
    largest = np.abs(x.astype(wide) - y.astype(wide)).max(initial=0)
    return Distance(bool(largest == 0), float(largest))


def _float_distance(x: NDArray[Any], y: NDArray[Any], atol: float, rtol: float) -> Distance:
    import numpy as np

    wide = np.complex128 if "c" in (x.dtype.kind, y.dtype.kind) else np.float64
    with np.errstate(all="ignore"):
        x, y = x.astype(wide), y.astype(wide)
        differ = (x != y) & ~(np.isnan(x) & np.isnan(y))
        x, y = x[differ], y[differ]
        gaps = np.nan_to_num(np.abs(x - y), nan=inf, posinf=inf)
        close = np.isfinite(gaps) & (gaps <= atol + rtol * np.abs(y))
    return Distance(bool(close.all()), float(gaps.max(initial=0)))


def _pieces(a: Weight, b: Weight) -> _Pieces:
    """Yield matching runs of elements. Some that are known to be equal are left out."""
    if isinstance(a, SparseTensor) and isinstance(b, SparseTensor):
        yield _on_common_positions(a, b)
    elif isinstance(a, Tensor) and isinstance(b, Tensor) and DataType.STRING is not a.dtype:
        if is_lazy(a) and is_lazy(b):  # the second may be computed into the first one's array
            a = Tensor.from_bytes(bytes(a._payload().open()), a.dtype, [stored_count(a)])
        for x, y in zip(_raw_pieces(a), _raw_pieces(b), strict=True):
            if x.dtype != y.dtype or x.tobytes() != y.tobytes():
                yield x.numpy(), y.numpy()
    else:
        yield from zip(_arrays(a), _arrays(b), strict=True)


def _raw_pieces(tensor: Tensor) -> Iterator[Tensor]:
    payload, bits, count = tensor._payload(), tensor.dtype.bitwidth, stored_count(tensor)
    if isinstance(payload.source, Computed):  # each read would compute all of it
        payload = Payload.of(payload.open())
    for start in range(0, count, _PIECE):
        size = min(_PIECE, count - start)
        piece = Payload(payload.source, payload.offset + start * bits // 8, (size * bits + 7) // 8)
        try:
            data = piece.open()
        except OnnxError as error:
            raise place(error, tensor._site()) from None
        yield Tensor.from_bytes(data, tensor.dtype, (size,))


def _arrays(tensor: Weight) -> Iterator[NDArray[Any]]:
    if isinstance(tensor, SparseTensor):
        import numpy as np

        values, positions = _sorted_entries(tensor)
        count = prod(tensor.shape)
        for start in range(0, count, _PIECE):
            first, last = np.searchsorted(positions, (start, start + _PIECE))
            yield spread(
                values[first:last], positions[first:last] - start, min(_PIECE, count - start)
            )
    elif tensor.dtype is DataType.STRING:
        flat = tensor.numpy().reshape(-1)
        yield from (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))
    else:
        yield from (piece.numpy() for piece in _raw_pieces(tensor))


def _on_common_positions(a: SparseTensor, b: SparseTensor) -> tuple[NDArray[Any], NDArray[Any]]:
    import numpy as np

    entries = _sorted_entries(a), _sorted_entries(b)
    common = np.union1d(entries[0][1], entries[1][1])
    x, y = (spread(values, np.searchsorted(common, at), common.size) for values, at in entries)
    return x, y


def _sorted_entries(tensor: SparseTensor) -> tuple[NDArray[Any], NDArray[Any]]:
    values, positions = tensor._entries()
    order = positions.argsort(kind="stable")  # of equal positions, the last counts
    return values[order], positions[order]
