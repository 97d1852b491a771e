"""The check that lossy commands make before they write, and `--keep`."""

import re
import sys

import numpy as np
import pytest

import fastonnx
from fastonnx import DataType, Node
from fastonnx.cli import verifying
from fastonnx.transforms.precision import conversion
from tests.support.commands import run
from tests.support.graphs import parsed, with_graph
from tests.support.quantizable import gaussian, with_weights

HALVE = "convert", "in.onnx", "out.onnx", "--precision", "float16"
QUANTIZE = "quantize", "in.onnx", "out.onnx", "--scheme", "int8"
both_commands = pytest.mark.parametrize("command", [HALVE, QUANTIZE], ids=lambda words: words[0])


def layers(scale=1.0):
    return with_weights(
        """g (float[n, 256] x) => (float[n, 256] y) {
            [first] h = MatMul (x, v)
            [second] z = MatMul (h, w)
            y = Softsign (z)
        }""",
        v=gaussian(256, 256) * np.float32(scale),
        w=gaussian(256, 256, seed=1) / 256,
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastonnx.save(layers(), "in.onnx")
    np.savez("a.npz", x=gaussian(3, 256, seed=2))
    return tmp_path


@both_commands
def test_one_line_has_the_error_that_diff_runs_measures(command):
    assert re.search(r"^checked on \d seeded samples", run(*command).err, re.MULTILINE)
    (line,) = re.findall(r"^checked on 1 sample: .*", run(*command, "--samples", "a.npz").err, re.M)
    models = map(fastonnx.load, ("in.onnx", "out.onnx"))
    (output,) = fastonnx.diff_runs(*models, [dict(np.load("a.npz"))]).outputs
    assert 0 < output.relative_error < 0.02
    assert f"relative error {output.relative_error:.3g}" in line


def test_an_output_that_is_far_off_is_not_hidden_by_sound_logits():
    text = """g (float[n, 9] x) => (float[n, 9] logits, float[n, 9] z) <float k = {5000}> {
        logits = Tanh (x) up = Add (x, k) z = Sub (up, k)
    }"""
    fastonnx.save(parsed(text), "in.onnx")
    assert re.match('checked .*: output "z": .* far from the source', run(*HALVE).err)


def test_an_output_that_errs_more_than_the_logits_is_named_beside_them():
    text = """g (float[n, 9] x) => (float[n, 9] logits, float[n, 9] z) <float k = {100}> {
        logits = Tanh (x) up = Add (x, k) z = Sub (up, k)
    }"""
    fastonnx.save(parsed(text), "in.onnx")
    line = run(*HALVE).err
    z = fastonnx.diff_runs(*map(fastonnx.load, ("in.onnx", "out.onnx"))).outputs[1]
    assert re.match(
        f'checked .*: output "logits": .* "z" errs most, by {z.relative_error:.3g}', line
    )


def test_a_result_that_overflows_is_written_only_on_request(folder):
    fastonnx.save(layers(scale=1e5), "in.onnx")
    error = run(*HALVE, status=1).err
    assert 'output "y" is NaN or infinite' in error
    assert not (folder / "out.onnx").exists()
    assert "not checked: --no-verify" in run(*HALVE, "--no-verify").err
    assert (folder / "out.onnx").exists()


def test_a_bound_holds_for_the_model_that_fits_the_profile(folder, monkeypatch):
    command = *HALVE, "--max-error", "0.01", "--profile", "standard", "--no-verify"
    run(*command)
    (folder / "out.onnx").unlink()
    spoiled = parsed("g (float[n, 256] x) => (float[n, 256] y) { y = Neg (x) }")
    monkeypatch.setattr("fastonnx.cli.precision.with_target", lambda *_: spoiled)
    assert "error is above 0.01" in run(*command, status=1).err
    assert not (folder / "out.onnx").exists()


def test_a_result_that_is_invalid_is_refused_even_without_onnxruntime(folder, monkeypatch):
    def spoil(model, *_, **__):
        return with_graph(model, nodes=[Node("Relu", ["lost"], ["y"])])

    monkeypatch.setattr(conversion, "set_precision", spoil)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "the result is invalid at graph.node[0]" in run(*HALVE, status=1).err
    assert not (folder / "out.onnx").exists()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("i = Constant <value_ints = [999]> () y = Gather (x, i)", 1, "cannot run the result"),
        ("d = Cast <to = 5> (x) e = Max (d, d) y = Cast <to = 1> (e)", 0, "not checked: onnxr"),
    ],
    ids=["fails", "lacks a kernel"],
)
def test_a_result_that_does_not_run_is_refused_unless_the_cpu_lacks_a_kernel(
    folder, monkeypatch, body, status, words
):
    result = parsed(f"g (float[n, 256] x) => (float[m, 256] y) {{ {body} }}")
    monkeypatch.setattr(conversion, "set_precision", lambda *_, **__: result)
    assert words in run(*HALVE, status=status).err
    assert (folder / "out.onnx").exists() == (status == 0)


@both_commands
def test_without_onnxruntime_the_model_is_written_and_said_to_be_unchecked(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "not checked: onnxruntime is not installed" in run(*command).err


@pytest.mark.parametrize("limit", ["_MOST_WEIGHT_BYTES", "_MOST_MACS"])
def test_a_large_model_is_checked_only_on_samples(limit, monkeypatch):
    monkeypatch.setattr(verifying, limit, 1000)
    assert re.match("not checked: .* would take long", run(*HALVE).err)
    assert run(*HALVE, "--samples", "a.npz").err.startswith("checked on 1 sample")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = local.Unknown (x)", "cannot load the model"),
        ("y = Sub (x, x)", "the outputs show nothing"),
        ("i = Constant <value_ints = [99999]> () y = Gather (x, i)", "give inputs with --samples"),
    ],
)
def test_a_source_that_cannot_be_compared_is_converted_with_the_reason(body, reason):
    fastonnx.save(parsed(f"g (float[n, 4] x) => (float[m, 4] y) {{ {body} }}"), "in.onnx")
    assert re.match(f"not checked: .*{reason}", run(*HALVE).err)


def test_a_sample_that_does_not_fit_is_an_error_that_names_its_file(folder):
    np.savez("bad.npz", x=gaussian(3, 5))
    assert 'bad.npz: input "x"' in run(*HALVE, "--samples", "a.npz", "bad.npz", status=1).err
    assert not (folder / "out.onnx").exists()


@both_commands
@pytest.mark.parametrize("words", [["second"], ["z"], ["softsign, second"], ["y", "second"]])
def test_keep_takes_nodes_outputs_and_operators(command, words):
    run(*command, *(part for word in words for part in ("--keep", word)))
    weights = fastonnx.load("out.onnx").graph.initializers
    assert weights["w"].dtype is DataType.FLOAT
    assert "v" not in weights or weights["v"].dtype is not DataType.FLOAT


@pytest.mark.parametrize(
    ("word", "hint"),
    [("MatMull", '"MatMul"?'), ("secnod", '"second"?'), ("fir", '"first"?'), ("Conv", "nodes`")],
)
def test_an_unknown_name_to_keep_gets_a_suggestion(word, hint):
    error = run(*HALVE, "--keep", word, status=2).err
    assert f'no node or operator "{word}"' in error
    assert hint in error
