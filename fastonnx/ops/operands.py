"""Checks of inputs and attributes that many families of operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.formulas import Dim, product
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.diagnostics import Code

_DTYPE_COUNT = len(DataType)


def ranked(c: Context, index: int, least: int, most: int | None = None) -> tuple[Dim, ...]:
    """Return an input's shape, or fail if it has too few axes or too many."""
    shape = c.shape(index)
    if len(shape) < least or (most is not None and len(shape) > most):
        count = f"at least {least}" if most is None else f"from {least} to {most}"
        raise c.fail(f"{{{index}}} must have {count} {'axis' if (most or least) == 1 else 'axes'}")
    return shape


def expect(c: Context, index: int, sizes: Sequence[Dim | None], what: str, of: int = 0) -> None:
    """Hold an input of known rank to a shape, in which None stands for any size.

    `what` describes that shape, which follows from the input `of`.
    """
    if (shape := c[index].shape) is None:
        return
    message = f"{{{index}}} does not fit {{{of}}}: it must be {what}"
    if len(shape) != len(sizes):
        raise c.fail(message)
    for size, wanted in zip(shape, sizes, strict=True):
        if wanted is not None:
            c.equal(size, wanted, message)


def expect_count(c: Context, index: int, count: Dim, what: str, of: int = 0) -> None:
    """Hold an input to a number of elements, in any shape."""
    if (shape := c[index].shape) is not None:
        c.equal(product(shape), count, f"{{{index}}} must have one element for {what} of {{{of}}}")


def expect_single(c: Context, *indices: int) -> None:
    """Fail if one of these inputs cannot have just one element."""
    for index in indices:
        if (shape := c[index].shape) and c.known.differ(product(shape), 1):
            raise c.fail(f"{{{index}}} must have one element")


def never_stretches(c: Context, shape: Sequence[Dim], to: Sequence[Dim]) -> bool:
    """Return whether a shape is sure not to broadcast to another."""
    differ = c.known.differ
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) > len(to) or any(differ(a, 1) and differ(a, b) for a, b in pairs)


def chosen(c: Context, name: str, options: str) -> str:
    """Return an attribute that must be one of some words. The first is its default."""
    words = options.split()
    value: str = c.attr(name) if name in c.attributes else words[0]
    if value not in words:
        raise c.fail(f"its attribute {name} must be one of {', '.join(words)}")
    return value


def positive(c: Context, name: str, default: int | None = None) -> int:
    """Return an attribute that must be at least 1."""
    value: int | None = c.attr(name, default)
    if value is None or value < 1:
        given = "missing" if value is None else value
        raise c.fail(f"its attribute {name} is {given}, and must be at least 1")
    return value


def divided(c: Context, size: Dim, by: Dim, message: str) -> Dim:
    """Return a quotient that must leave no remainder."""
    if by == 0 or (type(rest := size % by) is int and rest):
        raise c.fail(message)
    return size // by


def agreed(c: Context, specified: Any, computed: Any, case: str) -> Any:
    """Return a size if the specification and onnxruntime give the same, and else a fresh one."""
    if specified == computed:
        return specified
    return c.fresh(f"the specification and onnxruntime differ on {case}")


def same_shape(c: Context) -> tuple[Dim, ...]:
    """The rule of an operator whose one output has the shape of its first input."""
    return c.shape(0)


def shaped_like(*inputs: int) -> Callable[[Context], list[Fact]]:
    """Return the rule of an operator whose outputs have the shapes of these inputs, in turn."""
    return lambda c: [Fact(0, c[index].shape) for index in inputs]


def broadcast_shape(c: Context) -> tuple[Dim, ...]:
    """Return the shape that all the inputs broadcast to."""
    if c.version < 7 and c.attr("broadcast") is not None:  # the second input stretches, or neither
        return c.shape(0)
    return c.broadcast_inputs()


def stretched_to(c: Context, shape: tuple[Dim, ...], index: int) -> tuple[Dim, ...]:
    """Return a shape, after checking that an input of known rank can broadcast with it."""
    if (other := c[index].shape) is not None:
        c.broadcast(shape, other, f"{{{index}}} does not broadcast to the result of {{0}}")
    return shape


def named_dtype(c: Context, attribute: str, default: int = 0) -> int:
    """Return the data type that an attribute names, or fail if it names none."""
    code = c.attr(attribute, default)
    if isinstance(code, str):  # Cast took a name before opset 6
        code = DataType.__members__.get(code.upper(), -1)
    if attribute in c.attributes and not 0 < code < _DTYPE_COUNT:
        raise c.fail(
            f"its attribute {attribute} is {code}, which is no data type", Code.TYPE_MISMATCH
        )
    return int(code)
