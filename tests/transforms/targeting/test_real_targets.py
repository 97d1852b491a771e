"""Real exports, fitted to the profiles of real kinds of runtime."""

import numpy as np
import pytest

import fastonnx
from tests.support.equivalence import operators
from tests.support.exports import EXPORTS, GENAI_LANGUAGE_MODEL, SMALL, VISION_TRANSFORMER, cases
from tests.support.quantizable import relative_error
from tests.support.targets import ACCELERATOR, INT64_AS_INDEX, retargeted


def fit(name, profile, tolerance=1e-4):
    export = EXPORTS[name]
    is_static = profile in (ACCELERATOR, "verification")
    all_feeds = [export.feeds(**sizes) for sizes in export.sizes[: 1 if is_static else None]]
    dims = export.sizes[0] if is_static else None
    model = fastonnx.load(export.path)
    return retargeted(model, profile, all_feeds, dims=dims, tolerance=tolerance)


@pytest.mark.parametrize(
    "name",
    cases(
        [
            *(f"{a}-{e}" for a in ("whisper-encoder", "vit") for e in ("torchscript", "dynamo")),
            "resnet-torchscript",
            VISION_TRANSFORMER,
        ]
    ),
)
def test_encoders_run_on_two_dozen_operators_of_opset_11(name):
    assert len(ACCELERATOR.operators) == 24
    fit(name, ACCELERATOR)


@pytest.mark.parametrize(
    "name", cases(["resnet-torchscript", "mobilenet-dynamo", "gpt2-dynamo", "resnet50-torchscript"])
)
def test_models_pass_the_embedded_profile(name):
    fit(name, "embedded")


@pytest.mark.parametrize("name", cases(["resnet-torchscript", "resnet-dynamo", "mobilenet-dynamo"]))
def test_classifiers_pass_the_verification_profile(name):
    fit(name, "verification")


@pytest.mark.parametrize("name", cases([n for n in SMALL if n.endswith(("script", "dynamo"))]))
def test_tokens_can_be_fed_as_int32(name):
    fit(name, INT64_AS_INDEX)


@pytest.mark.parametrize(
    "name",
    cases(
        [
            "bert-torchscript-fused",
            "gpt2-torchscript-fused",
            "llama-dynamo-extended",
            "bert-torchscript-dynamic-extended",
        ]
    ),
)
def test_the_fusions_of_onnxruntime_become_standard(name):
    assert list(fit(name, "standard").opsets) == [""]


@pytest.mark.sweep
def test_a_language_model_gives_the_same_logits_with_an_empty_and_a_filled_cache():
    assert {sizes["past_sequence_length"] for sizes in EXPORTS[GENAI_LANGUAGE_MODEL].sizes} > {0}
    assert "GroupQueryAttention" not in operators(fit(GENAI_LANGUAGE_MODEL, "standard"))


@pytest.mark.parametrize("name", cases(["gpt2-torchscript", "minilm"]))
def test_a_quantised_model_keeps_its_results_and_its_size_in_the_standard_form(name):
    quantized = fastonnx.quantize(fastonnx.load(EXPORTS[name].path), "int4")
    result = fastonnx.retarget(quantized, "standard")
    assert not fastonnx.check(result, profile="standard", full=True).diagnostics
    assert operators(result)["DequantizeLinear"] >= operators(quantized)["MatMulNBits"] > 0
    sizes = [sum(tensor.nbytes for tensor in model.all_tensors()) for model in (result, quantized)]
    assert np.divide(*sizes) < 1.1
    assert relative_error(result, quantized, EXPORTS[name].feeds()) < 1e-4
