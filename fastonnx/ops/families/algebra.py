"""Einsum, determinants, and the training operators."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any

from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact
from fastonnx.ops.axes import AxisMap, rank
from fastonnx.ops.counting import Sized
from fastonnx.ops.definitions import op
from fastonnx.ops.numerics import FLOAT32, OVERFLOWS, WORKS
from fastonnx.ops.operands import agreed, ranked
from fastonnx.ops.traits import PLAIN, PROJECTS

_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")
_TRAINING = "ai.onnx.preview.training"


def _term(c: Context, text: str) -> tuple[str, ...]:
    """Return the letters before an ellipsis, the ellipsis, and the letters after it."""
    if (match := _TERM.fullmatch(text)) is None:
        raise c.fail("a term of its equation must be letters, with at most one ellipsis")
    return match.groups("")


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Label the axes of the inputs and the result. Those of an ellipsis count back from -1."""
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = []
    for term, count in zip(left.split(","), ranks, strict=False):
        before, dots, after = term.partition("...")
        hidden = range(len(before + after) - count, 0) if dots else ()
        terms.append([*before, *map(str, hidden), *after])
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    before, dots, after = right.partition("...")
    batch = sorted({x for term in terms for x in term if len(x) > 1}, key=int) if dots else ()
    return terms, [*before, *batch, *after]


def _einsum_macs(n: Sized) -> int:
    """Operands are multiplied from the left. Only a step that sums over an axis counts."""
    shapes = [n.shape(index) for index in range(len(n.c))]
    labels, result = einsum_labels(n.attr("equation"), [*map(len, shapes)])
    sizes: dict[str, int] = {}
    for axis, size in zip(chain(*labels), chain(*shapes), strict=True):
        sizes[axis] = size if sizes.get(axis, 1) == 1 else sizes[axis]
    terms, wanted = [*map(set, labels)], set(result)
    total, held = 0, terms[0]
    for step, term in enumerate(terms[1:], 2):
        later = wanted.union(*terms[step:])
        summed, held = (held & term) - later, (held | term) & later
        total += prod(sizes[axis] for axis in held | summed) if summed else 0
    return total


def _einsum_axes(n: Any) -> AxisMap:
    """A letter that is summed over has no label, nor has one that picks a diagonal."""
    terms, made = einsum_labels(n.equation, [*map(rank, n.inputs)])
    letters = [*filter(str.isalpha, made)]
    if "->" not in n.equation.replace(" ", "") and letters != sorted(letters, key=str.swapcase):
        raise Unknown("the specification and onnxruntime differ on the order of its result")
    repeated = {x for term in terms for x in term if term.count(x) > 1}
    result = [None if x in repeated else x for x in made]
    inputs = [[x if x in result else None for x in term] for term in terms]
    return AxisMap(inputs, [result], broadcasts=range(len(inputs)))


@op("Einsum", PROJECTS, half=WORKS, macs=_einsum_macs, axes=_einsum_axes)
def _einsum(c: Context) -> tuple[Dim, ...]:
    left, arrow, right = c.attr("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(c):
        raise c.fail(f"its equation has {len(terms)} terms for {len(c)} inputs")
    sizes: dict[str, Dim] = {}
    stretched: tuple[Dim, ...] = ()
    for index, term in enumerate(terms):
        before, dots, after = _term(c, term)
        count = len(before + after)
        shape = ranked(c, index, count) if dots else c.shape(index, count)
        middle = slice(len(before), len(shape) - len(after))
        message = f"{{{index}}} does not fit the inputs before it"
        stretched = c.broadcast(stretched, shape[middle], f"{message} on the ellipsis")
        own: dict[str, Dim] = {}
        for letter, size in zip(
            before + after, shape[: middle.start] + shape[middle.stop :], strict=True
        ):
            own[letter] = c.equal(
                own.get(letter, size), size, f"{{{index}}} has two sizes for {letter}"
            )
        for letter, size in own.items():
            (sizes[letter],) = c.broadcast(
                (sizes.get(letter, 1),), (size,), f"{message} on {letter}"
            )
    if not arrow:
        once = sorted(letter for letter, n in Counter(left).items() if n == 1 and letter in sizes)
        pairs = zip(once, sorted(once, key=str.swapcase), strict=True)
        case = "the order of capital and small letters"
        return (*stretched, *(agreed(c, sizes[a], sizes[b], case) for a, b in pairs))
    before, dots, after = _term(c, right)
    if len(set(before + after) & sizes.keys()) < len(before + after):
        raise c.fail("the result of its equation repeats a letter, or has one that no input has")
    return (*(sizes[x] for x in before), *(stretched if dots else ()), *(sizes[x] for x in after))


@op("Det", PLAIN, half=FLOAT32 | OVERFLOWS)
def _determinant(c: Context) -> tuple[Dim, ...]:
    *batch, rows, columns = ranked(c, 0, 2)
    c.equal(rows, columns, "the matrices of {0} must be square")
    return tuple(batch)


def _like(c: Context, index: int) -> Fact:
    return Fact(c[index].dtype, c[index].shape)


def _optimizer(states: int, c: Context) -> list[Any]:
    """After the rate and the step come the tensors, their gradients, and each of their states."""
    count, rest = divmod(len(c) - 2, states + 2)
    if rest or c.output_count != count * (states + 1):
        raise c.fail(f"each tensor needs {states + 2} inputs and {states + 1} outputs")
    return [_like(c, i) for i in range(2, len(c)) if not count <= i - 2 < 2 * count]


op("Adagrad Momentum", PLAIN, domain=_TRAINING, half=FLOAT32)(partial(_optimizer, 1))
op("Adam", PLAIN, domain=_TRAINING, half=FLOAT32)(partial(_optimizer, 2))


@op("Gradient", PLAIN, domain=_TRAINING, half=FLOAT32)
def _gradient(c: Context) -> list[Fact]:
    return [_like(c, index) for index in range(c.output_count)]
