"""Operators that take pieces of a tensor, or put pieces together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fastonnx._core.shapes.elements import gathered, is_small
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.families.shaping import counted_axes, listed
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.knowledge import Knowledge
from fastonnx._core.shapes.walk import Context, Fact

_INT32_MAX, _INT64_MAX = (1 << 31) - 1, (1 << 63) - 1


def _picked(c: Context, shape: Sequence[Any], picks: dict[int, Sequence[int]]) -> Any:
    """Return the first input's elements at some positions of some axes, under a new shape."""
    old: Any = c.shape(0)
    contents = c.contents(0) if c[0].has_contents and is_small(shape) else None
    if contents is None:
        return tuple(shape)
    every = [picks.get(axis, range(size)) for axis, size in enumerate(old)]
    return Fact(0, shape, gathered(contents, old, every) if math.prod(shape) else ())


@rule("Gather")
def _gather(c: Context) -> Any:
    old = c.shape(0)
    axis = c.axis(c.attr("axis"), len(old))
    shape, size = old[:axis] + c.shape(1) + old[axis + 1 :], old[axis]
    indices = c.ints(1) if type(size) is int and is_small(c.shape(1)) else None
    if indices is None or not isinstance(size, int):
        return shape
    for index in indices:
        if not -size <= index < size:
            raise c.fail(f"index {index} of {{1}} is out of range for axis {axis} of {{0}}")
    return _picked(c, shape, {axis: [index % size for index in indices]})


@rule("Slice")
def slice_rule(c: Context) -> Any:
    """The rule of Slice, whose lists were attributes in its first version."""
    old = c.shape(0)
    since = 10 if "starts" in c.attributes else 0
    if not since and any(c.has(i) and not is_small(c[i].shape or [None]) for i in range(1, 5)):
        if any(c[i].shape is not None and len(c.shape(i)) != 1 for i in range(1, 5)):
            raise c.fail("the starts {1}, the ends {2}, the axes and the steps must have one axis")
        sliced = c.ints(3)
        return tuple(
            None if sliced is None or axis in sliced or axis - len(old) in sliced else size
            for axis, size in enumerate(old)
        )
    starts, ends = listed(c, 1, "starts", since) or (), listed(c, 2, "ends", since) or ()
    given, steps = listed(c, 3, "axes", since), listed(c, 4) or [1] * len(starts)
    given = range(len(starts)) if given is None else given
    if not len(starts) == len(ends) == len(given) == len(steps):
        raise c.fail("the starts, ends, axes and steps for {0} differ in length")
    axes = counted_axes(c, given, len(old))
    if axes is None:
        return (None,) * len(old)
    if 0 in steps or len(set(axes)) < len(axes):
        raise c.fail("a step is 0, or an axis of {0} is named twice")
    shape: list[Dim | None] = list(old)
    picks: dict[int, Sequence[int]] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if start is None or end is None or type(step) is not int:
            shape[axis] = None
        elif step < 0 and end in (_INT32_MAX, _INT64_MAX):
            shape[axis] = c.fresh("onnxruntime takes this end of a backward Slice for the front")
        else:
            first, shape[axis] = _span(c.known, old[axis], start, end, step)
            if type(first) is int and type(count := shape[axis]) is int:
                picks[axis] = range(first, first + count * step, step)
    return _picked(c, shape, picks) if len(picks) == len(axes) else tuple(shape)


def _span(known: Knowledge, size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """Return the first position of a slice, and how many it has."""
    if type(size) is type(start) is type(end) is int and step > 0:
        picks = range(*slice(start, end, step).indices(size))
        return picks.start, len(picks)
    if step > 0:
        first, last = (_position(known, x, size, 0, size) for x in (start, end))
        return first, known.maximum((last - first + (step - 1)) // step, 0)
    first = _position(known, start, size, 0, size - 1)
    last = _position(known, end, size, -1, size - 1)
    return first, known.maximum((first - last - step - 1) // -step, 0)


def _position(known: Knowledge, index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    """Count a negative index from the end, and clamp it. No size comes near exporters' limits."""
    is_limit = type(index) is int and type(size) is not int
    if (
        is_limit
        and isinstance(index, int)
        and (abs(index) >> 62 or 0 <= abs(index) - _INT32_MAX <= 1)
    ):
        return high if index > 0 else known.minimum(low, high)
    if known.at_least(-1, index):
        index += size
    elif not known.at_least(index, 0):
        index += size * known.minimum(known.maximum(-index, 0), 1)
    return known.minimum(known.maximum(index, low), high)


@rule("Concat")
def _concat(c: Context) -> Any:
    return concatenated(c, range(len(c)), c.attr("axis", 1))


def concatenated(c: Context, inputs: Sequence[int], axis: int) -> Any:
    """Return the result of joining some of the inputs along an axis."""
    first, *others = [i for i in inputs if c[i].shape is not None] or inputs[:1]
    shape: list[Any] = list(c.shape(first))
    axis = c.axis(axis, len(shape), first)
    for i in others:
        message = f"{{{first}}} and {{{i}}} cannot be joined along axis {axis}"
        if len(c.shape(i)) != len(shape):
            raise c.fail(message)
        for at, size in enumerate(c.shape(i)):
            shape[at] = shape[at] + size if at == axis else c.equal(shape[at], size, message)
    if len(others) + 1 < len(inputs):
        shape[axis] = None
    if not (any(c[i].has_contents for i in inputs) and is_small(shape)):
        return tuple(shape)
    rows = math.prod(shape[:axis])
    found: list[Any] = []
    widths: Any = [c.shape(i)[axis] * math.prod(shape[axis + 1 :]) for i in inputs]
    for row in range(rows if all(type(width) is int for width in widths) else 0):
        for i, width in zip(inputs, widths, strict=True):
            contents = c.contents(i)
            found += contents[row * width : (row + 1) * width] if contents else [None] * width
    return Fact(0, shape, found if len(found) == math.prod(shape) else None)


@rule("Split")
def _split(c: Context) -> Any:
    old, count = c.shape(0), c.output_count
    axis = c.axis(c.attr("axis", 0), len(old))
    size = old[axis]
    sizes: Any = c.attr("split") if c.version < 13 else None
    if c.has(1):
        sizes = c.contents(1) if c.version >= 13 else None
        sizes = [None] * count if sizes is None else sizes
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
    found, start = [], 0
    for shape, piece in zip(shapes, sizes, strict=True):
        found.append(_picked(c, shape, {axis: range(start, start + piece)}))
        start += piece
    return found


@rule("Pad")
def _pad(c: Context) -> Any:
    shape: list[Any] = list(c.shape(0))
    pads = c.attr("pads", c.attr("paddings")) if c.version < 11 else c.contents(1)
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
