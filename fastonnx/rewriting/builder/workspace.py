"""What all the builders of one model have in common, beside the rewriter that holds the model."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from fastonnx._core.graph.index import Body
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.analysis.shapes.facts import Facts, Rules
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS
from fastonnx.model.devices import DeviceConfiguration
from fastonnx.model.function import Function
from fastonnx.model.model import Model
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.builder.signatures import OperatorTyping
from fastonnx.rewriting.rewriter import Rewriter


class Workspace:
    """The builders' notes on a model under construction.

    Attributes:
        real: The type of floating-point data that nothing else gives a type.
        attribute_types: Those of each function that was started here, by its domain and name.
        freed: The names of the model's outputs that were removed, which new ones may take.
        copies: The name here of each function that was copied from another model.
        symbols: Those that the models joined here declare, once one has been included.
    """

    def __init__(self, rewriter: Rewriter, real: DataType = DataType.FLOAT) -> None:
        self.rewriter, self.editor, self.real = rewriter, rewriter.editor, real
        self.attribute_types: dict[tuple[str, str], dict[str, AttributeType]] = {}
        self.freed: set[str] = set()
        self.copies: dict[tuple[Any, Any], str] = {}
        self.symbols: set[str] | None = None
        self.configurations: dict[str, DeviceConfiguration] = {}
        self._is_new = False
        self._signatures: dict[int, dict[str, dict[str, OperatorTyping]]] = {}
        self._outputs: dict[Body, dict[str, list[int]]] = {}

    @classmethod
    def editing(cls, model: Model, rules: Rules = None) -> Self:
        """Start from a model. Its types keep the model's own symbols, since users see them."""
        rewriter = Rewriter(model, partial(Facts, rules=rules))
        if rules is not None:
            rewriter.facts.fact(0)  # so that wrong rules are refused at once
        return cls(rewriter)

    @classmethod
    def building(cls, empty: Model, real: DataType, ir_version: int) -> Self:
        """Start a new model, whose IR version rises from this one as needed."""
        work = cls(Rewriter(empty, Facts), real)
        work.rewriter.ir_version, work._is_new = ir_version, True
        return work

    def signatures(self, body: Body) -> dict[str, dict[str, OperatorTyping]]:
        """Return the operators that have been looked up at a body's opsets, by domain."""
        return self._signatures.setdefault(id(body.opsets), {})

    def need_weights(self) -> None:
        """Let a new model have initializers that are no inputs. An older one lists them as such."""
        if self._is_new:
            self.rewriter.need(WITH_FREE_INITIALIZERS)

    def outputs(self, body: Body) -> dict[str, list[int]]:
        """Return a body's outputs by the names that they were given."""
        if body not in self._outputs:
            by_name = self._outputs[body] = {}
            names = [info.name for info in body.outputs.values() if info]
            if body.is_function:
                names = body.record.outputs or self.editor.names(self.editor.results(body))
            for node, name in zip(body.outputs, names, strict=True):
                by_name.setdefault(name, []).append(node)
        return self._outputs[body]

    def add_input(self, body: Body, info: ValueInfo) -> int:
        """Add an input, and return its value. That of a function declares no type."""
        value = self.editor.add_input(body, info.name, None if body.is_function else info)
        self.rewriter.types.note_input(value, info)
        self.note_interface(body)
        return value

    def add_output(self, body: Body, value: int, info: ValueInfo) -> None:
        """Add an output, whose declaration stands until something is edited."""
        outputs, rewriter = self.outputs(body), self.rewriter
        node = rewriter.add_output(body, value, None if body.is_function else info)
        outputs.setdefault(info.name, []).append(node)
        rewriter.declared_at[node] = rewriter.edits
        self.note_interface(body)
        if info.name != self.editor.name(value):
            self.editor.rewired.add(node)

    def add_function(self, function: Function) -> Body:
        """Add a function, whose attributes are yet to be declared."""
        self.attribute_types[function.domain, function.name] = {}
        for table in self._signatures.values():
            table.get(function.domain, {}).pop(function.name, None)
        self.rewriter.types.note_interface()
        return self.editor.add_function(function)

    def note_interface(self, body: Body) -> None:
        """Record that a body's inputs or outputs changed, which affects the node that runs it."""
        if body.is_function or body.control_flow_node >= 0:
            self.rewriter.types.note_interface()

    def model(self) -> Model:
        """Return the model as it stands."""
        model = self.rewriter.model(sort=True)
        if self.configurations:
            known = {own.name: own for own in model.configurations}
            model = model.replace(configurations=(known | self.configurations).values())
        return model.replace(ir_version=self.rewriter.ir_version) if self._is_new else model
