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
    """Return the outputs of a model with no subgraphs, with every half really rounded."""
    flat = onnx.inliner.inline_local_functions(interop.to_onnx(model))
    types, graph = fastonnx.Shapes(interop.from_onnx(flat)), flat.graph
    del graph.value_info[:]
    for info in [*graph.input, *graph.output]:
        if info.type.tensor_type.elem_type in _HALVES:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    feeds = {k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in feeds.items()}
    for tensor in graph.initializer:
        _widen(tensor)
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            assert not attribute.HasField("g"), "the halves of subgraphs are not rounded"
            if attribute.HasField("t"):
                _widen(attribute.t)
            elif attribute.name in ("to", "dtype") and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT
        nodes.append(node)
        for position, name in enumerate(node.output):
            if name and (dtype := getattr(types[name], "dtype", None)) in _HALVES:
                node.output[position] = f"{name}/exact"
                nodes += _rounding(name, int(dtype))
    # The runtime would cancel a pair of Casts, unless the value between them is an output.
    count, halves = len(graph.output), [n.output[0] for n in nodes if n.output[0].endswith("/half")]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in halves)
    names = [info.name for info in graph.output[:count]]
    rounded = helper.make_graph(nodes, "rounded", graph.input, graph.output, graph.initializer)
    graph.CopyFrom(rounded)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(flat.SerializeToString(), options).run(names, feeds)


def cosine(a, b):
    """Return the least cosine of two arrays' vectors along the last axis; NaN if any is."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        return np.min((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))


def _widen(tensor):
    if tensor.data_type in _HALVES:
        array = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _rounding(name, dtype):
    return [
        helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=dtype),
        helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT),
    ]
