"""Turns numbers, lists, arrays and scipy matrices into tensors of a fitting type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastonnx._core.records.snapshots import snapshot
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.stored import field_of
from fastonnx.ops.elements import REALS
from fastonnx.ops.evaluation import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

CAST_LIKE_OPSET = 15


def as_tensor(data: Any) -> Tensor | SparseTensor:
    """Hold data as it is now, in the type that it has."""
    if isinstance(data, Tensor | SparseTensor):
        return data
    if hasattr(data, "tocoo"):
        return SparseTensor.from_scipy(data)
    array = snapshot(data)
    if array.dtype == object and not all(isinstance(entry, str | bytes) for entry in array.flat):
        raise TypeError(f"a constant cannot be made from this {type(data).__name__}")
    if array.dtype.kind in "SU" and not isinstance(data, np.ndarray):
        return Tensor(np.array(data, object))  # refuses a mixed list, which numpy would spell out
    return Tensor.from_numpy(array)


def common_dtype(own: Sequence[DataType], allowed: Sequence[DataType], real: DataType) -> DataType:
    """Choose one type for data that has these. An empty `allowed` allows any."""
    wishes = [real] if any(dtype in REALS for dtype in own) else [*own[:1], real]
    return next((dtype for dtype in wishes if dtype in (allowed or wishes)), None) or allowed[0]


def converted(tensor: Tensor | SparseTensor, dtype: DataType) -> Tensor | SparseTensor:
    """Return a tensor in another type. Only a floating-point type may round."""
    if tensor.dtype == dtype:
        return tensor
    if isinstance(tensor, SparseTensor):
        return tensor.replace(values=_cast(field_of(tensor, "values").numpy(), dtype))
    return Tensor.from_numpy(_cast(tensor.numpy(), dtype), tensor.name)


def _cast(array: NDArray[Any], dtype: DataType) -> NDArray[Any]:
    source = DataType.from_numpy(array.dtype)
    drops_imaginary = "COMPLEX" in source.name and "COMPLEX" not in dtype.name
    if array.size and (drops_imaginary or DataType.STRING in (source, dtype)):
        raise TypeError(f"a constant of type {source} cannot become {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy())
    if "INT" in dtype.name or dtype is DataType.BOOL:
        lost = result != array
    else:
        lost = np.isfinite(array) & ~np.isfinite(result) if array.size else np.zeros(0, bool)
    if lost.any():
        raise ValueError(f"the constant {array[lost][0]} does not fit {dtype}")
    return result
