"""Pairs the nodes of two graphs, in linear time.

An edit keeps most names, while a new export may change them all. So one pairing starts from
names and one from structure alone. Each grows along the edges, and the better one wins. A poor
pairing can only make a comparison list more changes, never hide one.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import product

from fastonnx._core.records.node import Node
from fastonnx.comparing.sides import Side

Pairs = Sequence[tuple[str, str]]

_LOOK_BACK = 6  # nodes on each side, to get past an edit
_DETOURS = sorted(product(range(_LOOK_BACK), repeat=2), key=sum)


class Matching:
    """A pairing of nodes, and with them of values.

    Attributes:
        twins: From a node of `a` to its partner in `b`.
        values: Likewise for the inputs and node outputs of `a`.
    """

    def __init__(self, a: Side, b: Side, inputs: Pairs) -> None:
        self._a, self._b = a, b
        self.twins: dict[int, int] = {}
        self.taken: set[int] = set()
        self.values = dict(inputs)
        # Pairs of values: whose makers may match, whose readers may, and whose makers did not.
        self._upward: deque[tuple[str, str]] = deque()
        self._downward = deque(inputs)
        self._stalled: deque[tuple[str, str]] = deque()

    def grow(self, seeds: list[tuple[int, int]], outputs: Pairs) -> None:
        """Pair the seeds, then all that follows from them, the surest steps first."""
        for i, j in seeds:
            self._pair(i, j)
        self._upward.extend(outputs)
        while self._upward or self._downward or self._stalled:
            if self._upward:
                self._pair_makers(*self._upward.popleft())
            elif self._downward:
                self._pair_readers(*self._downward.popleft())
            else:
                self._pair_past_edit(*self._stalled.popleft())
        self._pair_leftovers()

    def cost(self) -> int:
        """Estimate the number of changes, without looking at weights or subgraphs."""
        a, b, values = self._a, self._b, self.values
        cost = len(a.nodes) + len(b.nodes) - 2 * len(self.twins)
        paired = set(values.values())
        for i, j in self.twins.items():
            cost += a.operators[i] != b.operators[j] or _plain(a.nodes[i]) != _plain(b.nodes[j])
            for x, y in zip(a.reads[i], b.reads[j], strict=False):
                cost += x in values and y in paired and values[x] != y
        for x, y in zip(a.outputs, b.outputs, strict=False):
            cost += x in values and y in paired and values[x] != y
        return cost

    def _pair(self, i: int, j: int) -> None:
        self.twins[i] = j
        self.taken.add(j)
        outputs = zip(self._a.nodes[i].outputs, self._b.nodes[j].outputs, strict=False)
        made = [(x, y) for x, y in outputs if x and y]
        self.values.update(made)
        self._downward.extend(made)
        self._upward.extend(zip(self._a.reads[i], self._b.reads[j], strict=False))

    def _free_makers(self, x: str, y: str) -> tuple[int, int] | None:
        if x not in self._a.makers or y not in self._b.makers:
            return None
        i, j = self._a.makers[x][0], self._b.makers[y][0]
        return None if i in self.twins or j in self.taken else (i, j)

    def _alike(self, i: int, j: int) -> bool:
        return self._a.operators[i] == self._b.operators[j]

    def _may_correspond(self, x: str, y: str) -> bool:
        """Tell whether two values are paired, or both come from outside."""
        return (
            self.values[x] == y
            if x in self.values
            else not (x in self._a.makers or y in self._b.makers)
        )

    def _pair_makers(self, x: str, y: str) -> None:
        if makers := self._free_makers(x, y):
            if self._alike(*makers):
                self._pair(*makers)
            else:
                self._stalled.append((x, y))

    def _pair_readers(self, x: str, y: str) -> None:
        ours = [(i, slot) for i, slot in self._a.readers.get(x, ()) if i not in self.twins]
        theirs = [(j, slot) for j, slot in self._b.readers.get(y, ()) if j not in self.taken]
        if not (ours and theirs):
            return
        keys = [(self._a.operators[i], slot) for i, slot in ours]
        other_keys = [(self._b.operators[j], slot) for j, slot in theirs]
        for first, second in _unique_pairs(keys, other_keys):
            i, j = ours[first][0], theirs[second][0]
            if i not in self.twins and j not in self.taken:
                self._pair(i, j)

    def _pair_past_edit(self, x: str, y: str) -> None:
        """Two values have unlike makers: look for where their histories agree again."""
        makers = self._free_makers(x, y)
        if makers is None:
            return
        ours, theirs = list(_history(self._a, x)), list(_history(self._b, y))
        for back, other_back in _DETOURS:
            if back >= len(ours) or other_back >= len(theirs):
                continue
            earlier = self._free_makers(ours[back], theirs[other_back])
            if earlier and self._alike(*earlier):
                self._pair(*earlier)
            elif not self._may_correspond(ours[back], theirs[other_back]):
                continue
            if back == other_back == 1:  # one operator took another's place
                self._pair(*makers)
            return

    def _pair_leftovers(self) -> None:
        """Pair, in order, nodes that do the same to the same values, such as unused ones."""
        a, b, paired = self._a, self._b, set(self._b.makers).union(self.values.values())
        waiting = defaultdict(list)
        for j in reversed(range(len(b.nodes))):
            if j not in self.taken:
                waiting[b.operators[j], *(y if y in paired else None for y in b.reads[j])].append(j)
        for i in range(len(a.nodes)):
            if i not in self.twins:
                reads = (self.values.get(x, "" if x in a.makers else None) for x in a.reads[i])
                if found := waiting.get((a.operators[i], *reads)):
                    self._pair(i, found.pop())


def match(a: Side, b: Side, inputs: Pairs, outputs: Pairs) -> Matching:
    """Pair the nodes of two graphs, given which of their inputs and outputs correspond."""
    by_name = Matching(a, b, inputs)
    by_name.grow(_unique_pairs(_names(a), _names(b)), outputs)
    cost = by_name.cost()
    if cost == 0:
        return by_name
    numbers: dict[Hashable, int] = {}
    ours = _fingerprints(a, [x for x, _ in inputs], numbers)
    theirs = _fingerprints(b, [y for _, y in inputs], numbers)
    by_structure = Matching(a, b, inputs)
    by_structure.grow(_unique_pairs(ours, theirs), outputs)
    return by_structure if by_structure.cost() < cost else by_name


def _unique_pairs(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the positions of the keys that each list has exactly once."""
    counts, other_counts = Counter(ours), Counter(theirs)
    places = {key: j for j, key in enumerate(theirs) if other_counts[key] == 1}
    return [(i, places[key]) for i, key in enumerate(ours) if counts[key] == 1 and key in places]


def _names(side: Side) -> list[Hashable]:
    return [(op, node.outputs) for op, node in zip(side.operators, side.nodes, strict=True)]


def _fingerprints(side: Side, inputs: list[str], numbers: dict[Hashable, int]) -> list[int]:
    """Number the nodes so that two get one number if all that leads up to them is alike."""
    marks: dict[str, Hashable] = {name: position for position, name in enumerate(inputs)}
    marks.update((name, (w.dtype.name, w.shape)) for name, w in side.weights.items())
    found = []
    for node, operator, reads in zip(side.nodes, side.operators, side.reads, strict=True):
        key = operator, _plain(node), *map(marks.get, reads)
        found.append(numbers.setdefault(key, len(numbers)))
        marks.update((name, (found[-1], slot)) for slot, name in enumerate(node.outputs) if name)
    return found


def _plain(node: Node) -> Hashable:
    """Return the attributes that hold numbers or text."""
    kinds = ("INT", "FLOAT", "STRING")
    attributes = node.attributes.items()
    return frozenset((name, a.value) for name, a in attributes if a.type.name.startswith(kinds))


def _history(side: Side, value: str) -> Iterator[str]:
    """Yield a value, then the first that its maker reads and that is no weight, and so on.

    An empty name stands for the start of a maker that reads only weights.
    """
    for _ in range(_LOOK_BACK):
        yield value
        if value not in side.makers:
            return
        reads = side.reads[side.makers[value][0]][:_LOOK_BACK]
        value = next((name for name in reads if name and name not in side.weights), "")
