"""What all the builders of one model have in common."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from itertools import islice
from typing import Any

from fastonnx._core.graph.index import Ancestry, Body, Editor, orphans
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import Fault
from fastonnx._text import listed, quote
from fastonnx.analysis.shapes.facts import Rules
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import WITH_FREE_INITIALIZERS
from fastonnx.model.devices import DeviceConfiguration
from fastonnx.model.function import Function
from fastonnx.model.model import Model
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.builder.live_types import LiveTypes
from fastonnx.rewriting.builder.signatures import OperatorTyping
from fastonnx.rewriting.retyping import Retyping

_DANGLING = Fault(
    Code.UNDEFINED_VALUE,
    "nothing defines {names}, but {readers}",
    "give the readers another value with replace_uses, or remove them too",
)
_MAX_READERS = 5


class Workspace:
    """A model under construction.

    Attributes:
        ir_version: The lowest that fits so far, and no lower than that of an edited model.
        attribute_types: Those of each function that was started here, by its domain and name.
        edits: How often something was changed or removed, and not only added.
        names: Names that values are to have in the model, in place of their own.
        freed: The names of the model's outputs that were removed, which new ones may take.
        copies: The name here of each function that was copied from another model.
        symbols: Those that the models joined here declare, once one has been included.
    """

    def __init__(
        self,
        model: Model,
        real: DataType,
        *,
        ir_version: int | None = None,
        rules: Rules = None,
    ) -> None:
        """`ir_version` is given for a new model, whose own says nothing."""
        self.editor, self.real = Editor(copy(model)), real  # a copy outlives its closing
        self.ir_version, self._is_new = ir_version or model.ir_version, ir_version is not None
        self.attribute_types: dict[tuple[str, str], dict[str, AttributeType]] = {}
        self.edits = 0
        self.names: dict[int, str] = {}
        self.freed: set[str] = set()
        self.copies: dict[tuple[Any, Any], str] = {}
        self.symbols: set[str] | None = None
        self.configurations: dict[str, DeviceConfiguration] = {}
        self.types, self._rules = LiveTypes(self.editor, rules), rules
        self._source_bodies = len(self.editor.bodies)
        self._undefined = set(self.editor.undefined())
        self._signatures: dict[int, dict[str, dict[str, OperatorTyping]]] = {}
        self._ancestries: dict[Body, Ancestry] = {}
        self._outputs: dict[Body, dict[str, list[int]]] = {}
        self._declared_at: dict[int, int] = {}  # by output, the number of edits before it

    def signatures(self, body: Body) -> dict[str, dict[str, OperatorTyping]]:
        """Return the operators that have been looked up at a body's opsets, by domain."""
        return self._signatures.setdefault(id(body.opsets), {})

    def ancestry(self, body: Body) -> Ancestry:
        """Return what tells the nodes of a body that a value depends on."""
        if body not in self._ancestries:
            self._ancestries[body] = Ancestry(self.editor, body)
        return self._ancestries[body]

    def need(self, ir_version: int) -> None:
        """Raise the IR version to this one, if it is lower."""
        self.ir_version = max(self.ir_version, ir_version)

    def need_weights(self) -> None:
        """Let a new model have initializers that are no inputs. An older one lists them as such."""
        if self._is_new:
            self.need(WITH_FREE_INITIALIZERS)

    def outputs(self, body: Body) -> dict[str, list[int]]:
        """Return a body's outputs by the names that they were given."""
        if body not in self._outputs:
            found = self._outputs[body] = {}
            names = [info.name for info in body.outputs.values() if info]
            if body.is_function:
                names = body.record.outputs or self.editor.names(self.editor.results(body))
            for node, name in zip(body.outputs, names, strict=True):
                found.setdefault(name, []).append(node)
        return self._outputs[body]

    def note_edit(self, swaps: Iterable[tuple[int, int]] | None = None) -> None:
        """Tell of a change or a removal. `swaps` is given if it only put values for others."""
        self.edits += 1
        self.types.note_edit(swaps)

    def add_input(self, body: Body, info: ValueInfo) -> int:
        """Add an input, and return its value. That of a function declares no type."""
        value = self.editor.add_input(body, info.name, None if body.is_function else info)
        self.types.note_input(value, info)
        return value

    def add_output(self, body: Body, value: int, info: ValueInfo) -> None:
        """Add an output, whose declaration stands until something is edited."""
        outputs = self.outputs(body)
        node = self.editor.add_output(body, value, None if body.is_function else info)
        outputs.setdefault(info.name, []).append(node)
        self._declared_at[node] = self.edits
        if info.name != self.editor.name(value):
            self.editor.rewired.add(node)

    def add_function(self, function: Function) -> Body:
        """Add a function, whose attributes are yet to be declared."""
        self.attribute_types[function.domain, function.name] = {}
        for table in self._signatures.values():
            table.get(function.domain, {}).pop(function.name, None)
        return self.editor.add_function(function)

    def model(self) -> Model:
        """Return the model as it stands."""
        editor = self.editor
        nodes, values = orphans(editor)
        if editor.root.training_info:  # its bindings name weights that no node need read
            values = {value for value in values if editor.weight(value) is None}
        self._require_defined(nodes)
        types = Retyping(editor, self._rules)
        if self.edits:
            types.find({node: edits == self.edits for node, edits in self._declared_at.items()})
        model = Assembly(
            editor,
            self.names,
            dropped=nodes,
            dropped_values=values,
            types=types.values | self._misdeclared(),
            output_types=types.outputs,
        ).model(editor.order_on_demand, ir_version=self.ir_version)
        if self.configurations:
            known = {own.name: own for own in model.configurations}
            model = model.replace(configurations=(known | self.configurations).values())
        return model.replace(ir_version=self.ir_version) if self._is_new else model

    def _misdeclared(self) -> dict[int, None]:
        """Return the new values that bear the name of a declaration left over in the source."""
        editor = self.editor
        bodies = (b for b in editor.bodies if b.is_edited and b.id < self._source_bodies)
        values = (v for body in bodies for v in editor.described(body, body.record.value_info))
        return dict.fromkeys(filter(self.types.is_new, values))

    def _require_defined(self, dropped: set[int]) -> None:
        editor = self.editor
        readers = {
            node: value
            for value in editor.undefined()
            if value not in self._undefined and not editor.owner(value).is_draft
            for node, _ in editor.uses(value)
            if node not in dropped
        }
        if readers:
            shown = [self._reading(*pair) for pair in islice(readers.items(), _MAX_READERS)]
            more = [f"{len(readers) - len(shown):,} more"] if len(readers) > len(shown) else []
            names = listed(editor.names(dict.fromkeys(readers.values())))
            raise _DANGLING.error(names=names, readers=", ".join(shown + more))

    def _reading(self, node: int, value: int) -> str:
        editor, name = self.editor, quote(self.editor.name(value))
        if editor.is_output(node):
            return f"{name} is an output of {editor.path(editor.body(node))}"
        record = editor.record(node)
        label = quote(record.name) if record.name else f"at {editor.path(editor.body(node), node)}"
        return f"{quote(record.op_type)[1:-1]} {label} reads {name}"
