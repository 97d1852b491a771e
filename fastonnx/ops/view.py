"""Reads and writes a node's operands by name, wherever its opset keeps them.

A *setting* is an operand that some version of its operator keeps in an attribute, such as the
`axes` of Unsqueeze. It reads as plain numbers at every opset. Any other input reads as a value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx.ops.schemas import operators
from fastonnx.ops.signatures import Signature, signature_of

# These inputs came after the settings beside them had left the attributes, and read like those.
_LATER_SETTINGS = {
    "Dropout": {"training_mode": AttributeType.INT},
    "Pad": {"axes": AttributeType.INTS},
    "Slice": {"steps": AttributeType.INTS},
}


class NotConstant(Exception):
    """A setting was read whose elements are not known until the model runs."""


class Viewed(Protocol):
    """What `Operands.read` needs of a node. `NodeView`, which rules get, is one."""

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The values of its attributes, with the schema's defaults."""

    @property
    def inputs(self) -> Sequence[Any]:
        """Its inputs in their order, with None for one that is left out."""

    def elements(self, value: Any) -> Sequence[Any] | None:
        """Return the elements of an input, if they are the same in every run."""


class Operands:
    """Where one version of an operator keeps the operands that any of its versions has.

    Attributes:
        positions: Of its inputs, under their names in all versions.
        attribute_names: For each operand that it keeps in an attribute, that attribute's name.
        settings: The attribute type of each setting that some version takes as an input.
        newest_inputs: The names of the inputs of the operator's newest version.
        defaults: Of its attributes, under the names that the operands have now.
        locations: By name, a position if it is a plain input, an attribute's name if it is
            no input, and else None.
        variadic: The position of the input that takes any number of values, or None.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature, schema = signature, signature.schema
        self.op_type = schema.name if schema else ""
        domain = schema.domain if schema else ""
        opsets = operators().get((domain, self.op_type), ()) if signature.is_standard else ()
        versions = [*filter(None, (signature_of(domain, self.op_type, v) for v in opsets))]
        versions = versions or [signature]
        self.newest_inputs = list(versions[-1].positions)
        self.variadic = len(signature.inputs) - 1 if signature.is_variadic else None
        self.positions, names = dict(signature.positions), set[str]()
        self.settings = {} if domain else dict(_LATER_SETTINGS.get(self.op_type, {}))
        for other in versions:
            names.update(other.positions, other.attributes)
            if len(other.positions) == len(signature.positions):
                for name, own in zip(other.positions, signature.positions, strict=True):
                    if own not in other.positions:  # the input was only renamed
                        self.positions.setdefault(name, signature.positions[own])
            for name in self.newest_inputs:
                if name not in other.positions and (attribute := other.attribute_name(name)):
                    self.settings[name] = other.attributes[attribute].type
        attributes = ((name, signature.attribute_name(name)) for name in names)
        self.attribute_names = {name: attribute for name, attribute in attributes if attribute}
        # From a setting's former name as an attribute, such as Pad's `value`, to its name now.
        self.renamed = {
            former: name
            for name in self.settings
            for other in versions
            if (former := other.attribute_name(name)) and former != name
        }
        self.defaults = {self.renamed.get(k, k): value for k, value in signature.defaults.items()}
        self.locations = {name: self._location(name) for name in names}

    def _location(self, name: str) -> int | str | None:
        if (position := self.positions.get(name)) is None:
            return self.attribute_names.get(name, name)
        return None if name in self.settings or position == self.variadic else position

    def read(self, node: Viewed, name: str) -> Any:
        """Return an operand. One that the node or this version lacks is its default, or None.

        Raises:
            NotConstant: It is a setting that is computed as the model runs.
        """
        position, inputs = self.positions.get(name), node.inputs
        if position is not None and position == self.variadic:
            return inputs[position:]
        if position is None or position >= len(inputs) or inputs[position] is None:
            return node.attributes.get(self.attribute_names.get(name, name))
        if name not in self.settings:
            return inputs[position]
        if (elements := node.elements(inputs[position])) is None:
            raise NotConstant(name)
        return self.as_setting(name, elements)

    def as_setting(self, name: str, elements: Sequence[Any]) -> Any:
        """Return the elements of a constant input as an attribute would hold them."""
        if self.settings[name].name.endswith("S"):
            return tuple(elements)
        if len(elements) != 1:
            raise NotConstant(name)
        return elements[0]

    def place(
        self, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Return the inputs and the attributes of a node that has these operands.

        Inputs without names count as in this version. Those beyond its last count as in the
        newest one, where they are settings. None stands for an operand that is left out.

        Raises:
            ValueError: This version has no place for an operand, or one is given twice.
        """
        placed, attributes = list(inputs), dict[str, Any]()
        operands = list(named.items())
        count = len(self.signature.inputs)
        if self.settings and count < len(placed) <= len(self.newest_inputs):
            operands += zip(self.newest_inputs[count:], placed[count:], strict=False)
            del placed[count:]
        for given_name, given in operands:
            name, operand = self.renamed.get(given_name, given_name), given
            if operand is None:
                continue
            if name in self.attribute_names and self.attribute_names[name] not in attributes:
                attributes[self.attribute_names[name]] = operand
            elif (position := self.positions.get(name)) is None or name in self.attribute_names:
                raise ValueError(
                    f"version {self.signature.version} of {self.op_type} has no place for "
                    f"{given_name!r}"
                )
            else:
                if name == "K" and isinstance(operand, int):  # a number, but a list as an input
                    operand = [operand]
                placed += [None] * (position + 1 - len(placed))
                if placed[position] is not None:
                    raise ValueError(f"{given_name!r} of {self.op_type} is given twice")
                placed[position : position + 1] = (
                    operand if position == self.variadic else [operand]
                )
        while placed and placed[-1] is None:
            placed.pop()
        return placed, attributes


@lru_cache(maxsize=4096)
def operands_of(domain: str, op_type: str, opset: int) -> Operands | None:
    """Return where an operator keeps its operands at an opset, or None if it is unknown there."""
    signature = signature_of(domain, op_type, opset)
    return Operands(signature) if signature else None
