"""What the passes may ask of a model while it is simplified."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fastonnx._core.graph.index import Body, Editor, NodeFilter, Operator
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Rules
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.ops.elements import RANGES
from fastonnx.ops.schemas import Schema, find_schema, slot_at
from fastonnx.ops.versions import LATEST_OPSETS
from fastonnx.rewriting.naming import identity_takes

_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")  # others may give their graphs any meaning
_MANY_USES = 16


class ModelView(NodeFilter):
    """An editor with the facts of its values.

    No edit changes what a value is in a valid run, so the facts that `survey` has found stay true
    until it is next called, and no edit costs an inference.

    Attributes:
        retired: Functions that nothing calls.
    """

    def __init__(self, editor: Editor, dims: Dims | None, rules: Rules) -> None:
        super().__init__(editor)
        self.facts = ProvedFacts(editor, dims, rules=rules)
        self.retired: set[Body] = set()
        self._known: list[Fact | None] = []
        self._schemas: dict[Operator, Schema | None] = {}
        self._popular: set[int] = set()
        self._returned = {value for body in editor.bodies for value in editor.results(body)}
        self.find_pinned()

    def survey(self) -> None:
        """Infer the model as it stands."""
        facts = self.facts
        facts.forget()
        for body in self.roots():
            facts.infer(body)
        self._known = facts.swap(list(range(self.editor.value_count)))
        self._popular.clear()

    def find_pinned(self) -> None:
        """Bring `pinned` up to date."""
        editor = self.editor
        for body in editor.bodies:
            if body.holder >= 0 and editor.is_removed(body.holder):
                continue
            names = []
            for note in () if body.is_function else body.record.quantization_annotations:
                names += [note.tensor_name, *note.parameters.values()]
            self.pinned.update(editor.find(body, name) for name in names)
            for node in editor.nodes(body) if editor.root.configurations else ():
                if editor.record(node).device_configurations:
                    self.pinned.update(editor.inputs(node), editor.outputs(node))
        self.pinned.discard(0)

    # Walking.

    def roots(self) -> list[Body]:
        """Return the main graph, and the functions that may be changed."""
        functions = self.editor.functions.values()
        own = (f for f in functions if f not in self.retired and not has_graph_defaults(f))
        return [self.editor.main, *own]

    def walk(self, roots: Sequence[Body] | None = None) -> tuple[list[Body], list[int]]:
        """Return the bodies, and their nodes in running order, with a holder after its graphs."""
        editor = self.editor
        bodies: list[Body] = []
        nodes: list[int] = []
        pending: list[Body | list[int]] = [*reversed(self.roots() if roots is None else roots)]
        while pending:
            entry = pending.pop()
            if isinstance(entry, list):
                nodes += entry
                continue
            bodies.append(entry)
            order = editor.order_on_demand(entry)
            holders = {n for n in editor.holders(order) if self.kind(n) in _CONTROL_FLOW}
            end = len(order)
            for at in reversed(range(end if holders else 0)):
                if order[at] in holders:
                    pending += [order[at:end], *reversed(editor.subgraphs(order[at]))]
                    end = at
            pending.append(order[:end])
        return bodies, nodes

    def nodes(self, kinds: Collection[str]) -> Iterator[int]:
        """Give the well-formed nodes of some standard operators, unless they have gone since."""
        return filter(self.is_plain, self.of_kinds(self.walk()[1], kinds))

    # Questions.

    def schema(self, operator: Operator) -> Schema | None:
        """Return an operator's schema, if that says what it means."""
        if operator not in self._schemas:
            is_known = operator.opset <= LATEST_OPSETS.get(operator.domain, 0)
            is_own = operator.callee is not None or operator.id in self.facts.custom
            found = find_schema(operator.domain, operator.op_type, operator.opset)
            self._schemas[operator] = found if is_known and not is_own else None
        return self._schemas[operator]

    def checked_attributes(self, node: int) -> dict[str, Any] | None:
        """Return a node's attributes with the defaults, or None if it does not fit its schema."""
        editor = self.editor
        schema = self.schema(editor.operator(node))
        if schema is None or editor.has_references(node):
            return None
        for values, (least, most), slots in (
            (editor.inputs(node), schema.input_range, schema.inputs),
            (editor.outputs(node), schema.output_range, schema.outputs),
        ):
            if not least <= len(values) <= most:
                return None
            for at, value in enumerate(values) if 0 in values else ():
                if not value and slot_at(slots, at).option != "optional":
                    return None
        rules, found = schema.attributes, {}
        for name, attribute in editor.attributes(node).items():
            if name not in rules or attribute.type != rules[name].type or attribute.value is None:
                return None
            found[name] = attribute.value
        for name, rule in rules.items():
            if rule.required and name not in found:
                return None
            if rule.default is not None:
                found.setdefault(name, rule.default)
        return found

    def version(self, node: int) -> int:
        """Return the opset in force at a node."""
        return self.editor.operator(node).opset

    def fact(self, value: int) -> Fact:
        """Return what is proved of a value. What rests on a hint is not."""
        known = self._known[value] if value < len(self._known) else None
        if known is None and (tensor := self.constant(value)) is not None:
            self._known += [None] * (value + 1 - len(self._known))
            known = self._known[value] = self.facts.constant(tensor)
        return self.facts.unknown if known is None or known.hinted else known

    def can_copy(self, value: int) -> bool:
        """Tell whether an Identity can give an output of a body, at that body's opset."""
        editor, body = self.editor, self.editor.owner(value)
        fact = self._known[value] if value < len(self._known) else None
        if not (fact and fact.kind):
            infos = (body.outputs.get(node) for node, _ in editor.uses(value))
            fact = next(map(self.facts.stated, filter(None, infos)), None)
        opset = body.opsets.get("", 0)
        return bool(opset and fact and fact.kind and identity_takes(fact, opset))

    def holders_of_sizes(self) -> set[int | None]:
        """Return the nodes that give small integer tensors with some known elements."""
        producer = self.editor.producer
        known = enumerate(self._known)
        return {producer(v) for v, f in known if f and f.has_contents and f.dtype in RANGES}

    def shape(self, value: int) -> tuple[Any, ...] | None:
        """Return the sizes of a tensor, if its rank is proved."""
        fact = self.fact(value)
        return fact.shape if fact.kind == "tensor" else None

    def dtype(self, value: int) -> int:
        """Return the element type of a tensor, or 0 if that is not proved."""
        fact = self.fact(value)
        return fact.dtype if fact.kind == "tensor" else 0

    def integers(self, value: int) -> tuple[int, ...] | None:
        """Return the elements of a small tensor, if they are the same integers in every run."""
        found = self.fact(value).contents() if self.dtype(value) else None
        return found if found is not None and all(type(x) is int for x in found) else None

    def is_returned(self, value: int) -> bool:
        """Tell whether a value is an output of a graph or function."""
        return value in self._returned

    def has_one_reader(self, value: int) -> bool:
        """Tell whether a value would go with the one node that reads it."""
        if value in self._popular or value in self.pinned:
            return False
        uses = self.editor.uses(value)
        if len(uses) > _MANY_USES and uses[0][0] != uses[-1][0]:
            self._popular.add(value)
        return bool(uses) and uses[0][0] == uses[-1][0]

    def is_visible(self, value: int, body: Body | None) -> bool:
        """Tell whether a value is defined in a body, or in one around it."""
        owner = self.editor.owner(value)
        while body is not None and body is not owner:
            body = body.parent
        return body is owner and self.editor.is_defined(value)


def has_graph_defaults(function: Body) -> bool:
    """Tell a function with a graph as an attribute's default, which may read any of its values."""
    defaults = function.record.attribute_defaults.values()
    return any(attribute.type.name.startswith("GRAPH") for attribute in defaults)
