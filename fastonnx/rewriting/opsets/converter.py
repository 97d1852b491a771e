"""Takes each node of a model along its route to other opsets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fastonnx._core.graph.bodies import label, node_path
from fastonnx._core.graph.index import Body, Operator
from fastonnx._core.shapes.inferrer import Fact
from fastonnx._faults import Fault
from fastonnx._text import plural, printable, quote
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import ir_version_for_opsets
from fastonnx.model.model import Model, imports_of
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.schemas import Schema, Slot, slot_at
from fastonnx.ops.view import Operands
from fastonnx.rewriting.opsets.moving import MovingNode
from fastonnx.rewriting.opsets.steps import Route, route
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.writer import Declined, declining, require

_NEEDS_LOWERING = Fault(
    Code.OPSET_MISMATCH,
    "{which} has {count} that cannot be moved to {opsets}:{lines}",
    "bring both models to one opset first, with `fastonnx convert --opset N`",
)


_RANKED_RESHAPE = 14  # from here on, onnx infers its rank from the length of its shape
_Types = tuple[frozenset[str] | None, ...]  # None stands for a value that is left out


class Obstacle(NamedTuple):
    """A node that cannot be converted, and a clause that says why."""

    node: int
    reason: str


class Converter:
    """Converts a model's nodes to some versions of their domains, by steps alone."""

    def __init__(self, rewriter: Rewriter, opsets: Mapping[str, int]) -> None:
        self.rewriter, self.editor, self.opsets = rewriter, rewriter.editor, opsets
        self._routes: dict[Operator, Route] = {}
        self._fitting: set[object] = set()  # forms of node that stay as they are
        self._fitting_types: set[object] = set()
        self._types_in_calls: dict[int, frozenset[str]] = {}

    def run(self) -> list[Obstacle]:
        """Convert all nodes that can be, and return the others."""
        rewriter, editor, obstacles = self.rewriter, self.editor, []
        bodies = [body for body in editor.bodies if self._is_kept(body)]
        nodes = [node for body in bodies for node in editor.order_on_demand(body)]
        if not all(map(self.can_stay, nodes)):
            rewriter.refresh_shapes()  # before any node is at another opset
            for instance in rewriter.facts.instances():
                for value, fact in instance.facts.items():
                    known = self._types_in_calls.get(value, frozenset())
                    self._types_in_calls[value] = known | _types_of(fact)
        self._declare_ranks(nodes)
        for domain, version in self.opsets.items():
            rewriter.set_opset(domain, version)
        for node in nodes:
            try:
                self.convert(node)
            except Declined as reason:
                if editor.is_removed(node):  # steps have replaced it, and a new node fails
                    producers = map(editor.producer, filter(None, editor.outputs(node)))
                    node = next((new for new in producers if new is not None), node)
                obstacles.append(Obstacle(node, str(reason)))
        rewriter.sweep()
        return [obstacle for obstacle in obstacles if not editor.is_removed(obstacle.node)]

    def can_stay(self, node: int) -> bool:
        """Return whether a node's operator alone shows that it can stay as it is."""
        try:
            return self._route(self.editor.operator(node)).changes_nothing
        except Declined:
            return False

    def convert(self, node: int) -> None:
        """Convert a node, and then those that this adds, or raise `Declined`."""
        if not self.editor.is_removed(node):
            self.convert_all(self.move(node))

    def convert_all(self, nodes: Iterable[int]) -> None:
        """Convert the nodes that have been written in the place of another."""
        for node in nodes:
            try:
                self.convert(node)
            except Declined as reason:
                operator = printable(self.editor.operator(node).id)
                raise Declined(f"it needs {operator}, but {reason}") from None

    def move(self, node: int) -> range:
        """Take a node along its route, and return the new nodes. If that fails, it is unchanged."""
        editor = self.editor
        operator = editor.operator(node)
        way = self._route(operator)
        if way.changes_nothing or way.target is None:
            return range(0)
        types = self._types(editor.inputs(node)), self._types(editor.outputs(node))
        attributes = tuple(editor.attributes(node))
        if (form := (operator, attributes, types)) in self._fitting:
            return range(0)
        is_readable = self.rewriter.attributes(node) is not None
        if not is_readable:
            self._require_no_step(node, way, way.target)
        if not way.takes_all_types and (operator, types) not in self._fitting_types:
            self._require_types(node, way.target, *types)
            self._fitting_types.add((operator, types))
        if not is_readable:
            return range(0)
        first_node, first_value = editor.node_count, editor.value_count
        try:
            with declining():
                moving = MovingNode(self.rewriter, node)
                for step in way.steps:
                    step(moving, moving.writer)
                moving.arrive(way, way.target)
        finally:
            if editor.value_count > first_value:  # what a step has added and not used is dropped
                editor.released.extend(range(first_value, editor.value_count))
                self.rewriter.sweep()
        if not editor.is_removed(node) and not way.has_steps_for(attributes):
            self._fitting.add(form)
        return range(first_node, editor.node_count)

    def describe(self, obstacles: Sequence[Obstacle]) -> str:
        """Return a line for each obstacle, each after a line end."""
        return "".join(
            f"\n  {label(self.editor, node)} at {node_path(self.editor, node)}: {reason}"
            for node, reason in obstacles
        )

    def _declare_ranks(self, nodes: Sequence[int]) -> None:
        """onnx loses the rank after an older Reshape, and then fails on a Resize or a Scan."""
        editor, rewriter = self.editor, self.rewriter
        if self.opsets.get("", _RANKED_RESHAPE) >= _RANKED_RESHAPE:
            return
        kinds = [editor.operator(node) for node in nodes]
        if not any(kind.id in ("Resize", "Scan") for kind in kinds):
            return
        declared = {info.name for body in editor.bodies for info in body.record.value_info}
        for node, kind in zip(nodes, kinds, strict=True):
            is_ranked = kind.id == "Reshape" and kind.opset >= _RANKED_RESHAPE
            if not is_ranked or rewriter.attributes(node) is None:
                continue
            (value,), body = editor.outputs(node), editor.body(node)
            name, shape, dtype = editor.name(value), rewriter.shape(value), rewriter.dtype(value)
            is_declared = rewriter.is_returned(value) or name in declared
            is_computed = rewriter.constant(editor.inputs(node)[1]) is None
            if is_computed and shape and dtype and not (is_declared or body.is_function):
                editor.declared[value] = ValueInfo(name, TensorType(dtype, [None] * len(shape)))

    def _is_kept(self, body: Body) -> bool:
        while body.control_flow_node >= 0 and body.parent is not None:
            if self.editor.is_removed(body.control_flow_node):
                return False
            body = body.parent
        return body not in self.rewriter.unused_functions

    def _route(self, operator: Operator) -> Route:
        if operator not in self._routes:
            old = operator.opset
            new = self.opsets.get(operator.domain, old) if old and not operator.callee else old
            self._routes[operator] = route(operator.domain, operator.op_type, old, new)
        return self._routes[operator]

    def _require_no_step(self, node: int, way: Route, target: Operands) -> None:
        """A node whose attributes a call supplies can stay, if their values cannot matter."""
        editor = self.editor
        source, schema = self.rewriter.operands(editor.operator(node)), target.signature.schema
        if not editor.has_references(node):
            odd = source and source.signature.odd_switch(editor.attributes(node))
            require(
                not odd, f"its {odd} is neither 0 nor 1, and runtimes differ on what that means"
            )
            raise Declined("it does not fit its operator's schema")
        rules = source.signature.attributes if source else {}
        require(
            not way.has_steps_for(editor.attributes(node))
            and schema
            and schema.input_range[0] <= len(editor.inputs(node)) <= schema.input_range[1]
            and len(editor.outputs(node)) <= schema.output_range[1]
            and all(schema.attributes.get(a) == rules.get(a) for a in editor.attributes(node)),
            "its attributes depend on the call",
        )

    def _types(self, values: list[int]) -> _Types:
        """Return the types that each value may have. In a function, each call gives it one."""
        in_calls, fact = self._types_in_calls, self.rewriter.types.fact
        return tuple([(in_calls.get(v) or _types_of(fact(v))) if v else None for v in values])

    def _require_types(self, node: int, target: Operands, *types: _Types) -> None:
        """A type that nothing tells passes. If it is wrong, a runtime will not load the model."""
        schema: Schema = target.signature.schema  # type: ignore[assignment]
        source = self.rewriter.operands(self.editor.operator(node))
        opset = f"opset {self.opsets[schema.domain]}"
        slots: list[Slot | None] = []
        for at in range(len(types[0])):
            name = slot_at(source.signature.schema.inputs, at).name  # type: ignore[union-attr]
            position = target.positions.get(name)
            slots.append(None if position is None else schema.inputs[position])
        slots += [slot_at(schema.outputs, at) for at in range(len(types[1]))]
        slots[len(types[0]) + schema.output_range[1] :] = []
        tied: dict[str, frozenset[str]] = {}
        for slot, names in zip(slots, types[0] + types[1], strict=False):
            if slot and names and slot.name != "mask":
                for name in sorted(names.difference(schema.allowed(slot.type))):
                    raise Declined(f"{opset} takes no {name} as its {slot.name}")
                is_tied = slot.homogeneous and tied.setdefault(slot.type, names) != names
                require(not is_tied, f"{opset} needs its {slot.name} in the type of another input")


def _types_of(fact: Fact | None) -> frozenset[str]:
    name = fact and fact.type_name()
    return frozenset([name] if name else ())


def at_opsets(model: Model, opsets: Mapping[str, int], which: str) -> Model:
    """Return a model and its functions at these versions of the domains that they import."""
    imports = imports_of(model)
    wanted = {d: v for d, v in opsets.items() if any(own.get(d, v) != v for own in imports)}
    if not wanted:
        return model
    converter = Converter(Rewriter(model, runtime_operators=True), wanted)
    if obstacles := converter.run():
        raise _NEEDS_LOWERING.error(
            which=which,
            count=plural(len(obstacles), "node"),
            opsets=", ".join(f"opset {v} of {quote(d or 'ai.onnx')}" for d, v in wanted.items()),
            lines=converter.describe(obstacles),
        )
    converter.rewriter.need(ir_version_for_opsets(wanted))
    return converter.rewriter.model()
