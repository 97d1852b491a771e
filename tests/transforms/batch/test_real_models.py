"""Models that were exported with a fixed batch, at other sizes."""

import pytest

import fastonnx
from tests.support.batches import assert_matches_alone
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS, FIXED_BATCH
from tests.support.wheel_models import WHEEL_MODELS

QUICK = ["bert-torchscript-batch1", "vit-dynamo-batch1", "lstm-torchscript-batch1"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.sweep) for n in FIXED_BATCH]
)
@pytest.mark.parametrize(("new", "sizes"), [("batch", (1, 2, 7)), (8, (8,))])
def test_an_export_gives_each_sample_its_result_alone(name, new, sizes):
    export = EXPORTS[name]

    def feeds(seed):
        arrays = export.feeds(seed=seed)
        if "attention_mask" in arrays:
            arrays["attention_mask"][:, 1 : 1 + seed % 4] = 0
        return arrays

    axes = dict.fromkeys(export.inputs, 0)
    changed = assert_matches_alone(fastonnx.load(export.path), axes, feeds, sizes, new, 1e-4)
    assert {output.shape[0] for output in changed.graph.outputs} == {new}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("oww_timer", {"onnx::Flatten_0": 0}),
        ("silero_openvino", {"input": 0, "state": 1}),
    ],
)
def test_a_published_model_gives_each_sample_its_result_alone(name, axes):
    published = WHEEL_MODELS[name]
    model = fastonnx.load(published.path)
    assert_matches_alone(model, axes, lambda seed: published.feeds(seed=seed), tolerance=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "message"),
    [("oww_jarvis", "If .* decides what runs"), ("swift_f0", "Slice .* across")],
)
def test_a_published_model_that_was_written_for_one_sample_is_refused(name, message):
    model = fastonnx.load(WHEEL_MODELS[name].path)
    with raises_code("bad-shape", message):
        fastonnx.set_dims(model, {(model.graph.inputs[0].name, 0): "batch"})
