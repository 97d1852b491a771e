"""What a Constant node is, and the tensor that it holds."""

from __future__ import annotations

from collections.abc import Mapping
from struct import pack
from typing import TYPE_CHECKING, Any, cast

from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain
from fastonnx._core.schema.dtypes import DataType

if TYPE_CHECKING:
    from fastonnx.model.sparse import SparseTensor

_NUMBERS = {
    AttributeType.FLOAT: (DataType.FLOAT, "f"),
    AttributeType.FLOATS: (DataType.FLOAT, "f"),
    AttributeType.INT: (DataType.INT64, "q"),
    AttributeType.INTS: (DataType.INT64, "q"),
}


def is_constant(domain: str, op_type: str) -> bool:
    """Return whether this is ONNX's own Constant, and not another operator of that name."""
    return op_type == "Constant" and not canonical_domain(domain)


def constant_tensor(
    attributes: Mapping[str, Attribute], name: str = ""
) -> Tensor | SparseTensor | None:
    """Return what a Constant with these attributes holds; None if that is not one value."""
    if len(attributes) != 1:
        return None
    (attribute,) = attributes.values()
    value: Any = attribute.value
    if value is None or isinstance(value, Tensor):
        return value
    if getattr(value, "_message", "") == "SparseTensor":
        return cast("SparseTensor", value)
    kind = attribute.type
    entries, shape = (value, (len(value),)) if isinstance(value, tuple) else ((value,), ())
    if kind in _NUMBERS:
        dtype, code = _NUMBERS[kind]
        return Tensor.from_bytes(pack(f"<{len(entries)}{code}", *entries), dtype, shape, name)
    if kind in (AttributeType.STRING, AttributeType.STRINGS):
        empty = Tensor.from_bytes(b"", DataType.UINT8, (0,), name)._with_payload(None)
        return empty.replace(dtype=DataType.STRING, shape=shape)._edit({"string_data": entries})
    return None
