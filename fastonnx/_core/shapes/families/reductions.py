"""Operators that reduce some axes to one element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from fastonnx._core.shapes.constraints import Constraints
from fastonnx._core.shapes.elements import RANGES, fitted
from fastonnx._core.shapes.families.frequent import counted_axes
from fastonnx._core.shapes.families.registry import rule
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.walk import Context, Fact


def reduced(shape: Sequence[Dim], axes: Sequence[int], keep: bool) -> tuple[Dim, ...]:
    """Return a shape without some axes, or with size 1 there."""
    gone = set(axes)
    return tuple(1 if i in gone else size for i, size in enumerate(shape) if keep or i not in gone)


@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare")
def reduce_rule(c: Context) -> Any:
    """The rule of a reduction whose axes are an attribute or its second input."""
    keep, given = c.attr("keepdims", 1) == 1, c.contents(1) if c.has(1) else c.attr("axes", ())
    count = product(c.shape(1)) if given is None else len(given)
    if count == 0:
        if c.attr("noop_with_empty_axes"):
            return c.shape(0)
        return (1,) * len(c.shape(0)) if keep else ()
    shape = c.shape(0)
    axes = None if given is None else counted_axes(c, given, len(shape))
    if axes is not None:
        return reduced(shape, axes, keep)
    if keep:
        return tuple(1 if size == 1 else None for size in shape)
    if count != 1 or not shape:  # two may be the same one
        raise Unknown("the number of axes to reduce is not known")
    return (None,) * (len(shape) - 1)


def _with_contents(fold: Callable[[Constraints, Dim, Dim], Dim], c: Context) -> Any:
    shape = reduce_rule(c)
    if c.dtypes[0] not in RANGES or any(size != 1 for size in shape):
        return shape
    found = c.contents(0)
    if not found or None in found:
        return shape
    return Fact(0, shape, [fitted(reduce(partial(fold, c.known), found), c.dtypes[0])])


rule("ReduceSum")(partial(_with_contents, lambda _, a, b: a + b))
rule("ReduceProd")(partial(_with_contents, lambda _, a, b: a * b))
rule("ReduceMin")(partial(_with_contents, Constraints.minimum))
rule("ReduceMax")(partial(_with_contents, Constraints.maximum))


@rule("ArgMax ArgMin")
def _position(c: Context) -> tuple[Dim, ...]:
    shape = c.shape(0)
    return reduced(shape, [c.axis(c.attr("axis"), len(shape))], c.attr("keepdims") == 1)
