"""The name and type of a value."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any, Self

from fastonnx._core.records.members import Member, build, define, pairs, replaced
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.base import SmallRecord
from fastonnx.model.types import Shape, ShapedType, TensorType, Type, stated


class ValueInfo(SmallRecord):
    """What a graph declares about one of its values."""

    __slots__ = ()
    _fields = ("name", "type", "doc_string", "metadata")

    name: Member[str] = Member("name", "")
    type: Member[Type | None] = Member("type", load=stated)
    doc_string: Member[str] = Member("doc_string", "")
    metadata: Member[Mapping[str, str]] = pairs("metadata_props")

    def __init__(
        self,
        name: str,
        type: Type | None = None,
        *,
        doc_string: str = "",
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        fields = {"name": name, "type": type, "doc_string": doc_string, "metadata": metadata}
        build(self, "ValueInfo", fields)

    @property
    def dtype(self) -> DataType | None:
        """The element type of a dense or sparse tensor; None for any other value."""
        return self.type.dtype if isinstance(self.type, ShapedType) else None

    @property
    def shape(self) -> Shape | None:
        """A size, a symbol or None for each axis; None for an unknown rank or no tensor."""
        return self.type.shape if isinstance(self.type, ShapedType) else None

    @property
    def flat_size(self) -> int | None:
        """Elements per sample: symbolic, unknown and negative axes count as 1."""
        shape = self.shape
        if shape is None:
            return None
        return prod(size for size in shape if isinstance(size, int) and size >= 0)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields, `dtype` and `shape` among them."""
        inner = {name: fields.pop(name) for name in ("dtype", "shape") if name in fields}
        if inner:
            outer = fields.get("type", self.type) or TensorType(DataType.UNDEFINED)
            fields["type"] = outer.replace(**inner)
        return replaced(self, fields)

    def __repr__(self) -> str:
        return f"ValueInfo({self.name!r}, {self.type})"


define("ValueInfo", ValueInfo)
