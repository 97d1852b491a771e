"""The element type of each value, also inside the functions in which it has only one."""

from collections import defaultdict
from collections.abc import Iterator

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.shapes.walk import Fact
from fastonnx.analysis.shapes import inferred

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
        self._index, facts = index, inferred(index)
        self.dtypes: defaultdict[int, int] = defaultdict(int)
        self.scalars: set[int] = set()
        self.callers: defaultdict[Body, list[int]] = defaultdict(list)
        self.generic = {body for body in index.bodies if body.is_function}
        for body in self.within(index.main):
            for value in index.defined(body):
                self._note(value, facts.fact(value))
        if not self.generic:
            return
        pending, seen, typed, mixed = [facts.calls], set(), set(), set()
        for calls in pending:
            for node, instance in calls.items():
                typed.add(node)
                if id(instance) not in seen:
                    seen.add(id(instance))
                    pending.append(instance.calls)
                    for value, fact in instance.facts.items():
                        if fact and fact is not facts.omitted and not self._note(value, fact):
                            mixed.add(index.operator(node).callee)
        for body in index.bodies:
            for node in index.nodes(body):
                if callee := index.operator(node).callee:
                    self.callers[callee].append(node)
        self.generic -= {f for f, nodes in self.callers.items() if typed.issuperset(nodes)} - mixed

    def within(self, body: Body) -> Iterator[Body]:
        """Yield a body and its subgraphs, at any depth."""
        index, bodies = self._index, [body]
        for body in bodies:
            yield body
            bodies += [
                held for n in index.holders(index.nodes(body)) for held in index.subgraphs(n)
            ]

    def _note(self, value: int, fact: Fact) -> bool:
        """Tell whether the type is the one that the value had in earlier calls."""
        if fact.shape is not None and fact.shape.count(1) == len(fact.shape):
            self.scalars.add(value)
        is_tensor = fact.kind in ("tensor", "sparse_tensor", "")
        dtype = fact.dtype if is_tensor else NO_TENSOR
        return self.dtypes.setdefault(value, dtype) == dtype
