"""The value of an attribute, as JSON and as short text. Neither reads a tensor's data."""

import struct
from typing import Any

from fastonnx._core.graph.index import Operator
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import plural, quote, shape_text
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import Type
from fastonnx.ops.enums import enum_member
from fastonnx.render.settings import is_setting

_LONGEST_LIST = 12
_ENTRY_TYPES = {int: "INT64", float: "FLOAT", str: "STRING", bytes: "STRING"}


def attribute_json(attribute: Attribute) -> object:
    """Return the value. A tensor, graph, type or reference is described in a mapping."""
    if attribute.ref_attr_name:
        return {"ref_attr_name": attribute.ref_attr_name}
    return _json(attribute.value)


def attribute_texts(node: Node) -> list[str]:
    """Return `name=value` for each attribute, with long lists and strings cut short."""
    return [f"{name}={_value_text(node, a)}" for name, a in node.attributes.items()]


def setting_text(operator: Operator, attribute: Attribute) -> str:
    """Return the value of a setting. What may be a weight gets only its type, as a tensor does."""
    value = attribute.value
    entries = value if isinstance(value, tuple) else (value,)
    entry_type = _ENTRY_TYPES.get(type(entries[0])) if entries else None
    if entry_type is None or attribute.ref_attr_name or is_setting(operator, attribute):
        return _value_text(operator, attribute)
    return f"{entry_type}[{len(value) if isinstance(value, tuple) else ''}]"


def _value_text(owner: Node | Operator, attribute: Attribute) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = attribute.value
    member = enum_member(owner.domain, owner.op_type, attribute.name, value)
    return _text(value) if member is None else str(member)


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
