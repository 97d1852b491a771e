"""What `simplify` folds into a Conv, a ConvTranspose or a Gemm, and what it must leave."""

import tracemalloc

import numpy as np
import pytest

import fastonnx
from fastonnx import Tensor, simplify
from tests.support.equivalence import operators
from tests.support.graphs import with_graph
from tests.support.layers import operators_left, weighted

IMAGE, ROWS = (2, 4, 6, 6), (6, 4)
# Each takes 4 channels and gives 6: the node, its input and its weights.
LAYERS = {
    "conv": ("Conv({}, w)", IMAGE, {"w": (6, 4, 3, 3)}),
    "conv with groups": ("Conv <group = 2> ({}, w, b)", IMAGE, {"w": (6, 2, 3, 3), "b": (6,)}),
    "conv of one axis": ("Conv <strides = [2]> ({}, w)", IMAGE[:3], {"w": (6, 4, 3)}),
    "padded conv": ("Conv <pads = [0, 1, 0, 0]> ({}, w)", IMAGE, {"w": (6, 4, 3, 3)}),
    "same conv": ('Conv <auto_pad = "SAME_UPPER"> ({}, w)', IMAGE, {"w": (6, 4, 3, 3)}),
    "transposed": ("ConvTranspose({}, w, b)", IMAGE, {"w": (4, 6, 2, 2), "b": (6,)}),
    "transposed with groups": ("ConvTranspose <group = 2> ({}, w)", IMAGE, {"w": (4, 3, 2, 2)}),
    "gemm": ("Gemm({}, w)", ROWS, {"w": (4, 6)}),
    "gemm with factors": (
        "Gemm <alpha = 0.5, beta = -2.0, transB = 1> ({}, w, b)",
        ROWS,
        {"w": (6, 4), "b": (1, 6)},
    ),
    "gemm with one bias": ("Gemm <beta = 0.0> ({}, w, b)", ROWS, {"w": (4, 6), "b": ()}),
}
NORMALIZE = "BatchNormalization <epsilon = 0.1> ({}, gain, shift, mean, variance)"
SCALINGS = ["Mul({}, c)", "Mul(c, {})", "Div({}, c)", "Mul({}, one)"]
SHIFTS = ["Add({}, c)", "Add(one, {})", "Sub({}, c)", "Sub(c, {})", NORMALIZE]
CONV = {"x": IMAGE, "w": (6, 4, 3, 3)}


def constants(channels, rank=4):
    statistics = dict.fromkeys(["gain", "shift", "mean", "variance"], (channels,))
    return statistics | {"c": (channels, *[1] * (rank - 2)), "one": [-0.75]}


def operator_of(node):
    return node.replace("(", " ").split()[0]


@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_or_a_shift_goes_into_the_layer_before_it(name):
    layer, x, weights = LAYERS[name]
    for step in SCALINGS + SHIFTS:
        nodes = f"a = {layer.format('x')} y = {step.format('a')}"
        model = weighted(nodes, x, **weights, **constants(6, len(x)))
        assert operators_left(model) == operator_of(layer), step


@pytest.mark.parametrize("name", LAYERS)
def test_a_scale_goes_into_the_layer_after_it_and_a_shift_unless_that_pads(name):
    layer, x, weights = LAYERS[name]
    pads = name.startswith(("padded", "same", "transposed"))
    for step in SCALINGS + SHIFTS:
        nodes = f"a = {step.format('x')} y = {layer.format('a')}"
        model = weighted(nodes, x, **weights, **constants(4, len(x)))
        expected = [operator_of(layer)] + [operator_of(step)] * (pads and step in SHIFTS)
        assert operators_left(model).split() == sorted(expected), step


@pytest.mark.parametrize("opset", [7, 9, 14, 15, 22])
def test_a_run_of_steps_is_folded_at_any_opset_and_keeps_the_names(opset):
    nodes = f"[conv] a = Conv(x, w) b = {NORMALIZE.format('a')} d = Mul(b, c) y = Add(d, one)"
    model = weighted(nodes, opset=opset, **CONV, **constants(6))
    assert operators_left(model) == "Conv"
    result = simplify(model).graph
    assert (result.nodes[0].name, result.nodes[0].outputs) == ("conv", ("y",))
    assert len(result.initializers) == 2
    assert len(simplify(model, skip=["layers"]).graph.nodes) == 4


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("a = Conv(x, w) y = Mul(a, c)", {"c": (4,)}),  # along the width
        ("a = Conv(x, w) y = Add(a, c)", {"c": (2, 1, 1, 1)}),  # along the batch
        ("a = Conv(x, w) y = Mul(a, c)", {"c": (1, 1, 1, 1, 1)}),  # adds an axis
        ("a = Conv(x, w) y = Mul(a, c)", {"w": (1, 4, 3, 3), "c": (6, 1, 1)}),  # adds channels
        ("a = Mul(x, c) y = Conv(a, w)", {"x": (2, 1, 6, 6), "c": (4, 1, 1)}),
        ("a = Mul(x, c) y = Conv(a, w)", {"x": (4, 6, 6), "c": (1, 4, 1, 1)}),
        ("a = Conv(x, w) y = Div(c, a)", {"c": 2.0}),
        ("a = Conv(x, w) y = Div(a, c)", {"c": 0.0}),
        ("a = Conv(x, w) y = Mul(a, c)", {"c": np.inf}),
        ("a = Conv(x, w) y = Add(a, c)", {"c": np.nan}),
        ("a = Conv(x, w) b = Mul(a, c) y = Max(a, b)", {"c": 2.0}),
        ("a = Conv(x, w) b = Mul(a, c) n = Neg(x) d = Conv(n, w) y = Max(b, d)", {"c": 2.0}),
        ("a = Conv(x, w) b = Mul(a, c) r = Relu(b) y = Floor(r)", {"c": 0.1}),
        ("a = Mul(x, c) b = Conv(a, w) y = Round(b)", {"c": 0.1}),
        ("a = Sub(x, c) y = Conv(a, w)", {"c": 1e4}),  # would cancel
        ("a = Mul(x, c) y = Gemm <transA = 1> (a, w)", {"x": (4, 4), "w": (4, 6), "c": (4,)}),
        ("a = Gemm(x, w, x) y = Mul(a, c)", {"x": (4, 4), "w": (4, 4), "c": (4,)}),
        ("a = Gemm(x, w, b) y = Mul(a, c)", {"x": (4, 4), "w": (4, 4), "b": (4, 1), "c": (4,)}),
        (
            "a = Conv(x, w) b = Mul(a, c) q = QuantizeLinear(b, c) y = DequantizeLinear(q, c)",
            {"c": 0.1},
        ),
        (
            "q = QuantizeLinear(x, c) d = DequantizeLinear(q, c) a = Conv(d, w) y = Add(a, c)",
            {"c": 0.1},
        ),
        (
            "d = DequantizeLinear(w, c) a = Conv(x, d) y = Add(a, c)",
            {"w": np.ones((6, 4, 3, 3), np.int8), "c": 0.1},
        ),
    ],
)
def test_what_cannot_be_folded_stays(nodes, weights):
    model = weighted(nodes, **CONV | weights)
    assert operators_left(model).split() == sorted(operators(model).elements())


@pytest.mark.parametrize(
    ("opset", "training"),
    [
        (15, "y, m, v = BatchNormalization <training_mode = 1>"),
        (9, "y, m, v, s, t = BatchNormalization"),
    ],
)
def test_a_batch_normalization_in_training_stays(opset, training):
    nodes = f"a = Conv(x, w) {training} (a, gain, shift, mean, variance)"
    model = weighted(nodes, opset=opset, **CONV, **constants(6))
    assert operators(simplify(model)) == operators(model)


def test_a_negative_variance_is_not_folded():
    nodes = f"a = Conv(x, w) y = {NORMALIZE.format('a')}"
    model = weighted(nodes, **CONV, **constants(6) | {"variance": [1.0] * 5 + [-1.0]})
    assert operators(simplify(model)) == operators(model)


def test_a_shared_weight_takes_a_bias_and_is_not_copied():
    nodes = "a = Conv(x, w) b = Add(a, c) n = Neg(x) d = Conv(n, w) y = Max(b, d)"
    model = weighted(nodes, **CONV, c=(6, 1, 1))
    assert operators_left(model) == "Conv Conv Max Neg"
    assert sum(t.size for t in simplify(model).all_tensors()) == 6 * 4 * 3 * 3 + 6


@pytest.mark.parametrize(
    ("dtype", "weight", "scale", "x", "expected"),
    [
        ("e", 3.0, 0.3, 1, "Conv"),
        ("e", 300.0, 300.0, 1e-3, "Conv Mul"),
        ("e", 1e-3, 1e-3, 1e4, "Conv Mul"),
        ("f", 1e30, 1e30, 1e-30, "Conv Mul"),
        ("f", -1e30, 1e30, 1e-30, "Conv Mul"),
    ],
)
def test_a_weight_is_scaled_only_within_the_range_of_its_type(dtype, weight, scale, x, expected):
    nodes, shape = "a = Conv(x, w) y = Mul(a, c)", (1, 1, 2)
    model = weighted(nodes, shape, dtype=dtype, w=[[[1.0]], [[weight]]], c=scale)
    assert operators_left(model, feeds=np.full(shape, x, dtype)) == expected


@pytest.mark.parametrize(
    ("nodes", "dtype", "large", "x"),
    [
        ("a = Conv(x, w) s = Add(a, b) y = Sub(s, b)", "f", 1.5 * 2**23, 1.3),  # rounds to 1
        ("a = Conv(x, w, b) y = Sub(a, b)", "f", 1.5 * 2**23, 1.3),
        ("a = Conv(x, w) s = Sub(a, b) y = Mul(s, c)", "f", 1e7, 1e7 + 1),
        ("a = Conv(x, w, b) y = Mul(a, c)", "e", -1000.0, 1001),
        ("a = Conv(x, w) y = BatchNormalization(a, c, w1, b, c)", "e", 1000.0, 1001),
    ],
)
def test_a_bias_that_swamps_the_digits_of_the_sum_is_not_changed(nodes, dtype, large, x):
    model = weighted(nodes, (1, 1, 2), dtype=dtype, w=[[[1.0]]], w1=[1.0], b=[large], c=[1.37])
    left = operators_left(model, feeds=np.full((1, 1, 2), x, dtype))
    assert left.split() == sorted(operators(model).elements())


PADS = [0, 0, 1, 2, 0, 0, 3, 0]


@pytest.mark.parametrize(
    ("pad", "conv", "weights", "is_folded"),
    [
        ("Pad(x, p)", "", {"p": PADS}, True),
        ("Pad(x, p, c)", "<pads = [1, 0, 0, 2], strides = [2, 1]>", {"p": PADS, "c": 0.0}, True),
        ("Pad(x, p)", '<auto_pad = "VALID">', {"p": PADS}, True),
        ("Pad(x, p, , axes)", "", {"p": [1, 2, 3, 0], "axes": [-1, 2]}, True),
        (f"Pad <pads = {PADS}> (x)", "", {"opset": 9}, True),
        (f"Pad <pads = {PADS}, value = 1.0> (x)", "", {"opset": 9}, False),
        ("Pad(x, p, c)", "", {"p": PADS, "c": 1.0}, False),
        ('Pad <mode = "edge"> (x, p)', "", {"p": PADS}, False),
        ("Pad(x, p)", '<auto_pad = "SAME_LOWER">', {"p": PADS}, False),
        ("Pad(x, p)", "", {"p": [0, 0, -1, 2, 0, 0, 3, 0]}, False),
        ("Pad(x, p)", "", {"p": [1, 0, 1, 2, 0, 0, 3, 0]}, False),
        ("Pad(x, p)", "", {"p": [0, 1, 1, 2, 0, 0, 3, 0], "w": (6, 5, 3, 3)}, False),
    ],
)
def test_a_conv_takes_over_a_padding_with_zeros(pad, conv, weights, is_folded):
    model = weighted(f"a = {pad} y = Conv {conv} (a, w)", **CONV | weights)
    assert operators_left(model) == ("Conv" if is_folded else "Conv Pad")


def test_a_step_inside_a_branch_leaves_the_layer_outside_it():
    branch = "g () => (float[] {0}) {{ {0}1 = {1}(a, c) {0} = Conv({0}1, v) }}"
    nodes = f"""a = Conv(x, w) s = ReduceSum <keepdims = 0> (x) t = Less(s, c)
        y = If <then_branch = {branch.format("p", "Mul")},
                else_branch = g () => (float[] q) {{ q = Neg(x) }}> (t)"""
    result = simplify(weighted(nodes, **CONV, c=2.0, v=(4, 6, 1, 1)))
    assert result.graph.initializers["w"].shape == CONV["w"]


@pytest.mark.parametrize("name", ["conv with groups", "transposed with groups", "gemm"])
def test_a_weight_of_several_pieces_is_scaled_alike_in_each(name):
    layer, shape, kernel = {
        "conv with groups": ("Conv <group = 2>", (1500, 750, 1), (1,)),
        "transposed with groups": ("ConvTranspose <group = 2>", (1500, 750, 1), (1,)),
        "gemm": ("Gemm", (1500, 1500), ()),
    }[name]
    nodes = f"a = Mul(x, c) b = {layer} (a, w) y = Div(b, d)"
    model = weighted(nodes, (1, 1500, *kernel), w=shape, c=(1500, *kernel), d=(1500, *kernel))
    assert operators_left(model) == layer.split()[0]


def test_a_large_weight_is_never_held_whole(tmp_path):
    model = weighted("a = Gemm(x, w) y = Mul(a, c)", (1, 4096), c=3.0)
    weight = Tensor(np.ones((4096, 6000), np.float32), "w")
    fastonnx.save(
        with_graph(model, initializers=[*model.all_tensors(), weight]), tmp_path / "a.onnx"
    )
    source = fastonnx.load(tmp_path / "a.onnx")
    tracemalloc.start()
    try:
        fastonnx.save(simplify(source), tmp_path / "b.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes / 2
    (stored,) = fastonnx.load(tmp_path / "b.onnx").all_tensors()
    assert (stored.numpy() == 3).all()
