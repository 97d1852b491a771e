"""Gives each part its own copy of the cheap work that it reads."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache

from fastonnx._core.graph.index import Index
from fastonnx._core.records.node import Node
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import READS_SHAPE
from fastonnx.transforms.cutting.cutter import Piece
from fastonnx.transforms.cutting.grouping import cheap_nodes
from fastonnx.transforms.cutting.size_sources import SizeSources


def reads_shape(index: Index, node: int) -> bool:
    """Return whether a node reads only the shape of its one input."""
    operator = index.operator(node)
    return (
        bool(traits_of(operator.id) & READS_SHAPE)
        and not operator.callee
        and len(index.inputs(node)) == 1
    )


def producers(index: Index, node: int) -> list[int]:
    """Return the nodes that make what a node reads."""
    return [producer for producer in map(index.producer, index.reads(node)) if producer is not None]


class Repeats:
    """The cheap nodes among some that are in running order.

    Attributes:
        own: The nodes that belong to one part: the others, and those that make an output.
    """

    def __init__(self, index: Index, live: list[int]) -> None:
        self._index, self._live = index, live
        self.is_cheap = cheap_nodes(index, live)
        last = set(map(index.producer, index.results(index.main)))
        self.own = [node for node in live if not self.is_cheap[node] or node in last]

    def carried(self, labels: dict[int, Hashable]) -> dict[int, Hashable]:
        """Add labels for cheap work on the shapes of labelled nodes, since its readers must wait.

        Each takes the label that comes last of those that it reads from.
        """
        carried: dict[int, Hashable] = {}
        changes: dict[int, int] = {}  # the most changes of label on any path to a node
        for node in self._live:
            before = [other for other in producers(self._index, node) if other in carried]
            if node in labels:
                carried[node] = labels[node]
            elif before:
                carried[node] = carried[max(before, key=changes.__getitem__)]
            else:
                continue
            changes[node] = max(
                (changes[p] + (carried[p] != carried[node]) for p in before), default=0
            )
        return carried

    def pieces(self, facts: ProvedFacts, groups: list[list[int]]) -> list[Piece]:
        """Return what each group of `own` nodes grows into. One that nothing needs is empty."""
        index = self._index
        position = {node: place for place, node in enumerate(self._live)}
        group_of = {node: number for number, group in enumerate(groups) for node in group}
        wanted: list[list[int]] = [[] for _ in groups]

        def want(values: Iterable[int]) -> None:
            for value in values:
                if (producer := index.producer(value)) is not None:
                    wanted[group_of[producer]].append(value)

        want(index.results(index.main))
        pieces = []
        for group, outputs in zip(reversed(groups), reversed(wanted), strict=True):
            growth = _Growth(index, set(group), self.is_cheap)
            growth.add(outputs)
            sizes, size_nodes = growth.add_shapes(facts)
            want(growth.inputs)
            pieces.append(Piece(sorted(growth.nodes, key=position.__getitem__), sizes, size_nodes))
        return pieces[::-1]


class _Growth:
    """One part, as it grows back from its outputs through its own nodes and cheap ones."""

    def __init__(self, index: Index, own: set[int], is_cheap: bytearray) -> None:
        self._index, self._own, self._is_cheap = index, own, is_cheap
        self.nodes: set[int] = set()
        self.inputs: list[int] = []
        self._seen = {0}
        self._shapes: list[tuple[int, int]] = []  # put off, with their producers

    def add(self, values: Iterable[int]) -> None:
        index, pending = self._index, list(values)
        for value in pending:
            if value in self._seen:
                continue
            self._seen.add(value)
            node = index.producer(value)
            if node is None or node in self.nodes:
                self.inputs += [value] if node is None and not index.weight(value) else []
            elif node not in self._own and reads_shape(index, node):
                self._shapes.append((value, node))
            elif node in self._own or self._is_cheap[node]:
                self.nodes.add(node)
                pending += index.reads(node)
            else:
                self.inputs.append(value)

    def add_shapes(self, facts: ProvedFacts) -> tuple[dict[int, None], list[Node]]:
        """Get each shape from the inputs that the part has anyway, if they have its sizes."""
        index, sizes = self._index, dict[int, None]()
        inputs = list(self.inputs)
        sources: Callable[[], SizeSources] = cache(lambda: SizeSources(facts, inputs))
        for value, node in self._shapes:
            is_at_hand = self._is_cheap[node] and self._seen.issuperset(index.reads(node))
            if not is_at_hand and sources().can_give(value):
                sizes[value] = None
            elif self._is_cheap[node]:
                self.nodes.add(node)
                self.add(index.reads(node))
            else:
                self.inputs.append(value)
        return sizes, sources().nodes(sizes) if sizes else []
