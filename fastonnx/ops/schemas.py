"""The signature of each version of each standard operator, and of onnxruntime's own."""

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.domains import canonical_domain

Default: TypeAlias = int | float | str | tuple[int | float | str, ...] | None

_STANDARD, _RUNTIME = "schemas.tsv", "runtime_schemas.tsv"


class Slot(NamedTuple):
    """A formal input or output. Only the last can be variadic."""

    name: str
    type: str
    """A key of `Schema.type_constraints`, or a fixed type such as `tensor(int64)`."""
    option: Literal["single", "optional", "variadic"] = "single"
    homogeneous: bool = True
    """All values of a variadic slot have one type."""


class AttributeRule(NamedTuple):
    """A formal attribute."""

    type: AttributeType
    required: bool
    default: Default = None
    """A float is as float32 rounds it."""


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

    @property
    def defaults(self) -> dict[str, Default]:
        """The values of the attributes that have a default."""
        rules = self.attributes.items()
        return {name: rule.default for name, rule in rules if rule.default is not None}

    def allowed(self, parameter: str) -> tuple[str, ...]:
        """Return the types that a slot's type stands for."""
        return self.type_constraints.get(parameter, (parameter,))


class _Table(NamedTuple):
    type_sets: list[str]
    rows: dict[tuple[str, str], dict[int, str]]


def operators() -> Mapping[tuple[str, str], Mapping[int, str]]:
    """Return the versions of each standard (domain, operator), ascending, with unparsed rows."""
    return _table(_STANDARD).rows


def runtime_operators() -> Mapping[tuple[str, str], Mapping[int, str]]:
    """Return the same for onnxruntime's own operators."""
    return _table(_RUNTIME).rows


def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the version of an operator that is in force at an opset, deprecated or not."""
    return _find(_STANDARD, canonical_domain(domain), op_type, opset)


def find_runtime_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the same for one of onnxruntime's own, unless the standard has taken it over."""
    if find_schema(domain, op_type, opset):
        return None
    return _find(_RUNTIME, canonical_domain(domain), op_type, opset)


def find_any_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the standard's version of an operator, or else onnxruntime's."""
    return find_schema(domain, op_type, opset) or find_runtime_schema(domain, op_type, opset)


def slot_at(slots: tuple[Slot, ...], position: int) -> Slot:
    """Return the formal input or output at a position. The last one stands for all after it."""
    return slots[min(position, len(slots) - 1)]


def _find(file_name: str, domain: str, op_type: str, opset: int) -> Schema | None:
    for version in reversed(_table(file_name).rows.get((domain, op_type), {})):
        if version <= opset:
            return _schema(file_name, domain, op_type, version)
    return None


@cache
def _table(file_name: str) -> _Table:
    with open(os.path.join(os.path.dirname(__file__), file_name), encoding="utf-8") as file:
        type_sets, _, lines = file.read().partition("\n\n")
    table = _Table(type_sets.split("\n"), {})
    for line in lines.splitlines():
        domain, name, version, row = line.split("\t")
        table.rows.setdefault((domain, name), {})[int(version)] = row
    return table


@cache
def _schema(file_name: str, domain: str, name: str, version: int) -> Schema:
    type_sets, rows = _table(file_name)
    row = json.loads(rows[domain, name][version])
    deprecated, input_range, output_range, refused_output_counts, open_attributes = row[:5]
    inputs, outputs, attributes, constraints = row[5:]
    return Schema(
        domain,
        name,
        version,
        bool(deprecated),
        tuple(input_range),
        tuple(output_range),
        tuple(refused_output_counts),
        bool(open_attributes),
        tuple(Slot(*slot) for slot in inputs),
        tuple(Slot(*slot) for slot in outputs),
        {key: _attribute_rule(*rule) for key, rule in attributes.items()},
        {key: tuple(type_sets[index].split("\t")) for key, index in constraints.items()},
    )


def _attribute_rule(code: int, required: int, default: Any = None) -> AttributeRule:
    default = tuple(default) if isinstance(default, list) else default
    return AttributeRule(AttributeType(code), bool(required), default)
