"""An operator at one opset: where it keeps each operand, and which types it takes.

An operand is an input or an attribute. The standard has turned many attributes into inputs, so
code that asks for operands by name works at every opset.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from fastonnx._core.records.attribute import Attribute
from fastonnx.ops.data_types import TYPES_BY_NAME
from fastonnx.ops.schemas import Default, Schema, find_runtime_schema, find_schema
from fastonnx.ops.versions import LATEST_OPSETS

_MOST_LISTED = 6
# Only these three were renamed when they turned from attributes into inputs.
_FORMER_NAMES = {"constant_value": "value", "pads": "paddings", "K": "k"}
# Attributes that are on or off. Some runtimes take only 1 for "on", and others any number but 0.
_SWITCHES = frozenset(
    """align_corners allowzero antialias ceil_mode count_include_pad detect_negative detect_positive
    do_rotary exclude_outside exclusive fmod interleaved inverse is_causal keepdims largest
    linear_before_reset noop_with_empty_axes onesided periodic reverse rotary_interleaved saturate
    select_last_index sorted training_mode unidirectional upper""".split()  # noqa: SIM905
)


class Signature:
    """One version of an operator. Without a schema, it takes anything.

    Args:
        is_standard: False for onnxruntime's operators, whose types differ between its builds.

    Attributes:
        version: The opset in which this version began.
        positions: Of the inputs, by name.
        defaults: The values of the attributes that have a default.
        switches: The attributes that have a meaning only as 0 or 1.
        inputs: For each, the parameter that ties its type to others, the types allowed, and its
            name.
        outputs: For each, its parameter, and its data type if only one is allowed.
        tensors: For each output, whether it is always a tensor.
    """

    def __init__(self, schema: Schema | None = None, *, is_standard: bool = True) -> None:
        self.schema, self.is_standard = schema, is_standard
        self.version = schema.since_version if schema else 0
        self.attributes = schema.attributes if schema else {}
        self.defaults: dict[str, Default] = schema.defaults if schema else {}
        self.switches = _SWITCHES.intersection(self.attributes)
        self.positions: dict[str, int] = {}
        self.inputs: tuple[tuple[str | None, frozenset[str] | None, str], ...] = ()
        self.outputs: tuple[tuple[str | None, int], ...] = ()
        self.tensors: tuple[bool, ...] = ()
        self.is_variadic = False
        if schema is None:
            return
        for position, slot in enumerate(schema.inputs):
            allowed = frozenset(schema.allowed(slot.type)) if is_standard else None
            is_tied = slot.homogeneous and slot.type in schema.type_constraints
            self.positions[slot.name] = position
            self.inputs += ((slot.type if is_tied else None, allowed, slot.name),)
            self.is_variadic = slot.option == "variadic"
        for slot in schema.outputs:
            first, *more = types = schema.allowed(slot.type)
            fixed = 0 if more else int(TYPES_BY_NAME.get(first, 0))
            self.outputs += ((slot.type if slot.homogeneous else None, fixed),)
            self.tensors += (all(name in TYPES_BY_NAME for name in types),)

    def attribute_name(self, operand: str) -> str | None:
        """Return the attribute that holds an operand in this version, or None if none does."""
        name = operand if operand in self.attributes else _FORMER_NAMES.get(operand)
        return name if name in self.attributes else None

    def odd_switch(self, attributes: Mapping[str, Attribute]) -> str | None:
        """Return the first of a node's switches that is neither 0 nor 1, if there is one."""
        given = (name for name in attributes if name in self.switches)
        return next((name for name in given if attributes[name].value not in (0, 1)), None)

    def takes(self, position: int) -> str:
        """Say which types an input may have."""
        allowed = self.inputs[min(position, len(self.inputs) - 1)][1] or ()
        names = sorted(str(TYPES_BY_NAME.get(name, name)) for name in allowed)
        if len(names) > _MOST_LISTED:
            return f"other types in this opset, such as {', '.join(names[:3])}"
        return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@lru_cache(maxsize=4096)
def signature_of(domain: str, op_type: str, opset: int) -> Signature | None:
    """Return the standard's or onnxruntime's operator at an opset, or None if it is unknown."""
    if opset > LATEST_OPSETS.get(domain, opset):  # the operator may have changed since
        return None
    standard = find_schema(domain, op_type, opset)
    # onnxruntime runs the operators of its own domains in a model that does not import them.
    schema = standard or find_runtime_schema(domain, op_type, max(opset, 1) if domain else opset)
    return schema and Signature(schema, is_standard=bool(standard))
