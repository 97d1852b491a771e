"""What an operator's schema tells a builder: the types of constants and attributes."""

from __future__ import annotations

from collections.abc import Sequence

from fastonnx._core.graph.index import NodeKind
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.data_types import TYPES_BY_NAME
from fastonnx.ops.schemas import Schema, slot_at


class OperatorTyping(NodeKind):
    """An operator or function. Without a schema, nothing is known of its inputs and outputs."""

    def __init__(
        self,
        domain: str,
        op_type: str,
        schema: Schema | None,
        attribute_types: dict[str, AttributeType] | None = None,
    ) -> None:
        self._schema = schema
        if attribute_types is None:
            rules = schema.attributes.items() if schema else ()
            attribute_types = {name: rule.type for name, rule in rules}
        super().__init__(domain, op_type, attribute_types, _typed_like(schema))

    def parameter(self, index: int) -> str | None:
        """Return the type parameter of an input. Inputs that share one have one type."""
        slots = self._schema.inputs if self._schema else ()
        if not slots or (index >= len(slots) and slots[-1].option != "variadic"):
            return None
        slot = slot_at(slots, index)
        return slot.type if slot.homogeneous else None

    def allowed(self, parameter: str | None) -> Sequence[DataType]:
        """Return the element types that a parameter allows; none if that is unknown."""
        if self._schema is None or parameter is None:
            return ()
        names = self._schema.allowed(parameter)
        return [TYPES_BY_NAME[name] for name in names if name in TYPES_BY_NAME]


def _typed_like(schema: Schema | None) -> int:
    """Return a required input that has the type of the first output, or -1."""
    if schema is None or not schema.outputs or not schema.outputs[0].homogeneous:
        return -1
    if len(schema.allowed(schema.outputs[0].type)) == 1:
        return -1
    for position, slot in enumerate(schema.inputs):
        if slot.type == schema.outputs[0].type and slot.homogeneous and slot.option != "optional":
            return position
    return -1
