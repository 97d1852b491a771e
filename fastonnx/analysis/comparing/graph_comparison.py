"""Compares two graphs or functions: nodes, attributes, wiring and weights."""

from collections.abc import Mapping
from functools import cache
from math import copysign
from typing import Any

from fastonnx._core.graph.index import Body, Operator, differing, same_weights, wiring_hash
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import abridged, quote
from fastonnx.analysis.comparing.attributes import (
    AttributeValue,
    attribute_values,
    defaults_of,
    with_dtypes,
)
from fastonnx.analysis.comparing.change_log import ChangeLog, aligned
from fastonnx.analysis.comparing.declarations import (
    annotations_of,
    declaration_text,
    declared_type,
    tensor_text,
)
from fastonnx.analysis.comparing.matching import Matching, Pairs, match
from fastonnx.analysis.comparing.sides import ComparedModel, Side, used_slots
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.ops.defaults import is_implied
from fastonnx.ops.definitions import schema_of

_FEW = 64  # if more than one node in this many differs, all nodes are paired anew
_LONGEST_STEP = 200  # of a scope, which each change inside it repeats

_Bodies = Mapping[Graph, Body]


class GraphComparison:
    """Compares bodies, and remembers which of their values correspond."""

    def __init__(self, log: ChangeLog, a: ComparedModel, b: ComparedModel) -> None:
        self.log, self.a, self.b = log, a, b
        self._values: dict[int, int] = {}
        self._compared: set[tuple[int, int]] = set()
        self._weight_twins: dict[int, int] = {}
        self._scopes: dict[Body, str] = {}
        self._defaults, self._moved = cache(defaults_of), cache(self._moved_defaults)

    def bodies(self, ours: Body, theirs: Body, scope: str, inputs: Pairs, outputs: Pairs) -> None:
        """Compare two scopes, given which of their inputs and outputs correspond."""
        a, b = self.a, self.b
        matching, border = self._match(ours, theirs, inputs, outputs)
        self._values |= matching.values
        self._scopes[ours] = scope
        a.explained |= set(a.inputs(ours)) - {x for x, _ in inputs}
        b.explained |= set(b.inputs(theirs)) - {y for _, y in inputs}
        for side, paired in (matching.a, matching.twins), (matching.b, matching.taken):
            for node in (node for place, node in enumerate(side.nodes) if place not in paired):
                side.model.explained.update(side.model.index.outputs(node))
                text = side.model.text(node)
                texts = (text, None) if side is matching.a else (None, text)
                self.log.note("node", _node_name(side.model.record(node)), scope, *texts)
        for i, j in sorted(matching.twins.items()):
            self._nodes(matching.a.nodes[i], matching.b.nodes[j], scope)
        if rewired := {x for x, y in border.items() if not self._same(x, y)}:
            self._readers_set_aside(rewired, matching.a, theirs, scope)
        for x, y in outputs:
            if not self._same(x, y):
                before, after = a.origin(x), b.origin(y)
                if before == after:
                    before, after = a.source(x), b.source(y)
                self.log.note("output", b.index.name(y), scope, before, after)
        self._unpaired_weights(matching.a, matching.b, scope)
        if isinstance(ours.record, Graph):
            before_notes = annotations_of(ours.record, lambda name: self._renamed(ours, name))
            place = scope if ours.parent is not None else f"{scope} graph".strip()
            self.log.mappings("metadata", place, before_notes, annotations_of(theirs.record))

    def _renamed(self, body: Body, name: str) -> str:
        """Return what the second model calls a value of the first."""
        value = self.a.index.find(body, name)
        twin = self._values.get(value) or self._weight_twins.get(value)
        return self.b.index.name(twin) if twin else name

    def _match(
        self, ours: Body, theirs: Body, inputs: Pairs, outputs: Pairs
    ) -> tuple[Matching, dict[int, int]]:
        """Pair the nodes. If most are unchanged, pair only the rest, and return their border."""
        a, b = self.a.index, self.b.index
        rest, other_rest, border = differing(a, ours, b, theirs, self._alike)
        if max(len(rest), len(other_rest)) * _FEW <= ours.size:
            sides = Side(self.a, ours, rest), Side(self.b, theirs, other_rest)
            names = dict.fromkeys(name for side in sides for name in side.set_aside())
            given = [(a.find(ours, name), b.find(theirs, name)) for name in names]
            equal = same_weights(a, b, border)
            border = {x: y for x, y in border.items() if x not in equal}
            ends = [pair for pair in border.items() if a.weight(pair[0]) is None]
            matching = match(*sides, [*inputs, *given], [*outputs, *ends])
            # Equal names mislead if the two are wired alike, and only names have changed places.
            numbered = [{pair[end]: i for i, pair in enumerate(inputs)} for end in (0, 1)]
            if not matching.miswired() or (
                wiring_hash(a, ours, numbered[0]) != wiring_hash(b, theirs, numbered[1])
            ):
                self.a.compared.update(equal)
                self.b.compared.update(equal.values())
                return matching, border
        sides = Side(self.a, ours, a.order(ours)), Side(self.b, theirs, b.order(theirs))
        return match(*sides, inputs, outputs), {}

    def _alike(self, ours: Operator, theirs: Operator) -> bool:
        return self.a.number(ours) == self.b.number(theirs) and not self._moved(ours, theirs)

    def _readers_set_aside(self, values: set[int], side: Side, theirs: Body, scope: str) -> None:
        """Compare the nodes that are spelled the same, but read other values by those names."""
        a, b, seen = self.a.index, self.b.index, set(side.nodes)
        for node in a.order(side.body):
            if node not in seen and not values.isdisjoint(a.inputs(node)):
                twin = b.producer(b.find(theirs, a.name(a.outputs(node)[0])))
                if twin is not None:
                    self._nodes(node, twin, scope)

    def positional(self, ours: Body, theirs: Body, scope: str) -> None:
        """Compare subgraphs or functions, whose callers know no names."""
        a, b, ends = self.a, self.b, []
        for subject, xs, ys in (
            ("input", a.inputs(ours), b.inputs(theirs)),
            ("output", a.index.results(ours), b.index.results(theirs)),
        ):
            ends.append(list(zip(xs, ys, strict=False)))
            for at in range(len(ends[-1]), len(xs)):
                self.log.note(subject, a.index.name(xs[at]), scope, f"position {at}", None)
            for at in range(len(ends[-1]), len(ys)):
                self.log.note(subject, b.index.name(ys[at]), scope, None, f"position {at}")
        if isinstance(ours.record, Graph):
            self._declarations(ours.record, theirs.record, scope)
        self.bodies(ours, theirs, scope, *ends)

    def _declarations(self, a: Graph, b: Graph, scope: str) -> None:
        """Compare what two subgraphs declare. A runtime sizes a Loop's outputs by these types."""
        for subject, xs, ys in (
            ("input", a.required_inputs, b.required_inputs),
            ("output", a.outputs, b.outputs),
        ):
            for x, y in zip(xs, ys, strict=False):
                if declared_type(x) != declared_type(y):
                    self.log.note(subject, y.name, scope, declaration_text(x), declaration_text(y))

    def attributes(
        self,
        ours: Mapping[str, AttributeValue],
        theirs: Mapping[str, AttributeValue],
        scope: str,
        bodies: tuple[_Bodies, _Bodies],
    ) -> None:
        """Compare attributes by name. `bodies` has those of their graphs."""
        for name, a, b in aligned(ours, theirs):
            if a is None or b is None or a.form() != b.form():
                before, after = a and a.shown(), b and b.shown()
                if a and b and str(before) == str(after):
                    before, after = (
                        f"{before} as {'a reference to ' * bool(x.reference)}{x.type.name}"
                        for x in (a, b)
                    )
                self.log.note("attribute", name, scope, before, after)
                continue
            step = abridged(name, _LONGEST_STEP)
            for position, (x, y) in enumerate(zip(a.entries, b.entries, strict=True)):
                if isinstance(x, Graph | Tensor | SparseTensor):
                    entry = f"{step}[{position}]" if isinstance(a.value, tuple) else step
                    if isinstance(x, Graph):
                        self.positional(bodies[0][x], bodies[1][y], f"{scope} > {entry}")
                    else:
                        self.log.tensors("attribute", entry, scope, x, y)
                elif not self._equal(x, y):
                    self.log.note("attribute", name, scope, a.shown(), b.shown())
                    break

    def _equal(self, x: Any, y: Any) -> bool:
        if isinstance(x, Tensor | SparseTensor):
            return self.log.distance(x, y).close
        if isinstance(x, float) and isinstance(y, float):  # NaN equals NaN, and 0.0 is not -0.0
            return (x == y and copysign(1, x) == copysign(1, y)) or (x != x and y != y)
        return bool(x == y)

    def _nodes(self, node: int, twin: int, scope: str) -> None:
        a, b = self.a, self.b
        inputs, other_inputs = used_slots(a.index.inputs(node)), used_slots(b.index.inputs(twin))
        wires = [self._same(x, y) for x, y in zip(inputs, other_inputs, strict=False)]
        ours, theirs = a.record(node), b.record(twin)
        operators = a.index.operator(node), b.index.operator(twin)
        same_operator = a.number(operators[0]) == b.number(operators[1])
        same_slots = len(inputs) == len(other_inputs) and _made(a, node) == _made(b, twin)
        name = _node_name(theirs)
        if not (same_operator and same_slots and all(wires)):
            before, after = a.text(node), b.text(twin)
            if before == after and not all(wires):  # the same names stand for other values
                slot = wires.index(False)
                before += f", with {a.source(inputs[slot])}"
                after += f", with {b.source(other_inputs[slot])}"
            self.log.note("node", name, scope, before, after)
        if not same_operator:
            return
        inside = f"{scope} > {quote(name)}" if scope else quote(name)
        if ours.attributes or theirs.attributes or self._moved(*operators):
            held = _held(a, node), _held(b, twin)
            self.attributes(*self._in_force(node, twin), inside, held)
        if _devices(ours) != _devices(theirs):
            before, after = (str(list(each.device_configurations)) for each in (ours, theirs))
            self.log.note("metadata", "device_configurations", inside, before, after)

    def _moved_defaults(self, ours: Operator, theirs: Operator) -> list[str]:
        """Name the attributes whose default depends on the opset. A function lists its own."""
        if ours.callee or theirs.callee:
            return []
        a, b = self._defaults(ours), self._defaults(theirs)
        return [name for name in a if name in b and a[name] != b[name]]

    def _in_force(
        self, node: int, twin: int
    ) -> tuple[dict[str, AttributeValue], dict[str, AttributeValue]]:
        """Return two nodes' attributes, without those that one states at the other's default."""
        a, b = self.a, self.b
        ours, theirs = (
            attribute_values(a.record(node).attributes),
            attribute_values(b.record(twin).attributes),
        )
        operator, other_operator = a.index.operator(node), b.index.operator(twin)
        for name in self._moved(operator, other_operator):
            ours.setdefault(name, self._defaults(operator)[name])
            theirs.setdefault(name, self._defaults(other_operator)[name])
        for name in ours.keys() ^ theirs.keys():
            stated, own, other = (ours, (a, node), (b, twin))
            if name in theirs:
                stated, own, other = theirs, other, own
            # The other's opset may not have the attribute yet, or any more.
            for model, number in other, own:
                verdict = self._is_default(model, number, name, stated[name])
                if verdict is not None:
                    if verdict:
                        del stated[name]
                    break
        return with_dtypes(operator, ours), with_dtypes(other_operator, theirs)

    def _is_default(
        self, model: ComparedModel, node: int, name: str, given: AttributeValue
    ) -> bool | None:
        """Return whether a value is an attribute's default; None if the operator lacks it."""
        operator = model.index.operator(node)
        if (default := self._defaults(operator).get(name)) is not None:
            return default.form() == given.form() and all(
                map(self._equal, default.entries, given.entries)
            )
        schema = schema_of(operator)
        if schema is None or name not in schema.attributes:
            return False if operator.callee else None

        def shape_of(slot: int) -> tuple[int, ...] | None:
            inputs = model.index.inputs(node)
            weight = model.weight(inputs[slot]) if slot < len(inputs) else None
            return None if weight is None else weight.shape

        fits = given.type is schema.attributes[name].type and given.value is not None
        return fits and is_implied(schema, name, given.entries, shape_of)

    def _same(self, x: int, y: int) -> bool:
        """Return whether two values mean the same, or differ in a way that is listed elsewhere."""
        a, b = self.a, self.b
        if self._values.get(x) == y or self._weights(x, y):
            return True
        if not (a.index.is_defined(x) and b.index.is_defined(y)):  # or omitted
            neither = a.index.is_defined(x) == b.index.is_defined(y)
            return neither and a.index.name(x) == b.index.name(y)
        return x in a.explained or y in b.explained

    def _weights(self, x: int, y: int) -> bool:
        """Compare two values if both are weights, and tell whether they are."""
        ours, theirs = self.a.weight(x), self.b.weight(y)
        if ours is None or theirs is None:
            return False
        if (x, y) not in self._compared:
            self._compared.add((x, y))
            if x not in self._weight_twins or self.a.index.name(x) == self.b.index.name(y):
                self._weight_twins[x] = y
            self.a.compared.add(x)
            self.b.compared.add(y)
            if not self.log.distance(ours, theirs).close:
                scope = self._scopes[self.a.index.owner(x)]
                self.log.tensors("weight", self.b.index.name(y), scope, ours, theirs)
        return True

    def _unpaired_weights(self, a: Side, b: Side, scope: str) -> None:
        """Compare by name the weights that no pair of nodes reads."""
        ours, theirs = (
            {
                s.model.index.name(v): s.model.weight(v)
                for v in s.weights
                if v not in s.model.compared
            }
            for s in (a, b)
        )
        for name, x, y in aligned(ours, theirs):
            value, other = self.a.index.find(a.body, name), self.b.index.find(b.body, name)
            own = self.a.index.owner(value) is a.body and self.b.index.owner(other) is b.body
            if not (own and self._weights(value, other)):
                self.log.note("weight", name, scope, x and tensor_text(x), y and tensor_text(y))


def _node_name(node: Node) -> str:
    return node.name or next(filter(None, node.outputs), "")


def _devices(node: Node) -> list[object]:
    """Return a node's device configurations, with each value's slot in place of its name."""
    if not node.device_configurations:
        return []
    slots = {name: f"output {slot}" for slot, name in enumerate(node.outputs)}
    slots |= {name: f"input {slot}" for slot, name in enumerate(node.inputs)}
    return [
        each.replace(
            sharding_specs=[
                spec.replace(tensor_name=slots.get(spec.tensor_name, spec.tensor_name))
                for spec in each.sharding_specs
            ]
        )
        for each in node.device_configurations
    ]


def _made(model: ComparedModel, node: int) -> list[bool]:
    return list(map(bool, used_slots(model.index.outputs(node))))


def _held(model: ComparedModel, node: int) -> _Bodies:
    return {body.record: body for body in model.index.subgraphs(node)}
