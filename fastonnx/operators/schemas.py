"""The signature of each version of each standard operator."""

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain


class Slot(NamedTuple):
    """A formal input or output. Only the last can be variadic."""

    name: str
    option: Literal["single", "optional", "variadic"]
    type: str
    """A key of `Schema.type_constraints`, or a fixed type such as `tensor(int64)`."""
    homogeneous: bool
    """All values of a variadic slot have one type."""


class AttributeRule(NamedTuple):
    """A formal attribute."""

    type: AttributeType
    required: bool


class Schema(NamedTuple):
    """One version of an operator. Ranges include both ends, and end at 2**31 - 1 if open."""

    domain: str
    name: str
    since_version: int
    deprecated: bool
    input_range: tuple[int, int]
    output_range: tuple[int, int]
    refused_output_counts: tuple[int, ...]
    open_attributes: bool
    """It takes attributes that it does not declare."""
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: Mapping[str, AttributeRule]
    type_constraints: Mapping[str, tuple[str, ...]]
    """The types that each parameter may stand for, such as `T`: `tensor(float)`, ..."""

    def allowed(self, parameter: str) -> tuple[str, ...]:
        """Return the types that a slot's type stands for."""
        return self.type_constraints.get(parameter, (parameter,))


@cache
def operators() -> Mapping[tuple[str, str], Mapping[int, str]]:
    """Return the versions of each (domain, operator), ascending, each with its unparsed row."""
    table: dict[tuple[str, str], dict[int, str]] = {}
    with open(os.path.join(os.path.dirname(__file__), "schemas.tsv"), encoding="utf-8") as file:
        for line in file:
            domain, name, version, row = line.split("\t")
            table.setdefault((domain, name), {})[int(version)] = row
    return table


def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the version of an operator that is in force at an opset, deprecated or not."""
    domain = canonical_domain(domain)
    for version in reversed(tuple(operators().get((domain, op_type), ()))):
        if version <= opset:
            return _schema(domain, op_type, version)
    return None


@cache
def _schema(domain: str, name: str, version: int) -> Schema:
    row = json.loads(operators()[domain, name][version])
    return Schema(
        domain,
        name,
        version,
        row["deprecated"],
        tuple(row["input_range"]),
        tuple(row["output_range"]),
        tuple(row["refused_output_counts"]),
        row["open_attributes"],
        tuple(Slot(*slot) for slot in row["inputs"]),
        tuple(Slot(*slot) for slot in row["outputs"]),
        {
            key: AttributeRule(AttributeType(code), required)
            for key, (code, required) in row["attributes"].items()
        },
        {key: tuple(types) for key, types in row["type_constraints"].items()},
    )
