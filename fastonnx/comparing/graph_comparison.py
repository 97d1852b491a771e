"""Compares two graphs or functions: nodes, attributes, wiring and weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import quote
from fastonnx.comparing.ledger import Ledger, aligned, tensor_text
from fastonnx.comparing.matching import Pairs, match
from fastonnx.comparing.sides import Side, operator_of, used_slots
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import Type


class Wiring:
    """What is known to correspond, across all the scopes of a comparison."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._values: dict[Side, tuple[Side, Mapping[str, str]]] = {}
        self._explained: set[tuple[Side, str]] = set()  # by a change that is already listed
        self._compared: set[tuple[Side, str, Side, str]] = set()
        self._paired_weights: set[tuple[Side, str]] = set()
        self._scopes: dict[Side, str] = {}

    def bodies(self, a: Side, b: Side, scope: str, inputs: Pairs, outputs: Pairs) -> None:
        """Compare two scopes, given which of their inputs and outputs correspond."""
        matching = match(a, b, inputs, outputs)
        self._values[a], self._scopes[a] = (b, matching.values), scope
        self._explained.update((a, name) for name in set(a.inputs) - {x for x, _ in inputs})
        self._explained.update((b, name) for name in set(b.inputs) - {y for _, y in inputs})
        for side, paired in (a, matching.twins), (b, matching.taken):
            for node in (node for index, node in enumerate(side.nodes) if index not in paired):
                self._explained.update((side, name) for name in node.outputs)
                texts = (_node_text(node), None) if side is a else (None, _node_text(node))
                self.ledger.note("node", _node_name(node), scope, *texts)
        for i, j in sorted(matching.twins.items()):
            self._nodes(a, a.nodes[i], b, b.nodes[j], scope)
        for x, y in outputs:
            if not self._same(a, x, b, y):
                self.ledger.note("output", y, scope, _origin(a, x), _origin(b, y))
        self._unpaired_weights(a, b, scope)

    def positional(self, a: Side, b: Side, scope: str) -> None:
        """Compare subgraphs or functions, whose callers know no names."""
        ends = []
        for subject, ours, theirs in (
            ("input", a.inputs, b.inputs),
            ("output", a.outputs, b.outputs),
        ):
            ends.append(list(zip(ours, theirs, strict=False)))
            common = len(ends[-1])
            surplus = (
                {name: f"position {at}" for at, name in enumerate(names[common:], common)}
                for names in (ours, theirs)
            )
            self.ledger.mappings(subject, scope, *surplus)
        self.bodies(a, b, scope, *ends)

    def attributes(
        self,
        ours: Mapping[str, Attribute],
        theirs: Mapping[str, Attribute],
        scope: str,
        around: tuple[Side | None, Side | None] = (None, None),
    ) -> None:
        """Compare attributes by name. `around` are the scopes that subgraphs can capture from."""
        for name, a, b in aligned(ours, theirs):
            if a is None or b is None or _form(a) != _form(b):
                self.ledger.note("attribute", name, scope, a and _shown(a), b and _shown(b))
                continue
            many = isinstance(a.value, tuple)
            for position, (x, y) in enumerate(zip(_entries(a), _entries(b), strict=True)):
                entry = f"{name}[{position}]" if many else name
                if isinstance(x, Graph):
                    self.positional(Side(x, around[0]), Side(y, around[1]), f"{scope} > {entry}")
                elif isinstance(x, Tensor | SparseTensor):
                    self.ledger.tensors("attribute", entry, scope, x, y)
                elif x != y and (x == x or y == y):  # NaN equals NaN
                    self.ledger.note("attribute", name, scope, _shown(a), _shown(b))
                    break

    def _nodes(self, a: Side, ours: Node, b: Side, theirs: Node, scope: str) -> None:
        inputs, other_inputs = used_slots(ours.inputs), used_slots(theirs.inputs)
        wires = [self._same(a, x, b, y) for x, y in zip(inputs, other_inputs, strict=False)]
        name, same_operator = _node_name(theirs), operator_of(ours) == operator_of(theirs)
        same_slots = len(inputs) == len(other_inputs) and _made(ours) == _made(theirs)
        if not (same_operator and same_slots and all(wires)):
            before, after = _node_text(ours), _node_text(theirs)
            if before == after and not all(wires):  # the same names stand for other values
                rewired = inputs[wires.index(False)]
                before, after = (f"{before}, with {_source(side, rewired)}" for side in (a, b))
            self.ledger.note("node", name, scope, before, after)
        if not same_operator:
            return
        inside = f"{scope} > {quote(name)}" if scope else quote(name)
        if ours.attributes or theirs.attributes:
            self.attributes(ours.attributes, theirs.attributes, inside, (a, b))
        if ours.device_configurations != theirs.device_configurations:
            before, after = (str(list(node.device_configurations)) for node in (ours, theirs))
            self.ledger.note("metadata", "device_configurations", inside, before, after)

    def _same(self, a: Side, x: str, b: Side, y: str) -> bool:
        """Tell whether two names mean the same, or differ in a way that is listed elsewhere."""
        ours, theirs = a.owner(x), b.owner(y)
        if ours is None or theirs is None:  # omitted or undefined
            return ours is theirs and x == y
        if x in ours.weights and y in theirs.weights:
            self._weights(ours, x, theirs, y)
            return True
        if (ours, x) in self._explained or (theirs, y) in self._explained:
            return True
        twin, values = self._values[ours]
        return twin is theirs and values.get(x) == y

    def _weights(self, a: Side, x: str, b: Side, y: str) -> None:
        if (a, x, b, y) not in self._compared:
            self._compared.add((a, x, b, y))
            self._paired_weights.update([(a, x), (b, y)])
            self.ledger.tensors("weight", y, self._scopes[a], a.weights[x], b.weights[y])

    def _unpaired_weights(self, a: Side, b: Side, scope: str) -> None:
        """Compare by name the weights that no pair of nodes reads."""
        ours, theirs = (
            {n: w for n, w in side.weights.items() if (side, n) not in self._paired_weights}
            for side in (a, b)
        )
        for name, x, y in aligned(ours, theirs):
            if name in a.weights and name in b.weights:
                self._weights(a, name, b, name)
            else:
                self.ledger.note("weight", name, scope, x and tensor_text(x), y and tensor_text(y))


def _node_name(node: Node) -> str:
    return node.name or next(filter(None, node.outputs), "")


def _node_text(node: Node) -> str:
    return f"{operator_of(node)}({', '.join(node.inputs)}) -> {', '.join(node.outputs)}"


def _made(node: Node) -> list[bool]:
    return [bool(name) for name in used_slots(node.outputs)]


def _origin(side: Side, name: str) -> str:
    return _node_text(side.nodes[side.makers[name][0]]) if name in side.makers else name


def _source(side: Side, name: str) -> str:
    owner = side.owner(name) or side
    if name in owner.makers:
        return f"{name} from {_origin(owner, name)}"
    if name in owner.inputs:
        return f"{name} as input {owner.inputs.index(name)}"
    return f"{name} as a weight" if name in owner.weights else f"{name} undefined"


def _entries(attribute: Attribute) -> Sequence[Any]:
    value = attribute.value
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _form(attribute: Attribute) -> object:
    entries = _entries(attribute)
    # In IR version 1, only the value tells the type.
    return attribute.type, attribute.ref_attr_name, len(entries), [type(e) for e in entries[:1]]


def _shown(attribute: Attribute) -> object:
    """Return the value, or a description of it, ready for JSON."""
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    entries = [_entry_shown(entry) for entry in _entries(attribute)]
    return entries if isinstance(attribute.value, tuple) or not entries else entries[0]


def _entry_shown(value: object) -> object:
    if isinstance(value, Tensor | SparseTensor):
        return tensor_text(value)
    return str(value) if isinstance(value, Graph | Type) else value
