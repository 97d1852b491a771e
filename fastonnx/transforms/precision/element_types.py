"""The element type of each value, also inside the functions in which it has only one."""

from collections import defaultdict
from itertools import compress

from fastonnx._core.graph.calls import CallGraph
from fastonnx._core.graph.index import Body, Index
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.mapping import inferred

UNKNOWN, NO_TENSOR = 0, -1


class ElementTypes:
    """What inference knows of a model's values, as far as a change of precision needs it.

    Attributes:
        dtypes: By value, a data type, `UNKNOWN` or `NO_TENSOR`.
        scalars: The values that are known to have one element.
        callers: By function, the nodes that call it.
        generic: The functions that are called with several types, or with unknown ones.
    """

    def __init__(self, index: Index) -> None:
        facts = inferred(index)
        self.dtypes = [UNKNOWN] * index.value_count
        self.scalars: set[int] = set()
        self.callers: defaultdict[Body, list[int]] = defaultdict(list)
        self.generic = {body for body in index.bodies if body.is_function}
        for body in index.bodies_in(index.main):
            values = index.defined(body)
            self._note(values, facts.facts_of(values))
        if self.generic:
            self._add_functions(index, facts)

    def _note(self, values: list[int], facts: list[Fact]) -> None:
        dtypes = {fact: _dtype(fact) for fact in set(facts)}
        scalars = set(filter(_is_scalar, dtypes))
        for value, fact in zip(values, facts, strict=True):
            self.dtypes[value] = dtypes[fact]
        self.scalars.update(compress(values, map(scalars.__contains__, facts)))

    def _add_functions(self, index: Index, facts: Facts) -> None:
        """Give values their types in the first call, and see whether all other calls agree."""
        instances, first, mixed = facts.instances(), dict[int, Fact](), set[int]()
        for instance in instances:
            for value, fact in instance.facts.items():
                if fact and fact is not facts.omitted:
                    if _dtype(first.setdefault(value, fact)) != _dtype(fact):
                        mixed.add(value)
                    if _is_scalar(fact):
                        self.scalars.add(value)
        self._note(list(first), list(first.values()))
        self.callers.update(CallGraph(index).callers())
        typed = set(facts.calls).union(*(instance.calls for instance in instances))
        for function, nodes in self.callers.items():
            values = (value for body in index.bodies_in(function) for value in index.defined(body))
            if typed.issuperset(nodes) and mixed.isdisjoint(values):
                self.generic.discard(function)


def _dtype(fact: Fact) -> int:
    return fact.dtype if fact.kind in ("tensor", "sparse_tensor", "") else NO_TENSOR


def _is_scalar(fact: Fact) -> bool:
    return fact.shape is not None and fact.shape.count(1) == len(fact.shape)
