"""A model with a weight in each place that can hold one, and the means to run it."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tests.support.models import OPSET, float_value, model_of

SIZE = 500
FEEDS = [
    {"x": np.linspace(-1, 1, SIZE, dtype=np.float32), "flag": np.array(flag)}
    for flag in (True, False)
]


def _weight(name, seed):
    array = np.random.default_rng(seed).normal(size=SIZE).astype(np.float32)
    return numpy_helper.from_array(array, name)


def _constant(name, seed):
    return helper.make_node("Constant", [], [name], value=_weight("", seed))


def _branch(name, nodes, weights=()):
    return helper.make_graph(nodes, name, [], [float_value(name, [SIZE])], weights)


def _if(output, then_branch, else_branch):
    return helper.make_node(
        "If", ["flag"], [output], then_branch=then_branch, else_branch=else_branch
    )


def weights_everywhere():
    """Return a ModelProto whose seven weights all reach an output. Three of them are named w."""
    deep = _branch("deep", [helper.make_node("Mul", ["w", "b"], ["deep"])])
    bare = _branch("bare", [_constant("bare", 1)])
    nested = _branch("nested", [_if("nested", deep, bare)], [_weight("w", 2)])
    flat = _branch(
        "flat",
        [_constant("k", 3), helper.make_node("Sum", ["w", "k", "b"], ["flat"])],
        [_weight("w", 4)],
    )
    body = [_constant("c", 5), helper.make_node("Add", ["in", "c"], ["out"])]
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)]
    return model_of(
        [
            _constant("c", 6),
            helper.make_node("Sum", ["x", "w", "c"], ["a"]),
            helper.make_node("Shift", ["a"], ["b"], domain="local"),
            _if("y", nested, flat),
            _if("z", _branch("t", [helper.make_node("Neg", ["b"], ["t"])]), bare),
        ],
        [float_value("x", [SIZE]), helper.make_tensor_value_info("flag", TensorProto.BOOL, [])],
        [float_value("y", [SIZE]), float_value("z", [SIZE])],
        [_weight("w", 7)],
        functions=[helper.make_function("local", "Shift", ["in"], ["out"], body, opsets[:1])],
        opset_imports=opsets,
    )


def assert_runs_like(session, proto):
    """Hold a session against one that onnxruntime makes of a ModelProto, down both branches."""
    expected = onnxruntime.InferenceSession(proto.SerializeToString())
    for feed in FEEDS:
        np.testing.assert_array_equal(session.run(None, feed), expected.run(None, feed))
