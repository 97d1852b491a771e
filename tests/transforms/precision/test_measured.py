"""`set_precision` with `samples` and `max_error`."""

import numpy as np
import pytest

import fastonnx
from fastonnx import Tensor, diff_runs, set_precision
from fastonnx._core.records.walk import find_all
from tests.support.careless import halved_with_no_care
from tests.support.commands import run
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS
from tests.support.graphs import FUNCTION, parsed
from tests.support.halving import HALF, IO, SINGLE, X, dtypes, header
from tests.support.quantizable import gaussian, weight_bytes, with_weights
from tests.support.wheel_models import SIZES, WHEEL_MODELS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

K = "k = Constant <value_float = 300.0> ()"
BLOW_UP = K + " big = Mul (IN, k) huge = Mul (big, k) less = Div (huge, k) OUT = Div (less, k)"


def blow_up(source, result):
    """Return nodes that give back their input, by way of 90,000 times as much."""
    return BLOW_UP.replace("IN", source).replace("OUT", result)


def error_of(result, source, samples):
    comparison = diff_runs(source, result, samples)
    assert comparison.problem is None
    assert not fastonnx.check(result, full=True).errors
    return max(np.inf if o.problem else o.relative_error for o in comparison.outputs)


def mended(model, samples=({"x": X},), bound=0.01, **options):
    """Return the model in float16, and assert that it takes the samples to get it right."""
    assert not error_of(set_precision(model, "float16"), model, samples) < 10 * bound
    result = set_precision(model, "float16", samples=iter(samples), **options)
    assert error_of(result, model, samples) < bound
    return result


def test_only_what_overflows_stays_in_float32():
    result = mended(parsed(f"{IO} {{ a = Tanh (x) {blow_up('a', 'b')} y = Tanh (b) }}"))
    assert dtypes(result, "huge less") == {SINGLE}
    assert dtypes(result, "a big b") == {HALF}


@pytest.mark.parametrize(("peak", "dtype"), [(16_000, HALF), (17_000, SINGLE)])
def test_a_half_must_have_room_for_four_times_as_much(peak, dtype):
    model = parsed(f"{IO} {{ a = Neg (x) y = Tanh (a) }}")
    samples = [{"x": X}, {"x": X * peak / 3}, {"x": X}]
    assert dtypes(set_precision(model, "float16", samples=samples), "a") == {dtype}
    assert dtypes(set_precision(model, "bfloat16", samples=samples), "a") == {
        fastonnx.DataType.BFLOAT16
    }


def test_a_value_that_vanishes_on_one_sample_stays():
    model = parsed(f"""{IO} {{
        k = Constant <value_float = 0.001> ()
        a = Mul (x, k) b = Mul (a, k) top = ReduceMax (b) y = Div (b, top)
    }}""")
    mended(model, [{"x": X * 1000}, {"x": X / 1000}])


@pytest.mark.parametrize(
    "body",
    [
        "p = Softmax (z) q = Identity (p) y = Log (q)",
        "h = Div (z, three) p = Sigmoid (h) q = Sub (one, p) y = Log (q)",
    ],
    ids=["a tiny probability", "one that rounds to 1"],
)
def test_a_single_element_near_a_pole_is_enough(body):
    numbers = "float ten = {10}, float three = {3}, float one = {1}"
    mended(parsed(f"{IO} <{numbers}> {{ z = Mul (x, ten) {body} }}"))


def test_infinities_and_empty_values_do_not_hide_what_overflows():
    model = parsed(f"g (float[n, 4] x) => (float[n, 4] y) {{ {blow_up('x', 'y')} }}")
    mended(model, [{"x": X[:0]}, {"x": np.where(X == 2, -np.inf, X)}])


def attention():
    return parsed("""g (float[2, 4] x, bool[4] seen) => (float[2, 4] y)
        <float zero = {0}, float fill = {-3e38}> {
        scores = Neg (x) mask = Where (seen, zero, fill) sum = Add (scores, mask) y = Softmax (sum)
    }""")


def test_a_mask_is_no_overflow_but_must_still_hide_large_scores():
    padded = {"x": X, "seen": np.array([True, False, True, True])}
    assert dtypes(set_precision(attention(), "float16", samples=[padded]), "mask sum") == {HALF}
    unpadded = {"x": X * 1e5, "seen": np.ones(4, bool)}
    result = set_precision(attention(), "float16", samples=[unpadded])
    assert error_of(result, attention(), [padded | {"x": X * 1e5}]) < 0.001


def branches(then, otherwise):
    return f"""top = ReduceMax <keepdims = 0> (x) zero = Constant <value_float = 0.0> ()
        taken = Greater (top, zero)
        y = If (taken) <
            then_branch = t () => (float[2, 4] u) {{ {then} }},
            else_branch = e () => (float[2, 4] v) {{ {otherwise} }}>"""


def loop(body):
    return f"""count = Constant <value_int = 3> ()
        y, all = Loop (count, , x) <body = b (int64 i, bool go, float[2, 4] s)
            => (bool on, float[2, 4] t, float[2, 4] each) {{
            on = Identity (go) each = Neg (s) {body}
        }}>"""


CALM = "calm = Tanh (w) "
GROW = f"{FUNCTION} Grow (p) => (q) {{ {blow_up('p', 'w')} {CALM} q = Neg (calm) }}"
NESTED = {
    "If": f"{IO} {{ {branches(blow_up('x', 'w') + ' u = Neg (w)', 'v = Neg (x)')} }}",
    "Loop": f"{IO} {{ {loop(blow_up('s', 'w') + ' t = Neg (w)')} }}",
    "Scan": f"""{IO} {{
        start = Constant <value = float[4] {{0, 0, 0, 0}}> ()
        last, y = Scan (start, x) <num_scan_inputs = 1, body = b (float[4] s, float[4] row)
            => (float[4] t, float[4] each) {{
            {blow_up("row", "w")} t = Add (s, w) each = Neg (t)
        }}>
    }}""",
    "function": f"{IO} {{ a = local.Grow (x) y = local.Grow (a) }} {GROW}",
    "function with an unused output": f"{IO} {{ y, spare = local.Grow (x) }} "
    + GROW.replace("=> (q)", "=> (q, calm)"),
    "function in a Loop": f"{IO} {{ {loop('t = local.Grow (s)')} }} {GROW}",
}


@pytest.mark.parametrize("text", NESTED.values(), ids=NESTED)
def test_values_inside_control_flow_and_functions_are_measured(text):
    samples = [{"x": X}, {"x": -abs(X)}]
    result = mended(parsed(text), samples)
    casts = {n.inputs[0] for n in find_all(result, "Node") if n.op_type == "Cast"}
    assert casts & {"big", "huge", "less", "w"} == {"big", "less"}


def test_a_value_that_only_the_last_pass_of_a_loop_makes_large_is_seen():
    body = "k = Constant <value_float = 40.0> () t = Mul (s, k)"
    mended(parsed(f"{IO} {{ {loop(body)} }}"))


def test_a_branch_that_no_sample_takes_stays_in_float32():
    model = parsed(f"{IO} {{ {branches('u = Neg (x)', blow_up('x', 'v'))} }}")
    with pytest.warns(UserWarning, match=r"4 values that no sample .* graph.node\[3\]"):
        result = set_precision(model, "float16", samples=[{"x": X}])
    assert error_of(result, model, [{"x": -abs(X)}]) < 0.01


def test_subgraphs_that_are_too_old_to_measure_stay_in_float32():
    text = NESTED["If"].replace("value_float = 300.0", "value = float {300}")
    model = parsed(text.replace("value_float = 0.0", "value = float {0}"), header(8, 4))
    with pytest.warns(UserWarning, match="no sample was seen to reach"):
        mended(model)


def test_an_input_or_output_that_does_not_fit_keeps_its_type():
    model = parsed(f"{IO} {{ {K} big = Mul (x, k) y = Mul (big, k) }}")
    with pytest.warns(UserWarning, match='float32 stays for "y"'):
        result = mended(model, keep_io=False)
    assert (result.graph.inputs[0].dtype, result.graph.outputs[0].dtype) == (HALF, SINGLE)


def test_a_model_that_was_halved_with_no_care_is_mended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parsed(f"{IO} <float k = {{300}}> {{ {blow_up('x', 'y').removeprefix(K)} }}")
    fastonnx.save(careless := halved_with_no_care(model), "in.onnx")
    np.savez("a.npz", x=X)
    assert error_of(careless, model, [{"x": X}]) == np.inf
    note = run("convert", "in.onnx", "out.onnx", "--precision", "half", "--samples", "a.npz").err
    assert note.startswith("checked on 1 sample")
    assert "inf" not in note
    assert error_of(fastonnx.load("out.onnx"), model, [{"x": X}]) < 0.01


def cancelling():
    """Return four layers. The third adds 1,000 and takes it away again, which no half survives."""
    return with_weights(
        """g (float[n, 200] x) => (float[n, 200] y) <float k = {1000}> {
            a = MatMul (x, w0) b = MatMul (a, w1)
            [third] c = MatMul (b, w2) up = Add (c, k) down = Sub (up, k)
            d = MatMul (down, w3) y = Neg (d)
        }""",
        **{f"w{i}": gaussian(200, 200, seed=i) for i in range(4)},
    )


ROWS = [{"x": 10 * gaussian(4, 200, seed=seed)} for seed in range(6)]


@pytest.mark.parametrize("samples", [ROWS, None], ids=["samples", "seeded"])
def test_a_bound_keeps_the_harmful_layer_and_leaves_its_weight_a_half(samples):
    model = cancelling()
    assert error_of(set_precision(model, "float16", samples=samples), model, samples) > 0.05
    result = set_precision(model, "float16", samples=samples and iter(samples), max_error=0.005)
    assert error_of(result, model, samples) <= 0.005
    assert dtypes(result, "up down") == {SINGLE}
    assert dtypes(result, "a b d w0 w1 w2 w3") == {HALF}


def test_a_tighter_bound_keeps_more_bytes_until_nothing_is_left():
    model, sizes = cancelling(), []
    for bound in 0.005, 0.00035, 0.00025:
        result = set_precision(model, "float16", samples=ROWS, max_error=bound)
        assert error_of(result, model, ROWS) <= bound
        sizes.append(weight_bytes(result))
    assert sizes[0] < sizes[1] < sizes[2] < weight_bytes(model)
    with raises_code("bound-not-met", 'the most harmful are "third"'):
        set_precision(model, "float16", samples=ROWS, max_error=1e-6)


def test_the_command_meets_a_bound_or_says_what_stands_in_the_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastonnx.save(cancelling(), "in.onnx")
    command = "convert", "in.onnx", "out.onnx", "--precision", "float16", "--max-error"
    assert "leave out --no-keep-io" in run(*command, "1e-5", "--no-keep-io", status=1).err
    assert "such as 0.01" in run(*command, "0", status=2).err
    assert "--max-error needs --precision" in run(*command[:3], "--max-error", "1", status=2).err
    assert not (tmp_path / "out.onnx").exists()
    assert run(*command, "0.5%").err.startswith("checked on 4 seeded samples")
    assert error_of(fastonnx.load("out.onnx"), cancelling(), None) <= 0.005


@pytest.mark.sweep
def test_the_text_detector_meets_one_percent_with_few_more_bytes():
    detector = WHEEL_MODELS["ppocr4_det"]
    model, samples = fastonnx.load(detector.path), [detector.feeds(SIZES[0])]
    plain = set_precision(model, "float16")
    result = set_precision(model, "float16", samples=samples, max_error=0.01)
    assert error_of(result, model, samples) <= 0.01 < error_of(plain, model, samples)
    assert weight_bytes(result) < 1.25 * weight_bytes(plain)


@pytest.mark.sweep
def test_t5_is_mended_by_samples_where_no_rule_can_tell():
    model = fastonnx.load(EXPORTS["t5-small-encoder-torchscript"].path)
    ids = np.int64([[3, 12600, 7142, 10, 37, 629, 19, 1627, 5, 1]])
    samples = [{"input_ids": ids, "attention_mask": np.ones_like(ids)}]
    careless = halved_with_no_care(model)
    assert error_of(careless, model, samples) > 0.5
    assert error_of(set_precision(careless, "float16", samples=samples), model, samples) < 0.01

    # The second product of each feed-forward layer undoes what the first now does.
    nodes = [n for n in model.graph.nodes if n.op_type == "MatMul"]
    factors = {n.inputs[1]: 512 for n in nodes if "/wi/" in n.name}
    factors |= {n.inputs[1]: 1 / 512 for n in nodes if "/wo/" in n.name}
    weights = [
        Tensor(w.numpy() * np.float32(factors[name]), name) if name in factors else w
        for name, w in model.graph.initializers.items()
    ]
    result = mended(model.replace(graph=model.graph.replace(initializers=weights)), samples)
    assert weight_bytes(result) < 0.51 * weight_bytes(model)
