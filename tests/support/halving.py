"""Small models that are converted to float16, and held against their float32 results."""

import numpy as np

import fastonnx
from fastonnx import DataType, Shapes, Tensor, set_precision
from tests.support.graphs import parsed
from tests.support.rounding import run

HALF, SINGLE = DataType.FLOAT16, DataType.FLOAT
X = np.float32([[0.5, -1.25, 2, 3], [1, 0.25, -2, 1.5]])
LARGE = Tensor(np.random.default_rng(0).standard_normal((4, 5000)).astype(np.float32), "w")
IO = "g (float[2, 4] x) => (float[?, ?] y)"


def halved(model, feeds=None, *, runner=run, **options):
    """Convert a model or a text, and assert that it stays valid and computes the same."""
    model = parsed(model) if isinstance(model, str) else model
    converted, feeds = set_precision(model, "float16", **options), feeds or {"x": X}
    assert not fastonnx.check(converted, full=True).errors
    assert (converted.graph.inputs, converted.graph.outputs) == (
        model.graph.inputs,
        model.graph.outputs,
    )
    for result, expected in zip(runner(converted, feeds), run(model, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0.01, atol=0.01)
    return converted


def dtypes(model, names):
    shapes = Shapes(model)
    return {shapes[name].dtype for name in names.split()}


def ops(graph):
    return [node.op_type for node in graph.nodes]


def header(opset, ir_version=10):
    return f'<ir_version: {ir_version}, opset_import: ["": {opset}, "local": 1]>'
