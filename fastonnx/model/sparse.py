"""Sparse tensors, and their dense and scipy forms."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, Self

from fastonnx import _faults
from fastonnx._core.records.members import Member, build, define, replaced
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.limits import DEFAULT_LIMITS
from fastonnx.model.base import Editable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_MAX_ARRAY_RANK = 64


def _as_tensor(value: Tensor | ArrayLike | None) -> Tensor | None:
    return value if value is None or isinstance(value, Tensor) else Tensor(value)


class SparseTensor(Editable):
    """A tensor that stores only some elements. The others are zero, or empty strings.

    `indices` holds a row-major position for each of `values`, or a row of coordinates.
    """

    __slots__ = ()

    values: Member[Tensor | None] = Member("values", store=_as_tensor)
    indices: Member[Tensor | None] = Member("indices", store=_as_tensor)
    shape: Member[tuple[int, ...]] = Member("dims")

    def __init__(
        self,
        values: Tensor | ArrayLike,
        indices: Tensor | ArrayLike | None,
        shape: Iterable[int],
        *,
        name: str = "",
    ) -> None:
        values = _named(values, name) if name else values
        build(self, "SparseTensor", {"values": values, "indices": indices, "shape": shape})

    @property
    def name(self) -> str:
        """The name, which `values` carries."""
        return self.values.name if self.values else ""

    @property
    def dtype(self) -> DataType:
        """The type of the elements."""
        return self.values.dtype if self.values else DataType.UNDEFINED

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields. New values keep the old name."""
        if "name" in fields or fields.get("values") is not None:
            name = fields.pop("name", self.name)
            fields["values"] = _named(fields.get("values", self._get("values")), name)
        return replaced(self, fields)

    def to_dense(self) -> NDArray[Any]:
        """Return a new dense array, within `max_dense_bytes`. Of equal indices the last counts."""
        values, positions = self._entries()
        limit = (self._structure.limits if self._structure else DEFAULT_LIMITS).max_dense_bytes
        if prod(self.shape) * values.itemsize > limit:
            what = f"a sparse tensor of shape {list(self.shape)}"
            raise self._error(_faults.DENSE_SIZE, what=what, limit=limit)
        return spread(values, positions, self.shape)

    def to_scipy(self) -> Any:
        """Return a `scipy.sparse.coo_array`. Of equal indices the last counts."""
        import numpy as np
        from scipy.sparse import coo_array

        values, positions = self._entries()
        # scipy would add up the values at equal indices.
        positions, last = np.unique(positions[::-1], return_index=True)
        coordinates = np.unravel_index(positions, self.shape)
        return coo_array((values[::-1][last], coordinates), shape=self.shape)

    @classmethod
    def from_scipy(cls, matrix: Any, name: str = "") -> Self:
        """Hold a scipy sparse array or matrix of any format, in the order that ONNX requires."""
        import numpy as np

        entries = matrix.tocoo(copy=True)
        entries.sum_duplicates()
        positions = np.ravel_multi_index(entries.coords, entries.shape).astype(np.int64)
        order = np.argsort(positions)
        return cls(entries.data[order], positions[order], entries.shape, name=name)

    def _entries(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values and their row-major positions, checked against the shape."""
        import numpy as np

        shape, rank = self.shape, len(self.shape)
        if rank > _MAX_ARRAY_RANK:
            raise self._error(_faults.ARRAY_RANK, rank=rank)
        if min(shape, default=0) < 0 or prod(size or 1 for size in shape) >= 1 << 59:
            raise self._error(_faults.BAD_SHAPE, shape=list(shape))
        if self.values is None or len(self.values.shape) != 1:
            raise self._error(_faults.BAD_SPARSE, problem="needs values of rank 1")
        values = self.values.numpy()
        if len(values) == 0 and (self.indices is None or self.indices.size == 0):
            return values, np.zeros(0, np.int64)
        if self.indices is None or self.indices.shape not in {values.shape, (len(values), rank)}:
            problem = f"needs indices of shape [{len(values)}] or [{len(values)}, {rank}]"
            raise self._error(_faults.BAD_SPARSE, problem=problem)
        indices = self.indices.numpy()
        if indices.dtype.kind not in "iu":
            problem = f"has indices of type {self.indices.dtype}, not INT64"
            raise self._error(_faults.BAD_SPARSE, problem=problem)
        indices = indices.astype(np.int64, copy=False)
        bounds = np.array(shape if indices.ndim == 2 else prod(shape), np.int64)
        if (indices < 0).any() or (indices >= bounds).any():
            problem = f"has an index outside shape {list(shape)}"
            raise self._error(_faults.BAD_SPARSE, problem=problem)
        if indices.ndim == 2:
            indices = indices @ np.array([prod(shape[i + 1 :]) for i in range(rank)], np.int64)
        return values, indices

    def _error(self, fault: _faults.Fault, **facts: object) -> OnnxError:
        return fault.error(self._site()._replace(name=self.name), **facts)

    def __repr__(self) -> str:
        count = self.values.size if self.values else 0
        return f"SparseTensor({self.name!r}, {self.dtype}, {self.shape}, {count:,} values)"


def spread(
    values: NDArray[Any], positions: NDArray[Any], shape: int | Sequence[int]
) -> NDArray[Any]:
    """Return an array with values at row-major positions, and zeros or "" elsewhere."""
    import numpy as np

    dense = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
    np.put(dense, positions, values)
    return dense


def _named(values: Tensor | ArrayLike, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        return Tensor(values, name)
    return values if values.name == name else values.replace(name=name)


define("SparseTensor", SparseTensor)


def as_array(tensor: Tensor | SparseTensor) -> NDArray[Any]:
    """Return all the elements of a dense or sparse tensor, as a view where that can be."""
    return tensor.numpy() if isinstance(tensor, Tensor) else tensor.to_dense()
