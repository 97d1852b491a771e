"""What `simplify` forms with `fuse=True`, and what only looks like it."""

import numpy as np
import pytest

from fastonnx import simplify
from tests.support.equivalence import operators
from tests.support.layers import operators_left, weighted

NUMBERS = {
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "six": 6.0,
    "sixth": 1 / 6,
    "root": 2**0.5,
    "rroot": 0.5**0.5,
    "slope": (2 / np.pi) ** 0.5,
    "bend": 0.044715,
    "eps": 0.01,
    "axes": [-1],
    "gain": (4,),
    "shift": (4,),
    "w": (4, 5),
}
ERF = "a = Div(x, root) e = Erf(a) p = Add(e, one)"
TANH = "k = Mul(bend, cube) a = Add(x, k) s = Mul(a, slope) t = Tanh(s) p = Add(one, t)"
CLIP = "a = Add(x, three) c = Clip(a, zero, six)"
CENTER = "mean = ReduceMean(x, axes) d = Sub(x, mean)"
ROOT = "v = ReduceMean(square, axes) e = Add(v, eps) s = Sqrt(e)"
GELU = f"{ERF} m = Mul(x, p) y = Mul(m, half)"
SWISH = f"{CLIP} m = Mul(x, c) y = Div(m, six)"
LAYER_NORM = (
    f"{CENTER} square = Pow(d, two) {ROOT} n = Div(d, s) g = Mul(n, gain) y = Add(g, shift)"
)
RMS_NORM = f"square = Pow(x, two) {ROOT} r = Div(one, s) n = Mul(x, r) y = Mul(gain, n)"
FORMS = {
    "Gelu": [
        GELU,  # TorchScript, Paddle
        f"{ERF} m = Mul(half, p) y = Mul(x, m)",  # dynamo
        "a = Mul(x, rroot) e = Erf(a) p = Add(one, e) m = Mul(half, x) y = Mul(m, p)",  # tf2onnx
        "n = Neg(x) a = Mul(n, rroot) e = Erf(a) p = Sub(one, e) m = Mul(half, x) y = Mul(m, p)",
        f"cube = Pow(x, three) {TANH} m = Mul(x, half) y = Mul(m, p)",
        f"q = Mul(x, x) cube = Mul(x, q) {TANH} m = Mul(x, p) y = Mul(half, m)",
    ],
    "HardSwish": [
        SWISH,  # Paddle
        f"{CLIP} m = Mul(c, sixth) y = Mul(m, x)",  # tf2onnx
        "h = HardSigmoid <alpha = 0.16666667> (x) y = Mul(x, h)",  # TorchScript
    ],
    "LayerNormalization": [
        LAYER_NORM,  # TorchScript, Paddle
        f"{CENTER} square = Pow(d, two) {ROOT} y = Div(d, s)",
        f"{CENTER} square = Pow(d, two) {ROOT} n = Div(d, s) y = Add(shift, n)",
        f"""{CENTER} square = Mul(d, d) {ROOT} r = Reciprocal(s) k = Mul(r, gain) a = Mul(x, k)
            b = Mul(mean, k) c = Sub(shift, b) y = Add(a, c)""",  # tf2onnx
    ],
    "RMSNormalization": [
        RMS_NORM,  # TorchScript
        f"square = Pow(x, two) {ROOT} r = Reciprocal(s) n = Mul(x, r) y = Mul(n, gain)",  # dynamo
    ],
    "Gemm": ["m = MatMul(x, w) y = Add(half, m)"],
}


def model_of(nodes, x=(3, 4), opset=23, **changed):
    return weighted(nodes, x, opset=opset, **NUMBERS | changed)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f", 1e-5), ("e", 5e-3)])
@pytest.mark.parametrize("operator", FORMS)
def test_each_form_becomes_one_node_but_only_on_request(operator, dtype, tolerance):
    for nodes in FORMS[operator]:
        model = model_of(nodes, dtype=dtype)
        assert operators_left(model, tolerance, fuse=True) == operator, nodes
        assert operator not in operators(simplify(model))


def with_axes_as_attribute(nodes):
    for name in "x", "square":
        nodes = nodes.replace(f"({name}, axes)", f" <axes = [-1]> ({name})")
    return nodes


@pytest.mark.parametrize(
    ("operator", "first"),
    [("HardSwish", 14), ("LayerNormalization", 17), ("Gelu", 20), ("RMSNormalization", 23)],
)
def test_an_operator_is_formed_from_the_opset_that_has_it(operator, first):
    nodes = with_axes_as_attribute(FORMS[operator][0]) if first < 18 else FORMS[operator][0]
    assert operators_left(model_of(nodes, opset=first), fuse=True) == operator
    assert operator not in operators_left(model_of(nodes, opset=first - 1), fuse=True)


@pytest.mark.parametrize(
    ("nodes", "changed"),
    [
        (GELU, {"root": 1.414}),
        (GELU, {"half": 0.5001}),
        (GELU, {"one": [[[1.0]]]}),  # adds an axis
        (GELU, {"half": [0.5, 0.5, 0.5, 1.0]}),
        (GELU.replace("Mul(x, p)", "Mul(a, p)"), {}),
        (GELU.replace("y =", "g =") + " y = Floor(g)", {}),
        (SWISH, {"three": 2.0}),
        (SWISH, {"zero": -1.0}),
        (SWISH, {"six": 5.0}),
        (SWISH, {"dtype": "d"}),
        ("h = HardSigmoid(x) y = Mul(x, h)", {}),
        (LAYER_NORM, {"axes": [0]}),
        (LAYER_NORM, {"two": 4.0}),
        (LAYER_NORM, {"eps": (3, 1)}),
        (LAYER_NORM, {"dtype": "d"}),
        (LAYER_NORM.replace("Div(d, s)", "Div(x, s)"), {}),
        (LAYER_NORM.replace("Mean(square", "Mean <keepdims = 0> (square"), {"x": (4, 4)}),
        (LAYER_NORM.replace("Mean(x, axes)", "Mean(x, other)"), {"other": [0], "opset": 18}),
        (RMS_NORM, {"one": 2.0}),
        ("m = MatMul(x, w) y = Add(m, half)", {"x": (2, 3, 4)}),
        ("m = MatMul(x, w) y = Add(m, half)", {"half": (2, 1, 5)}),
        ("m = MatMul(x, w) y = Add(m, gain)", {"w": (4, 1)}),
        ("m = MatMul(x, w) a = Add(m, half) y = Max(a, m)", {}),
    ],
)
def test_a_near_miss_stays(nodes, changed):
    assert not set(operators_left(model_of(nodes, **changed), fuse=True).split()) & set(FORMS)


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"axes": [1, 0], "gain": (3, 4), "shift": (3, 4)}, "LayerNormalization"),
        ({"gain": (1, 4), "shift": (1, 4)}, "LayerNormalization"),
        ({"gain": (3, 1)}, "Add LayerNormalization Mul"),
        ({"shift": (1, 1, 4)}, "Add LayerNormalization"),
    ],
)
def test_a_normalization_takes_in_only_parameters_of_its_own_axes(changed, expected):
    assert operators_left(model_of(LAYER_NORM, **changed), fuse=True) == expected


def test_a_normalization_with_a_bias_takes_no_later_scale():
    nodes = LAYER_NORM.replace("Mul(n, gain) y = Add(g, shift)", "Add(n, shift) y = Mul(g, gain)")
    assert operators_left(model_of(nodes), fuse=True) == "LayerNormalization Mul"


def test_a_half_model_that_normalizes_in_float32_loses_its_casts():
    nodes = f"""f = Cast <to = 1> (x) square = Pow(f, two) {ROOT} n = Div(f, s)
        h = Cast <to = 10> (n) y = Mul(gain, h)"""
    model = model_of(nodes, dtype="e", two=np.array(2, "f"), eps=np.array(1e-6, "f"))
    feeds = np.arange(12, dtype="e").reshape(3, 4) * 1000  # whose squares float16 cannot hold
    assert operators_left(model, feeds=feeds, fuse=True) == "RMSNormalization"


def test_a_formed_gemm_takes_in_the_batch_normalization_after_it():
    nodes = "m = MatMul(x, w) a = Add(m, b) y = BatchNormalization(a, b, b, b, b)"
    assert operators_left(model_of(nodes, b=(5,)), fuse=True) == "Gemm"
