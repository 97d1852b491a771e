"""A graph builder that runs each node as it is added, at several sizes at once."""

from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from tests.support.models import model_of

RUNTIME_ERRORS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


class Unfit(Exception):
    """A node would fail in more runs than can be spared."""


class Value(NamedTuple):
    name: str
    runs: dict
    """The array in each run that was alive when it was computed."""

    @property
    def first(self):
        """The array in run 0, which is never given up."""
        return self.runs[0]

    @property
    def rank(self):
        return self.first.ndim

    def declared(self, shape=None):
        dtype = helper.np_dtype_to_tensor_dtype(self.first.dtype)
        return helper.make_tensor_value_info(self.name, dtype, shape)


@lru_cache(maxsize=2000)
def _session(serialized):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(serialized, options)


class RunningGraph:
    def __init__(self, opset, functions, runs, spare):
        self.opset, self.functions = opset, functions
        self.nodes, self.weights = [], []
        self.alive, self._least = list(range(runs)), runs - spare
        self._count = 0

    def name(self):
        self._count += 1
        return f"v{self._count}"

    def model(self, nodes, inputs, outputs, weights=(), calls=True):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        functions = self.functions if calls else []
        return model_of(nodes, inputs, outputs, weights, opset_imports=opsets, functions=functions)

    def always(self, test, *values):
        return all(test(*(value.runs[run] for value in values)) for run in self.alive)

    def require(self, test, *values):
        """Give up the runs in which the values' arrays fail a test."""
        self._keep([run for run in self.alive if test(*(value.runs[run] for value in values))])

    def _keep(self, runs):
        if len(runs) < self._least or 0 not in runs:
            raise Unfit
        self.alive = runs

    @contextmanager
    def attempt(self):
        """Undo all that is added inside, if any of it is unfit."""
        nodes, weights, alive = len(self.nodes), len(self.weights), self.alive
        try:
            yield
        except Unfit:
            del self.nodes[nodes:], self.weights[weights:]
            self.alive = alive

    @contextmanager
    def body(self):
        """Gather the nodes that are added inside in a list of their own."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def constant(self, array, as_node):
        value = Value(self.name(), dict.fromkeys(self.alive, array))
        tensor = numpy_helper.from_array(array, value.name)
        if as_node:
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
        else:
            self.weights.append(tensor)
        return value

    def op(self, op_type, *inputs, outputs=1, captures=(), domain="", **attributes):
        """Add a node, and return its output or a list of them. An absent input is None."""
        given = {f"in{i}": value for i, value in enumerate(inputs) if value}
        formal = [f"in{i}" if value else "" for i, value in enumerate(inputs)]
        given |= {value.name: value for value in captures}
        results = [f"out{i}" for i in range(outputs)]
        node = helper.make_node(op_type, formal, results, domain=domain or None, **attributes)
        alone = self.model(
            [node],
            [value._replace(name=name).declared() for name, value in given.items()],
            map(helper.make_empty_tensor_value_info, results),
            calls=bool(domain),
        )
        try:
            session = _session(alone.SerializeToString())
        except RUNTIME_ERRORS:
            raise Unfit from None
        found = {}
        for run in self.alive:
            try:
                arrays = session.run(results, {k: value.runs[run] for k, value in given.items()})
            except RUNTIME_ERRORS:
                continue
            if all(a.size <= 4000 and a.ndim <= 6 and (abs(a) < 10_000).all() for a in arrays):
                found[run] = arrays
        self._keep(list(found))

        values = [Value(self.name(), {r: found[r][i] for r in found}) for i in range(outputs)]
        node.input[:] = [value.name if value else "" for value in inputs]
        node.output[:] = [value.name for value in values]
        self.nodes.append(node)
        return values[0] if outputs == 1 else values

    def adopt(self, node, runs):
        """Add a node of one output, whose arrays the caller knows."""
        self.nodes.append(node)
        return Value(node.output[0], {run: np.asarray(runs[run]) for run in self.alive})
