"""The one way to change a model's graphs: for rules, passes and the builder alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

from fastonnx._core.graph.calls import Arguments
from fastonnx._core.graph.index import (
    Ancestry,
    Body,
    Editor,
    Index,
    NodeFilter,
    Operator,
    drop_unread,
    orphans,
)
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.proved_facts import ProvedFacts
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.stored import graphs_of
from fastonnx.model.types import Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.view import Operands, operands_of
from fastonnx.rewriting import finishing, rewritable
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.constants import add_constant
from fastonnx.rewriting.live_types import LiveTypes
from fastonnx.rewriting.naming import identity_takes
from fastonnx.rewriting.node_view import Value
from fastonnx.rewriting.retyping import Retyping
from fastonnx.rewriting.splicing import splice

_MANY_USES = 16
_CONSTANTS_OF_ANY_TYPE = 9  # before this opset a Constant holds only floats


class Rewriter(NodeFilter):
    """A model that is being changed. Values and nodes are the numbers of its `editor`.

    An edit is taken to be exact: each value stays what it was in every valid run. So the facts
    found so far stay true, and only new values are inferred. After any other edit, call
    `note_edit`. Facts and declarations then follow it.

    Args:
        make_facts: Sets up the inference. The default assumes nothing that a run need not obey.
        runtime_operators: onnxruntime's own operators are rewritable too, not only the standard's.

    Attributes:
        ir_version: The lowest that fits so far, and no lower than the source's.
        edits: How many edits were not exact.
        names: Names that values are to have in the model, in place of their own.
        declared_at: For each output that the caller declared, how many such edits came before.
        unused_functions: Those that nothing calls, which the model leaves out.
        known_operands: What `operands` has returned.
        fills: For each small tensor that `is_filled_with` has read, the element that it repeats.
    """

    def __init__(
        self,
        model: Model,
        make_facts: Callable[[Index], Facts] = ProvedFacts,
        *,
        runtime_operators: bool = False,
    ) -> None:
        super().__init__(editor := Editor(copy(model)))  # a copy outlives the model's closing
        self.types = LiveTypes(editor, make_facts)
        self.ir_version, self.edits = model.ir_version, 0
        self.names: dict[int, str] = {}
        self.declared_at: dict[int, int] = {}
        self.unused_functions: set[Body] = set()
        self.fills: dict[Tensor, bytes | None] = {}
        self._source = finishing.StartingState.of(editor)
        self._returned = {value for body in editor.bodies for value in editor.results(body)}
        self._widely_read: set[int] = set()
        self._undeclared: dict[int, None] = {}
        self._hints: dict[Body, dict[int, ValueInfo]] = {}
        self._ancestries: dict[Body, Ancestry] = {}
        self.known_operands: dict[Operator, Operands | None] = {}
        self._opsets: dict[str, int] = {}
        self._walked: tuple[object, list[Body], list[int]] = None, [], []  # the last `walk`
        self._swept, self._takes_runtime_operators = 0, runtime_operators
        self.find_pinned()
        if self._source.undefined:
            self.types.note_edit(None)

    # Bodies and nodes.

    def roots(self) -> list[Body]:
        """Return the main graph, and the functions that may be changed."""
        used = (f for f in self.editor.functions.values() if f not in self.unused_functions)
        return [self.editor.main, *(f for f in used if not rewritable.has_graph_defaults(f))]

    def walk(self, roots: Sequence[Body] | None = None) -> tuple[list[Body], list[int]]:
        """Return the bodies that may be changed, and their nodes in an order that runs."""
        roots = self.roots() if roots is None else roots
        if self._walked[0] != (key := (self.editor.revision, len(self.pinned), *roots)):
            self._walked = key, *rewritable.running_order(self, roots)
        return self._walked[1].copy(), self._walked[2].copy()

    def find_pinned(self) -> None:
        """Bring `pinned` up to date."""
        self.pinned.update(rewritable.annotated_values(self.editor))

    def operands(self, operator: Operator) -> Operands | None:
        """Return where an operator keeps its operands. None if no schema says what it means."""
        if operator not in self.known_operands:
            is_own = operator.callee is not None or operator.id in self.facts.custom
            known = operands_of(operator.domain, operator.op_type, operator.opset)
            is_wanted = known and (known.signature.is_standard or self._takes_runtime_operators)
            self.known_operands[operator] = known if is_wanted and not is_own else None
        return self.known_operands[operator]

    def checked_attributes(self, node: int) -> dict[str, Any] | None:
        """Return a node's attributes with the defaults, or None if it does not fit its schema."""
        operands = self.operands(self.editor.operator(node))
        if operands is None:
            return None
        return rewritable.fitting_attributes(self.editor, node, operands.signature)

    def ancestry(self, body: Body) -> Ancestry:
        """Return what finds the nodes of a body that a value depends on."""
        if body not in self._ancestries:
            self._ancestries[body] = Ancestry(self.editor, body)
        return self._ancestries[body]

    # Values.

    @cached_property
    def facts(self) -> Facts:
        """The inference. Ask `fact` rather than it, so that exact edits cost nothing."""
        return self.types.facts

    def refresh_shapes(self) -> None:
        """Infer the whole model anew. Exact edits may have let more be proved."""
        self.facts.forget()
        for body in self.roots():
            self.facts.infer(body)
        self._widely_read.clear()

    def fact(self, value: int) -> Fact:
        """Return what is proved of a value. What rests on a declaration is not."""
        fact = (not self.edits and self.facts.found_fact(value)) or self.types.fact(value)
        return self.facts.unknown if fact.hinted else fact

    def shape(self, value: int) -> tuple[Any, ...] | None:
        """Return the sizes of a tensor, if its rank is proved."""
        return Value(self, value).shape

    def fixed_shape(self, value: int) -> tuple[int, ...] | None:
        """Return the sizes of a tensor, if they are proved to be the same in every run."""
        shape = self.shape(value)
        return shape if shape is not None and all(type(size) is int for size in shape) else None

    def dtype(self, value: int) -> int:
        """Return the element type of a tensor, or 0 if that is not proved."""
        return Value(self, value).dtype

    def stored_values(self) -> list[int]:
        """Return the initializers, and then the Constants, of the bodies that may be changed."""
        bodies, nodes = self.walk()
        values = [value for body in bodies for value, _ in body.weights.values()]
        constants = filter(self.is_rewritable, self.of_kinds(nodes, ("Constant",)))
        return values + [self.editor.outputs(node)[0] for node in constants]

    def is_returned(self, value: int) -> bool:
        """Return whether a value is an output of a graph or function."""
        return value in self._returned

    def has_one_reader(self, value: int) -> bool:
        """Return whether only one node reads a value, so that the value would go with it."""
        if value in self._widely_read or value in self.pinned:
            return False
        uses = self.editor.uses(value)
        if len(uses) > _MANY_USES and uses[0][0] != uses[-1][0]:
            self._widely_read.add(value)  # so that its uses are not listed again for each reader
        return bool(uses) and uses[0][0] == uses[-1][0]

    def is_visible(self, value: int, body: Body | None) -> bool:
        """Return whether a value is defined in a body, or in one around it."""
        owner = self.editor.owner(value)
        while body is not None and body is not owner:
            body = body.parent
        return body is owner and self.editor.is_defined(value)

    def can_copy(self, value: int) -> bool:
        """Return whether an Identity can give an output of a body, at that body's opset."""
        editor, body = self.editor, self.editor.owner(value)
        fact = self.facts.found_fact(value)
        if not (fact and fact.kind):
            infos = (body.outputs.get(node) for node, _ in editor.uses(value))
            fact = next(map(self.facts.stated, filter(None, infos)), None)
        opset = body.opsets.get("", 0)
        return bool(opset and fact and fact.kind and identity_takes(fact, opset))

    # Adding.

    def need(self, ir_version: int) -> None:
        """Raise the IR version to this one, if it is lower."""
        self.ir_version = max(self.ir_version, ir_version)

    def set_opset(self, domain: str, version: int) -> None:
        """Import a domain at this version everywhere. A node is read at its former version until
        it is rewritten, and the caller rewrites each one whose form or meaning differs.
        """
        self._opsets[domain] = version
        for body in self.editor.bodies:
            body.opsets[domain] = version

    def add_constant(self, body: Body, name: str, tensor: Tensor | SparseTensor) -> int:
        """Store a tensor under a name, without reading it, and return its value."""
        is_output = self.editor.find(body, name) in self._returned
        if body.is_function or (is_output and body.opsets.get("", 0) >= _CONSTANTS_OF_ANY_TYPE):
            return add_constant(self.editor, body, name, tensor)
        return self.editor.add_weight(body, name, tensor)

    def add_node(
        self, body: Body, op_type: str, inputs: list[int], name: str, **attributes: Any
    ) -> int:
        """Add a standard node whose one output has this name, and return that output."""
        record = Node(op_type, self.editor.names(inputs), [name], attributes)
        return self.editor.outputs(self.editor.add_node(body, record, inputs))[0]

    def add_output(self, body: Body, value: int, info: ValueInfo | None) -> int:
        """Add an output, and return the number that stands for it."""
        self._returned.add(value)
        return self.editor.add_output(body, value, info)

    # Replacing.

    def rewrite(self, node: int, inputs: Sequence[int], **fields: Any) -> int:
        """Give a node other inputs and fields, and return its new number.

        It keeps its place, its outputs and its other fields, and the subgraphs that it still has.
        """
        editor = self.editor
        record, held = editor.record(node), editor.subgraphs(node)
        graphs = (id(graph) for _, graph in graphs_of(record)) if held else ()
        kept = dict(zip(graphs, held, strict=True))
        record = record.replace(inputs=editor.names(inputs), **fields)
        return editor.add_node(editor.body(node), record, inputs, node, kept)

    def replace_node(self, node: int, values: Sequence[int], first_new: int | None = None) -> bool:
        """Put values in the place of a node's outputs, and return whether anything has changed.

        If an output of the body would need an Identity that its type does not allow, or the node
        is that Identity, the node stays for that output alone.
        """
        editor = self.editor
        pairs, copied = [], []
        for old, new in zip(editor.outputs(node), values, strict=False):
            if old:
                pairs.append((old, new))
            if old in self._returned and (first_new is None or new < first_new):
                copied += [old] * self._needs_copy(old, new)
        if copied:
            is_copy = self.kind(node) == "Identity" and editor.inputs(node)[0] == values[0]
            if is_copy or not all(map(self.can_copy, copied)):
                return sum(self.replace_reads(old, new) for old, new in pairs) > 0
        self.replace_values([node], pairs, first_new)
        return True

    def replace_values(
        self, nodes: Iterable[int], pairs: Sequence[tuple[int, int]], first_new: int | None = None
    ) -> list[int]:
        """Remove some nodes, and put a second value in the place of each first one.

        Args:
            first_new: Values from this number on were made for the purpose. Such a value takes
                over the name and the number of the one that it replaces.

        Returns:
            The value that now stands for each first one.
        """
        editor, standing = self.editor, []
        moved: dict[int, int] = {}
        for node in nodes:
            editor.remove_node(node)
        for old, given in pairs:
            new, body = moved.get(given, given), editor.owner(old)
            is_new = first_new is not None and new >= first_new and not editor.is_input(new)
            if is_new and editor.owner(new) is body:
                self._take_over(old, new)
                new = moved[new] = old
            elif old in self._returned and self._needs_copy(old, new) and self.can_copy(old):
                self.replace_reads(old, new)
                editor.add_node(body, Node("Identity", [""], [editor.name(old)]), [new])
            else:
                self._pass_hint_on(body, old, new)
                editor.replace_uses(old, new)
                if old in self._returned:
                    self._returned.add(new)
            standing.append(new)
        return standing

    def replace_reads(self, old: int, new: int) -> bool:
        """Have the nodes that read one value read another, and return whether there were any."""
        editor = self.editor
        reads = [use for use in editor.uses(old) if not editor.is_output(use[0])]
        for node, position in reads:
            editor.set_input(node, position, new)
        return bool(reads)

    def replace_with_constants(self, node: int, tensors: Sequence[Tensor]) -> None:
        """Put constants in the place of a node's outputs, under their names."""
        editor = self.editor
        body, outputs = editor.body(node), editor.outputs(node)
        editor.remove_node(node)
        for value, tensor in zip(outputs, tensors, strict=True):
            if editor.is_read(value):
                self._undeclared[value] = None
                self.add_constant(body, editor.name(value), tensor)
                self.types.forget(value)  # its elements are known now

    def can_splice(self, node: int, body: Body) -> bool:
        """Return whether each result of a body can take the place of the node's output."""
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
        """Put a copy of a body in the place of a node. Call `find_pinned` after the last one."""
        editor, known = self.editor, len(self.editor.bodies)
        results = splice(editor, editor.body(node), editor, body, given, arguments=arguments)
        pairs = zip(editor.outputs(node), results, strict=False)
        self.replace_values([node], [(old, new) for old, new in pairs if old])
        for inner in editor.bodies[known:]:
            self._returned.update(editor.results(inner))

    def _take_over(self, old: int, new: int) -> None:
        editor = self.editor
        if (weight := editor.weight(new)) is None:
            editor.move_definition(new, old)
        else:
            editor.remove_weight(new)
            editor.replace_uses(new, self.add_constant(editor.owner(old), editor.name(old), weight))

    def _needs_copy(self, old: int, new: int) -> bool:
        """An output must be made by a node of its own body, and by one that gives no other."""
        editor = self.editor
        return old in self._returned and (
            new in self._returned
            or new in self.pinned
            or editor.producer(new) is None
            or editor.owner(new) is not editor.owner(old)
        )

    def _pass_hint_on(self, body: Body, old: int, new: int) -> None:
        """Behind an unknown operator, a declaration may be all that says what a value is."""
        editor = self.editor
        if not body.record.value_info or editor.owner(new) is not body:
            return
        if editor.producer(new) is None or not self.facts.found_fact(new):
            return
        if self.edits or self.shape(new) is not None:
            return
        if body not in self._hints:
            infos = body.record.value_info
            self._hints[body] = dict(zip(editor.described(body, infos), infos, strict=True))
        hints = self._hints[body]
        if old in hints and new not in hints and new not in editor.declared:
            editor.declared[new] = hints[new] = hints[old]

    def note_edit(self, swaps: Collection[tuple[int, int]] | None = None) -> None:
        """Record an edit that need not be exact. Give `swaps` if it only put values for others."""
        self.edits += 1
        self.types.note_edit(swaps)
        for old, new in swaps or ():
            if old in self._returned:
                self._returned.add(new)

    # Finishing.

    def sweep(self) -> None:
        """Remove the nodes and weights that edits have left without a reader."""
        editor = self.editor
        while released := editor.released[self._swept :]:
            self._swept += len(released)
            drop_unread(editor, released, self.pinned)

    def model(
        self,
        *,
        types: Mapping[int, Type | None] | None = None,
        output_types: Mapping[int, Type | None] | None = None,
        sort: bool = False,
    ) -> Model:
        """Return the model as it stands, without what has lost its readers. Editing may go on.

        Args:
            types: Other types to declare, as for `Assembly`. So is `output_types`.
            sort: Also put the bodies that were not edited in an order that runs.
        """
        editor = self.editor
        nodes, values = orphans(editor) if self._swept < len(editor.released) else (set(), set())
        if editor.root.training_info:  # its bindings name weights that no node need read
            values = {value for value in values if editor.weight(value) is None}
        finishing.require_defined(editor, self._source, nodes)
        retyping = Retyping(editor, self.types.make_facts)
        if self.edits:
            retyping.find({node: edits == self.edits for node, edits in self.declared_at.items()})
        undeclared = self._undeclared | finishing.misdeclared(editor, self._source)
        model = Assembly(
            editor,
            self.names,
            dropped=nodes,
            dropped_values=values,
            types={**retyping.values, **undeclared, **(types or {})},
            output_types={**retyping.outputs, **(output_types or {})},
        ).model(editor.order_on_demand if sort else None, ir_version=self.ir_version)
        model = finishing.without_functions(model, editor, self.unused_functions)
        return finishing.with_opsets(model, self._opsets)
