"""Constants that a half cannot hold. Each result is checked with every half really rounded."""

import numpy as np
import pytest

import fastonnx
from fastonnx import Code, DataType, SparseTensor, Tensor, set_precision
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, parsed, with_graph
from tests.support.halving import HALF, IO, LARGE, SINGLE, X, dtypes, halved, header
from tests.support.rounding import run_rounded

pytestmark = pytest.mark.filterwarnings("error")

LOWEST = "-3.4028234e38"


def model_with(body, opset=21, **constants):
    """Return a model in which `body` makes `n` from `x`, `zero` or `unit`, which is 0 or 1."""
    text = f"{IO} {{ zero = Sub(x, x) sign = Sign(x) unit = Relu(sign) {body} "
    model = parsed(text + "a1 = Atan(n) a2 = Tanh(a1) y = Neg(a2) }", header(opset))
    weights = [Tensor(np.asarray(value, np.float32), name) for name, value in constants.items()]
    return with_graph(model, initializers=weights)


UNFIT = {
    "divisor": ("s = Mul(x, j) n = Div(s, k)", {"j": 20_000, "k": 1e5}),
    "factor and back": ("s = Mul(x, k) r = Relu(s) n = Div(r, k)", {"k": 1e6}),
    "tiny factor and back": ("s = Mul(x, k) n = Div(s, k)", {"k": 1e-9}),
    "offset": ("s = Add(x, k) n = Sub(s, k)", {"k": [1, 1e5, -1e5, 0]}),
    "negative factor": ("s = Mul(x, k) n = Div(s, j)", {"k": -1e6, "j": 6e4}),
    "moved": ("t = Transpose(k) s = Mul(x, t) n = Div(s, t)", {"k": [[1e6], [1], [2], [3]]}),
    "threshold": (
        "s = Mul(x, j) c = Greater(s, k) n = Where(c, x, zero)",
        {"j": 6e4, "k": 1.5e5},
    ),
    "epsilons": ("s = Add(unit, k) n = Div(unit, s)", {"k": [1e-9] * 4}),
    "one epsilon": ("s = Add(zero, k) n = Log(s)", {"k": [1, 1e-9, 1, 1]}),
    "one divisor": ("n = Div(zero, k)", {"k": [1, 1e-9, 1, 1]}),
    "chosen epsilon": ("c = Equal(x, x) s = Where(c, k, x) n = Div(zero, s)", {"k": 1e-9}),
    "bound at 1": ("c = Min(unit, k) s = Sub(j, c) n = Log(s)", {"k": 0.9999, "j": 1}),
    "bound at 10": ("c = Max(zero, k) s = Sub(j, c) n = Log(s)", {"k": 9.999, "j": 10}),
    "clip": ("c = Clip(x, j, k) n = Atanh(c)", {"j": -0.9999, "k": 0.9999}),
    "shrink": ("c = Mul(unit, k) n = Atanh(c)", {"k": 0.9999}),
    "margin": ("s = Sub(k, unit) n = Log(s)", {"k": 1.0001}),
    "fill": (
        "z = Shape(x) k = ConstantOfShape<value = float[1] {1e-9}>(z) n = Div(zero, k)",
        {},
    ),
    "double": (
        "d = Constant<value = double {1e-9}>() k = CastLike(d, x) n = Div(zero, k)",
        {},
    ),
    "attribute": ("k = LeakyRelu<alpha = 1e6>(x) n = Div(k, j)", {"j": 6e4}),
}


@pytest.mark.parametrize(("body", "constants"), UNFIT.values(), ids=UNFIT)
def test_a_constant_that_does_not_fit_keeps_its_nodes(body, constants):
    converted = halved(model_with(body, **constants), runner=run_rounded)
    assert (dtypes(converted, "k"), dtypes(converted, "a2")) == ({SINGLE}, {HALF})


@pytest.mark.parametrize(
    "body", ["c = Clip<min = 1e-9>(zero) n = Log(c)", "c = Clip<max = 0.9999>(unit) n = Atanh(c)"]
)
def test_so_does_a_bound_that_is_an_attribute(body):
    assert dtypes(halved(model_with(body, opset=10), runner=run_rounded), "c n") == {SINGLE}


def test_a_bound_that_limits_nothing_keeps_only_its_own_node():
    model = model_with("c = Clip(x, j, k) r = Elu(c) n = Elu(r)", j=0, k=3.4e38)
    converted = halved(model, runner=run_rounded)
    assert (dtypes(converted, "c"), dtypes(converted, "r n")) == ({SINGLE}, {HALF})


def test_ordinary_constants_are_halved():
    body = "s = Add(x, bias) d = Div(s, root) p = Pow(d, three) n = Mul(p, root)"
    model = model_with(body, bias=[0.1, 1e-12, 0.3, 0], root=2**0.5, three=3)
    assert dtypes(halved(model, runner=run_rounded), "bias root s d p n") == {HALF}


@pytest.mark.parametrize(("scale", "epsilon"), [(40_000, 1e-5), (1e-4, 1e-12)])
def test_a_variance_keeps_its_normalisation(scale, epsilon):
    body = f"s = MatMul(x, w) n = BatchNormalization<epsilon = {epsilon}>(s, one, one, mean, v)"
    scales = np.float32([scale, 1, 1, 1])
    model = model_with(body, w=np.diag(scales), one=[1] * 4, mean=[0] * 4, v=scales**2)
    feeds = {"x": X * 3}
    assert dtypes(halved(model, feeds, runner=run_rounded), "v n") == {SINGLE}


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_a_large_weight_that_does_not_fit_is_stored_as_it_was(scale):
    model = model_with("s = MatMul(x, w) n = Div(s, k)", w=LARGE.numpy() * scale, k=scale)
    converted = halved(model, runner=run_rounded)
    assert converted.graph.initializers["w"] == model.graph.initializers["w"]


def test_the_last_element_of_a_long_weight_counts_but_infinities_do_not():
    weight = np.ones(5_000_000, np.float32)
    weight[:2] = np.inf, np.nan
    for last, dtype in (1, HALF), (7e4, SINGLE):
        weight[-1] = last
        model = parsed("g (float[n] x) => (float[n] y) { y = Add(x, w) }")
        model = with_graph(model, initializers=[Tensor(weight, "w")])
        assert dtypes(set_precision(model, "float16"), "w") == {dtype}


def test_a_sparse_weight_is_measured():
    sparse = SparseTensor(np.float32([1e6]), [1], [4], name="w")
    model = with_graph(parsed(f"{IO} {{ y = Add(x, w) }}"), sparse_initializers=[sparse])
    assert set_precision(model, "float16").graph.sparse_initializers["w"].dtype is SINGLE


@pytest.mark.parametrize(
    "body",
    [
        "z = Shape(k) n = Expand(x, z)",
        "n = Neg(x)",
        "h = Cast<to = 10>(k) c = IsInf(h) n = Where(c, x, zero)",
    ],
)
@pytest.mark.parametrize("number", [1e6, -1e6])
def test_a_large_constant_that_no_float32_node_computes_with_is_left_alone(body, number):
    assert halved(model_with(body, k=[number])).graph.initializers["k"].numpy() == number


@pytest.mark.parametrize("keep_io", [True, False])
def test_the_default_of_an_input_is_measured(keep_io):
    text = "g (float[2, 4] x, float k) => (float[2, 4] y) <float k = {1e5}> { y = Div(x, k) }"
    half = set_precision(parsed(text), "float16", keep_io=keep_io)
    np.testing.assert_allclose(run_rounded(half, {"x": X * 1000})[0], X / 100, rtol=0.01)


@pytest.mark.parametrize("call", ["local.Guard<f = 1e-9>(z, none)", "local.Guard<f = 0.0>(z, eps)"])
def test_a_constant_is_followed_into_a_function(call):
    function = f"""{FUNCTION} Guard <f> (a, b) => (r) {{
        k = Constant<value_float: float = @f>() s = Sum(a, b, k) r = Div(a, s) }}"""
    text = f"{IO} <float eps = {{1e-9}}, float none = {{0}}> {{ z = Sub(x, x) y = {call} }}"
    halved(f"{text} {function}", runner=run_rounded)


def test_bfloat16_has_its_own_limits():
    body = "s = Mul(x, k) t = Tanh(s) c = Min(t, j) n = Atanh(c)"
    half = set_precision(model_with(body, opset=22, k=1e9, j=0.999), "bfloat16")
    assert (dtypes(half, "k"), dtypes(half, "j")) == ({DataType.BFLOAT16}, {SINGLE})


def attention(masking):
    return parsed(
        f"""g (float[2, 4] x, int64[2, 4] seen) => (float[2, 4] y)
        <float one = {{1}}, float zero = {{0}}, float k = {{{LOWEST}}}, float least = {{-65504}},
            float[4] row = {{0, 0, 0, -1e9}}, float[4] steps = {{-1e5, -2e5, -3e5, -4e5}}> {{
        f = Cast<to = 1>(seen) hidden = Sub(one, f) c = Cast<to = 9>(seen) {masking}
        y = Softmax(s) }}"""
    )


MASK_FEEDS = {"x": X - 40, "seen": np.int64([[1, 1, 0, 0], [0, 0, 0, 0]])}


@pytest.mark.parametrize(
    "masking",
    [
        "m = Mul(hidden, k) s = Add(x, m)",
        "m = Mul(hidden, least) s = Add(x, m)",
        "s = Where(c, x, k)",
        "m = Where(c, zero, k) t = Add(x, m) u = Add(t, row) s = Max(u, k)",
        "m = Where(c, zero, least) t = Add(x, m) u = Add(t, m) s = Add(u, row)",
    ],
)
def test_a_mask_is_clamped_so_that_a_hidden_row_stays_finite(masking):
    model = attention(masking)
    half = set_precision(model, "float16")
    assert dtypes(half, "s") == {HALF}
    (result,), (expected,) = run_rounded(half, MASK_FEEDS), run_rounded(model, MASK_FEEDS)
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result[0], expected[0], atol=0.01)


@pytest.mark.parametrize(
    "masking",
    [
        "s = Add(x, steps)",
        "s = Add(x, k)",
        "t = Sigmoid(x) s = Mul(t, k)",
        "m = Where(c, zero, k) t = Div(m, k) s = Add(x, t)",
        "m = Where(c, zero, row) a = Add(x, m) b = Add(a, m) d = Add(b, m) s = Add(d, m)",
    ],
    ids=["several fills", "shift", "temperature", "divisor", "four masks"],
)
def test_what_only_looks_like_a_mask_stays(masking):
    halved(attention(masking), MASK_FEEDS, runner=run_rounded)


def test_a_mask_that_is_kept_keeps_its_softmax():
    model = attention("m = Mul(hidden, k) s = Add(x, m)")
    converted = halved(model, MASK_FEEDS, runner=run_rounded, keep=lambda n: n.op_type == "Mul")
    assert dtypes(converted, "s") == {SINGLE}


def test_a_large_mask_is_clamped_too_unless_that_is_to_be_an_error():
    causal = np.triu(np.full((200, 200), np.finfo(np.float32).min), 1)
    model = parsed("g (float[200, 200] x) => (float[200, 200] y) { s = Add(x, w) y = Softmax(s) }")
    model = with_graph(model, initializers=[Tensor(causal, "w")])
    clamped = set_precision(model, "float16").graph.initializers["w"].numpy()
    np.testing.assert_equal(clamped, np.maximum(causal, -16384).astype(np.float16), strict=True)
    with raises_code(Code.VALUE_OUT_OF_RANGE, '"w"'):
        fastonnx.to_bytes(set_precision(model, "float16", on_overflow="error"))
