"""Real models give the same results at other opsets."""

import pytest

import fastonnx
from fastonnx.interop import convert_opset
from tests.support.equivalence import assert_equivalent
from tests.support.exports import EXPORTS, SMALL
from tests.support.wheel_models import SIZES, WHEEL_MODELS

QUICK = ("gpt2-dynamo", "unet-functions", "lstm-torchscript", "silero_op18")


def source_and_feeds(name):
    if name in WHEEL_MODELS:
        return WHEEL_MODELS[name].path, [*map(WHEEL_MODELS[name].feeds, SIZES)]
    return EXPORTS[name].path, [EXPORTS[name].feeds(**sizes) for sizes in EXPORTS[name].sizes]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep)
        for name in (*WHEEL_MODELS, *SMALL)
    ],
)
@pytest.mark.parametrize("opset", [11, 13, 21])
def test_a_real_model_gives_the_same_at_another_opset(name, opset):
    path, all_feeds = source_and_feeds(name)
    model = fastonnx.load(path)
    result = convert_opset(model, opset)
    assert result.opsets[""] == opset
    assert result.graph.outputs == model.graph.outputs
    assert_equivalent(result, model, all_feeds, 1e-4)
