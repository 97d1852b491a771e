"""Operators that cut a tensor into pieces, join pieces, or pad it."""

from __future__ import annotations

from typing import Any

from fastonnx._core.shapes.inferrer import Context
from fastonnx.ops.axes import AxisMap, across, across_axis, entries, fixed_entries, rank
from fastonnx.ops.defaults import one_of
from fastonnx.ops.definitions import op
from fastonnx.ops.evaluation import Computation, np, require
from fastonnx.ops.families.native import concat_shape, counted_axes, picked, slice_shape
from fastonnx.ops.numerics import FLOAT32, WORKS
from fastonnx.ops.traits import (
    CHEAP,
    FOLDS_IN_PIECES,
    HAS_INTEGER_KERNEL,
    KEEPS_CODES,
    MOVES,
    NEVER_DECLINES,
    NO_SIZE_INPUTS,
    SIZE_ARITHMETIC,
)
from fastonnx.ops.view import NotConstant

_BACKWARD_LIMITS = ((1 << 31) - 1, (1 << 63) - 1)


def _evaluate_slice(call: Computation, x: Any, *_: Any) -> Any:
    starts, ends = call.operand("starts").tolist(), call.operand("ends").tolist()
    axes = call.operand("axes", range(len(starts))).tolist()
    steps = call.operand("steps", [1] * len(starts)).tolist()
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:  # Python would begin before the front, and ONNX begins at it
            require(end not in _BACKWARD_LIMITS)
            start = max(start, -x.shape[axis])
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _slice_axes(n: Any) -> AxisMap:
    """An axis that is taken whole keeps its label, and is then taken to its end at any size."""
    count = rank(n.data)
    axes = fixed_entries(n, "axes") or range(len(entries(n, "starts") or ()))
    try:
        starts, ends = n.starts, n.ends
        bounds = zip(axes, starts, ends, n.steps or [1] * len(axes), strict=True)
    except NotConstant:
        return across(n, axes)
    crossed, restated = [], dict[Any, Any]()
    for at, (axis, start, end, step) in enumerate(bounds):
        size = n.data.shape[axis]
        if (start, step) == (0, 1) and end >= (size if type(size) is int else _BACKWARD_LIMITS[0]):
            restated[axis % count] = {"ends": [*ends[:at], _BACKWARD_LIMITS[0], *ends[at + 1 :]]}
        else:
            crossed.append(axis)
    return across(n, crossed)._replace(restated=restated)


op(
    "Slice",
    MOVES | KEEPS_CODES | SIZE_ARITHMETIC | FOLDS_IN_PIECES,
    half=WORKS,
    size_inputs="starts ends axes steps",
    evaluate=_evaluate_slice,
    prose_defaults={"axes": lambda axes, _: axes == tuple(range(len(axes)))},
    axes=_slice_axes,
)(slice_shape)
op("DynamicSlice", MOVES, half=FLOAT32, size_inputs="starts ends axes")(slice_shape)
op(
    "Concat",
    MOVES | HAS_INTEGER_KERNEL | NO_SIZE_INPUTS | SIZE_ARITHMETIC | NEVER_DECLINES,
    half=WORKS,
    evaluate=lambda call, *parts: np.concatenate(parts, call.attributes.get("axis", 1)),
    prose_defaults={"axis": one_of((1,))},
    axes=lambda n: across(n, [n.axis], inputs=len(n.inputs)),
)(concat_shape)


def _evaluate_split(call: Computation, x: Any, *_: Any) -> Any:
    axis = call.attributes.get("axis", 0)
    return np.split(x, np.cumsum([(shape or ())[axis] for _, shape in call.results])[:-1], axis)


@op(
    "Split",
    MOVES | KEEPS_CODES | SIZE_ARITHMETIC | NEVER_DECLINES | FOLDS_IN_PIECES,
    half=WORKS,
    size_inputs="split",
    evaluate=_evaluate_split,
    axes=across_axis,
)
def _split(c: Context) -> Any:
    old, count = c.shape(0), c.output_count
    axis = c.axis(c.attr("axis", 0), len(old))
    size = old[axis]
    sizes: Any = c.operand("split", ())
    if sizes is None or (c.has(1) and c.version < 13):  # the first version took them as floats
        sizes = [None] * count
    if sizes:
        if len(sizes) != count:
            raise c.fail(f"it has {len(sizes)} sizes for the {count} pieces of {{0}}")
        if None not in sizes:
            c.equal(size, sum(sizes), f"the sizes do not add up to axis {axis} of {{0}}")
    elif c.version >= 18:
        if c.attr("num_outputs") is None and not c.has(1):
            raise c.fail("it needs either sizes or num_outputs to split {0}")
        if c.attr("num_outputs", count) != count:
            raise c.fail(f"num_outputs is not {count}, the number of its outputs")
        piece = (size + count - 1) // count
        sizes = [piece] * (count - 1) + [size - piece * (count - 1)]
    else:
        if type(size) is int and size % count:
            raise c.fail(f"axis {axis} of {{0}} does not split into {count} equal pieces")
        sizes = [size // count] * count
    shapes = [(*old[:axis], piece, *old[axis + 1 :]) for piece in sizes]
    if not c[0].has_contents or not all(type(piece) is int and piece >= 0 for piece in sizes):
        return shapes
    pieces, start = [], 0
    for shape, piece in zip(shapes, sizes, strict=True):
        pieces.append(picked(c, shape, {axis: range(start, start + piece)}))
        start += piece
    return pieces


def _evaluate_pad(call: Computation, x: Any, *_: Any) -> Any:
    pads = call.operand("pads").tolist()
    widths, mode = [(0, 0)] * x.ndim, call.attributes["mode"]
    for i, axis in enumerate(call.operand("axes", range(x.ndim)).tolist()):
        require(widths[axis] == (0, 0) and min(pads) >= 0)
        widths[axis] = pads[i], pads[i + len(pads) // 2]
    if mode != "constant":
        require(mode in ("edge", "reflect", "wrap"))
        require(all(max(width) < size for width, size in zip(widths, x.shape, strict=True)))
        return np.pad(x, widths, mode)
    fill = call.operand("constant_value", 0).reshape(())
    padded = np.full(call.shape, fill, x.dtype)
    padded[tuple(slice(w[0], w[0] + size) for w, size in zip(widths, x.shape, strict=True))] = x
    return padded


def _pad_axes(n: Any) -> AxisMap:
    axes, pads = fixed_entries(n, "axes") or range(rank(n.data)), entries(n, "pads") or ()
    return across(n, [axis for at, axis in enumerate(axes) if [*pads[at :: len(axes)]] != [0, 0]])


@op(
    "Pad",
    MOVES | CHEAP,
    half=WORKS,
    size_inputs="pads axes",
    evaluate=_evaluate_pad,
    axes=_pad_axes,
)
def _pad(c: Context) -> Any:
    shape: list[Any] = list(c.shape(0))
    pads = c.operand("pads")
    axes = counted_axes(c, c.contents(3) or [None], len(shape)) if c.has(3) else range(len(shape))
    if axes is None:
        return (None,) * len(shape)
    if pads is not None and len(pads) != 2 * len(axes):
        raise c.fail(
            f"it has {len(pads)} pads for {len(axes)} axes of {{0}}, and needs two for each"
        )
    for i, axis in enumerate(axes):
        ends = (None, None) if pads is None else (pads[i], pads[i + len(axes)])
        shape[axis] = None if None in ends else shape[axis] + ends[0] + ends[1]
    return tuple(shape)
