"""Says why a node's result differs from its counterpart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastonnx._core.graph.index import Operator
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import abridged, printable, quote, shape_text
from fastonnx.analysis.comparing.attributes import AttributeValue, attribute_values, defaults_of
from fastonnx.ops.data_types import HALVES, LARGEST, SMALLEST_NORMAL
from fastonnx.ops.defaults import is_implied
from fastonnx.ops.definitions import schema_of
from fastonnx.running.emulation import widened
from fastonnx.running.measures import ROUNDING, inner_error, without_masks
from fastonnx.running.program import Program
from fastonnx.running.reference import Content, Reference

_LONGEST_VALUE = 60  # characters
_FEW = 4  # elements of a constant that is spelt out


def numeric_cause(expected: NDArray[Any], array: NDArray[Any], dtype: DataType) -> str | None:
    """Name what the arrays alone show: another shape, an overflow, a NaN or an underflow."""
    if expected.shape != array.shape:
        return f"its shape is {shape_text(array.shape)}, not {shape_text(expected.shape)}"
    if array.dtype.kind != "f" or expected.dtype.kind != "f":
        return None
    expected, array = without_masks(expected, array)
    is_finite = np.isfinite(expected)
    peak = float(np.abs(expected[is_finite]).max(initial=0))
    if np.isinf(array[is_finite]).any():
        if dtype is DataType.FLOAT16 and peak > LARGEST[dtype]:
            return f"it overflows FLOAT16: the values reach {peak:.3g}, and its largest is 65504"
        return f"it overflows {dtype}"
    if count := int(np.isnan(array[is_finite]).sum()):
        return f"it gives NaN in {count:,} of {array.size:,} elements"
    if dtype is DataType.FLOAT16 and 0 < peak < SMALLEST_NORMAL[dtype]:
        return f"it underflows FLOAT16: the values reach only {peak:.3g}"
    return None


def structural_causes(
    reference: Reference,
    twin: int,
    program: Program,
    node: int,
    counterparts: Mapping[int, Content],
) -> Iterator[str]:
    """Yield how a node differs from its twin: in its operator, attributes, wiring or weights."""
    first = reference.program
    old, new = first.index.operator(twin), program.index.operator(node)
    if old.id != new.id:
        yield f"the first model has {printable(old.op_type)} here"
        return
    yield from _attribute_causes(first, twin, program, node)
    theirs, ours = first.index.inputs(twin), program.index.inputs(node)
    their_data = [reference.contents.get(value) for value in theirs]
    our_data = [counterparts.get(value) for value in ours]
    if their_data != our_data and sorted(map(id, their_data)) == sorted(map(id, our_data)):
        yield "its inputs are in another order"
        return
    for x, y in zip(theirs, ours, strict=False):
        old_weight, new_weight = _static_array(first, x), _static_array(program, y)
        if old_weight is not None and new_weight is not None:
            label = f"weight {quote(program.index.name(y))}"
            yield from _array_causes(label, old_weight, new_weight, dtype=program.dtype(y))


def _attribute_causes(first: Program, twin: int, second: Program, node: int) -> Iterator[str]:
    if first.index.subgraphs(twin) or second.index.subgraphs(node):
        return
    old, new = first.index.operator(twin), second.index.operator(node)
    before = defaults_of(old) | attribute_values(first.index.attributes(twin))
    after = defaults_of(new) | attribute_values(second.index.attributes(node))
    # Between opsets, an attribute may have become an input.
    names = before.keys() | after if old.opset == new.opset else before.keys() & after
    for name in sorted(names):
        was, now = before.get(name), after.get(name)
        label = f"attribute {quote(name)}"
        if was and now and isinstance(was.value, Tensor) and isinstance(now.value, Tensor):
            arrays = (widened(side.value).numpy() for side in (was, now))
            yield from _array_causes(label, *arrays, dtype=now.value.dtype)
        elif _shown(was) != _shown(now) and not _is_left_implied(new, name, was, now):
            yield f"{label} is {_abridged(now)}, not {_abridged(was)}"


def _is_left_implied(
    operator: Operator, name: str, was: AttributeValue | None, now: AttributeValue | None
) -> bool:
    """Tell whether one side leaves out what the other merely spells out."""
    schema, given = schema_of(operator), was or now
    if (was and now) or not (schema and given):
        return False
    return is_implied(schema, name, given.entries, lambda _: None)


def _shown(attribute: AttributeValue | None) -> str:
    value = attribute.shown() if attribute else "absent"
    return str(np.float32(value)) if isinstance(value, float) else str(value)


def _abridged(attribute: AttributeValue | None) -> str:
    return printable(abridged(_shown(attribute), _LONGEST_VALUE))


def _array_causes(
    label: str, old: NDArray[Any], new: NDArray[Any], *, dtype: DataType
) -> Iterator[str]:
    """Yield how a constant differs, unless by rounding alone. `dtype` is the new one's."""
    if old.size != new.size:
        yield f"{label} has the shape {shape_text(new.shape)}, not {shape_text(old.shape)}"
        return
    old, new = old.reshape(-1), new.reshape(-1)
    difference = inner_error(old, new)
    if difference <= ROUNDING.get(dtype, 0) / 4:
        return
    if new.size <= _FEW:
        yield f"{label} is {_elements(new)}, not {_elements(old)}"
    else:
        changed = int((old != new).sum())
        yield f"{label} differs by {difference:.3g}, in {changed:,} of {new.size:,} elements"


def _elements(array: NDArray[Any]) -> str:
    text = ", ".join(map(str, array.flat))
    return printable(text if array.size == 1 else f"[{text}]")


def _static_array(program: Program, value: int) -> NDArray[Any] | None:
    if not value or value in program.varying or not program.is_portable(value):
        return None
    if isinstance(tensor := program.stored(value), Tensor) and tensor.dtype not in HALVES:
        return tensor.numpy()
    array: NDArray[Any] = program.session([], [value]).run({})[value]
    return array
