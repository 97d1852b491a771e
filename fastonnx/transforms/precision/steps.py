"""Divides a model's floats into steps: the reads and values that can only change type together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from fastonnx._core.graph.bodies import inputs_of
from fastonnx._core.graph.calls import CallGraph
from fastonnx._core.graph.index import Body, Index, Operator
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.sparse import SparseTensor
from fastonnx.ops.data_types import TYPE_NAMES
from fastonnx.ops.definitions import schema_of
from fastonnx.ops.schemas import Schema, slot_at
from fastonnx.transforms.keeping import Keep
from fastonnx.transforms.precision import operators as ops
from fastonnx.transforms.precision.element_types import NO_TENSOR, UNKNOWN, ElementTypes
from fastonnx.transforms.precision.magnitudes import extent_of, float_attributes
from fastonnx.transforms.precision.operators import LINK

Read: TypeAlias = tuple[int, int]
"""A node, or one of `Body.outputs`, and the position of an input."""

_T = TypeVar("_T")

SMALL = 1 << 14
"""A constant of more elements is a weight: it is stored once, and halved wherever it can be."""


@dataclass(eq=False, slots=True)
class FloatStep:
    """A node, a link, or an input or output of the model.

    Attributes:
        inputs: The value of each of `reads`, from before any Cast that is dropped.
        positions: Those of a node's inputs that it reads.
        ends: What a link reads.
        fixed: Values that it reads in the source type in any case.
        attribute: The one that names the type of `outputs`, if no input gives it.
        keeps_dtype: It keeps the source type.
        is_forced: The rules of accuracy may not change `keeps_dtype`.
    """

    op: str
    node: int = -1
    positions: Sequence[int] = ()
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()
    ends: Sequence[Read] = ()
    fixed: Sequence[int] = ()
    attribute: str = ""
    keeps_dtype: bool = False
    is_forced: bool = False

    @property
    def reads(self) -> Sequence[Read]:
        """The reads that change type with it."""
        return self.ends or [(self.node, at) for at in self.positions]

    def is_square(self) -> bool:
        """Return whether it raises a value to a power, or multiplies it by itself."""
        is_self_product = self.op == "Mul" and len(self.inputs) == 2 and len(set(self.inputs)) == 1
        return is_self_product or (self.op == "Pow" and 0 in self.positions)


class FloatSteps:
    """The steps from one float type to another, in running order. What is in none stays.

    Attributes:
        constants: Those of the source type, by value.
        weights: The large ones among them, and the rearranged copies that nodes make of those.
        producers: By value, the step that makes it.
        readers: By value, the steps that have it among their `inputs`.
        roots: For the result of each Cast between the two types, the value before all such Casts.
        indifferent: The reads that take any type.
        counters: The links that carry a scalar around a loop.
        untyped: The nodes that stay only because the type of a value is unknown.
    """

    def __init__(
        self,
        index: Index,
        types: ElementTypes,
        source: DataType,
        target: DataType,
        keep_io: bool,
        keep: Keep | None,
    ) -> None:
        self.index, self.dtypes, self.source, self.target = index, types.dtypes, source, target
        self._types, self._keep = types, keep
        self._target_name = TYPE_NAMES[target]
        self.all: list[FloatStep] = []
        self.constants: dict[int, Tensor | SparseTensor] = {}
        self.roots: dict[int, int] = {}
        self.indifferent: set[Read] = set()
        self.counters: set[FloatStep] = set()
        self.untyped: list[int] = []
        self._schemas: dict[Operator, Schema | None] = {}
        self._known_positions: dict[tuple[object, ...], Sequence[int]] = {}
        self._links: list[FloatStep] = []
        self._done = self._closed_functions()
        self._closed = set(self._done)
        floats = [v for v, dtype in enumerate(self.dtypes) if v and dtype in (source, UNKNOWN)]
        self._relevant = set(index.touching(floats)).union(*types.callers.values())
        for value, _ in index.main.inputs.values():
            if self.dtypes[value] == source and index.constant(value) is None:
                self.all.append(
                    FloatStep("input", outputs=[value], keeps_dtype=keep_io, is_forced=True)
                )
        self._add_body(index.main)
        for node in index.main.outputs:
            if step := self._link([(node, 0)], []):
                step.op, step.keeps_dtype, step.is_forced = "output", keep_io, True
        for step in self._links:
            step.inputs = [self._root(index.inputs(node)[at]) for node, at in step.ends]
        self.weights = {
            value
            for value, tensor in self.constants.items()
            if isinstance(tensor, SparseTensor) or tensor.size > SMALL
        }
        self.producers: dict[int, FloatStep] = {}
        self.readers: defaultdict[int, list[FloatStep]] = defaultdict(list)
        for step in self.all:
            for value in step.inputs:
                self.readers[value].append(step)
            for value in step.outputs:
                self.producers[value] = step
        for step in self.of(ops.MOVING - ops.GATHERING):
            if step.inputs and self.weights.issuperset(step.inputs):
                self.weights.update(step.outputs)

    def of(self, operator_ids: Collection[str]) -> list[FloatStep]:
        """Return the steps of some operators."""
        return [step for step in self.all if step.op in operator_ids]

    def op_of(self, value: int) -> str:
        """Return the operator of the step that makes a value, or "" if none does."""
        return self.producers[value].op if value in self.producers else ""

    def cast_source(self, step: FloatStep) -> int:
        """Return the type that a Cast reads."""
        return self.dtypes[self.index.inputs(step.node)[0]]

    def with_float_attributes(self) -> list[FloatStep]:
        """Return the steps whose nodes may have a float among their attributes."""
        floats = AttributeType.FLOAT, AttributeType.FLOATS
        operator_ids = {
            operator.id
            for operator, schema in self._schemas.items()
            if schema is None or any(rule.type in floats for rule in schema.attributes.values())
        }
        return self.of(operator_ids)

    def reads_weight(self, step: FloatStep) -> bool:
        """Return whether a large constant is among a step's inputs."""
        return not self.weights.isdisjoint(step.inputs)

    def _root(self, value: int) -> int:
        return self.roots.get(value, value)

    def _is_kept(self, node: int) -> bool:
        return self._keep is not None and bool(self._keep(self.index.record(node)))

    def _closed_functions(self) -> set[Body]:
        """Return the functions that stay as they are, with all that those call."""
        index, types = self.index, self._types
        pending = list(types.generic)
        for function, nodes in types.callers.items():
            if any(index.subgraphs(node) or self._is_kept(node) for node in nodes) or (
                self._has_omitted_input(function) or self._has_unfit_attribute(function)
            ):
                pending.append(function)
        return CallGraph(index).reached(pending)

    def _has_omitted_input(self, function: Body) -> bool:
        """Return whether a call omits an input that could get a Cast, which needs a value."""
        index = self.index
        calls = [index.inputs(node) for node in self._types.callers[function]]
        return any(
            not all(any(arguments[at : at + 1]) for arguments in calls)
            for at, (value, _) in enumerate(function.inputs.values())
            if self.dtypes[value] in (self.source, UNKNOWN) and index.is_read(value)
        )

    def _has_unfit_attribute(self, function: Body) -> bool:
        """Return whether a call, or a default, gives a function a float that no half can hold."""
        if self.target is DataType.FLOAT:
            return False
        given = map(self.index.attributes, self._types.callers[function])
        extents = (
            extent_of(tensor)
            for attributes in (function.record.attribute_defaults, *given)
            for _, tensor in float_attributes(attributes)
        )
        return any(e.is_too_large(self.target) or e.is_too_small(self.target) for e in extents)

    def _add_body(self, body: Body) -> None:
        index = self.index
        for value, tensor in body.weights.values():
            if tensor.dtype == self.source and index.constant(value) is not None:
                self.constants[value] = tensor
        nodes = index.order(body)
        self._relevant.update(index.control_flow_nodes(nodes))
        for node in filter(self._relevant.__contains__, nodes):
            operator = index.operator(node)
            if operator.callee is not None and operator.callee not in self._closed:
                self._add_function(operator.callee)
            elif subgraphs := index.subgraphs(node):
                self._add_control_flow_node(node, operator, subgraphs)
            else:
                self._add_node(node, operator)

    def _add_function(self, function: Body) -> None:
        if function in self._done:
            return
        self._done.add(function)
        index, callers = self.index, self._types.callers[function]
        for at, (value, _) in enumerate(function.inputs.values()):
            self._link([(node, at) for node in callers], [value])
        self._add_body(function)
        for at, result in enumerate(function.outputs):
            self._link([(result, 0)], [v for n in callers for v in index.outputs(n)[at : at + 1]])

    def _add_control_flow_node(
        self, node: int, operator: Operator, subgraphs: tuple[Body, ...]
    ) -> None:
        """Link the values that enter and leave an If, a Loop or a Scan."""
        index, schema = self.index, self._schema(operator)
        count, outputs = len(index.inputs(node)), index.outputs(node)
        inner = inputs_of(subgraphs[0])
        results = [[(result, 0) for result in body.outputs] for body in subgraphs]
        first = carried = 0
        if operator.id == "Loop":
            first, carried, results = 2, max(count - 2, 0), [results[0][1:]]
        elif operator.id == "Scan":
            carried = count - setting(index, node, "num_scan_inputs", count + 1)
        is_linked = (
            operator.id in ops.CONTROL_FLOW
            and schema is not None
            and self._target_name in schema.allowed("V")
            and (operator.id == "If" or len(inner) == max(count, first))
            and all(0 <= carried <= len(outputs) == len(own) for own in results)
            and not self._is_kept(node)
        )
        if not is_linked:
            self._add_forced(node, operator)
        for at in range(first, len(inner)) if is_linked else ():
            if at - first >= carried:
                self._link([(node, at)], [inner[at]])
            elif step := self._link(
                [(node, at), results[0][at - first]], [inner[at], outputs[at - first]]
            ):
                scalars = self._types.scalars
                if inner[at] in scalars or index.inputs(node)[at] in scalars:
                    self.counters.add(step)
        for body in subgraphs:
            self._add_body(body)
        for at in range(carried, len(outputs)) if is_linked else ():
            self._link([own[at] for own in results], [outputs[at]])

    def _link(self, reads: Iterable[Read], outputs: list[int]) -> FloatStep | None:
        given = {(node, at): self.index.inputs(node)[at : at + 1] for node, at in reads}
        values = {read: operands[0] for read, operands in given.items() if any(operands)}
        outputs = list(filter(None, outputs))
        if {self.dtypes[value] for value in (*values.values(), *outputs)} != {self.source}:
            return None
        self._links.append(step := FloatStep(LINK, ends=list(values), outputs=outputs))
        self.all.append(step)
        return step

    def _add_node(self, node: int, operator: Operator) -> None:
        index, dtypes, source = self.index, self.dtypes, self.source
        inputs, outputs = index.inputs(node), index.outputs(node)
        types = [dtypes[value] for value in inputs + outputs]
        # Most nodes change all their floats. That is remembered by operator and types.
        key = operator, len(inputs), *types
        if key in self._known_positions:
            if self._is_kept(node):
                return self._add_forced(node, operator)
            positions = self._known_positions[key]
            read = inputs if len(positions) == len(inputs) else [inputs[at] for at in positions]
            made = [value for value in outputs if dtypes[value] == source]
            roots = tuple(map(self.roots.get, read, read))
            return self.all.append(FloatStep(operator.id, node, positions, roots, made))
        if source not in types:
            if UNKNOWN in (dtypes[v] for v in outputs if v):
                self._note_untyped(node, operator, inputs)
            return None
        schema = self._schema(operator)
        if schema is None or operator.id in ops.BOUND_TO_TYPE or self._is_kept(node):
            return self._add_forced(node, operator)
        if operator.is_constant:
            if (tensor := index.constant(outputs[0])) is None:
                return self._add_forced(node, operator)
            self.constants[outputs[0]] = tensor
        elif operator.id in ops.READS_ONLY_SHAPE:
            self.indifferent.add((node, 0))
        elif operator.id in ("Cast", "CastLike") and inputs and len(outputs) == 1:
            self._add_cast(node, operator, inputs[0], outputs[0])
        elif step := self._typed_step(node, operator, schema):
            self.all.append(step)
            is_whole = len(step.inputs) + len(step.outputs) == types.count(source)
            if is_whole and not step.attribute and UNKNOWN not in types:
                self._known_positions[key] = step.positions
        else:
            self._add_forced(node, operator)
        return None

    def _note_untyped(self, node: int, operator: Operator, inputs: list[int]) -> None:
        if self._schema(operator) and any(v and self.dtypes[v] == UNKNOWN for v in inputs):
            self.untyped.append(node)

    def _add_cast(self, node: int, operator: Operator, old: int, new: int) -> None:
        dtypes, root = self.dtypes, self._root(old)
        if self.index.has_references(node):
            return self._add_forced(node, operator)
        if {dtypes[old], dtypes[new]} <= {self.source, self.target}:
            self.roots[new] = root
        elif dtypes[new] == self.source:
            self.all.append(FloatStep("Cast", node, outputs=[new], attribute="to"))
            self.indifferent.add((node, 1))
        else:
            self.all.append(FloatStep("Cast", node, fixed=[root], is_forced=True))
            if root not in self.constants or self.target is DataType.FLOAT:
                self.indifferent.add((node, 0))
        return None

    def _typed_step(self, node: int, operator: Operator, schema: Schema) -> FloatStep | None:
        """Return what the operator table lets change of a node, unless its main type cannot."""
        index, dtypes, source = self.index, self.dtypes, self.source
        inputs, outputs = index.inputs(node), index.outputs(node)
        if (inputs and not schema.inputs) or not schema.outputs:
            return None
        slots = [(at, v, slot_at(schema.inputs, at)) for at, v in enumerate(inputs) if v]
        results = [(v, slot_at(schema.outputs, at)) for at, v in enumerate(outputs) if v]
        bound = {slot.type for _, value, slot in slots if dtypes[value] == source}
        for value, slot in *((value, slot) for _, value, slot in slots), *results:
            if dtypes[value] == UNKNOWN and slot.type in bound:
                dtypes[value] = source
            if dtypes[value] in (UNKNOWN, NO_TENSOR):
                self._note_untyped(node, operator, inputs)
                return None
        if self.target is not DataType.FLOAT and operator.id not in ops.WORKS_IN_HALF:
            return None
        positions, fixed, made, attribute = [], [], list[int](), ""
        for at, value, slot in slots:
            if dtypes[value] != source:
                continue
            is_coordinates = slot.name == "roi" and self.target is not DataType.FLOAT
            if self._target_name in schema.allowed(slot.type) and not is_coordinates:
                positions.append(at)
            elif not positions:
                return None
            else:
                fixed.append(self._root(value))
        for value, slot in results:
            if dtypes[value] != source:
                continue
            if self._target_name not in schema.allowed(slot.type):
                if not made:
                    return None
                continue
            if slot.type not in bound:
                attribute = next((a for a in ops.TYPE_ATTRIBUTES if a in schema.attributes), "")
                if not attribute or made or index.has_references(node):
                    return None
            made.append(value)
        # onnxruntime's CPU lacks most kernels for halves, and makes up for that only where a node
        # reads one.
        if not positions and operator.id != "ConstantOfShape" and source is DataType.FLOAT:
            return None
        read = [self._root(inputs[at]) for at in positions]
        return FloatStep(operator.id, node, positions, read, made, fixed=fixed, attribute=attribute)

    def _add_forced(self, node: int, operator: Operator) -> None:
        """Add a node that keeps its type, and so gets the source type through Casts."""
        dtypes, source, inputs = self.dtypes, self.source, self.index.inputs(node)
        positions = [at for at, value in enumerate(inputs) if dtypes[value] == source]
        read = [self._root(inputs[at]) for at in positions]
        made = [value for value in self.index.outputs(node) if dtypes[value] == source]
        step = FloatStep(operator.id, node, positions, read, made, keeps_dtype=True, is_forced=True)
        self.all.append(step)

    def _schema(self, operator: Operator) -> Schema | None:
        if operator not in self._schemas:
            self._schemas[operator] = schema_of(operator)
        return self._schemas[operator]


def setting(index: Index, node: int, name: str, default: _T) -> _T:
    """Return an attribute's value; the default if it is a reference or of another type."""
    value = getattr(index.attributes(node).get(name), "value", None)
    return value if isinstance(value, type(default)) else default
