"""Bypasses the nodes whose output is one of their inputs."""

from collections.abc import Callable
from functools import partial
from math import copysign

from fastonnx.passes.workbench import Workbench

_Test = Callable[[Workbench, int, list[int]], int | None]
"""Takes a node and its inputs, and returns the input that it passes on."""


def run(bench: Workbench) -> int:
    """Bypass each such node."""
    editor, changes = bench.editor, 0
    for node in bench.nodes(_TESTS):
        same = _TESTS[editor.operator(node).id](bench, node, editor.inputs(node))
        if same and not any(map(editor.is_read, editor.outputs(node)[1:])):
            changes += bench.forward(node, [same])
    return changes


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
    choices = set(bench.integers(inputs[0]) or ())
    if len(choices) != 1:
        return None
    chosen = inputs[1 if choices.pop() else 2]
    return chosen if _keeps_shape(bench, node, chosen) else None


def _neutral(
    element: float, places: tuple[int, ...], bench: Workbench, node: int, inputs: list[int]
) -> int | None:
    """Among floats the sign of a zero counts: adding 0.0 turns -0.0 into 0.0."""
    for place in places:
        fact, other = bench.fact(inputs[place]), inputs[1 - place]
        found = fact.contents() if fact.has_contents and fact.kind == "tensor" else None
        is_neutral = found and all(
            x == element and (type(x) is int or copysign(1, x) == copysign(1, element))
            for x in found
        )
        if is_neutral and (fact.shape == () or _keeps_shape(bench, node, other)):
            return other
    return None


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
