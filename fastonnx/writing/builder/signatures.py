"""What an operator's schema tells a builder: the types of constants, attributes and results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fastonnx._core.drafting import Operator, Scope
from fastonnx._core.dtypes import DataType
from fastonnx._core.node import Node
from fastonnx.operators.schemas import Schema, Slot

# The attribute whose graph has the node's outputs, and how many others come before them.
_BODIES = {"If": ("then_branch", 0), "Scan": ("body", 0), "Loop": ("body", 1)}
_TENSOR_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in DataType}


class Signature(Operator):
    """An operator or function. Without a schema, nothing is known of its inputs and outputs."""

    def __init__(self, domain: str, op_type: str, schema: Schema | None = None) -> None:
        self._schema = schema
        types = {name: rule.type for name, rule in schema.attributes.items()} if schema else {}
        super().__init__(domain, op_type, types, self._input_like(0))

    def parameter(self, index: int) -> str | None:
        """Return the type parameter of an input. Inputs that share one have one type."""
        return _parameter(self._schema.inputs, index) if self._schema else None

    def allowed(self, parameter: str | None) -> Sequence[DataType]:
        """Return the element types that a parameter allows; none if that is unknown."""
        if self._schema is None or parameter is None:
            return ()
        names = self._schema.type_constraints.get(parameter, (parameter,))
        return [_TENSOR_TYPES[name] for name in names if name in _TENSOR_TYPES]

    def result(self, node: Node, index: int, scope: Scope) -> DataType | None:
        """Return the element type of an output, where the inputs' types settle it."""
        schema = self._schema
        if schema is None:
            return None
        if schema.name in _BODIES:
            return _body_result(node, index)
        like = self._input_like(index)
        if 0 <= like < len(node.inputs) and node.inputs[like]:
            return scope.dtype(node.inputs[like])
        parameter = _parameter(schema.outputs, index) or ""
        names = schema.type_constraints.get(parameter, (parameter,))
        return _TENSOR_TYPES.get(names[0]) if len(names) == 1 else _stated_result(node)

    def _input_like(self, output: int) -> int:
        parameter = _parameter(self._schema.outputs, output) if self._schema else None
        if self._schema is None or parameter is None:
            return -1
        indices = range(len(self._schema.inputs))
        return next((index for index in indices if self.parameter(index) == parameter), -1)


def _parameter(slots: Sequence[Slot], index: int) -> str | None:
    if not slots or (index >= len(slots) and slots[-1].option != "variadic"):
        return None
    slot = slots[min(index, len(slots) - 1)]
    return slot.type if slot.homogeneous or slot.option != "variadic" else None


def _body_result(node: Node, index: int) -> DataType | None:
    name, skipped = _BODIES[node.op_type]
    body = _values(node).get(name)
    outputs = body.outputs[skipped:] if body else ()
    return outputs[index].dtype if index < len(outputs) else None


def _stated_result(node: Node) -> DataType | None:
    values = _values(node)
    if node.op_type == "Cast" and isinstance(values.get("to"), int):
        return DataType(values["to"])
    if node.op_type in ("Constant", "ConstantOfShape"):
        return getattr(values.get("value") or values.get("sparse_value"), "dtype", None)
    return None


def _values(node: Node) -> Mapping[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}
