import numpy as np
import onnxruntime
import pytest

import fastonnx
from fastonnx import set_precision
from fastonnx.transforms.precision.accuracy import Accuracy
from tests.support.corpus import node_cases
from tests.support.exports import DOWNLOADED, EXPORTS, FULL_SIZE, SMALL, cases
from tests.support.random_graphs import random_graph
from tests.support.rounding import cosine, relative_error, run, run_rounded
from tests.support.truth import Observer
from tests.support.wheel_models import SIZES, WHEEL_MODELS

SPEECH = ("kokoro", "kokoro-quantized", "piper")  # a rounded duration shifts all later samples


def errors(model):
    return {error.code for error in fastonnx.check(model, full=True).errors}


@pytest.mark.parametrize("name", cases(SMALL + DOWNLOADED + FULL_SIZE))
@pytest.mark.slow
def test_a_real_model_stays_valid_and_accurate_in_float16(name):
    model, feeds = fastonnx.load(EXPORTS[name].path), EXPORTS[name].feeds()
    if "style" in feeds:  # a voice ten times too strong makes the true samples pass 65,504
        feeds["style"] *= 0.1
    half = set_precision(model, "float16")
    assert errors(half) <= errors(model)
    results = [run(half, feeds)[0], run_rounded(half, feeds)[0]]
    results += [run(set_precision(half, "float32"), feeds)[0]]
    expected = run(model, feeds)[0]
    for result in results:
        assert np.isfinite(result).all()
        assert name in SPEECH or cosine(result, expected) > 0.999


@pytest.mark.parametrize("name", [*WHEEL_MODELS, "minilm"])
@pytest.mark.unsanitized
def test_a_published_model_is_within_five_percent_at_its_own_opset_and_at_17(name):
    if name in WHEEL_MODELS:
        path, samples = WHEEL_MODELS[name].path, [WHEEL_MODELS[name].feeds(size) for size in SIZES]
    else:
        path, samples = EXPORTS[name].path, [EXPORTS[name].feeds()]
    model = fastonnx.load(path)
    versions = model, fastonnx.interop.convert_opset(model, 17)
    halves = [set_precision(version, "float16") for version in versions]
    sessions = [onnxruntime.InferenceSession(bytes(fastonnx.to_bytes(half))) for half in halves]
    for feeds in samples:
        expected = run(model, feeds)
        runs = [(session.run(None, feeds), 0.05) for session in sessions]
        # With true halves, the steep edges of the text detector's map come to 5% alone.
        for results, limit in *runs, (run_rounded(halves[0], feeds), 0.1):
            assert all(np.isfinite(result).all() for result in results)
            assert max(map(relative_error, results, expected)) < limit


@pytest.mark.parametrize("name", cases(SMALL + DOWNLOADED))
def test_a_real_model_stays_valid_in_bfloat16(name):
    model = fastonnx.load(EXPORTS[name].path)
    if model.opsets[""] < 13:
        model = fastonnx.interop.convert_opset(model, 13)
    assert errors(set_precision(model, "bfloat16", keep_io=False)) <= errors(model)


@pytest.mark.sweep
def test_t5_needs_the_rules_though_the_runtime_hides_that(monkeypatch):
    model = fastonnx.load(EXPORTS["t5-small-encoder-torchscript"].path)
    ids = np.int64([[3, 12600, 7142, 10, 37, 629, 19, 1627, 5, 1]])  # the stream reaches 35,000
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    expected = run(model, feeds)[0]
    assert cosine(run_rounded(set_precision(model, "float16"), feeds)[0], expected) > 0.999
    monkeypatch.setattr(Accuracy, "apply", lambda _: None)
    plain = set_precision(model, "float16")
    assert cosine(run(plain, feeds)[0], expected) > 0.999
    assert not cosine(run_rounded(plain, feeds)[0], expected) > 0.9


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.sweep)])
def test_float_arithmetic_on_sizes_gives_the_same_shapes(count):
    for seed in range(count):
        graph = random_graph(seed)
        half = set_precision(graph.model, "float16")
        assert errors(half) <= errors(graph.model), seed
        observers = Observer(graph.model), Observer(half)
        for sizes in graph.sizes[:3]:
            before, after = (observe(graph.feeds(**sizes)) for observe in observers)
            for output in graph.model.graph.outputs:
                assert after[output.name][:3] == before[output.name][:3], seed


@pytest.mark.sweep
def test_the_node_tests_of_onnx_stay_valid():
    for case in node_cases():
        model = fastonnx.load(case.model.SerializeToString())
        if model.opsets.get("", 13) >= 13:
            known = errors(model)
            for dtype, keep_io in ("float16", True), ("bfloat16", False), ("float32", False):
                assert errors(set_precision(model, dtype, keep_io=keep_io)) <= known, case.name
