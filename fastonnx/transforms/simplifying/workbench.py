"""How the passes change a model while it is simplified."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from struct import pack
from typing import Any

from fastonnx._core.graph.calls import Arguments
from fastonnx._core.graph.index import Body, Editor, drop_unread
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.analysis.shapes.facts import Rules
from fastonnx.analysis.shapes.sizes import Dims
from fastonnx.model.model import Model
from fastonnx.model.types import Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.constants import add_constant
from fastonnx.rewriting.splicing import splice
from fastonnx.transforms.simplifying.fold_budget import FoldBudget
from fastonnx.transforms.simplifying.model_view import ModelView

_BASE_ROOM, _ROOM_PER_NODE = 100_000, 32


class Workbench(ModelView):
    """Makes the edits, and keeps what the view knows up to date.

    Attributes:
        generated: Folded values that derive from no weight.
        room: How many more nodes inlining may make. A few functions can stand for billions.
        digests: Of the pieces of weights that have been compared, by value and offset.
        distinct: Weights of which no two are equal.
        fills: For each small tensor that was looked at, the element that it repeats, if any.
    """

    def __init__(
        self, model: Model, dims: Dims | None, rules: Rules, max_constant_bytes: int
    ) -> None:
        super().__init__(Editor(model), dims, rules)
        self.max_constant_bytes = max_constant_bytes
        self.fold_budget = FoldBudget(model, self.editor.node_count, max_constant_bytes)
        self.generated: set[int] = set()
        self.room = _BASE_ROOM + _ROOM_PER_NODE * self.editor.node_count
        self.digests: dict[tuple[int, int], bytes | None] = {}
        self.distinct: set[int] = set()
        self.fills: dict[Tensor, bytes | None] = {}
        self._undeclared: dict[int, None] = {}
        self._hints: dict[Body, dict[int, ValueInfo]] = {}
        self._swept = 0

    def can_splice(self, node: int, body: Body) -> bool:
        """Tell whether each result of a body can take the place of the node's output."""
        editor, results = self.editor, self.editor.results(body)
        counts = Counter(results)
        for output, result in zip(editor.outputs(node), results, strict=False):
            is_own = editor.owner(result) is body and editor.producer(result) is not None
            needs_copy = output in self._returned and (not is_own or counts[result] > 1)
            if needs_copy and not self.can_copy(output):
                return False
        return True

    def splice(
        self, node: int, body: Body, given: Mapping[int, int], arguments: Arguments | None = None
    ) -> None:
        """Put a copy of a body in the place of a node. `find_pinned` must follow."""
        editor, known = self.editor, len(self.editor.bodies)
        results = splice(editor, editor.body(node), editor, body, given, arguments=arguments)
        self._replace(node, results)
        for inner in editor.bodies[known:]:
            self._returned.update(editor.results(inner))

    def model(self, output_types: Mapping[int, Type]) -> Model:
        """Return the model as it stands, without the `value_info` that has been proved wrong."""
        editor = self.editor
        wrong = (value for value in self.facts.contradicted if not editor.is_input(value))
        undeclared = self._undeclared | dict.fromkeys(wrong)
        return Assembly(editor, types=undeclared, output_types=output_types).model()

    def forward(self, node: int, values: Sequence[int]) -> bool:
        """Put other values in the place of a node's outputs. Tell whether anything has changed.

        An output of the body stays, as an Identity, if the other value cannot take its place.
        Where there is no Identity for it, the node itself stays.
        """
        editor = self.editor
        pairs = self._pairs(node, values)
        is_copy = self.kind(node) == "Identity" and editor.inputs(node)[0] == values[0]
        copied = [old for old, new in pairs if self._needs_copy(old, new)]
        if copied and (is_copy or not all(map(self.can_copy, copied))):
            return sum(self.replace_reads(old, new) for old, new in pairs) > 0
        self._replace(node, values)
        return True

    def _pairs(self, node: int, values: Sequence[int]) -> list[tuple[int, int]]:
        outputs = self.editor.outputs(node)
        return [(old, new) for old, new in zip(outputs, values, strict=False) if old]

    def _replace(self, node: int, values: Sequence[int]) -> None:
        editor = self.editor
        body, pairs = editor.body(node), self._pairs(node, values)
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
            infos = body.record.value_info
            self._hints[body] = dict(zip(editor.described(body, infos), infos, strict=True))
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
            value = add_constant(editor, body, name, tensor)
        else:
            value = editor.add_weight(body, name, tensor)
        if value < len(self._known):
            self._known[value] = None
        return value

    def sweep(self) -> None:
        """Remove what edits have left without a reader."""
        released = self.editor.released
        while self._swept < len(released):
            start, self._swept = self._swept, len(released)
            drop_unread(self.editor, released[start:], self.pinned)
