"""Operators that cut a tensor into pieces, or pad it."""

from __future__ import annotations

from typing import Any

from fastonnx._core.shapes.families.frequent import counted_axes, picked
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.walk import Context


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
        found.append(picked(c, shape, {axis: range(start, start + piece)}))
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
