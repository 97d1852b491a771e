"""A model while it is simplified: what the passes may ask of it, and how they change it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from struct import pack
from typing import Any, cast

from fastonnx._core.graph.calls import Arguments
from fastonnx._core.graph.index import Body, Editor, Operator
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.elements import RANGES
from fastonnx._core.shapes.findings import RuleError
from fastonnx._core.shapes.walk import Fact
from fastonnx.analysis.facts import Facts, Rules
from fastonnx.editing.assembly import Assembly
from fastonnx.editing.splicing import splice
from fastonnx.model.model import Model
from fastonnx.model.types import Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.schemas import Schema, find_schema
from fastonnx.operators.versions import LATEST_OPSETS

_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")  # others may give their graphs any meaning
_MANY_USES = 16
_BASE_ROOM, _ROOM_PER_NODE = 100_000, 32


class Workbench:
    """An editor with the facts of its values.

    No edit changes what a value is in a valid run, so the facts that `survey` has found stay true
    until it is next called, and no edit costs an inference.

    Attributes:
        pinned: Values that annotations and sharding name, which therefore stay as they are.
        retired: Functions that nothing calls.
        generated: Folded values that derive from no weight.
        room: How many more nodes inlining may make. A few functions can stand for billions.
        digests: Of the pieces of weights that have been compared, by value and offset.
    """

    def __init__(self, model: Model, rules: Rules, max_constant_bytes: int) -> None:
        self.editor = editor = Editor(model)
        self.facts, self.max_constant_bytes = Facts(editor, rules=rules), max_constant_bytes
        self.retired: set[Body] = set()
        self.pinned: set[int] = set()
        self.generated: set[int] = set()
        self.room = _BASE_ROOM + _ROOM_PER_NODE * editor.node_count
        self.digests: dict[tuple[int, int], bytes | None] = {}
        self._known: list[Fact | None] = []
        self._schemas: dict[Operator, Schema | None] = {}
        self._attributes: dict[int, dict[str, Any] | None] = {}
        self._constants: dict[int, Tensor | None] = {}
        self._popular: set[int] = set()
        self._returned = {value for body in editor.bodies for value in editor.results(body)}
        self._undeclared: dict[int, None] = {}
        self._hints: dict[Body, dict[int, ValueInfo]] = {}
        self._swept = 0
        self.find_pinned()

    def survey(self) -> None:
        """Infer the model as it stands."""
        facts = self.facts
        facts.forget()
        try:
            for body in self.roots():
                facts.infer(body)
        except RuleError as error:
            raise error.__cause__ or error from None
        self._known = facts.swap(list(range(self.editor.value_count)))
        self._popular.clear()

    def splice(
        self, node: int, body: Body, given: Mapping[int, int], arguments: Arguments | None = None
    ) -> None:
        """Put a copy of a body in the place of a node. `find_pinned` must follow."""
        editor, known = self.editor, len(self.editor.bodies)
        self.forward(
            node, splice(editor, editor.body(node), editor, body, given, arguments=arguments)
        )
        for inner in editor.bodies[known:]:
            self._returned.update(editor.results(inner))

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

    def model(self, output_types: Mapping[int, Type]) -> Model:
        """Return the model as it stands, without the `value_info` that has been proved wrong."""
        editor = self.editor
        wrong = (value for value in self.facts.contradicted if not editor.is_input(value))
        undeclared = self._undeclared | dict.fromkeys(wrong)
        return Assembly(editor, types=undeclared, output_types=output_types).model()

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
        operator = self.editor.operator
        return filter(self.is_plain, [n for n in self.walk()[1] if operator(n).id in kinds])

    # Questions.

    def schema(self, operator: Operator) -> Schema | None:
        """Return an operator's schema, if that says what it means."""
        if operator not in self._schemas:
            is_known = operator.opset <= LATEST_OPSETS.get(operator.domain, 0)
            is_own = operator.callee is not None or operator.id in self.facts.custom
            found = find_schema(operator.domain, operator.op_type, operator.opset)
            self._schemas[operator] = found if is_known and not is_own else None
        return self._schemas[operator]

    def kind(self, node: int | None) -> str:
        """Return the operator of a node that `is_plain`, and else nothing."""
        return self.editor.operator(node).id if node is not None and self.is_plain(node) else ""

    def is_plain(self, node: int) -> bool:
        """Tell a node that fits a standard operator, and that may be changed."""
        editor = self.editor
        if editor.is_removed(node) or editor.is_output(node):
            return False
        if self.pinned and not self.pinned.isdisjoint(editor.outputs(node)):
            return False
        if node not in self._attributes:
            self._attributes[node] = self._checked_attributes(node)
        return self._attributes[node] is not None

    def attributes(self, node: int) -> dict[str, Any]:
        """Return the attributes of a node that `is_plain`, with the schema's defaults."""
        return self._attributes[node] or {}

    def _checked_attributes(self, node: int) -> dict[str, Any] | None:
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
                if not value and slots[min(at, len(slots) - 1)].option != "optional":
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

    def constant(self, value: int) -> Tensor | None:
        """Return the dense tensor that the model stores for a value."""
        if value not in self._constants:
            stored = self.editor.constant(value)
            is_whole = isinstance(stored, Tensor) and stored.segment is None
            node = self.editor.producer(value) if is_whole else None
            is_usable = is_whole and (node is None or self.is_plain(node))
            self._constants[value] = cast("Tensor", stored) if is_usable else None
        return self._constants[value]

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

    # Edits.

    def forward(self, node: int, values: Sequence[int]) -> bool:
        """Put other values in the place of a node's outputs. Tell whether anything has changed.

        An output of the body stays, as an Identity, if the other value cannot take its place.
        """
        editor = self.editor
        body = editor.body(node)
        pairs = [(old, new) for old, new in zip(editor.outputs(node), values, strict=False) if old]
        is_copy = self.kind(node) == "Identity" and editor.inputs(node)[0] == values[0]
        if is_copy and self._needs_copy(*pairs[0]):
            return self.replace_reads(*pairs[0])
        editor.remove_node(node)
        for old, new in pairs:
            if self._needs_copy(old, new):
                self.replace_reads(old, new)
                editor.add_node(body, Node("Identity", [""], [editor.name(old)]), [new])
            else:
                self._pass_hint_on(old, new)
                editor.replace_uses(old, new)
                if old in self._returned:
                    self._returned.add(new)
        return True

    def replace_reads(self, old: int, new: int) -> bool:
        """Have the nodes that read one value read another. Tell whether there were any."""
        editor = self.editor
        reads = [use for use in editor.uses(old) if not editor.is_output(use[0])]
        for node, position in reads:
            editor.set_input(node, position, new)
        return bool(reads)

    def _pass_hint_on(self, old: int, new: int) -> None:
        """Behind an unknown operator, a declaration may be all that says what a value is."""
        editor, body = self.editor, self.editor.owner(old)
        is_own = editor.owner(new) is body and editor.producer(new) is not None
        if not is_own or new >= len(self._known) or self.shape(new) is not None:
            return
        if body not in self._hints:
            self._hints[body] = {editor.find(body, i.name): i for i in body.record.value_info}
        hints = self._hints[body]
        if old in hints and new not in hints and new not in editor.declared:
            editor.declared[new] = hints[new] = hints[old]

    def _needs_copy(self, old: int, new: int) -> bool:
        editor = self.editor
        return old in self._returned and (
            new in self._returned
            or new in self.pinned
            or editor.producer(new) is None
            or editor.owner(new) is not editor.owner(old)
        )

    def rewrite(
        self, node: int, op_type: str, inputs: Sequence[int], attributes: dict[str, Any]
    ) -> None:
        """Have a node compute its outputs in another way. It keeps its name and metadata."""
        editor = self.editor
        names = editor.names(inputs)
        record = editor.record(node).replace(op_type=op_type, inputs=names, attributes=attributes)
        editor.add_node(editor.body(node), record, inputs, node)

    def fix(self, node: int, tensors: Sequence[Tensor]) -> None:
        """Put constants in the place of a node."""
        editor = self.editor
        body, outputs = editor.body(node), editor.outputs(node)
        editor.remove_node(node)
        for value, tensor in zip(outputs, tensors, strict=True):
            if editor.is_read(value):
                self._undeclared[value] = None
                self._store(body, editor.name(value), tensor, value in self._returned)

    def add_integers(self, node: int, role: str, entries: Sequence[int]) -> int:
        """Return a new list of sizes or axes, for a node to read."""
        editor = self.editor
        name = editor.fresh(f"{editor.name(editor.outputs(node)[0])}_{role}")
        data = pack(f"<{len(entries)}q", *entries)
        tensor = Tensor.from_bytes(data, DataType.INT64, (len(entries),), name)
        return self._store(editor.body(node), name, tensor, is_returned=False)

    def _store(self, body: Body, name: str, tensor: Tensor, is_returned: bool) -> int:
        editor = self.editor
        # Before opset 9 a Constant holds only floats.
        if body.is_function or (is_returned and body.opsets.get("", 0) >= 9):
            node = editor.add_node(body, Node("Constant", [], [name], {"value": tensor}))
            value = editor.outputs(node)[0]
        else:
            value = editor.add_weight(body, name, tensor)
        self._constants[value] = tensor
        if value < len(self._known):
            self._known[value] = None
        return value

    def sweep(self) -> None:
        """Remove what edits have left without a reader."""
        released = self.editor.released
        while self._swept < len(released):
            self._swept += 1
            self.drop_if_unread(released[self._swept - 1])

    def drop_if_unread(self, value: int) -> bool:
        """Remove a weight, or the node that makes a value, if nothing needs it."""
        editor = self.editor
        if editor.is_read(value) or value in self.pinned:
            return False
        if (node := editor.producer(value)) is not None:
            outputs = editor.outputs(node)
            if any(map(editor.is_read, outputs)) or not self.pinned.isdisjoint(outputs):
                return False
            editor.remove_node(node)
        elif editor.weight(value) is not None and not editor.is_overridable(value):
            editor.remove_weight(value)
            if editor.is_input(value):
                editor.remove_input(value)
        else:
            return False
        self._constants.pop(value, None)
        return True


def has_graph_defaults(function: Body) -> bool:
    """Tell a function with a graph as an attribute's default, which may read any of its values."""
    defaults = function.record.attribute_defaults.values()
    return any(attribute.type.name.startswith("GRAPH") for attribute in defaults)
