"""Rewrites nodes so that onnxruntime's CPU computes true halves, and repeats its random draws.

That CPU computes most of float16 in float32 without rounding between nodes, which hides overflow,
and it lacks most of bfloat16. Here every half becomes a float32 that is rounded where it is made.
Sums within one node stay in float32, as they do on a GPU.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import numpy as np

from fastonnx._core.graph.index import Body
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.inferrer import Fact
from fastonnx.analysis.shapes.facts import Facts
from fastonnx.analysis.shapes.instances import Instance
from fastonnx.model.changing import with_graphs
from fastonnx.model.function import Function
from fastonnx.model.types import MapType, OptionalType, SequenceType, TensorType, Type
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.data_types import HALVES
from fastonnx.ops.definitions import traits_of
from fastonnx.ops.enums import DTYPE_ATTRIBUTES
from fastonnx.ops.schemas import find_any_schema
from fastonnx.ops.traits import MOVES

_Record = TypeVar("_Record", bound=Record)
_SEEDS = 1 << 24  # a seed is stored as a float32


def widened(record: _Record) -> _Record:
    """Return a tensor, or a record that holds some, with float32 for halves. Nothing is read."""

    def widen(tensor: Tensor) -> Tensor:
        if tensor.dtype not in HALVES:
            return tensor
        return Tensor.lazy(
            lambda: tensor.numpy().astype(np.float32), DataType.FLOAT, tensor.shape, tensor.name
        )

    if isinstance(record, Tensor):
        return widen(record)  # type: ignore[return-value]
    return replace_all(record, "Tensor", widen)


def widened_type(type_: Type | None) -> Type | None:
    """Return a type with float32 for halves."""
    if isinstance(type_, TensorType) and type_.dtype in HALVES:
        return TensorType(DataType.FLOAT, type_.shape)
    if isinstance(type_, SequenceType | OptionalType):
        return type(type_)(widened_type(type_.elem_type))
    if isinstance(type_, MapType):
        return MapType(type_.key_type, widened_type(type_.value_type))
    return type_


def widened_value(value: Any) -> Any:
    """Return an array, or a list of arrays, with float32 for halves."""
    if isinstance(value, list):
        return list(map(widened_value, value))
    is_half = isinstance(value, np.ndarray) and value.dtype.name in ("float16", "bfloat16")
    return value.astype(np.float32) if is_half else value


class Emulated(NamedTuple):
    """The nodes that stand for one, and the functions that they call."""

    nodes: list[Node]
    functions: list[Function]
    is_random: bool


class _Types(NamedTuple):
    """What inference knows in the main graph, or in one call of a function."""

    fact: Callable[[int], Fact | None]
    calls: Mapping[int, Instance]


class Emulator:
    """Rewrites the nodes of a main graph, which must be given in running order.

    The n-th random node of each operator gets the same seed in any model, unless it has its own.
    Each call gets a copy of its function, since calls differ in their types and seeds.
    """

    def __init__(self, facts: Facts, *, true_halves: bool) -> None:
        self._index, self._true_halves = facts.index, true_halves
        self._main = _Types(facts.fact, facts.calls)
        self._draws: Counter[str] = Counter()
        self._functions: list[Function] = []
        self._callers: list[Body] = []

    def emulate(self, node: int) -> Emulated:
        """Return what runs in the place of a node of the main graph."""
        self._functions, draws = [], self._draws.total()
        nodes = self._nodes(node, self._main)
        return Emulated(nodes, self._functions, self._draws.total() > draws)

    def _nodes(self, node: int, types: _Types) -> list[Node]:
        index = self._index
        operator, record = index.operator(node), index.record(node)
        halves = [_half_of(types.fact(value)) if value else None for value in index.outputs(node)]
        if record.attributes:
            attributes = [_widened_attribute(a, any(halves)) for a in record.attributes.values()]
            record = record.replace(attributes=attributes)
        if bodies := index.subgraphs(node):
            return [with_graphs(record, [self._graph(body, types) for body in bodies])]
        schema = find_any_schema(operator.domain, operator.op_type, operator.opset)
        if operator.callee and not schema:
            return [self._call(record, operator.callee, types.calls.get(node))]
        if schema and (seed := schema.attributes.get("seed")):
            record = self._seeded(record, seed.type)
        if operator.id == "BitCast":  # the one operator that sees how a half is stored
            return self._with_real_halves(node, types)
        only_moves = traits_of(operator.id) & MOVES and "reduction" not in record.attributes
        if not (self._true_halves and any(halves)) or operator.is_constant or only_moves:
            return [record]
        outputs, roundings = list(record.outputs), []
        for position, half in enumerate(halves):
            if half:
                name, outputs[position] = outputs[position], index.fresh("unrounded")
                narrow, kept = index.fresh("half"), index.fresh("half")
                roundings += [
                    Node("Cast", [outputs[position]], [narrow], {"to": int(half)}),
                    Node("Identity", [narrow], [kept]),  # or the runtime cancels the two Casts
                    Node("Cast", [kept], [name], {"to": int(DataType.FLOAT)}),
                ]
        return [record.replace(outputs=outputs), *roundings]

    def _with_real_halves(self, node: int, types: _Types) -> list[Node]:
        index, record = self._index, self._index.record(node)
        (source,), (result,) = record.inputs, record.outputs
        before, after = [], []
        if half := _half_of(types.fact(index.inputs(node)[0])):
            before = [Node("Cast", [source], [source := index.fresh("half")], {"to": int(half)})]
        if _half_of(types.fact(index.outputs(node)[0])):
            result = index.fresh("half")
            after = [Node("Cast", [result], record.outputs, {"to": int(DataType.FLOAT)})]
        return [*before, record.replace(inputs=[source], outputs=[result]), *after]

    def _seeded(self, record: Node, kind: AttributeType) -> Node:
        self._draws[record.op_type] += 1
        own = record.attributes.get("seed")
        if own is not None and not own.ref_attr_name:
            return record
        seed = crc32(f"{record.op_type} {self._draws[record.op_type]}".encode()) % _SEEDS
        attribute = Attribute("seed", seed if kind is AttributeType.INT else float(seed))
        return record.replace(attributes={**record.attributes, "seed": attribute}.values())

    def _body_nodes(self, body: Body, types: _Types) -> list[Node]:
        return [new for node in self._index.order(body) for new in self._nodes(node, types)]

    def _graph(self, body: Body, types: _Types) -> Any:
        graph = body.record
        return graph.replace(
            nodes=self._body_nodes(body, types),
            inputs=map(widened_info, graph.inputs),
            outputs=map(widened_info, graph.outputs),
            value_info=(),
            initializers=map(widened, graph.initializers.values()),
            sparse_initializers=map(widened, graph.sparse_initializers.values()),
        )

    def _call(self, record: Node, function: Body, instance: Instance | None) -> Node:
        if function in self._callers:  # onnxruntime will refuse the recursion
            return record
        facts: Mapping[int, Fact | None] = instance.facts if instance else {}
        types = _Types(facts.get, instance.calls if instance else {})
        self._callers.append(function)
        nodes = self._body_nodes(function, types)
        self._callers.pop()
        name, original = self._index.fresh(f"{record.op_type}.call"), function.record
        defaults = [_widened_attribute(a, False) for a in original.attribute_defaults.values()]
        opsets = {"": self._index.main.opsets.get("", 1), **original.opsets}
        self._functions.append(
            original.replace(
                name=name, nodes=nodes, value_info=(), attribute_defaults=defaults, opsets=opsets
            )
        )
        return record.replace(op_type=name)


def widened_info(info: ValueInfo) -> ValueInfo:
    """Return a declaration with float32 for halves."""
    return info.replace(type=widened_type(info.type)) if info.type else info


def _half_of(fact: Fact | None) -> DataType | None:
    is_half = fact is not None and fact.kind == "tensor" and fact.dtype in HALVES
    return DataType(fact.dtype) if fact is not None and is_half else None


def _widened_attribute(attribute: Attribute, gives_half: bool) -> Attribute:
    if attribute.name in DTYPE_ATTRIBUTES:
        if gives_half if attribute.ref_attr_name else attribute.value in HALVES:
            return Attribute(attribute.name, int(DataType.FLOAT))
        return attribute
    if attribute.ref_attr_name:
        return attribute
    if attribute.type in (AttributeType.TENSOR, AttributeType.SPARSE_TENSOR):
        return widened(attribute)
    if attribute.type is AttributeType.TYPE_PROTO:
        return Attribute(attribute.name, widened_type(attribute.value))
    return attribute
