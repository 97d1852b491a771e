"""Quantising.

The peer is onnxruntime's quantiser at its best: blocks of 32, zero points, and accuracy level 4. It
uses no samples. Results run in onnxruntime. The text is Python's help topics: half of them give the
2,048 tokens of the samples, and the others, without any shared paragraph, those that are scored.

SmolLM2 and PP-OCRv4 were used to tune the defaults, and the other models were not. File to file,
all sides end with their file on the disk, and the floor is a copy of the source.
"""

import os
import shutil
import time
from functools import cache
from itertools import chain
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import onnxruntime_genai as genai
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tokenizers import Tokenizer

import fastonnx
from bench.subjects import flushed
from bench.test_transforms import COMMAND
from tests.support.corpus import hub_file
from tests.support.exports import EXPORTS, GENAI_LANGUAGE_MODEL, LANGUAGE_MODEL, VISION_TRANSFORMER
from tests.support.models import model_of, write
from tests.support.programs import run_python
from tests.support.wheel_models import SIZES, WHEEL_MODELS

TOKENIZERS = {
    GENAI_LANGUAGE_MODEL: "HuggingFaceTB/SmolLM2-135M",
    LANGUAGE_MODEL: "HuggingFaceTB/SmolLM2-135M",
    "distilgpt2-torchscript": "distilbert/distilgpt2",
}
WINDOWS, WINDOW_TOKENS = 8, 256
NEW_TOKENS = 32
LAYERS, HIDDEN, INNER, VOCABULARY = 34, 4096, 11008, 32000


def ours(source, target, scheme="int4", samples=None):
    result = fastonnx.quantize(fastonnx.load(source), scheme, samples=samples)
    return fastonnx.save(result, target)[0]


def peer(source, target, bits=4):
    options = {"bits": bits, "block_size": 32, "is_symmetric": False, "accuracy_level": 4}
    quantizer = MatMulNBitsQuantizer(onnx.load(source), **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))
    return flushed(target)


def files_of(path):
    tensors = fastonnx.load(path).all_tensors()
    return [path, *{path.parent / t.external.location for t in tensors if t.external}]


def megabytes(path):
    return sum(map(os.path.getsize, files_of(path))) / 1e6


def copy(source, folder):
    for file in files_of(source):
        flushed(shutil.copyfile(file, folder / f"copy of {file.name}"))


def outputs(path, all_feeds, names=None):
    session = onnxruntime.InferenceSession(path)
    return (session.run(names, feeds) for feeds in all_feeds)


@cache
def texts():
    """Return the text to calibrate on, and that to score on. Some topics repeat others."""
    halves, seen = ([], []), set()
    for number, name in enumerate(sorted(topics)):
        halves[number % 2].extend(p for p in topics[name].split("\n\n") if p not in seen)
        seen.update(topics[name].split("\n\n"))
    return ["\n\n".join(half) for half in halves]


def prompts(name, text):
    """Return feeds for windows that are spread over a text."""
    tokenizer = Tokenizer.from_file(str(hub_file(TOKENIZERS[name], "tokenizer.json")))
    ids, export = np.array([tokenizer.encode(text).ids]), EXPORTS[name]
    feeds = export.feeds(**dict(zip(export.sizes[0], (1, WINDOW_TOKENS, 0), strict=True)))
    starts = np.linspace(0, ids.size - WINDOW_TOKENS, WINDOWS, dtype=int)
    return [feeds | {"input_ids": ids[:, start : start + WINDOW_TOKENS]} for start in starts]


def log_probabilities(path, all_feeds):
    for (logits,) in outputs(path, all_feeds, ["logits"]):
        logits -= logits.max(-1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
        yield logits[0]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_int4(table, tmp_path, name):
    source = EXPORTS[name].path
    samples, scored = (prompts(name, text) for text in texts())
    expected = [(np.exp(p), p) for p in log_probabilities(source, scored)]

    def divergence(path):
        pairs = zip(expected, log_probabilities(path, scored), strict=True)
        return np.mean([np.einsum("tv,tv->t", shares, p - q) for (shares, p), q in pairs])

    def add(work, form, own, other, target):
        cells = {"fastonnx": form.format(own), "onnxruntime": form.format(other)}
        target = f"{target} of the peer's" if "smollm2" in name else ""
        table.add(work, name, **cells, ratio=f"{own / other:.2f}", target=target)

    plain, theirs = ours(source, tmp_path / "plain.onnx"), peer(source, tmp_path / "peer.onnx")
    calibrated = ours(source, tmp_path / "calibrated.onnx", samples=samples)
    their_divergence = divergence(theirs)
    add("int4, size", "{:.0f} MB", megabytes(plain), megabytes(theirs), 0.55)
    add("int4, KL", "{:.3f}", divergence(plain), their_divergence, 0.7)
    add("int4, KL with 2,048 tokens", "{:.3f}", divergence(calibrated), their_divergence, 0.4)
    shutil.rmtree(tmp_path)


def test_generation(table, tmp_path):
    source = EXPORTS[GENAI_LANGUAGE_MODEL].path

    def generation(quantizer):
        folder = tmp_path / quantizer.__name__
        shutil.copytree(source.parent, folder, ignore=shutil.ignore_patterns("model.onnx*"))
        quantizer(source, folder / "model.onnx")
        model = genai.Model(str(folder))
        tokenizer, parameters = genai.Tokenizer(model), genai.GeneratorParams(model)
        prompt = tokenizer.encode("Monday, Tuesday, Wednesday,")
        length = len(prompt) + NEW_TOKENS
        parameters.set_search_options(do_sample=False, min_length=length, max_length=length)

        def generate():
            generator = genai.Generator(model, parameters)
            generator.append_tokens(prompt)
            while not generator.is_done():
                generator.generate_next_token()
            return tokenizer.decode(generator.get_sequence(0))

        return generate

    own, theirs = generation(ours), generation(peer)
    assert "Thursday, Friday" in own()
    work = f"{NEW_TOKENS} tokens in onnxruntime-genai"
    table.compare(work, GENAI_LANGUAGE_MODEL, own, {"onnxruntime": theirs}, target="1x", rounds=3)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "distilgpt2-torchscript",
        VISION_TRANSFORMER,
        "resnet50-torchscript",
        "ppocr4_det",
        "ppocr4_rec",
    ],
)
def test_int8(table, tmp_path, name):
    if name in WHEEL_MODELS:
        source, target = WHEEL_MODELS[name].path, ""
        all_feeds = [WHEEL_MODELS[name].feeds(size) for size in SIZES]
    else:
        source, target = EXPORTS[name].path, "3x smaller, error under 5%"
        all_feeds = prompts(name, texts()[1])[:2] if name in TOKENIZERS else [EXPORTS[name].feeds()]

    expected = list(chain.from_iterable(outputs(source, all_feeds)))

    def figures(path):
        pairs = zip(chain.from_iterable(outputs(path, all_feeds)), expected, strict=True)
        error = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
        return f"{megabytes(source) / megabytes(path):.1f}x smaller, error {error:.1%}"

    own, theirs = (
        ours(source, tmp_path / "ours.onnx", "int8"),
        peer(source, tmp_path / "peer.onnx", 8),
    )
    table.add("int8", name, fastonnx=figures(own), onnxruntime=figures(theirs), target=target)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", [GENAI_LANGUAGE_MODEL, LANGUAGE_MODEL])
def test_speed(table, tmp_path, name):
    source, target = EXPORTS[name].path, tmp_path / "small.onnx"

    def seconds(job, destination, rounds):
        def clear():
            for file in tmp_path.iterdir():
                file.unlink()

        return table.seconds(lambda: job(source, destination), rounds=rounds, setup=clear)

    own, floor = seconds(ours, target, 3), seconds(copy, tmp_path, 3)
    theirs = seconds(peer, target, 1)
    cells = {
        "fastonnx": f"{own:.2f} s",
        "onnxruntime": f"{theirs:.2f} s",
        "floor": f"{floor:.2f} s",
    }
    goal = "0.2 of the peer's, 2 times the floor"
    table.add("int4, file to file", name, **cells, ratio=f"{own / theirs:.2f}", target=goal)
    shutil.rmtree(tmp_path)


def generated_model(path):
    """Write a chain of float16 matrices with the sizes of Llama's, and count their weights."""
    layer = [(HIDDEN, HIDDEN)] * 4 + [(HIDDEN, INNER), (INNER, HIDDEN), (HIDDEN, INNER)]
    shapes = [(VOCABULARY, HIDDEN), *layer * LAYERS, (HIDDEN, VOCABULARY)]
    noise = np.random.default_rng(0).normal(0, 0.02, HIDDEN * VOCABULARY).astype(np.float16)
    weights, nodes, value_of_width = (
        [],
        [helper.make_node("Gather", ["w0", "ids"], ["v0"])],
        {HIDDEN: "v0"},
    )
    with path.with_suffix(".data").open("wb") as file:
        for i, (rows, columns) in enumerate(shapes):
            keys = {"location": f"{path.stem}.data", "offset": file.tell()}
            keys["length"] = file.write(noise[: rows * columns])
            entries = [{"key": key, "value": str(value)} for key, value in keys.items()]
            fields = {
                "data_type": TensorProto.FLOAT16,
                "data_location": 1,
                "external_data": entries,
            }
            weights.append(TensorProto(name=f"w{i}", dims=[rows, columns], **fields))
            if i:
                nodes.append(helper.make_node("MatMul", [value_of_width[rows], f"w{i}"], [f"v{i}"]))
                value_of_width[columns] = f"v{i}"
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["tokens"])
    logits = helper.make_tensor_value_info(
        nodes[-1].output[0], TensorProto.FLOAT16, ["tokens", VOCABULARY]
    )
    flushed(path.with_suffix(".data"))
    write(path, model_of(nodes, [ids], [logits], weights))
    return sum(rows * columns for rows, columns in shapes)


def test_seven_billion_parameters(table, tmp_path):
    source, target = tmp_path / "model.onnx", tmp_path / "out" / "small.onnx"
    try:
        count = generated_model(source)
        start = time.perf_counter()
        copy(source, tmp_path)
        floor = time.perf_counter() - start
        for file in tmp_path.glob("copy of *"):
            file.unlink()
        start = time.perf_counter()
        printed = run_python(COMMAND, "quantize", source, target, "--scheme", "int4", timeout=900)
        seconds, written = time.perf_counter() - start, megabytes(target) * 1e6
    finally:
        shutil.rmtree(tmp_path)
    assert 4.5 < 8 * written / count < 5.5
    figures = f"{seconds:.0f} s, {int(printed.split()[-1]) / 1e6:,.0f} MB"
    work = "fastonnx quantize, time and peak anonymous memory"
    subject = f"{count / 1e9:.1f} billion float16 parameters"
    goal = "180 s, 300 MB, 2 times the floor"
    table.add(work, subject, fastonnx=figures, floor=f"{floor:.0f} s", target=goal)
