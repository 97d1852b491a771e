"""Stated shapes hold of empty tensors, short axes, long axes and branches that cannot run."""

from itertools import product

import numpy as np
import pytest
from onnx import helper

import fastonnx
from fastonnx import Shapes
from fastonnx._core.graph.index import Index
from fastonnx.analysis.shapes.mapping import inferred
from tests.support import truth
from tests.support.graphs import parsed


def zeros(*shape):
    return np.zeros(shape, "f")


def assert_true(model, *feeds):
    """Hold the stated shapes against each run that succeeds, and return them."""
    shapes, observe, runs = Shapes(model), truth.Observer(model), 0
    for feed in feeds:
        try:
            observed = observe(feed)
        except Exception:
            continue
        runs += 1
        assert truth.wrong(shapes, model, observed) == [], {k: v.shape for k, v in feed.items()}
    assert runs
    return shapes


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis = 0>(a, b)",
        "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 0>(s)",
    ],
)
@pytest.mark.parametrize("second", ["m, w", "2, w", "2, 3", "m, 3", "n, w"])
def test_an_empty_input_of_a_concat_may_have_other_sizes(nodes, second):
    model = parsed(f"g (float[n, k] a, float[{second}] b) => (float[] y) {{ {nodes} }}")
    sizes = [dict(zip("nkmw", row, strict=True)) for row in product((0, 2, 3), repeat=4)]
    feeds = [{"a": zeros(s["n"], s["k"]), "b": zeros(*eval(second, {}, s))} for s in sizes]
    shapes = assert_true(model, *feeds)
    assert (shapes["y"].shape[1] == 3) == (second == "2, 3")


def test_inputs_that_are_empty_together_keep_the_first_ones_sizes():
    model = parsed("""g (float[b, 1, n] x) => (float[] y) <float[3] twice = {1, 1, 2}> {
        half = MaxPool<kernel_shape = [1], strides = [2]>(x)
        up = Resize(half, "", twice)
        y = Concat<axis = 1>(up, x)
    }""")
    shapes = assert_true(model, *({"x": zeros(b, 1, n)} for b in (0, 1) for n in range(5)))
    assert shapes["y"].shape == ("b", 2, shapes["up"].shape[2])


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_a_pool_runs_on_an_axis_shorter_than_its_window(operator, ceil_mode):
    for kernel, stride, pad in product((2, 3, 5), (1, 2, 3), (0, 1)):
        settings = f"kernel_shape = [{kernel}], strides = [{stride}], pads = [{pad}, {pad}]"
        node = f"y = {operator}<{settings}, ceil_mode = {ceil_mode}>(x)"
        model = parsed(f"g (float[b, 1, n] x) => (float[] y) {{ {node} }}")
        shapes = assert_true(model, *({"x": zeros(0, 1, n)} for n in range(8)))
        assert ceil_mode or not shapes.gaps


def test_a_convolution_proves_that_the_pool_after_it_has_room():
    model = parsed("""g (float[1, 1, n] x, float[1, 1, 7] w) => (float[] y) {
        h = Conv<strides = [2], pads = [3, 3]>(x, w)
        y = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1]>(h)
    }""")
    assert Shapes(model)["y"].shape == (1, 1, "(n + 3)//4")


@pytest.mark.parametrize(
    ("product_", "dtype", "is_followed"),
    [
        ("f = Cast<to = 1>(s) k = Constant<value_float = 441.0>() p = Mul(f, k)", "float", False),
        ("k = Constant<value_int = 441>() f = Mul(s, k) p = Cast<to = 1>(f)", "float", False),
        ("k = Constant<value_int = 441>() f = Mul(s, k) p = Cast<to = 11>(f)", "double", True),
        ("f = Cast<to = 1>(s) k = Constant<value_float = 0.5>() p = Mul(f, k)", "float", False),
        ("k = Constant<value_ints = [99999]>() m = Min(s, k) p = Cast<to = 1>(m)", "float", True),
    ],
)
def test_a_size_in_floats_is_followed_only_where_nothing_rounds(product_, dtype, is_followed):
    model = parsed(f"""g (float[n] x) => (float[] y) <{dtype} rate = {{160}}> {{
        s = Shape(x) {product_} q = Div(p, rate) c = Ceil(q) t = Cast<to = 7>(c)
        y = ConstantOfShape(t)
    }}""")
    shapes = assert_true(model, {"x": zeros(38_121)})
    assert ("unk__" not in shapes["y"].shape[0]) == is_followed


def test_a_slope_may_stretch_the_input_of_a_prelu():
    model = parsed("g (float[1, 3] x, float[2, 1] s) => (float[] y) { y = PRelu(x, s) }")
    assert assert_true(model, {"x": zeros(1, 3), "s": zeros(2, 1)})["y"].shape == (2, 3)


def test_a_loop_that_may_make_no_pass_has_no_rank_that_its_body_does_not_declare():
    model = parsed("""g (int64 k, float[2, 3] x) => (float[] y) {
        z, y = Loop<body = b (int64 i, bool c, float[] v) => (bool d, float[] w, float[] o) {
            d = Identity(c) w = Neg(v) o = Relu(v)
        }>(k, "", x)
    }""")
    shapes = assert_true(model, *({"k": np.array(k), "x": zeros(2, 3)} for k in (0, 2)))
    assert (shapes["y"].shape, shapes["z"].shape) == (None, (2, 3))


def test_the_rounds_of_nested_loops_do_not_double_with_each_level():
    def steps(depth):
        value, nodes = (
            helper.make_tensor_value_info,
            [helper.make_node("Concat", ["a0", "a0"], ["r0"], axis=0)],
        )
        for i in range(depth):
            body = helper.make_graph(
                [*nodes, helper.make_node("Identity", [f"c{i}"], [f"d{i}"])],
                "body",
                [value(f"i{i}", 7, []), value(f"c{i}", 9, []), value(f"a{i}", 1, None)],
                [value(f"d{i}", 9, []), value(f"r{i}", 1, None)],
            )
            nodes = [helper.make_node("Loop", ["k", "", f"a{i + 1}"], [f"r{i + 1}"], body=body)]
        inputs = [value(f"a{depth}", 1, ["n"]), value("k", 7, [])]
        graph = helper.make_graph(nodes, "g", inputs, [value(f"r{depth}", 1, None)])
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        facts = inferred(Index(fastonnx.load(proto.SerializeToString())))
        left = facts.budget
        facts.forget()
        return facts.budget - left

    assert steps(20) < 4 * steps(10)


BRANCHES = """If<
    then_branch = a () => (float[] t) { t = MatMul(x, narrow) },
    else_branch = b () => (float[] e) { e = MatMul(x, wide) }
>(flag)"""
INPUTS = "bool flag, float[8, 8] narrow, float[4, 64] wide"


@pytest.mark.parametrize(("samples", "width"), [(8, 8), (4, 64)])
def test_a_branch_that_cannot_run_gives_no_shape_and_costs_nothing(samples, width):
    model = parsed(f"g (float[1, samples] x, {INPUTS}) => (float[] y) {{ y = {BRANCHES} }}")
    assert Shapes(model, dims={"samples": samples})["y"].shape == (1, width)
    cost = fastonnx.estimate_cost(model, dims={"samples": samples})
    assert (cost.macs, cost.unknown) == (samples * width, ())


def test_a_branch_that_cannot_run_is_reported_inside_a_loop():
    model = parsed(f"""g (float[1, 8] first, int64 k, {INPUTS}) => (float[] y) {{
        y = Loop<body = b (int64 i, bool c, float[] x) => (bool d, float[] next) {{
            d = Identity(c) next = {BRANCHES}
        }}>(k, "", first)
    }}""")
    assert [(d.severity, d.code) for d in Shapes(model).diagnostics] == [
        ("warning", "shape-mismatch")
    ]
