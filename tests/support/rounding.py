"""Runs a half-precision model as hardware with true halves would.

onnxruntime's CPU computes most of float16 in float32 without rounding between nodes, and lacks
bfloat16. Here every half becomes a float32 that is rounded where it is made, by Casts that the
runtime cannot drop. Sums within one node stay in float32, as they do on a GPU.
"""

import ml_dtypes
import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx import interop

_HALVES = {TensorProto.FLOAT16: np.float16, TensorProto.BFLOAT16: ml_dtypes.bfloat16}


def run(model, feeds):
    """Return the outputs of a model, as onnxruntime gives them with its default options."""
    return interop.inference_session(model).run(None, feeds)


def run_rounded(model, feeds):
    """Return the outputs of a model, with every half really rounded."""
    flat = interop.from_onnx(onnx.inliner.inline_local_functions(interop.to_onnx(model)))
    proto = interop.to_onnx(fastonnx.infer_shapes(flat))
    _round_halves(proto.graph)
    feeds = {k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in feeds.items()}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def relative_error(result, expected):
    """Return the length of the difference of two arrays, over the length of the second."""
    assert result.shape == expected.shape
    expected = expected.astype(np.float64).ravel()
    return np.linalg.norm(result.ravel() - expected) / np.linalg.norm(expected)


def cosine(a, b):
    """Return the least cosine of two arrays' vectors along the last axis; NaN if any is."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        return np.min((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))


def _round_halves(graph):
    halves = {}
    for info in [*graph.input, *graph.value_info, *graph.output]:
        if (dtype := info.type.tensor_type.elem_type) in _HALVES:
            halves[info.name] = dtype
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]
    for tensor in graph.initializer:
        _widen(tensor)
    nodes = []
    for node in onnx.GraphProto(node=graph.node).node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _round_halves(attribute.g)
            elif attribute.HasField("t"):
                _widen(attribute.t)
            elif attribute.name in ("to", "dtype") and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT
        nodes.append(node)
        for position, name in enumerate(node.output):
            if name in halves:
                node.output[position] = f"{name}/exact"
                nodes += _rounding(name, halves[name])
    del graph.node[:]
    graph.node.extend(nodes)


def _widen(tensor):
    if tensor.data_type in _HALVES:
        array = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _rounding(name, dtype):
    return [
        helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=dtype),
        # The runtime would cancel two Casts that follow each other.
        helper.make_node("Identity", [f"{name}/half"], [f"{name}/rounded"]),
        helper.make_node("Cast", [f"{name}/rounded"], [name], to=TensorProto.FLOAT),
    ]
