"""Says why a node's result differs from its counterpart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._text import abridged, printable, quote, shape_text
from fastonnx.analysis.comparing.attributes import AttributeValue, attribute_values, defaults_of
from fastonnx.running.emulation import HALVES
from fastonnx.running.measures import inner_error, without_masks
from fastonnx.running.program import Program
from fastonnx.running.reference import Content, Reference

_LARGEST_FLOAT16 = 65504
_LEAST_NORMAL_FLOAT16 = 2.0**-14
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
        if dtype is DataType.FLOAT16 and peak > _LARGEST_FLOAT16:
            return f"it overflows FLOAT16: the values reach {peak:.3g}, and its largest is 65504"
        return f"it overflows {dtype}"
    if count := int(np.isnan(array[is_finite]).sum()):
        return f"it gives NaN in {count:,} of {array.size:,} elements"
    if dtype is DataType.FLOAT16 and 0 < peak < _LEAST_NORMAL_FLOAT16:
        return f"it underflows FLOAT16: the values reach only {peak:.3g}"
    return None


def structural_causes(
    reference: Reference,
    twin: int,
    program: Program,
    node: int,
    counterparts: Mapping[int, Content],
    error: float,
) -> Iterator[str]:
    """Yield how a node differs from its twin: in its operator, attributes, wiring or weights."""
    first = reference.program
    old, new = first.index.operator(twin), program.index.operator(node)
    if old.id != new.id:
        yield f"the first model has {printable(old.op_type)} here"
        return
    before, after = _attributes(first, twin), _attributes(program, node)
    # Between opsets, an attribute may have become an input.
    for name in sorted(before.keys() | after if old.opset == new.opset else before.keys() & after):
        x, y = (_shown(side.get(name)) for side in (before, after))
        if x != y:
            yield f"attribute {quote(name)} is {y}, not {x}"
    theirs, ours = first.index.inputs(twin), program.index.inputs(node)
    their_data = [reference.contents.get(value) for value in theirs]
    our_data = [counterparts.get(value) for value in ours]
    if their_data != our_data and sorted(map(id, their_data)) == sorted(map(id, our_data)):
        yield "its inputs are in another order"
        return
    for x, y in zip(theirs, ours, strict=False):
        is_static = x and y and x not in first.varying and y not in program.varying
        if is_static and (cause := _weight_cause(first, x, program, y, error)):
            yield cause


def _attributes(program: Program, node: int) -> dict[str, AttributeValue]:
    index = program.index
    values = defaults_of(index.operator(node)) | attribute_values(index.attributes(node))
    has_graphs = bool(index.subgraphs(node))
    return {} if has_graphs else values


def _shown(attribute: AttributeValue | None) -> str:
    if attribute is None:
        return "absent"
    value = attribute.shown()
    text = str(np.float32(value)) if isinstance(value, float) else str(value)
    return printable(abridged(text, _LONGEST_VALUE))


def _weight_cause(first: Program, x: int, second: Program, y: int, error: float) -> str | None:
    old, new = _static_array(first, x), _static_array(second, y)
    if old is None or new is None:
        return None
    name = f"weight {quote(second.index.name(y))}"
    if old.shape != new.shape and old.size != new.size:
        return f"{name} has the shape {shape_text(new.shape)}, not {shape_text(old.shape)}"
    difference = inner_error(old.reshape(-1), new.reshape(-1))
    if (second.dtype(y) in HALVES and difference < min(error / 10, 2.0**-8)) or not difference:
        return None  # rounding, which is too small to be the cause
    if second.dtype(y) in HALVES and np.array_equal(old.astype(second.dtype(y).numpy()), new):
        if difference < 2.0**-8:
            return None
        name += f", as {second.dtype(y)},"
    if new.size <= _FEW:
        return f"{name} is {_elements(new)}, not {_elements(old)}"
    changed = int((old.reshape(-1) != new.reshape(-1)).sum())
    return f"{name} differs by {difference:.3g}, in {changed:,} of {new.size:,} elements"


def _elements(array: NDArray[Any]) -> str:
    text = ", ".join(map(str, array.flat))
    return printable(text if array.size == 1 else f"[{text}]")


def _static_array(program: Program, value: int) -> NDArray[Any] | None:
    if not program.is_portable(value):
        return None
    if isinstance(tensor := program.stored(value), Tensor) and tensor.dtype not in HALVES:
        return tensor.numpy()
    array: NDArray[Any] = program.session([], [value]).run({})[value]
    return array
