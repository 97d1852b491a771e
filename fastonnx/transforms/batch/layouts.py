"""Where the samples of a batch lie in a tensor."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import product
from fastonnx.ops.axes import AxisMap, Ports, broadcast
from fastonnx.ops.definitions import definition_of
from fastonnx.ops.traits import ELEMENTWISE
from fastonnx.ops.view import NotConstant
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import RuleNode, Value


class Refusal(Exception):
    """The samples are not proved to stay apart at a node. The text is a clause about that node."""


class Layout(NamedTuple):
    """One axis is the three axes `[outer, batch, inner]`, flattened. The sizes may be formulas."""

    axis: int
    outer: Any = 1
    inner: Any = 1

    @property
    def share(self) -> Any:
        """How many positions along the axis each sample has."""
        return self.outer * self.inner


def size_of(value: Value, axis: int) -> Any:
    """Return the size that an axis was exported with, which must be known."""
    shape = value.shape or ()
    if axis >= len(shape) or shape[axis] is None:
        raise Refusal(f"the size of axis {axis} of one of its values is unknown")
    return shape[axis]


def axes_of(rewriter: Rewriter, node: int) -> tuple[RuleNode, AxisMap | Ports]:
    """Return a view of a node, and what its operator says of how it carries axes."""
    definition = definition_of(rewriter.editor.operator(node).id)
    rule = definition.axes or (broadcast if definition.traits & ELEMENTWISE else None)
    if rewriter.editor.operator(node).callee:
        raise Refusal("its function cannot be inlined, so the batch cannot be followed through it")
    if rule is None or rewriter.attributes(node) is None:
        raise Refusal("nothing is known of how it treats the samples of a batch")
    n = RuleNode(rewriter, node)
    try:
        return n, rule(n)
    except NotConstant as error:
        raise Refusal(f"its operand {error} is not known until the model runs") from None
    except Unknown as error:
        raise Refusal(str(error)) from None
    except (IndexError, TypeError, ValueError):
        raise Refusal("its operands do not fit each other, or their sizes are unknown") from None


def label_at(labels: Sequence[Sequence[Hashable]], position: int, axis: int) -> Hashable:
    """Return the label of an axis of one input or output."""
    is_listed = position < len(labels) and axis < len(labels[position])
    return labels[position][axis] if is_listed else None


def axis_with(labels: Sequence[Sequence[Hashable]], position: int, label: Hashable) -> int | None:
    """Return the axis of one input or output that has a label."""
    own = labels[position] if position < len(labels) else ()
    return own.index(label) if label in own else None


def regrouped(layout: Layout, batch: int, old: Sequence[Any], new: Sequence[Any]) -> list[Layout]:
    """Return where the samples may lie after a change of shape, with the likeliest place first.

    A batch of one fits between any two factors of a shape, so there may be several places. Each is
    right by itself, and only later nodes tell which was meant.
    """
    before = _product([*old[: layout.axis], layout.outer])
    after = _product([*old[layout.axis + 1 :], layout.inner])
    places = []
    for axis, size in enumerate(new):
        left, right = _product(new[:axis]), _product(new[axis + 1 :])
        outer, inner, share = _exact(before, left), _exact(after, right), _exact(size, batch)
        outer = _exact(share, inner) if outer is None else outer
        inner = _exact(share, outer) if inner is None else inner
        if outer is not None and inner is not None:
            places.append(Layout(axis, outer, inner))
    last = len(new) - 1
    return sorted(
        places, key=lambda p: (p.share != 1, p.axis == last, p.outer != 1, p.axis != layout.axis)
    )


def _product(sizes: Sequence[Any]) -> Any:
    return None if None in sizes else product(sizes)


def _exact(size: Any, by: Any) -> Any:
    """Return a quotient that is proved to leave no remainder, or None."""
    if size is None or by is None or 0 in (size, by):
        return None
    return quotient if (quotient := size // by) * by == size else None
