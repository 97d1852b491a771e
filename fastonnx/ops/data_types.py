"""The float types and their limits, and the names that schemas give to tensor types."""

from __future__ import annotations

from fastonnx._core.schema.dtypes import DataType

HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
FLOATS = (DataType.FLOAT, DataType.DOUBLE, *HALVES)
"""The types in which floats are computed. Those of fewer bits only store them."""

LARGEST = {
    DataType.FLOAT: (2 - 2**-23) * 2.0**127,
    DataType.FLOAT16: 65504.0,
    DataType.BFLOAT16: (2 - 2**-7) * 2.0**127,
}
SMALLEST_NORMAL = {DataType.FLOAT16: 2.0**-14, DataType.BFLOAT16: 2.0**-126}

TYPE_NAMES: dict[int, str] = {t: f"tensor({t.name.lower()})" for t in DataType if t}
TYPES_BY_NAME = {name: DataType(code) for code, name in TYPE_NAMES.items()}
