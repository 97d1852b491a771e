"""Quantising activations.

The peer is onnxruntime's quantiser with a scale for each channel, in two settings. Its int8 weights
are the faster, but saturate on x86 without VNNI. Its uint8 weights are the truer. Both sides
calibrate on the same samples, and are scored on other text and other photographs.

An error is the relative one of the worst output. Runs take one thread. MiniLM was used to tune the
defaults, and the other models were not.
"""

import shutil
from functools import partial

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from tokenizers import Tokenizer

import fastonnx
from bench.test_quantize import megabytes, ours, texts
from tests.support.corpus import hub_file
from tests.support.exports import EXPORTS
from tests.support.photos import CALIBRATION, HELD_OUT, crops
from tests.support.wheel_models import SIZES, WHEEL_MODELS

TOKENIZERS = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "t5-small-encoder-torchscript": "google-t5/t5-small",
}
PEER_WEIGHTS = {"onnxruntime, int8": QuantType.QInt8, "onnxruntime, uint8": QuantType.QUInt8}
PASSAGES, TOKENS = 8, 128


class Reader:
    """Samples as onnxruntime's quantiser takes them."""

    def __init__(self, samples):
        self.get_next = partial(next, iter(samples), None)


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def errors(source, sessions, all_feeds):
    """Return the error of each session, over all feeds."""

    def outputs(session):
        runs = [session.run(None, feeds) for feeds in all_feeds]
        return [np.concatenate([a.ravel() for a in arrays]) for arrays in zip(*runs, strict=True)]

    expected, norm = outputs(session_of(source)), np.linalg.norm
    return [
        max(norm(a - b) / norm(b) for a, b in zip(outputs(session), expected, strict=True))
        for session in sessions
    ]


def add_rows(table, scheme, name, own, peer, all_feeds):
    """Compare our file with those that `peer` writes, in error and in the time of a run."""
    source, sessions = EXPORTS[name].path, {"fastonnx": session_of(own)}
    for label, weight_type in PEER_WEIGHTS.items():
        theirs = own.with_name(f"{weight_type}.onnx")
        peer(source, theirs, per_channel=True, weight_type=weight_type)
        sessions[label] = session_of(theirs)
    measured = zip(sessions, errors(source, sessions.values(), all_feeds), strict=True)
    cells = {label: f"{error:.1%}" for label, error in measured}
    table.add(f"{scheme}, error", name, **cells, target="no more than the peer's")
    runs = {label: partial(session.run, None, all_feeds[0]) for label, session in sessions.items()}
    runs["float"] = partial(session_of(source).run, None, all_feeds[0])
    table.compare(f"{scheme}, one run", name, runs.pop("fastonnx"), runs, target="1x")
    shutil.rmtree(own.parent)


def passages(name, text):
    """Return feeds for passages that are spread over a text."""
    tokenizer = Tokenizer.from_file(str(hub_file(TOKENIZERS[name], "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS)
    length, all_feeds = 16 * TOKENS, []
    for start in np.linspace(0, len(text) - length, PASSAGES, dtype=int):
        ids = np.array([tokenizer.encode(text[start : start + length]).ids])
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        all_feeds.append({key: feeds[key] for key in EXPORTS[name].inputs})
    return all_feeds


@pytest.mark.parametrize("name", TOKENIZERS)
def test_dynamic(table, tmp_path, name):
    own = ours(EXPORTS[name].path, tmp_path / "ours.onnx", "dynamic")
    add_rows(table, "dynamic", name, own, quantize_dynamic, passages(name, texts()[1]))


def test_static(table, tmp_path):
    name = "resnet50-torchscript"
    samples, scored = (
        [{"pixel_values": crop} for crop in crops(names, 2)] for names in (CALIBRATION, HELD_OUT)
    )

    def peer(source, target, **options):
        options["activation_type"] = QuantType.QUInt8
        quantize_static(source, target, Reader(samples), **options)

    own = ours(EXPORTS[name].path, tmp_path / "ours.onnx", "static", samples)
    add_rows(table, "static", name, own, peer, scored)


@pytest.mark.parametrize("name", ["ppocr4_det", "ppocr4_rec"])
def test_max_error(table, tmp_path, name):
    model = WHEEL_MODELS[name]
    source = fastonnx.load(model.path)
    samples, scored = ([model.feeds(size, seed=seed) for size in SIZES] for seed in (0, 1))
    bounded = fastonnx.quantize(source, "int8", samples=samples, max_error=0.05)
    own = fastonnx.save(bounded, tmp_path / "ours.onnx")[0]
    half = fastonnx.save(fastonnx.set_precision(source, "float16"), tmp_path / "half.onnx")[0]
    (error,) = errors(model.path, [session_of(own)], scored)
    figures = f"{error:.1%}, {megabytes(own) / megabytes(half):.2f} of float16's size"
    table.add("int8 with max_error=0.05", name, fastonnx=figures, target="5%, under 1")
