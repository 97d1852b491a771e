import numpy as np
import pytest

import fastonnx
from tests.support.commands import run
from tests.support.equivalence import operators
from tests.support.quantizable import gaussian, with_weights

TEXT = """g (float[n, 64] x) => (float[n, 64] y) {
    [first] h = MatMul (x, a)
    k = MatMul (h, b)
    m = Add (offsets, offsets)
    y = MatMul (k, m)
}"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = {"a": gaussian(64, 96), "b": gaussian(96, 64), "offsets": gaussian(64, 64)}
    return fastonnx.save(with_weights(TEXT, **weights), "in.onnx")[0]


def test_it_tells_what_became_of_the_weights(source):
    result = run("quantize", source, "out.onnx", "--scheme", "INT4")
    assert result.rows()[0] == ["4 bits, in blocks", "2", "12288", "0"]
    assert 'left alone, read by Add: "offsets" (16.4 kB)' in result.err
    assert "weights: 65.5 kB -> 24.3 kB" in result.err
    assert "checked on" in result.err
    assert operators(fastonnx.load("out.onnx"))["MatMulNBits"] == 2


def test_a_kept_node_keeps_its_weight(source):
    result = run("quantize", source, "out.onnx", "--scheme=int8", "--keep=first", "--no-verify")
    assert 'left alone, kept: "a"' in result.err
    assert "a" in fastonnx.load("out.onnx").graph.initializers


@pytest.mark.parametrize("options", [[], ["--no-verify"]])
def test_a_weight_that_is_not_finite_is_named_and_the_source_stays(source, options):
    weights = {"a": gaussian(64, 96) * np.nan, "b": gaussian(96, 64), "offsets": gaussian(64, 64)}
    fastonnx.save(with_weights(TEXT, **weights), source)
    before = source.read_bytes()
    result = run("quantize", source, source, "--scheme", "int4", *options, status=1)
    assert 'weight "a" cannot be quantised' in result.err
    assert source.read_bytes() == before


def test_the_result_counts_as_many_parameters_as_the_source(source):
    run("quantize", source, "out.onnx", "--scheme", "int4")
    assert "logical_parameter_count\t16384" in run("info", "out.onnx").out
    assert "<b>16.4K</b>parameters" in run("report", "out.onnx").out


def test_samples_calibrate_the_layers(source):
    np.savez("a.npz", x=gaussian(100, 64))
    result = run("quantize", source, source, "--scheme", "int4", "--samples", "a.npz")
    assert result.rows()[0][-1] == "2"


def test_a_quantised_model_is_refused_and_nothing_is_written(source):
    run("quantize", source, source, "--scheme", "int8", "--block-size", "16")
    result = run("quantize", source, "out.onnx", "--scheme", "int4", status=1)
    assert "quantised already" in result.err
    assert not (source.parent / "out.onnx").exists()


@pytest.mark.parametrize(
    "options", [[], ["--scheme", "int3"], ["--scheme=int4", "--block-size=48"]]
)
def test_wrong_options_are_usage_errors(source, options):
    run("quantize", source, "out.onnx", *options, status=2)


@pytest.mark.parametrize("scheme", ["dynamic", "static"])
def test_it_tells_which_layers_run_in_integers(source, scheme):
    np.savez("a.npz", x=gaussian(100, 64))
    result = run("quantize", source, "out.onnx", "--scheme", scheme, "--samples", "a.npz")
    assert result.rows()[0][0] == "8 bits, computed in integers"
    assert "checked on 1 sample" in result.err


def test_it_names_the_layers_that_a_bound_has_raised(source):
    result = run("quantize", source, "out.onnx", "--scheme", "dynamic", "--max-error", "0.011")
    assert "computed in float, too sensitive: " in result.err


def test_static_without_samples_is_a_usage_error(source):
    result = run("quantize", source, "out.onnx", "--scheme", "static", status=2)
    assert "needs --samples" in result.err
