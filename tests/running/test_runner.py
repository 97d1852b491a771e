import ml_dtypes
import numpy as np
import pytest

import fastonnx
from fastonnx.running import runner, spill
from fastonnx.running.runner import SlicedRun, observe, run_outputs
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS, SMALL, cases
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    parsed,
    random_model,
    self_contained,
    session,
)

CHAIN = """g (float[n] x) => (float[n] y) <float j = {2}, float k = {3}> {
    a = Mul(x, j)  minus = Neg(k)  b = Mul(a, minus)  y = Add(b, x)
}"""
X = {"x": np.float32([1, 2])}


@pytest.fixture
def tiny_slices(monkeypatch):
    monkeypatch.setattr(runner, "SLICE_BYTES", 1)
    monkeypatch.setattr(spill, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(spill, "_OVERHEAD_BYTES", 0)


def result(model, **feeds):
    return next(run_outputs(model, [feeds]))["y"]


@pytest.mark.parametrize("name", cases(SMALL))
def test_slices_compute_what_a_whole_session_does(name, tiny_slices):
    export = EXPORTS[name]
    model, samples = fastonnx.load(export.path), [export.feeds(**s) for s in export.sizes[:2]]
    # As many threads as the runner has: a quantised LSTM finds a range for each thread's share.
    whole = session(self_contained(export.path), threads=0)
    tolerance = 2e-2 if name.endswith("dml") else 1e-4
    for feeds, outputs in zip(samples, run_outputs(model, iter(samples)), strict=True):
        for ours, theirs in zip(outputs.values(), whole.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_control_flow_and_functions_run_whole(seed, tiny_slices):
    model = random_model(seed)
    (outputs,) = run_outputs(model, [RANDOM_INPUTS])
    np.testing.assert_equal(list(outputs.values()), session(model).run(None, RANDOM_INPUTS))


def test_a_slice_may_begin_with_a_resize_to_computed_sizes(tiny_slices):
    model = parsed("""g (float[1, 1, 2, 2] x, float[1, 1, h, w] z) => (float[1, 1, h, w] y) {
        sizes = Shape(z)  y = Resize(x, "", "", sizes)
    }""")
    x, z = np.ones((1, 1, 2, 2), np.float32), np.zeros((1, 1, 4, 6), np.float32)
    np.testing.assert_equal(result(model, x=x, z=z), z + 1)


def test_each_value_is_seen_once_for_each_sample(tiny_slices):
    seen = [(n, x.item()) for n, x in observe(parsed(CHAIN), ({"x": [i]} for i in (1, 2)))]
    assert seen == [
        *[("x", 1), ("a", 2), ("x", 2), ("a", 4)],
        *[("b", -6), ("b", -12), ("y", -5), ("y", -10)],
    ]


def test_chosen_values_may_be_static():
    seen = {name: x.tolist() for name, x in observe(parsed(CHAIN), [X], ["a", "minus", "k"])}
    assert seen == {"a": [2, 4], "minus": -3, "k": 3}
    with raises_code("unknown-name", '"nope" cannot be watched'):
        SlicedRun(parsed(CHAIN), [X], ["nope"])


def test_a_sequence_is_not_cut(tiny_slices):
    model = parsed("""g (float[2] x) => (float[4] y) <float k = {2}> {
        s = SequenceConstruct(x)  a = Mul(x, k)  t = SequenceInsert(s, a)
        y = ConcatFromSequence<axis = 0>(t)
    }""")
    assert dict(observe(model, [X]))["y"].tolist() == [1, 2, 2, 4]


def test_an_input_with_a_default_may_be_left_out():
    model = parsed("g (float[2] x, float k) => (float[2] y) <float k = {2}> { y = Mul(x, k) }")
    outputs = run_outputs(model, [X, X | {"k": 5}])
    assert [values["y"].tolist() for values in outputs] == [[2, 4], [5, 10]]


def test_a_buffer_that_is_filled_again_gives_different_samples():
    def samples(buffer=np.zeros(1, np.float32)):  # noqa: B008
        for buffer[0] in 1, 2:
            yield {"x": buffer}

    assert [values["y"].item() for values in run_outputs(parsed(CHAIN), samples())] == [-5, -10]


def test_the_file_holds_only_the_values_that_cross(tiny_slices):
    steps = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(40))
    model = parsed(f"g (float[256] v0) => (float[256] v40) {{ {steps} }}")
    run = SlicedRun(model, [{"v0": np.ones(256)}] * 3)
    assert len(list(run)) == 40
    assert run.spill.file_bytes == 2 * 3 * 1024


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(x, x) y = Div(s, x)",
        "y = local.Same(x)",
        """c = Constant<value = bool {1}>()
        y = If<then_branch = t () => (float16[2] z) { s = Mul(x, x) z = Div(s, x) },
            else_branch = e () => (float16[2] z) { z = Neg(x) }>(c)""",
    ],
)
def test_float16_overflows_as_on_real_hardware(body):
    model = parsed(f"""g (float16[2] x) => (float16[2] y) {{ {body} }}
        {FUNCTION} Same (x) => (y) {{ s = Mul(x, x) y = Div(s, x) }}""")
    assert result(model, x=[3, 300]).tolist() == [3, np.inf]
    (unrounded,) = SlicedRun(model, [{"x": [3, 300]}], ["y"], true_halves=False).collect()
    assert unrounded["y"].get().tolist() == [3, 300]


def test_a_function_is_rounded_only_where_it_is_called_with_halves():
    model = parsed(f"""g (float[1] x) => (float[2] y) {{
        h = Cast<to = 10>(x)  p = local.Square(h)  q = local.Square(x)
        wide = Cast<to = 1>(p)  y = Concat<axis = 0>(wide, q)
    }}
    {FUNCTION} Square (x) => (y) {{ y = Mul(x, x) }}""")
    assert result(model, x=[300]).tolist() == [np.inf, 90_000]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_each_half_node_rounds_as_numpy_does(dtype):
    model = parsed("g (float[n] x, float[n] z) => (float[n] y) { p = Mul(x, z) y = Add(p, x) }")
    model = fastonnx.set_precision(model, np.dtype(dtype).name)
    x, z = np.random.default_rng(0).standard_normal((2, 999), np.float32)
    expected = x.astype(dtype) * z.astype(dtype) + x.astype(dtype)
    np.testing.assert_array_equal(result(model, x=x, z=z), expected.astype(np.float32))
