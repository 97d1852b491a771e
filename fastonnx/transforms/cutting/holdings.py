"""Weighs the tensors that a run of steps holds, each once, however many of the steps use it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeAlias

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx.transforms.cutting.repeats import producers

_Held: TypeAlias = Tensor | Body | int
"""A tensor, a function, or a cheap node that is repeated."""


def held_for(index: Index, node: int) -> set[Tensor | Body]:
    """Return the tensors that a node reads or holds, and the functions that it calls."""
    held: set[Tensor | Body] = {*index.callees([node]), *find_all(index.record(node), "Tensor")}
    return held.union(_weights(index, index.reads(node)))


def _weights(index: Index, values: list[int]) -> Iterator[Tensor]:
    for weight in filter(None, map(index.weight, values)):
        yield from [weight] if isinstance(weight, Tensor) else find_all(weight, "Tensor")


class Holdings:
    """What each of some steps holds, with the cheap nodes that it reads."""

    def __init__(
        self, index: Index, live: list[int], is_cheap: bytearray, steps: list[int]
    ) -> None:
        own: dict[int, frozenset[_Held]] = {}
        for node in live:
            repeated = (p for p in producers(index, node) if is_cheap[p] and own[p])
            own[node] = frozenset([*held_for(index, node), *repeated])
        self._steps = [own[node] for node in steps]
        # The last part hands on the outputs that are weights.
        self._steps[-1] = self._steps[-1].union(_weights(index, index.results(index.main)))

        @cache
        def contents(held: _Held) -> tuple[int, Iterable[_Held]]:
            if isinstance(held, Tensor):
                return held.nbytes, ()
            if isinstance(held, int):
                return 0, own[held]
            size = sum(tensor.nbytes for tensor in held.record.all_tensors())
            return size, index.callees(index.nodes(held))

        self._contents = contents

    def slide(self, budget: float) -> tuple[list[int], list[int]]:
        """Move a window that holds up to `budget` bytes over the steps.

        It holds more only while all its steps that hold anything hold the same.

        Returns:
            For each step, the bytes that it adds as it comes in, and the step that pushes it out.
        """
        counts: Counter[_Held] = Counter()
        added: list[int] = []
        reach: list[int] = []
        load, alike_from, last = 0, 0, -1
        for number, step in enumerate(self._steps):
            added.append(self._change(counts, step, 1))
            load += added[-1]
            if step:
                alike_from = alike_from if last < 0 or step == self._steps[last] else last + 1
                last = number
            while load > budget and len(reach) < alike_from:
                load -= self._change(counts, self._steps[len(reach)], -1)
                reach.append(number)
        return added, reach + [len(added)] * (len(added) - len(reach))

    def _change(self, counts: Counter[_Held], step: Iterable[_Held], by: int) -> int:
        """Count a step in or out, and return the bytes that come or go with it."""
        total, pending = 0, list(step)
        for held in pending:
            counts[held] += by
            if counts[held] == (by > 0):
                size, inner = self._contents(held)
                total += size
                pending += inner
        return total
