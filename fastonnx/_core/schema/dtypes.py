"""ONNX's element types, and how each is stored."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx import _faults

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike


class DataType(IntEnum):
    """The element type of a tensor. A code that ONNX adds later becomes `UNKNOWN_<code>`."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28

    @classmethod
    def _missing_(cls, value: object) -> DataType | None:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = f"UNKNOWN_{value}", value
        return member

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return DataType, (int(self),)

    def __str__(self) -> str:
        return self.name

    @property
    def bitwidth(self) -> int:
        """Bits per element in the raw layout; 0 for strings and for undefined or unknown types."""
        return STORAGE[self].bits if self in STORAGE else 0

    def numpy(self) -> np.dtype[Any]:
        """Return the dtype of this type's arrays. Types that numpy lacks come from ml_dtypes."""
        return _numpy_dtype(self)

    @classmethod
    def from_numpy(cls, dtype: DTypeLike) -> DataType:
        """Return the type that holds a numpy dtype, of either byte order."""
        import numpy as np

        resolved = np.dtype(dtype)
        if resolved.kind in "OSUT":
            return cls.STRING
        if resolved.name not in BY_NUMPY_NAME:
            raise TypeError(f"ONNX has no data type for numpy's {resolved}; cast the array first")
        return BY_NUMPY_NAME[resolved.name]


class Storage(NamedTuple):
    """How a type's elements are held in a file and in an array."""

    bits: int
    numpy_name: str
    typed_field: str = "int32_data"
    module: str = "numpy"


def _extended(bits: int, numpy_name: str) -> Storage:
    return Storage(bits, numpy_name, module="ml_dtypes")


STORAGE = {
    DataType.FLOAT: Storage(32, "float32", "float_data"),
    DataType.UINT8: Storage(8, "uint8"),
    DataType.INT8: Storage(8, "int8"),
    DataType.UINT16: Storage(16, "uint16"),
    DataType.INT16: Storage(16, "int16"),
    DataType.INT32: Storage(32, "int32"),
    DataType.INT64: Storage(64, "int64", "int64_data"),
    DataType.STRING: Storage(0, "object_", "string_data"),
    DataType.BOOL: Storage(8, "bool"),
    DataType.FLOAT16: Storage(16, "float16"),
    DataType.DOUBLE: Storage(64, "float64", "double_data"),
    DataType.UINT32: Storage(32, "uint32", "uint64_data"),
    DataType.UINT64: Storage(64, "uint64", "uint64_data"),
    DataType.COMPLEX64: Storage(64, "complex64", "float_data"),
    DataType.COMPLEX128: Storage(128, "complex128", "double_data"),
    DataType.BFLOAT16: _extended(16, "bfloat16"),
    DataType.FLOAT8E4M3FN: _extended(8, "float8_e4m3fn"),
    DataType.FLOAT8E4M3FNUZ: _extended(8, "float8_e4m3fnuz"),
    DataType.FLOAT8E5M2: _extended(8, "float8_e5m2"),
    DataType.FLOAT8E5M2FNUZ: _extended(8, "float8_e5m2fnuz"),
    DataType.UINT4: _extended(4, "uint4"),
    DataType.INT4: _extended(4, "int4"),
    DataType.FLOAT4E2M1: _extended(4, "float4_e2m1fn"),
    DataType.FLOAT8E8M0: _extended(8, "float8_e8m0fnu"),
    DataType.UINT2: _extended(2, "uint2"),
    DataType.INT2: _extended(2, "int2"),
    DataType.FLOAT6E2M3: _extended(6, "float6_e2m3fn"),
    DataType.FLOAT6E3M2: _extended(6, "float6_e3m2fn"),
}
BY_NUMPY_NAME = {storage.numpy_name: dtype for dtype, storage in STORAGE.items()}
BY_NAME = BY_NUMPY_NAME | {dtype.name.lower(): dtype for dtype in DataType}
"""By ONNX's name in lower case, and by numpy's."""


def storage_of(dtype: DataType) -> Storage:
    """Return how a type is stored, or raise the error for one that has no elements to read."""
    if dtype == DataType.UNDEFINED:
        raise _faults.MISSING_DTYPE.error()
    if dtype not in STORAGE:
        raise _faults.UNKNOWN_DTYPE.error(code=int(dtype))
    return STORAGE[dtype]


def as_data_type(dtype: int | DTypeLike) -> DataType:
    """Take a `DataType`, its code, its name in any case, or what numpy takes as a dtype."""
    if dtype is None:  # numpy would take it for float64
        raise TypeError("a data type is needed, not None")
    if isinstance(dtype, str):
        return _named(dtype)
    return DataType(dtype) if isinstance(dtype, int) else DataType.from_numpy(dtype)


def _named(name: str) -> DataType:
    if name == "float":
        raise TypeError(
            '"float" is float32 to ONNX, but float64 to numpy; write "float32" or "float64"'
        )
    if (known := BY_NAME.get(name.strip().lower())) is not None:
        return known
    import numpy as np

    try:
        resolved = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{name!r} is not a data type such as float32, int64 or BFLOAT16") from None
    return DataType.from_numpy(resolved)


@cache
def _numpy_dtype(dtype: DataType) -> np.dtype[Any]:
    import numpy as np

    storage = storage_of(dtype)
    resolved: np.dtype[Any] = np.dtype(getattr(import_module(storage.module), storage.numpy_name))
    return resolved
