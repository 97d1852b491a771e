"""Nodes whose operator the target has, but not with their types or operands."""

import numpy as np
import pytest

from fastonnx.interop import convert_opset
from tests.support.equivalence import assert_equal, runner
from tests.support.graphs import loaded
from tests.support.lowering import Case, Stored, floats

X, BYTES = floats(3, 4, 5), np.int8([[100, -128, 7], [-3, 127, 0]])
EDGES = np.float32([0, -0.0, 2, -2, 5.5, -5.5, np.inf, -np.inf, np.nan])
AXES = np.array([-1, 0])

CASES = [
    *(Case(name, BYTES, BYTES[::-1] | 1) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min")),
    Case("Relu", BYTES),
    Case("Clip", BYTES, None, np.int8(9)),
    Case("MaxPool", BYTES[None], kernel_shape=[2]),
    Case("Pad", X > 0, Stored([1, 0, 0, 0, 2, 0])),
    Case("Pow", X, np.int64(3)),
    Case("Pow", np.int32([2, 5]), np.float32(2)),
    *(Case(name, np.sign(X), axis=1, select_last_index=1) for name in ("ArgMax", "ArgMin")),
    Case("ReduceMax", X > 1, Stored([1])),
    *(
        Case(f"Reduce{name}", X, AXES, keepdims=keepdims)
        for name in ("Sum", "Max", "Min", "Prod", "Mean", "L2")
        for keepdims in (0, 1)
    ),
    Case("ReduceSum", X, None),
    Case("Squeeze", floats(1, 3, 1), AXES),
    Case("Unsqueeze", X, AXES),
    Case("Split", X, np.array([1, 3]), axis=1, outputs="ab"),
    Case("Split", X, axis=1, num_outputs=2, outputs="ab"),
    Case("GatherND", X, np.array([[[1], [-1]], [[0], [2]], [[3], [3]]]), batch_dims=1),
    Case("GatherND", X, np.arange(12).reshape(3, 4, 1) % 5, batch_dims=2),
    Case("GatherND", X, np.int32([[1], [0], [3]]), batch_dims=1, opset=29),
    Case("Mod", EDGES[:, None], EDGES, opset=28),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_node_gives_the_same_at_opset_11(case):
    expected = case.expected()
    for free in (), [1]:
        result = convert_opset(loaded(case.proto(free, expected)), 11)
        assert_equal(runner(result)(case.feeds), expected, 0 if case.operator == "Mod" else 1e-6)
