"""Joins two nodes in a row into one, where the result is the same to the bit."""

from collections.abc import Sequence

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import operators_with
from fastonnx.ops.elements import RANGES
from fastonnx.ops.traits import RESHAPES
from fastonnx.ops.view import NotConstant
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules, rule
from fastonnx.rewriting.values import RuleNode, Value, integer_tensor
from fastonnx.transforms.simplifying.shapes import reshape_target
from fastonnx.transforms.simplifying.state import PassState

_LAYOUTS = tuple(operators_with(RESHAPES) - {"Identity"})
# The bits of precision and of range that each has.
_FLOATS: dict[int, tuple[int, int]] = {
    DataType.BFLOAT16: (8, 8),
    DataType.FLOAT16: (11, 5),
    DataType.FLOAT: (24, 8),
    DataType.DOUBLE: (53, 11),
}
_MAX_JOINED = 64  # inputs of a Concat, so that a long chain is not copied over and over


def _perm(n: RuleNode) -> Sequence[int] | None:
    if (perm := n.perm) is None:
        return None if (shape := n.data.shape) is None else range(len(shape))[::-1]
    return perm if perm and sorted(perm) == list(range(len(perm))) else None


@rule("Transpose")
def _transposes(n: RuleNode) -> bool:
    first = n.input_at(0).made_by("Transpose")
    if first is None:
        return False
    inner, outer = _perm(first), _perm(n)
    if not inner or not outer or len(inner) != len(outer):
        return False
    perm = [inner[axis] for axis in outer]
    if perm == sorted(perm):
        return n.replace_with(first.data)
    return n.rewrite("Transpose", first.data, perm=perm)


@rule(*_LAYOUTS)
def _layouts(n: RuleNode) -> bool:
    first = n.input_at(0).made_by(*_LAYOUTS)
    if first is None:
        return False
    source = first.input_at(0)
    if source.shape is not None and source.shape == n.result.shape:
        return n.replace_with(source)
    if n.version < 5 or not first.result.has_one_reader:
        return False
    if first.operator == n.operator == "Unsqueeze" and (axes := _joined_axes(first, n)) is not None:
        return n.rewrite("Unsqueeze", source, axes=axes)
    if n.operator == "Reshape" and _copies_no_axis(n):
        return n.update(data=source)
    target = reshape_target(source, n.result)
    return target is not None and n.rewrite("Reshape", source, shape=target)


def _copies_no_axis(reshape: RuleNode) -> bool:
    """A 0 in a shape stands for the input's size, also if it is computed."""
    sizes = reshape.input_at(1).fact
    entries = sizes.contents()
    return bool(reshape.allowzero) or (
        entries is not None and all(x is not None and sizes.known.differ(x, 0) for x in entries)
    )


def _new_axes(unsqueeze: RuleNode) -> list[int] | None:
    """Return the axes that an Unsqueeze adds, counted from the front, if they are known."""
    shape = unsqueeze.result.shape
    try:
        return [axis % len(shape) for axis in unsqueeze.axes] if shape else None
    except NotConstant:
        return None


def _joined_axes(first: RuleNode, second: RuleNode) -> list[int] | None:
    inner, outer = _new_axes(first), _new_axes(second)
    if inner is None or outer is None:
        return None
    kept = [axis for axis in range(len(second.result.shape or ())) if axis not in outer]
    return sorted(outer + [kept[axis] for axis in inner])


@rule("Unsqueeze")
def _gather_with_axis(n: RuleNode) -> bool:
    """Gathering a scalar index drops an axis, and the Unsqueeze puts it back. A list keeps it."""
    gather = n.input_at(0).made_by("Gather")
    if gather is None or gather.indices.shape != () or not gather.result.has_one_reader:
        return False
    shape, index = gather.data.shape, gather.indices.integers
    if not (shape and index and _new_axes(n) == [gather.axis % len(shape)]):
        return False
    indices = n.store(integer_tensor(index), "index")
    return n.rewrite("Gather", gather.data, indices, axis=gather.axis)


@rule("Slice")
def _slices(n: RuleNode) -> bool:
    """Two Slices along different axes are one."""
    first = n.sole_source(n.data, "Slice")
    if first is None or not (rank := len(first.data.shape or ())):
        return False
    cuts: list[tuple[int, ...]] = []
    for part in first, n:
        count = len(part.starts)
        columns = part.axes or range(count), part.starts, part.ends, part.steps or [1] * count
        if any(len(column) != count for column in columns):
            return False
        cuts += [(axis + rank * (axis < 0), *rest) for axis, *rest in zip(*columns, strict=True)]
    if not cuts or len({axis for axis, *_ in cuts}) < len(cuts):
        return False
    axes, starts, ends, steps = map(list, zip(*cuts, strict=True))
    strides = None if set(steps) == {1} else steps
    return n.rewrite("Slice", first.data, starts=starts, ends=ends, axes=axes, steps=strides)


def _holds(wide: int, narrow: int) -> bool:
    """Return whether one type has every value of another."""
    if narrow in RANGES:
        low, high = RANGES[narrow]
        if wide in RANGES:
            return RANGES[wide][0] <= low and high <= RANGES[wide][1]
        return wide in _FLOATS and high <= 1 << _FLOATS[wide][0]
    if narrow not in _FLOATS or wide not in _FLOATS:
        return False
    return all(a >= b for a, b in zip(_FLOATS[wide], _FLOATS[narrow], strict=True))


@rule("Cast")
def _casts(n: RuleNode) -> bool:
    first = n.input_at(0).made_by("Cast")
    if first is None:
        return False
    start, middle, end = first.input.dtype, first.to, n.to
    if not _holds(middle, start) or (end not in RANGES and end not in _FLOATS):
        return False
    # An integer that does not fit wraps around, and a float does not.
    may_wrap = start in RANGES and end in RANGES and end != DataType.BOOL and not _holds(end, start)
    if may_wrap and middle in _FLOATS:
        return False
    return n.replace_with(first.input) if start == end else n.update(input=first.input)


@rule("Concat")
def _concats(n: RuleNode) -> bool:
    """Take in the inputs of inner Concats along the same axis, and drop empty inputs."""
    inputs, axis, joined = n.inputs, n.axis, list[Value]()
    if axis is None or len(inputs) >= _MAX_JOINED:
        return False
    for value in inputs:
        if (inner := value.made_by("Concat")) and inner.axis == axis:
            joined += inner.inputs if value.has_one_reader and inputs.count(value) == 1 else [value]
        elif not ((shape := value.shape) and -len(shape) <= axis < len(shape) and shape[axis] == 0):
            joined.append(value)
    is_changed = 0 < len(joined) <= _MAX_JOINED and joined != inputs
    return is_changed and n.rewrite("Concat", *joined, axis=axis)


RULES = [_transposes, _gather_with_axis, _layouts, _slices, _casts, _concats]


def run(rewriter: Rewriter, state: PassState) -> int:
    """Join each node with the one that feeds it."""
    return apply_rules(rewriter, RULES)
