"""What an operator's schema tells a builder: the types of constants, attributes and results."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from fastonnx._core.graph.index import NodeKind
from fastonnx._core.records.node import Node
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.types import TensorType
from fastonnx.operators.schemas import Schema
from fastonnx.operators.type_rules import outputs_of, tensor_dtypes, tensor_of

# The attribute whose graph has the node's outputs, and how many others come before them.
_BODIES = {"If": ("then_branch", 0), "Scan": ("body", 0), "Loop": ("body", 1)}


class Signature(NodeKind):
    """An operator or function. Without a schema, nothing is known of its inputs and outputs."""

    def __init__(
        self,
        domain: str,
        op_type: str,
        schema: Schema | None,
        attribute_types: dict[str, AttributeType] | None = None,
    ) -> None:
        self._schema = schema
        self._outputs = outputs_of(domain, op_type, schema.since_version) if schema else ()
        types = {name: rule.type for name, rule in schema.attributes.items()} if schema else {}
        like = self._outputs[0].like if self._outputs else ()
        super().__init__(
            domain,
            op_type,
            types if attribute_types is None else attribute_types,
            like[0] if like else -1,
        )

    def parameter(self, index: int) -> str | None:
        """Return the type parameter of an input. Inputs that share one have one type."""
        slots = self._schema.inputs if self._schema else ()
        if not slots or (index >= len(slots) and slots[-1].option != "variadic"):
            return None
        slot = slots[min(index, len(slots) - 1)]
        return slot.type if slot.homogeneous else None

    def allowed(self, parameter: str | None) -> Sequence[DataType]:
        """Return the element types that a parameter allows; none if that is unknown."""
        if self._schema is None or parameter is None:
            return ()
        return tensor_dtypes(self._schema, parameter)

    def result(self, node: Node, index: int, dtypes: Sequence[DataType | None]) -> DataType | None:
        """Return the element type of an output, where the inputs' types settle it."""
        if not self._outputs:
            return None
        if self.op_type in _BODIES:
            return _body_result(node, index)
        inputs = [tensor_of(dtype) if dtype else None for dtype in dtypes]
        output = self._outputs[min(index, len(self._outputs) - 1)]
        found = output.type_in(node, inputs, attrgetter("attributes"))
        return found.dtype if isinstance(found, TensorType) else None


def _body_result(node: Node, index: int) -> DataType | None:
    name, skipped = _BODIES[node.op_type]
    body = node.attributes[name].value if name in node.attributes else None
    outputs = body.outputs[skipped:] if body else ()
    return outputs[index].dtype if index < len(outputs) else None
