"""Runs each operator in float16, between other half nodes, and compares it with float32."""

from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx import DataType, interop, set_precision
from fastonnx._core.schema.domains import operator_id
from fastonnx.ops.schemas import operators
from fastonnx.transforms.precision.accuracy import Accuracy
from fastonnx.transforms.precision.operators import WORKS_IN_HALF
from tests.support.corpus import node_cases
from tests.support.single_nodes import Single

LEVELS = (
    onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
)
# onnxruntime's CPU has a half kernel for Max and none for Neg. It runs a node in float32 if the
# node's neighbours run in float32, so each of the two shows faults that the other hides.
# LeakyRelu counts as a layer, without which the angle of a Sin would stay in float32.
NEIGHBOURS = ("Max", "Neg", "LeakyRelu")

QUICK = ["MeanVarianceNormalization", "MelWeightMatrix", "ScatterElements", "ScatterND", "Sin"]
QUICK += ["PRelu", "ReduceProd", "com.microsoft::SkipLayerNormalization"]


def runtime(op_type, inputs, outputs=1, **attributes):
    return Single(f"com.microsoft::{op_type}", inputs, outputs, **attributes)


EMBEDDINGS = "int32[2,3] int32[2,3] [9,8] [9,8] [2,8] [8] [8] int32[2,3]"
PAST = "[1,2,4,8] [1,2,4,8] int32[1]=6 int32[]=7"
# For the operators that onnx's cases lack, or do not run on float32.
MORE_CASES = [
    Single("ConstantOfShape", "int64[2]=3", ["float"]),
    Single("Einsum", "[2,3] [3,4]", equation="ij,jk->ik"),
    Single("Equal", "[2,3] [3]"),
    Single("EyeLike", "[3,3]"),
    Single("Trilu", "[3,4]"),
    Single("SimplifiedLayerNormalization", "[2,3,8] [8]"),
    *(runtime(op_type, "[2,3,8]") for op_type in ("Gelu", "QuickGelu")),
    *(runtime(op_type, "[2,3,8] [8]") for op_type in ("BiasGelu", "FastGelu")),
    runtime("Attention", "[2,3,6] [6,48] [48]", num_heads=2),
    runtime("EmbedLayerNormalization", EMBEDDINGS, 2),
    runtime("FusedConv", "[1,4,6,6] [6,4,3,3] [6]", activation="Relu"),
    runtime("FusedGemm", "[3,8] [8,4] [4]", activation="Relu"),
    runtime("FusedMatMul", "[2,8,3] [4,8]", transA=1, transB=1),
    runtime("GatherBlockQuantized", "uint8[9,16] int64[2,3] [9,2]", block_size=16),
    runtime("GroupQueryAttention", f"[1,3,64] - - {PAST}", 3, num_heads=4, kv_num_heads=2),
    runtime("MatMulNBits", "[2,3,32] uint8[6,2,8] [6,2]", K=32, N=6, block_size=16),
    runtime("MoE", "[3,8] [3,3] [3,32,8] - [3,8,16]", activation_type="swiglu", swiglu_fusion=1),
    runtime("MultiHeadAttention", "[2,3,16] [2,5,16] [2,5,16]", num_heads=2),
    runtime("RotaryEmbedding", "[2,3,16] int64[2,3] [9,4] [9,4]"),
    runtime("SkipLayerNormalization", "[2,3,8] [2,3,8] [8] [8] [8]"),
    runtime("SkipSimplifiedLayerNormalization", "[2,3,8] [2,3,8] [8]"),
]


@cache
def cases_by_operator():
    """Return a model of one node and its feeds, for each case that has float32 tensors."""
    cases = defaultdict(list)
    for case in node_cases():
        graph, arrays = case.model.graph, case.data_sets[0][0]
        types = [info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)]
        is_plain = all(isinstance(array, np.ndarray | np.generic) for array in arrays)
        if len(graph.node) == 1 and is_plain and all(types) and TensorProto.FLOAT in types:
            feeds = {i.name: np.asarray(a) for i, a in zip(graph.input, arrays, strict=True)}
            operator = operator_id(graph.node[0].domain, graph.node[0].op_type)
            cases[operator].append((case.name, case.model, feeds))
    random = np.random.default_rng(0)
    for single in MORE_CASES:
        feeds = single.feeds()
        for array in feeds.values():
            if array.dtype == np.float32:
                array[...] = random.standard_normal(array.shape)
        typed = interop.to_onnx(fastonnx.infer_shapes(interop.from_onnx(single.proto())))
        cases[single.operator].append((repr(single), typed, feeds))
    return cases


def at_each_version(proto):
    """Yield a model of one node as it is, and at the opset of each version of its operator."""
    node = proto.graph.node[0]
    yield proto
    for version in operators().get(("", node.op_type), ()) if not node.domain else ():
        if max(version, 7) != proto.opset_import[0].version:
            opsets = [helper.make_opsetid("", max(version, 7))]
            yield helper.make_model(proto.graph, opset_imports=opsets, ir_version=10)


def surrounded(proto, feeds, neighbour, *, with_weights):
    """Put nodes that change nothing around a model's node. Return the model and its feeds."""
    proto = onnx.load_from_string(proto.SerializeToString())
    graph, before, after = proto.graph, [], []
    proto.ir_version = max(proto.ir_version, 4)
    if not any(opset.domain == "" for opset in proto.opset_import):
        proto.opset_import.append(helper.make_opsetid("", 17))

    def passing(source, target):
        if neighbour == "Max":
            return [helper.make_node("Max", [source, source], [target])]
        if neighbour == "LeakyRelu":
            return [helper.make_node("LeakyRelu", [source], [target], alpha=1.0)]
        pairs = (source, f"{source}/negated"), (f"{source}/negated", target)
        return [helper.make_node("Neg", [old], [new]) for old, new in pairs]

    feeds = dict(feeds)
    for info in list(graph.input)[1:] if with_weights else ():
        graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
        graph.input.remove(info)
    for info in graph.input:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            before += passing(f"{info.name}/outer", info.name)
            feeds[f"{info.name}/outer"] = feeds.pop(info.name)
            info.name += "/outer"
    for info in graph.output:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            after += passing(info.name, f"{info.name}/outer")
            info.name += "/outer"
    graph.node[0].name = "subject"
    nodes = [*before, *onnx.GraphProto(node=graph.node).node, *after]
    del graph.node[:]
    graph.node.extend(nodes)
    return proto.SerializeToString(), feeds


def run(encoded, feeds, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(encoded, options).run(None, feeds)


def on_float16_grid(array):
    """Round an input, so that both models get the same numbers."""
    if array.dtype != np.float32:
        return array
    with np.errstate(over="ignore"):
        return array.astype(np.float16).astype(np.float32)


def is_close(result, expected):
    if result.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(result, expected)
    # Attention can give out its masked scores, which are the lowest number of their type.
    result, expected = (np.where(array <= -65504, -np.inf, array) for array in (result, expected))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.01)
    return np.allclose(result, expected, rtol=0, atol=0.02 * scale, equal_nan=True)


def reads_or_makes_halves(model):
    shapes = fastonnx.Shapes(model)
    subjects = [node for node in model.graph.nodes if node.name == "subject"]
    names = [name for node in subjects for name in (*node.inputs, *node.outputs) if name]
    return any(getattr(shapes[name], "dtype", None) is DataType.FLOAT16 for name in names)


def sweep(cases):
    """Return the number of runs in which the operator had halves, and the runs that went wrong."""
    half_runs, faults = 0, []
    for name, case, case_feeds in cases:
        rounded = {key: on_float16_grid(array) for key, array in case_feeds.items()}
        weight_choices = (False, True) if len(rounded) > 1 else (False,)
        for proto, neighbour, with_weights in product(
            at_each_version(case), NEIGHBOURS, weight_choices
        ):
            encoded, feeds = surrounded(proto, rounded, neighbour, with_weights=with_weights)
            half = None
            for level in LEVELS:
                try:
                    expected = run(encoded, feeds, level)
                except Exception:  # the case does not fit this opset, or has no kernel
                    break
                half = half or set_precision(fastonnx.load(encoded), "float16")
                half_runs += reads_or_makes_halves(half)
                place = name, proto.opset_import[0].version, neighbour, with_weights, level.name
                try:
                    results = run(bytes(fastonnx.to_bytes(half)), feeds, level)
                except Exception as error:  # its errors have no other base in common
                    faults.append((*place, str(error)))
                else:
                    if not all(map(is_close, results, expected)):
                        faults.append((*place, "other results"))
    return half_runs, faults


@pytest.mark.unsanitized
@pytest.mark.parametrize("operator", QUICK)
def test_an_operator_gives_the_same_results_after_halving(operator):
    half_runs, faults = sweep(cases_by_operator()[operator])
    assert not faults
    assert bool(half_runs) == (operator in WORKS_IN_HALF)


@pytest.mark.sweep
def test_every_operator_does_and_each_that_is_listed_has_run_in_float16(monkeypatch):
    # This rule is about range. It would keep SkipSimplifiedLayerNormalization from being tried.
    monkeypatch.setattr(Accuracy, "_keep_streams", lambda *_: None)
    random_operators = {"Bernoulli", "RandomUniformLike"}
    cases = cases_by_operator()
    outcomes = {operator: sweep(cases[operator]) for operator in cases.keys() - random_operators}
    assert not [fault for _, faults in outcomes.values() for fault in faults]
    assert not WORKS_IN_HALF - {operator for operator, (runs, _) in outcomes.items() if runs}
