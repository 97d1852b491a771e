"""`simplify` stores a weight once if another is its transpose."""

import numpy as np
import pytest

from fastonnx import quantize, simplify
from tests.support.equivalence import assert_equivalent, operators
from tests.support.layers import operators_left, weighted

TABLE = np.random.default_rng(0).standard_normal((300, 64), np.float32)
HEAD = "y = MatMul(e, head) z = Transpose(y)"
LOOKUP = "m = ArgMax <axis = -1, keepdims = 0> (x) e = Gather(table, m)"


def tied(nodes, x=(2, 3, 300), head=TABLE.T, table=TABLE, **others):
    outputs = "float[] y, float[] z"
    return weighted(
        nodes, x, outputs=outputs, table=table, head=np.ascontiguousarray(head), **others
    )


def weights_left(model):
    operators_left(model)
    return sorted({"head", "table"} & set(simplify(model).graph.initializers))


@pytest.mark.parametrize("x", [(300,), (3, 300), (2, 3, 300)])
def test_an_embedding_is_gathered_from_the_columns_of_the_head(x):
    model = tied(
        f"{LOOKUP} y = MatMul(e, head) u = Unsqueeze(y, axes) z = Transpose(u)", x, axes=[0]
    )
    assert weights_left(model) == ["head"]
    assert "table" in simplify(model, skip=["tied"]).graph.initializers


@pytest.mark.parametrize("table", [TABLE, TABLE.reshape(-1)[: 130 * 130].reshape(130, 130)])
def test_a_gemm_reads_the_other_weight_transposed(table):
    nodes = "z = Gemm(x, table) y = Gemm(z, head)"
    assert len(weights_left(tied(nodes, (2, len(table)), table.T, table))) == 1


def test_the_one_weight_is_quantized_as_the_two_would_be():
    model = tied(f"{LOOKUP} {HEAD}")
    direct, simplified = quantize(model, "int4"), quantize(simplify(model), "int4")
    assert operators(simplified) == operators(direct)
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 3, 300), np.float32)}
    assert_equivalent(simplified, direct, [feeds])


@pytest.mark.parametrize("place", [(0, 0), (63, 299), (5, 270)])
def test_one_other_bit_keeps_both(place):
    table, head = TABLE.copy(), TABLE.T.copy()
    table.T[place], head[place] = 0.0, -0.0
    assert weights_left(tied(f"{LOOKUP} {HEAD}", head=head, table=table)) == ["head", "table"]


@pytest.mark.parametrize(
    "nodes",
    [
        f"{LOOKUP} y = MatMul(e, head) z = Neg(y)",  # the model has no Transpose
        f"e = MatMul(x, table) {HEAD}",
        f"{LOOKUP} y = Gather <axis = 1> (head, m) z = Transpose(e)",  # a run would slow down
    ],
)
def test_both_stay_where_one_would_cost_an_operator_or_time(nodes):
    assert weights_left(tied(nodes)) == ["head", "table"]
