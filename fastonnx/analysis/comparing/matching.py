"""Pairs the nodes of two graphs, in linear time.

An edit keeps most names, while a new export may change them all. So one pairing starts from
names and one from structure alone. Each grows along the edges, and the better one wins. A poor
pairing can only make a comparison list more changes, never hide one.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, product

from fastonnx.analysis.comparing.sides import Side
from fastonnx.ops.definitions import schema_of

Pairs = Sequence[tuple[int, int]]

_LOOK_BACK = 6  # nodes on each side, to get past an edit
_DETOURS = sorted(product(range(_LOOK_BACK), repeat=2), key=sum)


class Matching:
    """A pairing of nodes, and with them of values.

    Attributes:
        twins: From a node of `a` to its partner in `b`.
        values: Likewise for the inputs and node outputs of `a`.
    """

    def __init__(self, a: Side, b: Side, inputs: Pairs, outputs: Pairs) -> None:
        self.a, self.b, self._outputs = a, b, outputs
        self.twins: dict[int, int] = {}
        self.taken: set[int] = set()
        self.values = dict(inputs)
        # Pairs of values: whose producers may match, whose readers may, and those that stalled.
        self._upward: deque[tuple[int, int]] = deque()
        self._downward = deque(inputs)
        self._stalled: deque[tuple[int, int]] = deque()

    def grow(self, seeds: list[tuple[int, int]]) -> None:
        """Pair the seeds, then all that follows from them, the surest steps first."""
        for i, j in seeds:
            self._pair(i, j)
        self._upward.extend(self._outputs)
        while self._upward or self._downward or self._stalled:
            if self._upward:
                self._pair_producers(*self._upward.popleft())
            elif self._downward:
                self._pair_readers(*self._downward.popleft())
            else:
                self._pair_past_edit(*self._stalled.popleft())
        self._pair_leftovers()

    def cost(self) -> int:
        """Estimate the number of changes, without looking at weights or subgraphs."""
        a, b = self.a, self.b
        cost = len(a.nodes) + len(b.nodes) - 2 * len(self.twins) + self.miswired()
        return cost + sum(
            not self._alike(i, j) or _plain(a, i) != _plain(b, j) for i, j in self.twins.items()
        )

    def miswired(self) -> int:
        """Count the inputs of paired nodes, and the outputs, that are paired with other values."""
        values, paired = self.values, set(self.values.values())
        wires = (zip(self.a.reads[i], self.b.reads[j], strict=False) for i, j in self.twins.items())
        return sum(
            x in values and y in paired and values[x] != y for x, y in chain(self._outputs, *wires)
        )

    def _pair(self, i: int, j: int) -> None:
        self.twins[i] = j
        self.taken.add(j)
        outputs = zip(self.a.outputs[i], self.b.outputs[j], strict=False)
        made = [(x, y) for x, y in outputs if x and y]
        self.values.update(made)
        self._downward.extend(made)
        self._upward.extend(zip(self.a.reads[i], self.b.reads[j], strict=False))

    def _free_producers(self, x: int, y: int) -> tuple[int, int] | None:
        if x not in self.a.producers or y not in self.b.producers:
            return None
        i, j = self.a.producers[x], self.b.producers[y]
        return None if i in self.twins or j in self.taken else (i, j)

    def _alike(self, i: int, j: int) -> bool:
        return self.a.operators[i] == self.b.operators[j]

    def _may_correspond(self, x: int, y: int) -> bool:
        """Return whether two values are paired, or both come from outside."""
        return (
            self.values[x] == y
            if x in self.values
            else not (x in self.a.producers or y in self.b.producers)
        )

    def _pair_producers(self, x: int, y: int) -> None:
        if producers := self._free_producers(x, y):
            if self._alike(*producers):
                self._pair(*producers)
            else:
                self._stalled.append((x, y))

    def _pair_readers(self, x: int, y: int) -> None:
        ours = [(i, slot) for i, slot in self.a.readers.get(x, ()) if i not in self.twins]
        theirs = [(j, slot) for j, slot in self.b.readers.get(y, ()) if j not in self.taken]
        if not (ours and theirs):
            return
        keys = [(self.a.operators[i], slot) for i, slot in ours]
        other_keys = [(self.b.operators[j], slot) for j, slot in theirs]
        for first, second in _unique_pairs(keys, other_keys):
            i, j = ours[first][0], theirs[second][0]
            if i not in self.twins and j not in self.taken:
                self._pair(i, j)

    def _pair_past_edit(self, x: int, y: int) -> None:
        """Two values have unlike producers: look for where their histories agree again."""
        producers = self._free_producers(x, y)
        if producers is None:
            return
        ours, theirs = list(_history(self.a, x)), list(_history(self.b, y))
        for back, other_back in _DETOURS:
            if back >= len(ours) or other_back >= len(theirs):
                continue
            earlier = self._free_producers(ours[back], theirs[other_back])
            if earlier and self._alike(*earlier):
                self._pair(*earlier)
            elif not self._may_correspond(ours[back], theirs[other_back]):
                continue
            if back == other_back == 1:  # one operator took another's place
                self._pair(*producers)
            return

    def _pair_leftovers(self) -> None:
        """Pair, in order, nodes that do the same to the same values, such as unused ones."""
        a, b, paired = self.a, self.b, set(self.b.producers).union(self.values.values())
        waiting = defaultdict(list)
        for j in reversed(range(len(b.nodes))):
            if j not in self.taken:
                waiting[b.operators[j], *(y if y in paired else None for y in b.reads[j])].append(j)
        for i in range(len(a.nodes)):
            if i not in self.twins:
                reads = (self.values.get(x, 0 if x in a.producers else None) for x in a.reads[i])
                if candidates := waiting.get((a.operators[i], *reads)):
                    self._pair(i, candidates.pop())


def match(a: Side, b: Side, inputs: Pairs, outputs: Pairs) -> Matching:
    """Pair the nodes of two graphs, given which of their inputs and outputs correspond."""
    by_name = Matching(a, b, inputs, outputs)
    by_name.grow(_unique_pairs(_names(a), _names(b)))
    cost = by_name.cost()
    if cost == 0:
        return by_name
    numbers: dict[Hashable, int] = {}
    ours = _fingerprints(a, [x for x, _ in inputs], numbers)
    theirs = _fingerprints(b, [y for _, y in inputs], numbers)
    by_structure = Matching(a, b, inputs, outputs)
    by_structure.grow(_unique_pairs(ours, theirs))
    return by_structure if by_structure.cost() < cost else by_name


def _unique_pairs(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the positions of the keys that each list has exactly once."""
    counts, other_counts = Counter(ours), Counter(theirs)
    places = {key: j for j, key in enumerate(theirs) if other_counts[key] == 1}
    return [(i, places[key]) for i, key in enumerate(ours) if counts[key] == 1 and key in places]


def _names(side: Side) -> list[Hashable]:
    names = side.model.index.names
    return [(op, *names(made)) for op, made in zip(side.operators, side.outputs, strict=True)]


def _fingerprints(side: Side, inputs: list[int], numbers: dict[Hashable, int]) -> list[int]:
    """Number the nodes so that two get one number if all that leads up to them is alike."""
    marks: dict[int, Hashable] = {value: position for position, value in enumerate(inputs)}
    for value in side.readers:
        if (weight := side.model.weight(value)) is not None:
            marks[value] = (numbers.setdefault((weight.dtype, weight.shape), len(numbers)),)
    fingerprints = []
    for i, outputs in enumerate(side.outputs):
        key = side.operators[i], _plain(side, i), *map(marks.get, side.reads[i])
        fingerprints.append(numbers.setdefault(key, len(numbers)))
        marks.update(
            (value, (fingerprints[-1], slot)) for slot, value in enumerate(outputs) if value
        )
    return fingerprints


def _plain(side: Side, i: int) -> Hashable:
    """Return the attributes that hold numbers or text, but not those at a schema's default."""
    node = side.nodes[i]
    attributes = side.model.record(node).attributes
    schema = schema_of(side.model.index.operator(node)) if attributes else None
    defaults = schema.defaults if schema else {}
    return frozenset(
        (name, a.value)
        for name, a in attributes.items()
        if a.type.name.startswith(("INT", "FLOAT", "STRING")) and defaults.get(name) != a.value
    )


def _history(side: Side, value: int) -> Iterator[int]:
    """Yield a value, then the first that its producer reads and that is no weight, and so on.

    The omitted value stands for the start of a producer that reads only weights.
    """
    for _ in range(_LOOK_BACK):
        yield value
        if value not in side.producers:
            return
        reads = side.reads[side.producers[value]][:_LOOK_BACK]
        value = next((read for read in reads if read and side.model.weight(read) is None), 0)
