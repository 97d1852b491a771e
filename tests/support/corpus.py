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
REVISIONS = {
    "Xenova/all-MiniLM-L6-v2": "751bff37182d3f1213fa05d7196b954e230abad9",
    "onnx-community/Kokoro-82M-v1.0-ONNX": "1939ad2a8e416c0acfeecc08a694d14ef25f2231",
    "rhasspy/piper-voices": "787e2bde51f316fdd6727dbe37b765f37c766413",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "google-t5/t5-small": "df1b051c49625cf57a3d0d8d3863ed4d13564fe4",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
}


def hub_file(repository, file_name):
    """Return the path of a file in the Hugging Face cache, downloading it once."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = REVISIONS[repository]
    cached = try_to_load_from_cache(repository, file_name, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    return Path(hf_hub_download(repository, file_name, revision=revision))


@cache
def real_model(name):
    return hub_file(*REAL_MODELS[name])


@cache
def node_cases():
    """Return onnx's operator test cases. Each has `name`, `model` and `data_sets`."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some cases divide by zero on purpose
        return tuple(collect_testcases())
