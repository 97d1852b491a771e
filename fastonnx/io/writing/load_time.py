"""Finds the tensors that a runtime reads while it loads a graph, before it opens a data file.

Names are followed without regard to the subgraph or call that they are in, so a tensor too many
may be found, but none too few.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeAlias

from fastonnx._core.graph.index import Body, Index, Operator
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.model import Model
from fastonnx.model.stored import tensor_of
from fastonnx.ops.definitions import ML, size_positions, traits_of
from fastonnx.ops.traits import ELEMENTWISE, MOVES

# A value, an attribute of a function by its name, or a tensor.
_Item: TypeAlias = int | tuple[Body | None, str] | Tensor

_LARGEST_OPERAND = 1 << 20  # beyond this, only a list of integers is taken for a list of sizes
_MERGED_SIZE = 8  # onnxruntime lets one constant stand for all equal ones of so few elements


def read_at_load(model: Model) -> set[Tensor]:
    """Return the sizes, axes and scales that shape inference reads, and operators' own tables."""
    return _Trace(model).tensors()


def is_index_list(tensor: Tensor) -> bool:
    """Whether a tensor has the form of a list of sizes or axes."""
    return len(tensor.shape) == 1 and tensor.dtype in (DataType.INT32, DataType.INT64)


class _Trace:
    """What each value takes its contents from, and which values are read."""

    def __init__(self, model: Model) -> None:
        self._model, self._index = model, Index(model)
        self._sources: defaultdict[_Item, list[_Item]] = defaultdict(list)
        self._read: list[_Item] = []
        self._tables: set[Tensor] = set()
        self._ends = cache(lambda f: ([v for v, _ in f.inputs.values()], self._index.results(f)))
        self._matters, self._size_inputs = cache(_matters), cache(size_positions)
        # Any function's defaults may hold graphs, which come just after it.
        functions: dict[Body, Body | None] = {}
        last = None
        for body in self._index.bodies:
            if body.is_function:
                last = body
                for name, default in body.record.attribute_defaults.items():
                    self._sources[body, name] += _given(body, default)
            functions[body] = last if body.parent is None else functions[body.parent]
            for node in self._index.nodes(body):
                if self._matters(self._index.operator(node)):
                    self._add_node(functions[body], node)

    def _add_node(self, function: Body | None, node: int) -> None:
        index, operator = self._index, self._index.operator(node)
        inputs, outputs = index.inputs(node), index.outputs(node)
        for position in self._size_inputs(operator):
            self._read += filter(None, inputs[position : position + 1])
        # Before opset 11, onnx's inference looks through all of OneHot's indices, however many.
        if operator.id == "OneHot" and operator.opset < 11 and inputs and inputs[0]:
            self._tables.update(t for t in self._passed_on(inputs[0]) if isinstance(t, Tensor))
        if operator.is_constant:
            if outputs and (value := index.record(node).attributes.get("value")) is not None:
                self._sources[outputs[0]] += _given(function, value)
        elif operator.id == "If":  # a constant condition puts one branch in its place
            for branch in index.subgraphs(node):
                self._link(outputs, index.results(branch))
        elif operator.id == "ConstantOfShape" or operator.domain == ML:
            for attribute in index.record(node).attributes.values():
                for given in _given(function, attribute):
                    if isinstance(given, Tensor):
                        self._tables.add(given)
                    else:
                        self._read.append(given)
        elif callee := operator.callee:
            formal, results = self._ends(callee)
            self._link(formal, inputs)
            self._link(outputs, results)
            for name, attribute in index.record(node).attributes.items():
                self._sources[callee, name] += _given(function, attribute)

    def _link(self, values: list[int], sources: list[int]) -> None:
        for value, source in zip(values, sources, strict=False):
            if value:
                self._sources[value].append(source)

    def _passed_on(self, value: int) -> Sequence[_Item]:
        """Return a value's weight, or the inputs that its producer hands on."""
        index = self._index
        if (node := index.producer(value)) is None:
            return [weight] if isinstance(weight := index.weight(value), Tensor) else []
        # A runtime may remove such a node, or carry contents through it as it infers shapes.
        passes = (
            traits_of(index.operator(node).id) & (ELEMENTWISE | MOVES)
            and index.outputs(node)[0] == value
        )
        return list(filter(None, index.inputs(node))) if passes else []

    def tensors(self) -> set[Tensor]:
        found, pending, seen = set(self._tables), list(self._read), set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if not isinstance(item, Tensor):
                pending += self._sources.get(item, ())
                pending += self._passed_on(item) if item and isinstance(item, int) else ()
            elif is_index_list(item) or item.nbytes <= _LARGEST_OPERAND:
                found.add(item)
        if self._read:
            dtypes = {DataType.INT64, *(tensor.dtype for tensor in found)}
            tensors = self._model.all_tensors()
            found.update(t for t in tensors if t.size <= _MERGED_SIZE and t.dtype in dtypes)
        return found


def _matters(operator: Operator) -> bool:
    """Return whether an operator reads contents, holds them, or takes them across graphs."""
    holds = operator.is_constant or operator.domain == ML
    return holds or bool(size_positions(operator)) or operator.callee is not None


def _given(function: Body | None, attribute: Attribute) -> Iterator[_Item]:
    if attribute.ref_attr_name:
        yield function, attribute.ref_attr_name
    elif (tensor := tensor_of(attribute)) is not None:
        yield tensor
