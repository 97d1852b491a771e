import numpy as np
import pytest

import fastonnx
from fastonnx.running.feeds import seeded_feeds
from fastonnx.running.runs import compare_runs
from tests.support.commands import run
from tests.support.exports import DOWNLOADED, EXPORTS, SMALL, cases
from tests.support.graphs import parsed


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
    found = compare_runs(model, model)
    assert found.outputs
    assert all(output.largest == 0 or output.is_random for output in found.outputs)


@pytest.mark.parametrize("total", ["past + seq", "past + 1", "total_length"])
def test_a_mask_covers_the_cache_and_the_new_tokens(total):
    model = parsed(
        f'g (int64[batch, seq] ids, int64[batch, "{total}"] attention_mask,'
        "int64[batch, seq] position_ids, float[batch, 2, past, 4] past_key) => (float[?, ?] y)"
        "<float[3] table = {1, 2, 3}> { y = Gather(table, ids) }"
    )
    feeds = next(seeded_feeds(model))
    (batch, seq), past = feeds["ids"].shape, feeds["past_key"].shape[2]
    assert feeds["attention_mask"].tolist() == [[1] * (past + seq)] * batch
    assert feeds["position_ids"][0].tolist() == list(range(past, past + seq))
    assert set(feeds["ids"].flat) == {0, 1, 2}


def test_the_largest_difference_on_given_inputs_is_reported(paths, tmp_path):
    np.savez(inputs := tmp_path / "inputs.npz", x=[1, -4.0])
    result = run("diff", *paths, "--run", inputs, status=1)
    assert result.out == 'different output "y": largest difference 4, cosine 1.0000000\n'
    found = run("diff", *paths, "--run", inputs, "--atol", 4, "--json").json()
    assert (found["equal"], found["outputs"][0]["largest"]) == (True, 4)
    assert found["runs"] == [{"x": [2]}]


def test_run_may_stand_before_the_models(paths):
    assert run("diff", "--run", paths[0], paths[0]).out.startswith("close")
    assert run("diff", "--run", *paths, status=1).out.startswith("different")
    assert "required: B" in run("diff", paths[0], status=2).err


@pytest.mark.parametrize(
    ("arrays", "words"),
    [({"z": [1.0]}, 'needs "x", but is given "z"'), ({"x": [[1.0]]}, "on the given inputs")],
)
def test_inputs_that_do_not_fit_are_named(paths, tmp_path, arrays, words):
    np.savez(tmp_path / "inputs.npz", **arrays)
    assert words in run("diff", *paths, "--run", tmp_path / "inputs.npz", status=1).err


def test_seeded_inputs_fit_a_second_model_that_is_fixed():
    found = compare_runs(scaled(2), scaled(2, size=11))
    assert (found.equal, found.runs) == (True, ({"x": (11,)},))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Concat<axis = 0>(x, x)", "shape ["),
        ("n = Neg(x) y = Sqrt(n)", "largest difference inf"),
    ],
)
def test_other_shapes_and_lone_nans_differ(body, words):
    found = compare_runs(scaled(1), parsed(f"g (float[n] x) => (float[m] y) {{ {body} }}"))
    assert not found.equal
    assert words in str(found.outputs[0])


def test_an_output_of_one_side_alone_differs():
    found = compare_runs(scaled(2), scaled(2, output="z"))
    assert [(output.name, output.close) for output in found.outputs] == [("y", False), ("z", False)]


def test_a_random_output_is_marked():
    text = "g (float[9] x) => (float[9] y) {{ y = RandomNormalLike<seed = {}>(x) }}"
    (output,) = compare_runs(parsed(text.format(1.0)), parsed(text.format(2.0))).outputs
    assert (output.close, output.is_random) == (False, True)


def test_noise_within_the_tolerances_does_not_make_an_output_random():
    noisy = parsed("""g (float[9] x) => (float[9] y) {
        noise = RandomUniformLike<high = 1e-6>(x)
        y = Add(x, noise)
    }""")
    (output,) = compare_runs(noisy, scaled(2, 9)).outputs
    assert (output.close, output.is_random) == (False, False)


def test_a_model_that_the_runtime_refuses_is_named():
    broken = parsed("g (float[n] x) => (float[n] y) { y = Nope(x) }")
    with pytest.raises(fastonnx.UnsupportedError, match=r"cannot load the second model.*Nope"):
        compare_runs(scaled(2), broken)
