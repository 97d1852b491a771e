"""`fastonnx convert --profile` and `--without`."""

from pathlib import Path

import numpy as np
import pytest

import fastonnx
from tests.support.commands import run
from tests.support.equivalence import operators, runner
from tests.support.graphs import parsed
from tests.support.quantizable import gaussian, with_weights


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """g (float[n, 4] x) => (float[n, 4] y) {
        a = com.microsoft.FastGelu (x)
        b = Neg (a)
        y = Erf (b)
    }"""
    header = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>'
    fastonnx.save(parsed(text, header), "in.onnx")


def save_doubles(nodes, w):
    text = f"g (double[2, 4] x) => (double[2, 4] y) {{ {nodes} }}"
    fastonnx.save(with_weights(text, w=w), "in.onnx")


@pytest.mark.parametrize("profile", ["standard", "embedded", " Standard"])
def test_the_command_that_a_failed_check_names_makes_it_pass(profile):
    assert "`fastonnx convert" in run("check", "in.onnx", "--profile", profile, status=1).out
    assert not run("convert", "in.onnx", "out.onnx", "--profile", profile).err
    run("check", "out.onnx", "--profile", profile, "--strict", "--full")


@pytest.mark.parametrize(
    "options",
    [
        ["--without", "Erf,Neg,com.microsoft::FastGelu"],
        ["--without", " erf , NEG;fastgelu, "],
        ["--without", "ERF neg", "--without", "COM.Microsoft :: fastgelu"],
        ["--without", "names.txt"],
    ],
)
def test_operators_may_be_named_in_any_case_and_spacing(options):
    Path("names.txt").write_bytes(b"\xef\xbb\xbf# lacking\r\nerf\r\n\r\nNeg\r\nFastGelu\r\n")
    run("convert", "in.onnx", "out.onnx", *options)
    assert operators(fastonnx.load("out.onnx")).keys() == {"Add", "Mul", "Tanh"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--without Erff", "the nearest is 'Erf'"),
        ("--profile=", "needs a built-in name"),
        ("--profile embeded", "the nearest is 'embedded'"),
        ("--profile embedded --opset 11", "takes --opset 13 to 17"),
        ("--profile embedded --ir-version 11", "takes --ir-version 3 to 10"),
        ("--profile embedded --external", "takes no external data"),
        ("--profile embedded --precision float16", "does not take FLOAT16"),
    ],
)
def test_options_that_cannot_be_met_are_a_wrong_call(options, said):
    assert said in run("convert", "in.onnx", "out.onnx", *options.split(), status=2).err
    assert not Path("out.onnx").exists()


def test_versions_and_sizes_narrow_the_profile():
    Path("board.toml").write_text('extends = "embedded"\nstatic_shapes = true\n')
    command = "convert", "in.onnx", "out.onnx", "--profile", "board.toml"
    assert "--dim NAME=SIZE" in run(*command, status=1).err
    assert not Path("out.onnx").exists()
    run(*command, "--dim", "n=3", "--opset", "14", "--ir-version", "9")
    model = fastonnx.load("out.onnx")
    assert (model.opsets[""], model.ir_version, model.graph.outputs[0].shape) == (14, 9, (3, 4))


def test_doubles_become_floats_only_after_a_comparison():
    save_doubles("y = MatMul (x, w)", gaussian(4, 4, dtype=float))
    said = run("convert", "in.onnx", "out.onnx", "--profile", "embedded").err
    assert 'input "x" is now FLOAT' in said
    assert "checked on" in said
    assert "not checked" not in said
    np.savez("a.npz", x=gaussian(2, 4, dtype=float))
    said = run("convert", "in.onnx", "out.onnx", "--profile", "embedded", "--samples", "a.npz").err
    assert "checked on 1 sample" in said


def test_a_model_that_overflows_in_float32_is_not_written():
    save_doubles("a = Mul (x, w) y = Mul (a, a)", np.full(4, 1e30))
    command = "convert", "in.onnx", "out.onnx", "--profile", "embedded"
    said = run(*command, status=1).err
    assert "nothing is written" in said
    assert "--max-error" not in said
    assert not Path("out.onnx").exists()
    assert "not checked" in run(*command, "--no-verify").err


def test_halves_are_checked_as_they_are_written():
    text = "g (float[8, 4] x) => (float[8, 4] y) { a = MatMul (x, w) y = Softsign (a) }"
    fastonnx.save(source := with_weights(text, w=gaussian(4, 4)), "in.onnx")
    np.savez("a.npz", **(feeds := {"x": gaussian(8, 4)}))
    command = "convert", "in.onnx", "out.onnx", "--precision", "float16", "--samples", "a.npz"
    unfitted, said = run(*command).err, run(*command, "--without", "Softsign").err
    assert said != unfitted
    assert str(fastonnx.diff_runs(source, fastonnx.load("out.onnx"), [feeds]).outputs[0]) in said


def test_sizes_are_fixed_on_the_way_to_an_older_opset():
    text = "g (float[n] x) => (float[a] y, float[b] z) { y, z = Split <num_outputs = 2> (x) }"
    fastonnx.save(parsed(text, '<ir_version: 9, opset_import: ["": 19]>'), "in.onnx")
    run("convert", "in.onnx", "out.onnx", "--opset", "11", "--dim", "n=5")
    model = fastonnx.load("out.onnx")
    assert operators(model) == {"Split": 1}
    assert [part.shape for part in runner(model)({"x": gaussian(5)})] == [(3,), (2,)]


def test_a_profile_file_may_be_named_without_its_ending():
    for name in "board", "Standard":
        Path(f"{name}.toml").write_text('refused_operators = ["Neg"]')
        run("convert", "in.onnx", "out.onnx", "--profile", name)
        assert ("Neg" in operators(fastonnx.load("out.onnx"))) == (name == "Standard")


@pytest.mark.parametrize("domain", ["onnx", "default", "AI.ONNX", '" Ai.Onnx"'])
def test_the_default_domain_is_known_by_each_of_its_names(domain):
    Path("board.toml").write_text(f'extends = "embedded"\n[opsets]\n{domain} = 11')
    run("convert", "in.onnx", "out.onnx", "--profile", "board.toml")
    assert fastonnx.load("out.onnx").opsets[""] == 11


def test_halves_are_checked_with_the_input_types_that_the_profile_demands():
    text = "g (int64[3] i) => (float[3, 4] y) { a = Gather (w, i) y = Softsign (a) }"
    fastonnx.save(with_weights(text, w=gaussian(9, 4)), "in.onnx")
    Path("board.toml").write_text('data_types = ["FLOAT", "FLOAT16", "INT32"]')
    said = run("convert", "in.onnx", "out.onnx", "--precision", "half", "--profile", "board").err
    assert "is now INT32" in said
    assert "checked on" in said


@pytest.mark.parametrize(("shift", "is_tiny"), [(1e-4, True), (1, False)])
def test_a_difference_that_is_tiny_beside_its_output_names_a_tolerance(shift, is_tiny):
    text = "g (float[2] x) => (float[2] y) { y = Add (x, w) }"
    for name, first in ("a.onnx", 0), ("b.onnx", shift):
        fastonnx.save(with_weights(text, w=np.float32([first, 100])), name)
    np.savez("x.npz", x=np.float32([0, 1]))
    command = "diff", "a.onnx", "b.onnx", "--run", "x.npz"
    assert ("--atol 2e-04" in run(*command, status=1).err) == is_tiny
    run(*command, "--atol", "2e-04", status=int(not is_tiny))
