import sys

import numpy as np
import pytest

import fastonnx
from fastonnx import diff_runs
from fastonnx.running import loading
from fastonnx.running.feeds import seeded_samples
from tests.support.commands import run, run_on_terminal, without_styles
from tests.support.errors import raises_code
from tests.support.exports import DOWNLOADED, EXPORTS, SMALL, cases
from tests.support.graphs import FUNCTION, parsed
from tests.support.halving import header
from tests.support.wheel_models import WHEEL_MODELS


def scaled(factor, size="n", output="y"):
    return parsed(
        f"g (float[{size}] x) => (float[{size}] {output}) <float k = {{{factor}}}>"
        f"{{ {output} = Mul(x, k) }}"
    )


@pytest.fixture
def paths(tmp_path):
    for factor in 2, 3:
        fastonnx.save(scaled(factor), tmp_path / f"{factor}.onnx")
    return tmp_path / "2.onnx", tmp_path / "3.onnx"


@pytest.mark.parametrize("name", cases(SMALL + DOWNLOADED))
def test_real_models_run_on_seeded_inputs(name):
    model = fastonnx.load(EXPORTS[name].path)
    found = diff_runs(model, model)
    assert found.outputs
    assert all(output.largest == 0 for output in found.outputs)


@pytest.mark.parametrize("total", ["past + seq", "past + 1", "total_length"])
def test_a_mask_covers_the_cache_and_the_new_tokens(total):
    model = parsed(
        f'g (int64[batch, seq] ids, int64[batch, "{total}"] attention_mask,'
        "int64[batch, seq] position_ids, float[batch, 2, past, 4] past_key) => (float[?, ?] y)"
        "<float[3] table = {1, 2, 3}> { y = Gather(table, ids) }"
    )
    feeds = seeded_samples(model)[0]
    (batch, seq), past = feeds["ids"].shape, feeds["past_key"].shape[2]
    assert feeds["attention_mask"].tolist() == [[1] * (past + seq)] * batch
    assert feeds["position_ids"][0].tolist() == list(range(past, past + seq))
    assert set(feeds["ids"].flat) == {0, 1, 2}


def test_the_largest_difference_on_given_inputs_is_reported(paths, tmp_path):
    np.savez(inputs := tmp_path / "inputs.npz", x=[1, -4.0])
    result = run("diff", *paths, "--run", inputs, status=1)
    assert result.out == 'different output "y": largest difference 4, relative error 0.5\n'
    found = run("diff", *paths, "--run", inputs, "--atol", 4, "--json").json()
    assert (found["equal"], found["outputs"][0]["largest"]) == (True, 4)
    assert found["samples"] == 1


def test_run_may_stand_before_the_models(paths):
    assert run("diff", "--run", paths[0], paths[0]).out.startswith("close")
    assert run("diff", "--run", *paths, status=1).out.startswith("different")
    assert "required: B" in run("diff", paths[0], status=2).err


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"z": [1.0]}, 'the first model needs "x", which the sample lacks; it has "z"'),
        ({"x": [1.0], "z": [1.0]}, 'the sample has "z", but no input is so named'),
        (
            {"x": [[1.0]]},
            """input "x" of the first model has the shape [n], but the sample's is [1, 1]""",
        ),
        ({"x": 1.0}, "add an axis for the batch"),
        ({"x": [1j]}, 'input "x" of the first model is FLOAT, which cannot hold'),
    ],
)
def test_inputs_that_do_not_fit_are_named(paths, tmp_path, arrays, words):
    np.savez(tmp_path / "inputs.npz", **arrays)
    np.savez(tmp_path / "good.npz", x=[1.0])
    error = run(
        "diff", *paths, "--run", tmp_path / "good.npz", tmp_path / "inputs.npz", status=1
    ).err
    assert "inputs.npz: " in error
    assert words in error


def test_seeded_inputs_fit_a_second_model_that_is_fixed():
    found = diff_runs(scaled(2), scaled(2, size=11))
    assert found.equal


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Concat<axis = 0>(x, x)", "shape ["),
        ("n = Neg(x) y = Sqrt(n)", "NaN or infinite in"),
    ],
)
def test_other_shapes_and_lone_nans_differ(body, words):
    found = diff_runs(scaled(1), parsed(f"g (float[n] x) => (float[m] y) {{ {body} }}"))
    assert not found.equal
    assert words in str(found.outputs[0])


def test_an_output_of_one_side_alone_differs():
    found = diff_runs(scaled(2), scaled(2, output="z"))
    assert [(output.name, output.close) for output in found.outputs] == [("y", False), ("z", False)]


@pytest.mark.parametrize("draw", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_a_random_node_draws_the_same_in_both_models(draw):
    def noisy(last):
        return parsed(f"""g (float[99] x) => (float[99] y) {{
            p = Sigmoid(x)  one = {draw}(p)  other = local.Draw(p)  y = {last}
        }}
        {FUNCTION} Draw (p) => (q) {{ q = {draw}(p) }}""")

    model = noisy("Sub(one, other)")
    assert diff_runs(model, fastonnx.simplify(model)).equal
    assert not diff_runs(model, noisy("Sub(other, one)")).equal


@pytest.mark.parametrize(
    ("body", "blank"),
    [
        ("a = Abs(x) n = Neg(a) y = Log(n)", "not finite"),
        ("y = Sub(x, x)", "constant"),
        ("n = Constant<value_ints = [0]>() y = Slice(x, n, n)", "empty"),
    ],
)
def test_a_comparison_that_shows_nothing_does_not_pass(body, blank):
    model = parsed(f"g (float[9] x) => (float[m] y) {{ {body} }}")
    result = diff_runs(model, model)
    assert (result.equal, result.showed_nothing, result.outputs[0].blank) == (False, True, blank)
    assert "showed nothing" in str(result)


def test_a_tolerance_that_is_wider_than_the_values_proves_nothing():
    result = diff_runs(scaled(1e-7), scaled(-3e-7))
    assert (result.equal, result.outputs[0].blank) == (False, "faint")
    assert diff_runs(scaled(1e-7), scaled(1e-7)).equal
    assert not diff_runs(scaled(2), scaled(3), [{"x": [0]}]).equal


def test_an_output_that_ignores_the_samples_proves_nothing():
    text = """g (float[3] x) => (float[3] y) <float k = {{{}}}, float[3] b = {{7, 8, 9}}> {{
        s = Sub(x, b)  r = Relu(s)  m = Mul(r, k)  y = Add(m, b)
    }}"""
    a, b = (parsed(text.format(factor)) for factor in (1, 2))
    result = diff_runs(a, b)
    assert (result.equal, result.outputs[0].blank) == (False, "unchanging")
    assert diff_runs(a, a, [{"x": [9, 10, 11]}] * 2).equal
    with raises_code("bound-not-met", "no error can be measured"):
        fastonnx.set_precision(a, "float16", max_error=0.01)


@pytest.mark.parametrize("branches", [("then", "else"), ("else", "then")])
def test_a_seeded_switch_is_tried_both_ways(branches):
    text = """g (float[9] x, bool c) => (float[9] y) {{ y = If(c) <
        {}_branch = one () => (float[9] u) {{ u = Neg(x) }},
        {}_branch = other () => (float[9] v) {{ v = {}(x) }}>
    }}"""
    assert not diff_runs(*(parsed(text.format(*branches, op)) for op in ("Abs", "Neg"))).equal


@pytest.mark.parametrize("shape", ["9", "1, 9", "2, 1, 3, 3"])
def test_a_seeded_mask_hides_something(shape):
    text = "g (float[{0}] x, float[{0}] mask) => (float[{0}] y) {{ y = {1} }}"
    a, b = (parsed(text.format(shape, body)) for body in ("Mul(x, mask)", "Identity(x)"))
    assert not diff_runs(a, b).equal


@pytest.mark.parametrize(
    "value", [[[1], [1, 2]], ["a"], np.zeros(2, "V4"), np.zeros(2, "M8[s]")], ids=str
)
def test_a_feed_that_holds_no_numbers_is_named(value):
    with raises_code("type-mismatch", r'samples\[0\]: input "x"'):
        diff_runs(scaled(2), scaled(2), [{"x": value}])


def test_an_empty_output_beside_a_telling_one_passes():
    model = parsed("""g (float[9] x) => (float[9] y, float[0] z) <int64[1] n = {0}> {
        y = Neg(x)  z = Slice(x, n, n)
    }""")
    assert diff_runs(model, model).equal


@pytest.mark.parametrize("body", ["y = Mul(x, x)", "y = Abs(x)"])
def test_seeded_integers_are_varied(body):
    text = "g (int64[n, 8] x) => (int64[n, 8] y) {{ {} }}"
    assert not diff_runs(parsed(text.format("y = Identity(x)")), parsed(text.format(body))).equal


def test_seeded_integers_fall_back_to_small_indices():
    model = parsed("g (float[2, 3] x, int64[9] i) => (float[9, 3] y) { y = Gather(x, i) }")
    assert diff_runs(model, model).equal


@pytest.mark.parametrize("name", [name for name in WHEEL_MODELS if name.startswith("silero")])
def test_seeded_sound_is_long_enough_for_silero(name):
    model = fastonnx.load(WHEEL_MODELS[name].path)
    assert diff_runs(model, fastonnx.simplify(model)).equal


@pytest.mark.parametrize(
    ("name", "last", "has_classes"),
    [
        ("logits", "Identity", True),
        ("y", "Softmax", True),
        ("y", "LogSoftmax", True),
        ("y", "Identity", False),
    ],
)
def test_measures_over_many_samples_match_their_formulas(name, last, has_classes):
    text = "g (float[n, 5] p, float[n, 5] q) => (float[n, 5] {0}) {{ {0} = {1}({2}) }}"
    a, b = (parsed(text.format(name, last, source)) for source in "pq")
    p, q = np.random.default_rng(0).standard_normal((2, 11, 3, 5), np.float32)
    result = diff_runs(a, b, ({"p": x, "q": y} for x, y in zip(p, q, strict=True)))
    log_p, log_q = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (p, q))
    x, y = {"Identity": (p, q), "LogSoftmax": (log_p, log_q), "Softmax": np.exp([log_p, log_q])}[
        last
    ]
    (output,), norm = result.outputs, np.linalg.norm
    assert result.samples == 11
    assert (output.largest, output.relative_error, output.cosine) == pytest.approx(
        (np.abs(x - y).max(), norm(x - y) / norm(x), np.vdot(x, y) / norm(x) / norm(y)), rel=1e-4
    )
    divergence = (np.exp(log_p) * (log_p - log_q)).sum(-1).mean()
    expected = pytest.approx((divergence, np.mean(p.argmax(-1) == q.argmax(-1))), rel=1e-4)
    measured = output.kl_divergence, output.top1_agreement
    assert measured == (expected if has_classes else (None, None))


def test_only_chosen_outputs_are_compared():
    text = "g (float[9] x) => (float[9] y, float[9] z) {{ y = Neg(x) z = {}(x) }}"
    a, b = parsed(text.format("Abs")), parsed(text.format("Relu"))
    assert diff_runs(a, b, outputs=["y"]).equal
    assert not diff_runs(a, b, outputs=["z"]).equal
    with raises_code("unknown-name", 'neither model has the output "w"'):
        diff_runs(a, b, outputs=["w"])


def test_a_feed_may_be_for_one_model_alone():
    b = parsed("g (float[n] x, float k) => (float[n] y) { y = Mul(x, k) }")
    assert diff_runs(scaled(2), b, [{"x": [1, 2], "k": 2}]).equal
    assert not diff_runs(scaled(2), b).equal


@pytest.mark.parametrize(
    ("samples", "error"), [([], ValueError), ({"x": [1]}, TypeError), ([[1]], TypeError)]
)
def test_samples_of_the_wrong_form_are_refused(samples, error):
    with pytest.raises(error, match="sample"):
        diff_runs(scaled(2), scaled(2), samples)


@pytest.mark.parametrize("constant_bytes", [0, 1 << 20])
def test_a_model_that_fails_only_as_a_whole_does_not_pass(monkeypatch, constant_bytes):
    monkeypatch.setattr(loading, "_CONSTANT_BYTES", constant_bytes)
    monkeypatch.setattr(loading, "_SMALL_BYTES", 0)
    text = (
        "g (float[9] x) => (float[9] y) <float k = {{2}}, {}[9] n> {{ n = Neg(x) y = Mul(n, k) }}"
    )
    good, stale = parsed(text.format("float")), parsed(text.format("int64"))
    assert diff_runs(good, good).equal
    result = diff_runs(good, stale)
    assert not result.equal
    assert "in a default session" in result.problem


@pytest.mark.parametrize(("node", "is_valid"), [("Clip(h, k)", True), ("Where(c, h, k)", False)])
def test_bfloat16_that_the_cpu_cannot_load_passes_only_if_it_is_valid(node, is_valid):
    text = """g (float[9] x) => (float[9] y) <float low = {{0.5}}> {{
        c = Greater(x, low)  h = Cast<to = {0}>(x)  k = Cast<to = {0}>(low)
        z = {1}  y = Cast<to = 1>(z)
    }}"""
    a, b = (parsed(text.format(dtype, node), header(13, 8)) for dtype in (1, 16))
    assert diff_runs(a, b, atol=0.05).equal == is_valid


def test_a_model_that_the_runtime_refuses_is_named():
    broken = parsed("g (float[n] x) => (float[n] y) { y = Nope(x) }")
    with pytest.raises(fastonnx.UnsupportedError, match=r"cannot load the second model.*Nope"):
        diff_runs(scaled(2), broken)


def test_a_failure_at_run_time_names_the_sample_and_the_node():
    model = parsed(
        "g (int64[n] i) => (float[n] y) <float[2] t = {1, 2}> { [pick] y = Gather(t, i) }"
    )
    with raises_code(
        "shape-mismatch", r'samples\[1\]: .*first model on this sample: Gather "pick": '
    ):
        diff_runs(model, model, [{"i": [0]}, {"i": [2]}])


def test_a_failure_is_told_without_the_runtimes_source_code():
    model = parsed("g (float[n] p, float[m] q) => (float[n] y) { [sum] y = Add(p, q) }")
    with raises_code("shape-mismatch", 'Add "sum": Attempting to broadcast'):
        diff_runs(model, model, [{"p": [1, 2], "q": [1, 2, 3]}])


def test_many_outputs_are_summed_up_with_the_logits_first(tmp_path):
    names = [*(f"cache{i}" for i in range(60)), "logits"]
    for file, cache, logits in ("a", "Abs", "Relu"), ("b", "Relu", "Elu"):
        nodes = " ".join(f"{name} = {logits if name == 'logits' else cache}(x)" for name in names)
        outputs = ", ".join(f"float[3, 9] {name}" for name in names)
        fastonnx.save(
            parsed(f"g (float[3, 9] x) => ({outputs}) {{ {nodes} }}"), tmp_path / f"{file}.onnx"
        )
    paths = tmp_path / "a.onnx", tmp_path / "b.onnx"
    screen = without_styles(run_on_terminal("diff", *paths, "--run", status=1))
    lines = screen[screen.index("Output") :].splitlines()
    assert len(lines) < 12
    assert lines[1].startswith("logits")
    assert "and 55 more" in screen
    assert "different: 61 of 61 outputs" in screen
    chosen = run("diff", *paths, "--output", "cache7", "--json", status=1).json()
    assert [output["name"] for output in chosen["outputs"]] == ["cache7"]


@pytest.mark.parametrize(
    "order",
    ["A B --run S", "--run S A B", "--run A B S", "A --run S B", "--run A --json B --run S"],
)
def test_the_models_keep_their_order_around_run(paths, tmp_path, order):
    np.savez(sample := tmp_path / "s.npz", x=[1.0])
    words = {"A": paths[0], "B": paths[1], "S": sample}
    report = run("diff", *(words.get(w, w) for w in order.split()), "--json", status=1).json()
    assert (report["samples"], report["outputs"][0]["relative_error"]) == (1, 0.5)


def test_verify_needs_samples_that_show_something(tmp_path):
    text = "g (float[4] x) => (float[4] y) <float k = {99}> { s = Sub(x, k) y = Relu(s) }"
    fastonnx.save(parsed(text), source := tmp_path / "in.onnx")
    target = tmp_path / "out.onnx"
    assert "--samples" in run("simplify", source, target, "--verify", status=1).err
    assert not target.exists()
    np.savez(sample := tmp_path / "s.npz", x=[0, 100, 200, 300])
    run("simplify", source, target, "--samples", sample)
    assert target.exists()


def test_without_onnxruntime_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="`onnxruntime` extra"):
        diff_runs(scaled(2), scaled(2))
