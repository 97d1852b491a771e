"""Bypasses the nodes whose output is one of their inputs, and omits inputs that do nothing."""

from collections.abc import Callable
from functools import partial
from struct import pack

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.elements import RANGES
from fastonnx.transforms.simplifying.workbench import Workbench

_FLOAT_CODES = {DataType.FLOAT16: "<e", DataType.FLOAT: "<f", DataType.DOUBLE: "<d"}
_MAX_NEUTRAL = 4096  # elements of a constant that is read to see whether it does nothing

_Test = Callable[[Workbench, int, list[int]], int | None]
"""Takes a node and its inputs, and returns the input that it passes on."""


def run(bench: Workbench) -> int:
    """Bypass each such node."""
    editor, changes = bench.editor, 0
    for node in bench.nodes(_TESTS):
        same = _TESTS[editor.operator(node).id](bench, node, editor.inputs(node))
        if same and not any(map(editor.is_read, editor.outputs(node)[1:])):
            changes += bench.forward(node, [same])
    return changes + sum(_omit_zero_states(bench, n) for n in bench.nodes(("RNN", "GRU", "LSTM")))


def _keeps_shape(bench: Workbench, node: int, value: int) -> bool:
    shape = bench.shape(value)
    return shape is not None and shape == bench.shape(bench.editor.outputs(node)[0])


def _only_input(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    return inputs[0] if len(inputs) == 1 else None


def _same_shape(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    return inputs[0] if _keeps_shape(bench, node, inputs[0]) else None


def _split(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    return inputs[0] if len(bench.editor.outputs(node)) == 1 else None


def _cast(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    attributes, dtype = bench.attributes(node), bench.dtype(inputs[0])
    to = bench.dtype(inputs[1]) if len(inputs) > 1 else attributes["to"]
    return inputs[0] if dtype and dtype == to else None


def _dropout(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    trains = len(inputs) > 2 and inputs[2] and bench.integers(inputs[2]) != (0,)
    return None if trains or not bench.attributes(node).get("is_test", 1) else inputs[0]


def _transpose(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    perm, shape = bench.attributes(node).get("perm"), bench.shape(inputs[0])
    is_same = perm == tuple(range(len(perm))) if perm else shape is not None and len(shape) < 2
    return inputs[0] if is_same else None


def _slice(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    steps = bench.integers(inputs[4]) if len(inputs) > 4 and inputs[4] else ()
    is_forward = steps is not None and all(step > 0 for step in steps)
    return _same_shape(bench, node, inputs) if is_forward else None


def _pad(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    pads = bench.integers(inputs[1]) if len(inputs) > 1 else bench.attributes(node).get("pads")
    return inputs[0] if pads is not None and not any(pads) else None


def _where(bench: Workbench, node: int, inputs: list[int]) -> int | None:
    """A Where of floats stays, since onnxruntime's turns some -0.0 into 0.0."""
    choices = set(bench.integers(inputs[0]) or ())
    if len(choices) != 1 or bench.dtype(inputs[1]) not in RANGES:
        return None
    chosen = inputs[1 if choices.pop() else 2]
    return chosen if _keeps_shape(bench, node, chosen) else None


def _is_filled_with(bench: Workbench, tensor: Tensor | None, element: float) -> bool:
    """Among floats the sign of a zero counts: adding 0.0 turns -0.0 into 0.0."""
    if tensor is None or not 0 < tensor.size <= _MAX_NEUTRAL:
        return False
    if tensor not in bench.fills:
        bench.fills[tensor] = _fill(tensor)
    if (fill := bench.fills[tensor]) is None:
        return False
    if tensor.dtype in RANGES:
        return int.from_bytes(fill, "little") == element
    return fill == pack(_FLOAT_CODES[tensor.dtype], element)


def _fill(tensor: Tensor) -> bytes | None:
    """Return the bytes of each element, if they are the same number throughout."""
    if tensor.dtype not in RANGES and tensor.dtype not in _FLOAT_CODES:
        return None
    try:
        data = tensor.tobytes()
    except OnnxError:
        return None
    first = data[: len(data) // tensor.size]
    return first if data == first * tensor.size else None


def _neutral(
    element: float, places: tuple[int, ...], bench: Workbench, node: int, inputs: list[int]
) -> int | None:
    for place in places:
        tensor, other = bench.constant(inputs[place]), inputs[1 - place]
        if tensor is not None and _is_filled_with(bench, tensor, element):
            return other if not tensor.shape or _keeps_shape(bench, node, other) else None
    return None


def _omit_zero_states(bench: Workbench, node: int) -> int:
    """A recurrence starts from zeros anyway, and exporters spend several nodes on making them."""
    editor, changes = bench.editor, 0
    for position, value in list(enumerate(editor.inputs(node)))[5:7]:
        if bench.kind(source := editor.producer(value)) in ("Slice", "Expand", "Split"):
            value = editor.inputs(source or 0)[0]
        if bench.kind(source := editor.producer(value)) == "ConstantOfShape":
            fill = bench.attributes(source or 0).get("value")
            is_zero = fill is None or _is_filled_with(bench, fill, 0.0)
        else:
            is_zero = _is_filled_with(bench, bench.constant(value), 0.0)
        if is_zero:
            editor.set_input(node, position, 0)
            changes += 1
    return changes


_TESTS: dict[str, _Test] = {
    **dict.fromkeys(["Identity", "Concat", "Sum", "Mean", "Min", "Max"], _only_input),
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"], _same_shape),
    "Cast": _cast,
    "CastLike": _cast,
    "Dropout": _dropout,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
    "Where": _where,
    "Add": partial(_neutral, -0.0, (1, 0)),
    "Sub": partial(_neutral, 0.0, (1,)),
    "Mul": partial(_neutral, 1, (1, 0)),
    "Div": partial(_neutral, 1, (1,)),
    "And": partial(_neutral, 1, (1, 0)),
    "Or": partial(_neutral, 0, (1, 0)),
}
