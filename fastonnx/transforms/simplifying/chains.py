"""Joins two nodes in a row into one, where the result is the same to the bit."""

from collections.abc import Sequence

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.elements import RANGES
from fastonnx.transforms.simplifying.shapes import reshape_target
from fastonnx.transforms.simplifying.workbench import Workbench

_LAYOUTS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# The bits of precision and of range that each has.
_FLOATS: dict[int, tuple[int, int]] = {
    DataType.BFLOAT16: (8, 8),
    DataType.FLOAT16: (11, 5),
    DataType.FLOAT: (24, 8),
    DataType.DOUBLE: (53, 11),
}
_MAX_JOINED = 64  # inputs of a Concat, so that a long chain is not copied over and over


def run(bench: Workbench) -> int:
    """Join each node with the one that feeds it."""
    editor, changes = bench.editor, 0
    for node in bench.nodes({*_RULES, "Concat"}):
        kind, first = editor.operator(node).id, editor.producer(editor.inputs(node)[0])
        if kind == "Concat":
            is_joined = _concats(bench, node)
        elif (bench.kind(first), kind) == ("Gather", "Unsqueeze"):
            is_joined = _gather_with_axis(bench, first or 0, node)
        else:
            fits = first is not None and _RULES.get(bench.kind(first)) is _RULES[kind]
            is_joined = fits and _RULES[kind](bench, first or 0, node)
        if is_joined:
            changes += 1
            bench.sweep()
    return changes


def _perm(bench: Workbench, node: int) -> Sequence[int] | None:
    perm, shape = bench.attributes(node).get("perm"), bench.shape(bench.editor.inputs(node)[0])
    if perm is None:
        return None if shape is None else range(len(shape))[::-1]
    return perm if perm and sorted(perm) == list(range(len(perm))) else None


def _transposes(bench: Workbench, first: int, second: int) -> bool:
    inner, outer = _perm(bench, first), _perm(bench, second)
    if not inner or not outer or len(inner) != len(outer):
        return False
    perm, source = [inner[axis] for axis in outer], bench.editor.inputs(first)[0]
    if perm == sorted(perm):
        return bench.forward(second, [source])
    bench.rewrite(second, "Transpose", [source], {"perm": perm})
    return True


def _layouts(bench: Workbench, first: int, second: int) -> bool:
    editor = bench.editor
    source, inputs, result = editor.inputs(first)[0], editor.inputs(second), editor.outputs(second)
    shape = bench.shape(source)
    if shape is not None and shape == bench.shape(result[0]):
        return bench.forward(second, [source])
    if bench.version(second) < 5 or not bench.has_one_reader(inputs[0]):
        return False
    kinds = bench.kind(first), bench.kind(second)
    if kinds == ("Unsqueeze", "Unsqueeze") and _unsqueezes(bench, first, second):
        return True
    if kinds[1] == "Reshape" and _copies_no_axis(bench, second):
        editor.set_input(second, 0, source)
        return True
    target = reshape_target(bench, source, result[0])
    if target is not None:
        bench.rewrite(second, "Reshape", [source, bench.add_integers(second, "shape", target)], {})
    return target is not None


def _copies_no_axis(bench: Workbench, reshape: int) -> bool:
    """A 0 in a shape stands for the input's size, also if it is computed."""
    sizes = bench.fact(bench.editor.inputs(reshape)[1])
    found = sizes.contents()
    return bool(bench.attributes(reshape).get("allowzero")) or (
        found is not None and all(x is not None and sizes.known.differ(x, 0) for x in found)
    )


def _axes(bench: Workbench, node: int) -> list[int] | None:
    inputs, shape = bench.editor.inputs(node), bench.shape(bench.editor.outputs(node)[0])
    axes = bench.integers(inputs[1]) if len(inputs) > 1 else bench.attributes(node)["axes"]
    return None if axes is None or not shape else [axis % len(shape) for axis in axes]


def _unsqueezes(bench: Workbench, first: int, second: int) -> bool:
    inner, outer = _axes(bench, first), _axes(bench, second)
    if inner is None or outer is None:
        return False
    rank = len(bench.shape(bench.editor.outputs(second)[0]) or ())
    kept = [axis for axis in range(rank) if axis not in outer]
    axes, source = sorted(outer + [kept[axis] for axis in inner]), bench.editor.inputs(first)[0]
    if bench.version(second) < 13:
        bench.rewrite(second, "Unsqueeze", [source], {"axes": axes})
    else:
        bench.rewrite(second, "Unsqueeze", [source, bench.add_integers(second, "axes", axes)], {})
    return True


def _gather_with_axis(bench: Workbench, gather: int, unsqueeze: int) -> bool:
    """A list of one index keeps the axis that a scalar takes away, and the Unsqueeze puts back."""
    editor = bench.editor
    (source, index), axis = editor.inputs(gather), bench.attributes(gather)["axis"]
    shape, entries = bench.shape(source), bench.integers(index)
    fits = shape and bench.shape(index) == () and _axes(bench, unsqueeze) == [axis % len(shape)]
    if not (fits and entries and bench.has_one_reader(editor.outputs(gather)[0])):
        return False
    indices = bench.add_integers(unsqueeze, "index", entries)
    bench.rewrite(unsqueeze, "Gather", [source, indices], {"axis": axis})
    return True


def _holds(wide: int, narrow: int) -> bool:
    """Tell whether one type has every value of another."""
    if narrow in RANGES:
        low, high = RANGES[narrow]
        if wide in RANGES:
            return RANGES[wide][0] <= low and high <= RANGES[wide][1]
        return wide in _FLOATS and high <= 1 << _FLOATS[wide][0]
    if narrow not in _FLOATS or wide not in _FLOATS:
        return False
    return all(a >= b for a, b in zip(_FLOATS[wide], _FLOATS[narrow], strict=True))


def _casts(bench: Workbench, first: int, second: int) -> bool:
    source = bench.editor.inputs(first)[0]
    start, middle, end = bench.dtype(source), *(bench.attributes(n)["to"] for n in (first, second))
    if not _holds(middle, start) or (end not in RANGES and end not in _FLOATS):
        return False
    # An integer that does not fit wraps around, and a float does not.
    may_wrap = start in RANGES and end in RANGES and end != DataType.BOOL and not _holds(end, start)
    if may_wrap and middle in _FLOATS:
        return False
    if start == end:
        return bench.forward(second, [source])
    bench.editor.set_input(second, 0, source)
    return True


def _concats(bench: Workbench, node: int) -> bool:
    editor, axis = bench.editor, bench.attributes(node).get("axis")
    inputs, joined = editor.inputs(node), list[int]()
    if axis is None or len(inputs) >= _MAX_JOINED:
        return False
    for value in inputs:
        first, shape = editor.producer(value), bench.shape(value)
        if bench.kind(first) == "Concat" and bench.attributes(first or 0).get("axis") == axis:
            is_free = bench.has_one_reader(value) and inputs.count(value) == 1
            joined += editor.inputs(first or 0) if is_free else [value]
        elif not (shape and -len(shape) <= axis < len(shape) and shape[axis] == 0):
            joined.append(value)
    if not joined or joined == inputs or len(joined) > _MAX_JOINED:
        return False
    bench.rewrite(node, "Concat", joined, {"axis": axis})
    return True


_RULES = {**dict.fromkeys(_LAYOUTS, _layouts), "Transpose": _transposes, "Cast": _casts}
