"""A node on its way to another version of its operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isnan
from typing import Any

from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx.ops.defaults import is_implied
from fastonnx.ops.elements import fitted
from fastonnx.ops.view import NotConstant, Operands
from fastonnx.rewriting.opsets.steps import Route
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.values import Value
from fastonnx.rewriting.writer import FLOAT, Declined, Term, TermNode, require


class MovingNode:
    """Steps read its operands as `n.axes`, and edit them in `stated`. Only `arrive` changes it.

    Attributes:
        source: The node as it stands in the model.
        stated: The operands that the node states, by name, as the steps so far have left them.
        output_count: How many of its outputs stay.
    """

    def __init__(self, rewriter: Rewriter, node: int) -> None:
        self.source = source = TermNode(rewriter, node)
        self.rewriter, self.id, self.writer = rewriter, node, source.writer
        self.operator, self.places = source.operator, source.places
        self.inputs, self.results = source.inputs, source.results
        self._at_first = source.operands
        self.stated, self.output_count = dict(self._at_first), len(self.results)
        self._afterwards: list[tuple[int, Callable[[Term], Term]]] = []

    def __getattr__(self, name: str) -> Any:
        operand = self.stated.get(name, self.places.defaults.get(name))
        if isinstance(operand, Value) and name in self.places.settings:
            return self.places.as_setting(name, self.numbers(name))
        return operand

    @property
    def first(self) -> Term:
        """Its first input."""
        operand: Term | list[Term] = self.stated[self.places.signature.inputs[0][2]]
        return operand[0] if isinstance(operand, list) else operand

    def known(self, name: str) -> Sequence[Any] | None:
        """Return the elements of an operand, none if it is absent, or None if they are unknown."""
        operand = self.stated.get(name, ())
        if isinstance(operand, Value):
            return () if operand.shape == (0,) else self.source.elements(operand)
        return operand if isinstance(operand, list | tuple) else [operand]

    def numbers(self, name: str) -> Sequence[Any]:
        """Return the elements of an operand, which must be known."""
        if (elements := self.known(name)) is None:
            raise NotConstant(name)
        return elements

    def set(self, **operands: Any) -> None:
        """Give operands other values."""
        self.stated.update(operands)

    def drop(self, *names: str) -> None:
        """Leave operands out."""
        for name in names:
            self.stated.pop(name, None)

    def then(self, change: Callable[[Term], Term], output: int = 0) -> None:
        """Have an output pass through more nodes, before those that earlier steps have added."""
        self._afterwards.insert(0, (output, change))

    def arrive(self, route: Route, target: Operands) -> None:
        """Write the node as the target has it, unless it stands so already."""
        self._settle_defaults(target)
        inputs, attributes = target.place((), self.stated)
        self._require_fit(target, inputs, attributes)
        is_same = route.operator == self.operator and self.stated == self._at_first
        is_same &= len(self.inputs) <= len(target.signature.inputs) or target.variadic is not None
        if self._afterwards or self.output_count < len(self.results):
            self._replace(route.operator)
        elif not (is_same and attributes.keys() == self.rewriter.editor.attributes(self.id).keys()):
            self.source.rewrite(route.operator, **self.stated)

    def _settle_defaults(self, target: Operands) -> None:
        """State each default that the target has otherwise, and drop what it has no place for."""
        defaults, schema = self.places.defaults, self.places.signature.schema
        for name in defaults.keys() & target.attribute_names.keys():
            if target.defaults.get(name) != defaults[name]:
                self.stated.setdefault(name, defaults[name])
        for name in self.stated.keys() - target.positions.keys() - target.attribute_names.keys():
            setting = getattr(self, name)
            entries = setting if isinstance(setting, tuple) else (setting,)
            is_default = setting == defaults.get(name) or name == "consumed_inputs"
            if not (is_default or (schema and is_implied(schema, name, entries, lambda _: None))):
                shown = f" of {setting!r}" if isinstance(setting, int | float | str) else ""
                raise Declined(f"opset {self.writer.opset} has no place for its {name}{shown}")
            del self.stated[name]

    def _require_fit(self, target: Operands, inputs: list[Any], attributes: dict[str, Any]) -> None:
        schema, opset = target.signature.schema, f"opset {self.writer.opset}"
        assert schema is not None
        for position, slot in enumerate(schema.inputs):
            is_given = position < len(inputs) and inputs[position] is not None
            require(is_given or slot.option != "single", f"{opset} needs its input {slot.name}")
        count = max(len(inputs), len(self.inputs))  # a Loop names even those that it leaves out
        require(count >= schema.input_range[0], f"{opset} needs more inputs")
        while self.output_count > schema.output_range[1]:
            self.output_count -= 1
            is_given = self.source.gives(self.output_count)
            require(not is_given, f"{opset} has no place for its output {self.output_count}")
        for name, rule in schema.attributes.items():
            require(name in attributes or not rule.required, f"{opset} needs its {name}")
            if rule.type is AttributeType.FLOAT and isinstance(attributes.get(name), Value):
                numbers = self.source.elements(attributes[name]) or ()
                fits = all(isnan(x) or fitted(float(x), FLOAT) == x for x in numbers)
                require(fits, f"{opset} would round its {name} to float32")

    def _replace(self, operator: str) -> None:
        rewriter, editor = self.rewriter, self.rewriter.editor
        record, old = editor.record(self.id), editor.outputs(self.id)
        made = self.source.add_multi_out(self.output_count, operator, **self.stated)
        node = editor.producer(made[0].id) or 0
        rewriter.rewrite(node, editor.inputs(node), name=record.name, metadata=record.metadata)
        results = [Term(self.writer, value.id) for value in made]
        for position, change in self._afterwards:
            if self.source.gives(position):
                results[position] = change(results[position])
        pairs = [(value, new.id) for value, new in zip(old, results, strict=False) if value]
        rewriter.replace_values([self.id], pairs, self.source.first_new)
