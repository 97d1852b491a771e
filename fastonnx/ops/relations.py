"""Operations on whole facts: changing their sizes, and keeping what two agree on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fastonnx._core.shapes.formulas import Formula
from fastonnx._core.shapes.inferrer import Context, Fact


def plain(fact: Fact) -> Fact:
    """Return a fact without its elements."""
    return (
        Fact(fact.dtype, fact.shape, kind=fact.kind, item=fact.item)
        if fact.kind in ("tensor", "seq")
        else fact
    )


def mapped(fact: Fact, change: Callable[[Formula], Any]) -> Fact:
    """Return a fact with `change(formula)`, which may be None, in the place of each formula."""

    def each(entries: Iterable[Any] | None) -> list[Any] | None:
        if entries is None:
            return None
        return [
            change(e)
            if isinstance(e, Formula)
            else mapped(e, change)
            if isinstance(e, Fact)
            else e
            if isinstance(e, int | float | str)
            else None
            for e in entries
        ]

    shape, item = each(fact.shape), fact.item and mapped(fact.item, change)
    contents = None if shape and None in shape else each(fact.contents())
    return Fact(fact.dtype, shape, contents, kind=fact.kind, item=item)


def joined(a: Fact, b: Fact) -> Fact:
    """Return what holds of a value that is one or the other. An axis that differs is None."""
    if a is b:
        return a
    # Both must have one type in a valid model, so what is known of either's holds.
    if not a.kind or not b.kind:
        return _type_alone(a if a.kind else b)
    if a.kind != b.kind:
        return Fact(kind="")
    shape = contents = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]
    if a.shape == b.shape and a.has_contents and b.has_contents and a.contents() == b.contents():
        contents = a.contents()
    item = a.item and b.item and joined(a.item, b.item)
    if a.kind == "seq" and (0,) in (a.shape, b.shape):  # an empty one says nothing of entries
        item = b.item if a.shape == (0,) else a.item
    dtype = 0 if a.dtype and b.dtype and a.dtype != b.dtype else a.dtype or b.dtype
    return Fact(dtype, shape, contents, kind=a.kind, item=item)


def _type_alone(fact: Fact) -> Fact:
    contents = fact.contents() if fact.kind == "opaque" else None
    item = fact.item and _type_alone(fact.item)
    return Fact(fact.dtype, None, contents, kind=fact.kind, item=item)


def inherit_marks(c: Context, results: Iterable[Fact]) -> None:
    """Mark a node's outputs as those of the body that it has run are marked."""
    for result in results:
        c.known = c.known.marked(hinted=result.hinted, behind_unknown=result.known.behind_unknown)
