"""Models that others made: real ones from Hugging Face, and onnx's operator tests."""

import warnings
from functools import cache
from pathlib import Path

REAL_MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "kokoro-quantized": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


@cache
def real_model(name):
    """Return the path of a real model in the Hugging Face cache, downloading it once."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(*REAL_MODELS[name])
    return Path(cached if isinstance(cached, str) else hf_hub_download(*REAL_MODELS[name]))


@cache
def node_cases():
    """Return onnx's operator test cases. Each has `name`, `model` and `data_sets`."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some cases divide by zero on purpose
        return tuple(collect_testcases())
