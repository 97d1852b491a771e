"""An attribute as a comparison sees it: its value, or the default that stands for it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastonnx._core.graph.index import Operator
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.analysis.comparing.declarations import full_type_text, tensor_text
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import Type
from fastonnx.ops.definitions import schema_of
from fastonnx.ops.enums import enum_member


class AttributeValue(NamedTuple):
    """What an attribute holds, or the attribute of the caller that it refers to."""

    type: AttributeType
    value: Any
    reference: str = ""

    @property
    def entries(self) -> tuple[Any, ...]:
        """The list, or the one value."""
        value = self.value
        return value if isinstance(value, tuple) else () if value is None else (value,)

    def form(self) -> object:
        """Return all but the entries themselves. In IR version 1, only they tell the type."""
        return self.type, self.reference, len(self.entries), [type(e) for e in self.entries[:1]]

    def shown(self) -> object:
        """Return the value, or a description of it."""
        if self.reference:
            return f"@{self.reference}"
        entries = list(map(_shown, self.entries))
        return entries if isinstance(self.value, tuple) or not entries else entries[0]


def attribute_values(attributes: Mapping[str, Attribute]) -> dict[str, AttributeValue]:
    """Return the value of each attribute, by name."""
    return {
        name: AttributeValue(a.type, a.value, a.ref_attr_name) for name, a in attributes.items()
    }


def with_dtypes(operator: Operator, values: dict[str, AttributeValue]) -> dict[str, AttributeValue]:
    """Turn the numbers that stand for data types into `DataType`, which prints as a name."""
    for name, attribute in values.items():
        member = enum_member(operator.domain, operator.op_type, name, attribute.value)
        if isinstance(member, DataType):
            values[name] = attribute._replace(value=member)
    return values


def defaults_of(operator: Operator) -> dict[str, AttributeValue]:
    """Return the defaults that a function or a schema states."""
    if operator.callee:
        return attribute_values(operator.callee.record.attribute_defaults)
    if (schema := schema_of(operator)) is None:
        return {}
    rules = schema.attributes
    return {
        name: AttributeValue(rules[name].type, value) for name, value in schema.defaults.items()
    }


def _shown(value: object) -> object:
    if isinstance(value, Tensor | SparseTensor):
        return tensor_text(value)
    if isinstance(value, Type):
        return full_type_text(value)
    return str(value) if isinstance(value, Graph) else value
