"""The defaults of attributes that the specification gives only in prose."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.definitions import definition_of
from fastonnx.ops.schemas import Schema

ShapeOf: TypeAlias = Callable[[int], Sequence[int] | None]
"""Gives the shape of the input at a position, if that is known."""
IsDefault: TypeAlias = Callable[[tuple[Any, ...], ShapeOf], bool]
"""Takes an attribute's list, or a tuple of its one value."""

# In every operator that has one of these lists, each entry defaults to the same number.
_FILLS = {
    **dict.fromkeys(["strides", "dilations", "weights"], 1),
    **dict.fromkeys(["pads", "output_padding", "directions"], 0),
    **{f"scan_{end}_{what}": 0 for end in ("input", "output") for what in ("axes", "directions")},
}


def one_of(*defaults: tuple[Any, ...]) -> IsDefault:
    """Return the test for an attribute whose default is fixed."""
    return lambda entries, _: entries in defaults


def last_sizes_of(position: int) -> IsDefault:
    """Return the test for an attribute that repeats an input's sizes from its third axis on."""

    def is_default(entries: tuple[Any, ...], shape_of: ShapeOf) -> bool:
        shape = shape_of(position)
        return shape is not None and tuple(shape[2:]) == entries

    return is_default


def is_implied(schema: Schema, name: str, entries: tuple[Any, ...], shape_of: ShapeOf) -> bool:
    """Return whether an attribute with no default in its schema says what its absence would."""
    rule = schema.attributes.get(name)
    if schema.domain or rule is None or rule.required:
        return False
    if name in _FILLS:
        return all(entry == _FILLS[name] for entry in entries)
    is_default = definition_of(operator_id(schema.domain, schema.name)).prose_defaults.get(name)
    return is_default is not None and is_default(entries, shape_of)
