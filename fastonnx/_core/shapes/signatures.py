"""An operator's rule, with what the operator table says of its types, as the walk reads them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.walk import Context

if TYPE_CHECKING:
    from fastonnx.ops.schemas import Schema

Rule: TypeAlias = Callable[[Context], Any]

_DTYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in DataType}
_MOST_LISTED = 6


class Signature:
    """Without a schema, it says nothing of types.

    Args:
        is_standard: False where runtimes differ in the types that they take.

    Attributes:
        inputs: For each, the parameter that ties it to others, the types allowed, and its name.
        outputs: For each, its parameter, and its data type if only one is allowed.
        tensors: For each output, whether it is always a tensor.
    """

    def __init__(
        self, function: Rule, schema: Schema | None = None, *, is_standard: bool = True
    ) -> None:
        self.function, self._schema = function, schema
        self.version = schema.since_version if schema else 0
        self.attributes = schema.attributes if schema else {}
        self.inputs: tuple[tuple[str | None, frozenset[str] | None, str], ...] = ()
        self.outputs: tuple[tuple[str | None, int], ...] = ()
        self.tensors: tuple[bool, ...] = ()
        self.is_variadic = False
        if schema is None:
            return
        for slot in schema.inputs:
            allowed = frozenset(schema.allowed(slot.type)) if is_standard else None
            is_tied = slot.homogeneous and slot.type in schema.type_constraints
            self.inputs += ((slot.type if is_tied else None, allowed, slot.name),)
            self.is_variadic = slot.option == "variadic"
        for slot in schema.outputs:
            first, *more = types = schema.allowed(slot.type)
            fixed = 0 if more else int(_DTYPES.get(first, 0))
            self.outputs += ((slot.type if slot.homogeneous else None, fixed),)
            self.tensors += (all(name in _DTYPES for name in types),)

    def takes(self, position: int) -> str:
        """Say which types an input may have."""
        allowed = self.inputs[min(position, len(self.inputs) - 1)][1] or ()
        names = sorted(str(_DTYPES.get(name, name)) for name in allowed)
        if len(names) > _MOST_LISTED:
            return f"other types in this opset, such as {', '.join(names[:3])}"
        return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
