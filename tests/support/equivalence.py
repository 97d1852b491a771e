"""Holds a rewritten model against its source, in onnxruntime and in the full check."""

import io
from collections import Counter

import numpy as np
import onnxruntime

import fastonnx


def runner(model, optimized=False):
    """Return a function that runs a model, by default with no rewrite of the runtime's."""
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_pattern = options.enable_mem_reuse = False
    fastonnx.save(model, file := io.BytesIO(), external_data=False)
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda feeds: session.run(None, feeds)


def assert_equal(ours, theirs, tolerance=0.0):
    """Without a tolerance, arrays must be the same to the bit, but for which NaN they hold."""
    if isinstance(theirs, list):
        for a, b in zip(ours, theirs, strict=True):
            assert_equal(a, b, tolerance)
    elif not isinstance(theirs, np.ndarray):
        np.testing.assert_equal(ours, theirs)
    elif theirs.dtype.kind == "f" and tolerance:
        tolerance = max(tolerance, 4 * np.finfo(theirs.dtype).eps)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)
        if theirs.dtype.kind == "f":
            np.testing.assert_array_equal(*(np.signbit(x[theirs == 0]) for x in (ours, theirs)))


def assert_equivalent(result, source, all_feeds, tolerance=0.0):
    """The interface and the outputs are the same, and the full check finds nothing new."""
    assert _interface(result) == _interface(source)
    new = {d.code: d for d in fastonnx.check(result, full=True).diagnostics}
    for diagnostic in fastonnx.check(source, full=True).diagnostics:
        new.pop(diagnostic.code, None)
    assert not new, list(map(str, new.values()))
    ours, theirs = runner(result), runner(source)
    for feeds in all_feeds:
        assert_equal(ours(feeds), theirs(feeds), tolerance)


def _interface(model):
    """Up to IR 3, the weights are listed as inputs and are none."""
    graph = model.graph
    weights = graph.initializers if model.ir_version < 4 else ()
    inputs = [value.name for value in graph.inputs if value.name not in weights]
    return inputs, [value.name for value in graph.outputs]


def operators(model):
    """Count the nodes of a model's graphs and functions, but for Constants."""
    found, bodies = Counter(), [model.graph, *model.functions]
    for body in bodies:
        for node in body.nodes:
            found[node.op_type] += node.op_type != "Constant"
            values = (attribute.value for attribute in node.attributes.values())
            bodies += [value for value in values if isinstance(value, fastonnx.Graph)]
    return +found
