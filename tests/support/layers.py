"""Small models with seeded weights, for the rules that fold and fuse nodes."""

import numpy as np

import fastonnx
from tests.support.equivalence import assert_equal, assert_equivalent, operators, runner
from tests.support.graphs import parsed, with_graph

ROUNDING = 1e-5
_TYPE_NAMES = {"f": "float", "e": "float16", "d": "double"}


def weighted(nodes, x, *, opset=18, dtype="f", outputs="", functions="", **weights):
    """Return a model from `x` to `y`. A weight is a tuple for its shape, or its numbers."""
    name, random = _TYPE_NAMES[dtype], np.random.default_rng(0)
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    outputs = outputs or f"{name}[] y"
    model = parsed(f"g ({name}{list(x)} x) => ({outputs}) {{ {nodes} }} {functions}", header)
    tensors = {}
    for key, given in weights.items():
        array = random.uniform(0.5, 1.5, given) if isinstance(given, tuple) else np.array(given)
        is_converted = array.dtype.kind == "f" and not isinstance(given, np.ndarray)
        tensors[key] = fastonnx.Tensor(array.astype(dtype) if is_converted else array, key)
    return with_graph(model, initializers=tensors)


def operators_left(model, tolerance=ROUNDING, feeds=None, **options):
    """Simplify a model, hold it against its source, and return the operators that are left."""
    (x,) = model.graph.inputs
    if feeds is None:
        feeds = np.random.default_rng(1).standard_normal(x.shape).astype(x.dtype.numpy())
    result = fastonnx.simplify(model, **options)
    assert_equivalent(result, model, [{"x": feeds}], tolerance)
    optimized = runner(result, optimized=True)({"x": feeds})
    assert_equal(optimized, runner(model, optimized=True)({"x": feeds}), tolerance)
    return " ".join(sorted(operators(result).elements()))
