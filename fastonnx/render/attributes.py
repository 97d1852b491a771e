"""The value of an attribute, as JSON and as short text. Neither reads a weight."""

import struct
from typing import Any

from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import plural, quote, shape_text
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import Type

_LONGEST_LIST = 12


def attribute_json(attribute: Attribute) -> object:
    """Return the value. A tensor, graph, type or reference is described in a mapping."""
    if attribute.ref_attr_name:
        return {"ref_attr_name": attribute.ref_attr_name}
    return _json(attribute.value)


def attribute_text(attribute: Attribute) -> str:
    """Return `name=value`, with long lists and strings cut short."""
    return f"{attribute.name}={value_text(attribute)}"


def value_text(attribute: Attribute) -> str:
    """Return the value alone, or `@name` for a reference."""
    return f"@{attribute.ref_attr_name}" if attribute.ref_attr_name else _text(attribute.value)


def _json(value: Any) -> object:
    if isinstance(value, tuple):
        return list(map(_json, value))
    if isinstance(value, Tensor | SparseTensor):
        return {"dtype": str(value.dtype), "shape": value.shape}
    if isinstance(value, Graph):
        return {"graph": value.name, "node_count": len(value.nodes)}
    return {"type": str(value)} if isinstance(value, Type) else value


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        more = [f"... {len(value) - _LONGEST_LIST:,} more"] * (len(value) > _LONGEST_LIST)
        return f"[{', '.join([*map(_text, value[:_LONGEST_LIST]), *more])}]"
    if isinstance(value, Tensor | SparseTensor):
        return f"{value.dtype}{shape_text(value.shape)}"
    if isinstance(value, Graph):
        return f"graph({plural(len(value.nodes), 'node')})"
    if isinstance(value, float):
        return _single_precision(value)
    return quote(value) if isinstance(value, str) else str(value)


def _single_precision(value: float) -> str:
    """Return `0.1` for the float32 that Python prints as 0.10000000149011612."""
    short = float(f"{value:.6g}")
    same = struct.pack("f", short) == struct.pack("f", value)
    return repr(short if same else float(f"{value:.9g}"))
