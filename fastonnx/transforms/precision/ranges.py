"""Measures how large and how small the values of a model get on some samples.

The runner hands out the values of the main graph. Those of subgraphs and functions are measured
by nodes that are added there, whose results are passed up to new outputs of the model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastonnx._core.graph.index import Body, Index, needed
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._faults import bounded_depth
from fastonnx.model.changing import with_graphs
from fastonnx.model.model import Model
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.running.runner import observe
from fastonnx.running.samples import Samples
from fastonnx.transforms.precision.operators import CONTROL_FLOW
from fastonnx.transforms.precision.steps import setting

_T = TypeVar("_T")

_FIRST_OPSET = 9  # of Where and ConstantOfShape, and of Scan in its present form
_FIGURES = 3  # for each value: its largest magnitude, its largest reciprocal, and its size
_NOT_REACHED = -1.0


class ValueRange(NamedTuple):
    """The magnitudes of a value's elements, apart from zeros, infinities and NaNs.

    Attributes:
        lowest_peak: The largest in one sample, for the sample where that is least.
        size: The most elements that the value had.
    """

    largest: float = 0.0
    lowest_peak: float = inf
    smallest: float = inf
    size: int = 0

    def including(self, largest: float, smallest: float, size: int) -> ValueRange:
        """Return the range with one more sample."""
        return ValueRange(
            max(self.largest, largest),
            min(self.lowest_peak, largest or inf),
            min(self.smallest, smallest),
            max(self.size, size),
        )


def measure_ranges(
    model: Model, index: Index, values: Iterable[int], samples: Samples, divisors: Collection[int]
) -> dict[int, ValueRange]:
    """Return the ranges of those float32 values that the samples reach.

    `smallest` is measured only for `divisors`, unless it costs nothing.
    """
    by_body: defaultdict[Body, list[int]] = defaultdict(list)
    for value in values:
        by_body[index.owner(value)].append(value)
    results = index.results(index.main)
    used = {v for n in needed(index, index.order(index.main), results) for v in index.reads(n)}
    used.update(results)
    watched = {index.name(value): value for value in by_body.pop(index.main, ()) if value in used}
    gauges = _Gauges(index, by_body)
    with bounded_depth():
        model, readings = gauges.added_to(model)
    ranges: defaultdict[int, ValueRange] = defaultdict(ValueRange)
    for name, array in observe(model, samples, [*watched, *readings]):
        if name in watched:
            value = watched[name]
            ranges[value] = ranges[value].including(*_figures(array, value in divisors))
            continue
        rows = array.reshape(-1, _FIGURES).tolist()
        for value, (largest, reciprocal, size) in zip(gauges.values, rows, strict=True):
            if size != _NOT_REACHED:
                smallest = 1 / reciprocal if reciprocal else inf
                ranges[value] = ranges[value].including(largest, smallest, int(size))
    return dict(ranges)


def _figures(array: Any, is_divisor: bool) -> tuple[float, float, int]:
    largest = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    if not largest < inf:
        largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    if not is_divisor:
        return largest, inf, array.size
    magnitudes = np.abs(array)
    return largest, float(magnitudes.min(where=magnitudes > 0, initial=inf)), array.size


class _Gauges:
    """Adds the nodes that measure inside subgraphs and functions.

    Each of those gives a reading: one vector with the figures of all `values`, where those that
    were not reached are negative. So readings combine by their elementwise maximum.
    """

    def __init__(self, index: Index, by_body: dict[Body, list[int]]) -> None:
        self._index, self._by_body = index, by_body
        self.values: list[int] = []
        self._starts: dict[Body, int] = {}
        for body, own in by_body.items():
            self._starts[body] = len(self.values) * _FIGURES
            self.values += own
        self._length = len(self.values) * _FIGURES

    def added_to(self, model: Model) -> tuple[Model, list[str]]:
        """Return the model with its readings as further outputs, and their names."""
        index = self._index
        roots = [body for body in index.bodies if body.parent is None]
        opsets = [body.opsets.get("", index.main.opsets.get("", 0)) for body in roots]
        if not self.values or min(opsets) < _FIRST_OPSET:
            return model, []
        functions = []
        for body, opset in zip(roots, opsets, strict=True):
            if body.is_function:
                nodes, reading = self._measured(body)
                functions.append(
                    body.record.replace(
                        nodes=nodes,
                        outputs=[*body.record.outputs, reading],
                        opsets={"": opset, **body.record.opsets},
                    )
                )
        nodes, readings = self._with_readings(index.main)
        outputs = [*model.graph.outputs, *map(self._info, readings)]
        graph = model.graph.replace(nodes=nodes, outputs=outputs)
        return model.replace(graph=graph, functions=functions), readings

    def _with_readings(self, body: Body) -> tuple[list[Node], list[str]]:
        """Return a body's nodes, where each call, If, Loop and Scan also gives a reading."""
        index, nodes, readings = self._index, list[Node](), list[str]()
        for node in index.order(body):
            record, operator, reading = index.record(node), index.operator(node), ""
            if operator.callee:
                reading, at = index.fresh("reading"), len(operator.callee.record.outputs)
                record = record.replace(outputs=_inserted(record.outputs, at, reading, ""))
            elif operator.id in CONTROL_FLOW:
                reading = index.fresh("reading")
                record = self._control_flow(node, reading, nodes)
            nodes.append(record)
            readings += [reading] if reading else []
        return nodes, readings

    def _control_flow(self, node: int, reading: str, nodes: list[Node]) -> Node:
        """Add an output for the reading: an If's branch gives it, and a loop carries it."""
        index = self._index
        record, bodies = index.record(node), index.subgraphs(node)
        if record.op_type == "If":
            graphs, place = [], len(bodies[0].outputs)
            for body in bodies:
                inner, result = self._measured(body)
                outputs = [*body.record.outputs, self._info(result)]
                graphs.append(body.record.replace(nodes=inner, outputs=outputs))
        else:
            graph, earlier = bodies[0].record, index.fresh("reading")
            inner, result = self._measured(bodies[0], earlier)
            at = len(graph.inputs) - setting(index, node, "num_scan_inputs", 0)
            is_loop = record.op_type == "Loop"  # it first takes a count, and gives a condition
            place = at - 2 * is_loop
            inputs = _inserted(graph.inputs, at, self._info(earlier), None)
            outputs = _inserted(graph.outputs, at - is_loop, self._info(result), None)
            graphs = [graph.replace(nodes=inner, inputs=inputs, outputs=outputs)]
            blank = self._blank(self._length, nodes)
            record = record.replace(inputs=_inserted(record.inputs, at, blank, ""))
        record = with_graphs(record, graphs)
        return record.replace(outputs=_inserted(record.outputs, place, reading, ""))

    def _measured(self, body: Body, *earlier: str) -> tuple[list[Node], str]:
        """Return a body's nodes with those that measure, and the name of its reading."""
        nodes, readings = self._with_readings(body)

        def add(op_type: str, *inputs: str, **attributes: object) -> str:
            return self._add(nodes, op_type, *inputs, **attributes)

        zero = add("Constant", value=Tensor(np.zeros(1, np.float32)))
        infinity = add("Constant", value=Tensor(np.full(1, inf, np.float32)))
        flat = add("Constant", value=Tensor(np.array([-1], np.int64)))

        def largest_finite(vector: str) -> str:
            return add("ReduceMax", add("Where", add("Less", vector, infinity), vector, zero))

        figures = []
        for name in self._index.names(self._by_body.get(body, ())):
            magnitudes = add("Abs", add("Concat", add("Reshape", name, flat), zero, axis=0))
            size = add("Reshape", add("Cast", add("Size", name), to=int(DataType.FLOAT)), flat)
            reciprocals = add("Reciprocal", magnitudes)
            figures += [largest_finite(magnitudes), largest_finite(reciprocals), size]
        start = self._starts.get(body, 0)
        before, after = (
            self._blank(n, nodes) for n in (start, self._length - start - len(figures))
        )
        own = add("Concat", before, *figures, after, axis=0)
        return nodes, add("Max", own, *readings, *earlier)

    def _blank(self, length: int, nodes: list[Node]) -> str:
        shape = self._add(nodes, "Constant", value=Tensor(np.array([length], np.int64)))
        fill = Tensor(np.full(1, _NOT_REACHED, np.float32))
        return self._add(nodes, "ConstantOfShape", shape, value=fill)

    def _add(self, nodes: list[Node], op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(Node(op_type, inputs, [name := self._index.fresh("gauge")], attributes))
        return name

    def _info(self, reading: str) -> ValueInfo:
        return ValueInfo(reading, TensorType(DataType.FLOAT, (self._length,)))


def _inserted(items: Sequence[_T], place: int, item: _T, omitted: _T) -> list[_T]:
    return [*items[:place], *[omitted] * (place - len(items)), item, *items[place:]]
