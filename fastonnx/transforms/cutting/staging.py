"""Labels the nodes of a model for a pipeline, whose stages hand little to each other."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise
from math import inf
from operator import index as as_index

from fastonnx._core.graph.index import Index, needed_in
from fastonnx._core.records.node import Node
from fastonnx._core.shapes.formulas import Dim, Formula
from fastonnx.analysis.cost.counter import CostCounter
from fastonnx.analysis.shapes.facts import Facts, Rules
from fastonnx.analysis.shapes.mapping import inferred
from fastonnx.analysis.shapes.sizes import Dims, with_dims
from fastonnx.model.model import Model, require_model
from fastonnx.transforms.cutting.assignments import assignment
from fastonnx.transforms.cutting.balance import Row
from fastonnx.transforms.cutting.holdings import Holdings
from fastonnx.transforms.cutting.repeats import Repeats, producers, reads_shape

_USUAL_SIZE = 128
"""The size that a free axis counts as. At 1, an image would weigh as much as one pixel."""
_HANDOVER = 64
"""The bytes that any value counts for beyond its own, so that fewer values win a tie."""


def assign_by_stage(
    model: Model,
    count: int | None = None,
    *,
    max_bytes: int | None = None,
    dims: Dims | None = None,
    rules: Rules = None,
) -> Callable[[Node], int]:
    """Label nodes 0, 1, 2, ... as stages of similar weight, with borders where few bytes cross.

    The borders are chosen for `partition(..., repeat_cheap=True)`.

    Args:
        count: How many stages to make, if there are as many nodes that are not cheap. By default,
            the fewest that `max_bytes` allows.
        max_bytes: The most bytes of tensors in a stage, unless one node has more.
        dims: Sizes at which to weigh what crosses, as for `set_dims`. Others count as 128.
        rules: Shape rules for custom operators, as for `Shapes`.

    Raises:
        ValueError: `count` stages cannot keep within `max_bytes`.
    """
    require_model(model)
    if count is None and max_bytes is None:
        raise TypeError("assign_by_stage takes a count of stages, max_bytes, or both")
    for name, number in ("count", count), ("max_bytes", max_bytes):
        if number is not None and as_index(number) < 1:
            raise ValueError(f"{name} must be at least 1, not {number}")
    index = Index(with_dims(model, dims) if dims else model)
    return stage_assignment(inferred(index, rules=rules), count, max_bytes)


def stage_assignment(
    facts: Facts, count: int | None, max_bytes: int | None
) -> Callable[[Node], int]:
    """Do as `assign_by_stage`, for a model whose main graph has been inferred."""
    index = facts.index
    order = _late_order(index, needed_in(index, index.main, index.results(index.main)))
    if not order:
        return assignment(index, {}, 0)
    repeats = Repeats(index, order)
    holdings = Holdings(index, order, repeats.is_cheap, repeats.own)
    weights, reach = holdings.slide(max_bytes or inf)
    if count:  # a weight that steps far apart share will be in the stages of both
        weights, _ = holdings.slide(sum(weights) / count)
    row = Row(weights, _widths(index, order, repeats, _UsualSizeCounter(facts)), reach)
    fewest = row.fewest_stages()
    if count and count < fewest:
        raise ValueError(f"with {max_bytes:,} bytes each, it takes {fewest} stages, not {count}")
    borders = row.borders(min(count or fewest, len(weights)), even=count is not None)
    labels = {
        node: stage
        for stage, (start, end) in enumerate(pairwise(borders))
        for node in repeats.own[start:end]
    }
    return assignment(index, _with_cheap(index, order, repeats, labels), 0)


class _UsualSizeCounter(CostCounter):
    def evaluated(self, dim: Dim | None) -> int | None:
        is_symbol = isinstance(dim, Formula) and dim.atom is not None and not dim.atom.operands
        return _USUAL_SIZE if is_symbol else super().evaluated(dim)


def _late_order(index: Index, live: list[int]) -> list[int]:
    """Return an order that runs and keeps few values alive, whatever the file's order is.

    It follows the longest path, and does side work just before that needs it. What only a further
    output needs comes as soon as it can, and so does the reading of a shape.
    """
    before = {node: producers(index, node) for node in live}
    depth: dict[int, int] = {}
    shapes: dict[int, list[int]] = {}
    for node in live:
        depth[node] = 1 + max(map(depth.__getitem__, before[node]), default=0)
        if before[node] and reads_shape(index, node):
            shapes.setdefault(before[node][0], []).append(node)
    made = (node for node in map(index.producer, index.results(index.main)) if node is not None)
    places: dict[int, int] = {}
    for last in sorted(made, key=depth.__getitem__, reverse=True):
        run: dict[int, None] = {}
        pending = [(last, False)]
        while pending:
            node, is_ready = pending.pop()
            if node in places or node in run:
                continue
            if is_ready:
                run[node] = None
                pending += [(reader, True) for reader in shapes.get(node, ())]
            else:
                pending.append((node, True))
                pending += [(other, False) for other in sorted(before[node], key=depth.__getitem__)]
        after = max((places[p] for node in run for p in before[node] if p in places), default=None)
        for node in run:
            places[node] = len(places) if after is None else after
    return sorted(places, key=places.__getitem__)


def _widths(index: Index, order: list[int], repeats: Repeats, counter: CostCounter) -> list[int]:
    """Return the bytes that cross before each step, and after the last."""
    step_of = {node: step for step, node in enumerate(repeats.own)}
    last_read: dict[int, int] = {}
    for node in reversed(order):
        step = step_of.get(node, 0)
        if repeats.is_cheap[node]:  # it runs again for its last reader
            step = max([step, *(last_read.get(value, 0) for value in index.outputs(node) if value)])
        for value in index.reads(node):
            last_read[value] = max(step, last_read.get(value, 0))
    sizes = {
        (value, step): counter.value_bytes(value)
        for node, step in step_of.items()
        for value in index.outputs(node)
        if value and not repeats.is_cheap[node] and last_read.get(value, 0) > step
    }
    # A cut at a value of unknown rank fails the checkers, and one of unknown type is refused.
    unknown = 2 * max(filter(None, sizes.values()), default=_HANDOVER)
    changes = [0] * (len(step_of) + 1)
    for (value, step), size in sizes.items():
        fact = counter.fact(value)
        width = _HANDOVER + (size if size is not None else unknown * (1 if fact.dtype else 100))
        changes[step + 1] += width
        changes[last_read[value] + 1] -= width
    return list(accumulate(changes))


def _with_cheap(
    index: Index, order: list[int], repeats: Repeats, labels: dict[int, int]
) -> dict[int, int]:
    """Put each cheap node into the first stage that reads it."""
    for node in reversed(order):
        for producer in producers(index, node):
            if repeats.is_cheap[producer]:
                labels[producer] = min(labels[node], labels.get(producer, labels[node]))
    return labels
