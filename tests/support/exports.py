"""Models as real tools write them, with inputs on which they run.

An export is made when its `path` is first asked for, and kept in ~/.cache/fastonnx-tests.
`python -m tests.support.exports [NAME ...]` makes those named, or all the small ones.

`QUICK` is for `make test`. `SMALL` includes it, and is for sweeps. `FULL_SIZE` and `DOWNLOADED`
are for sweeps and benchmarks. Each lists names, which `EXPORTS` maps to an `Export`.
"""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.corpus import REAL_MODELS, real_model

_TOOLS = "onnx onnx-ir onnxruntime onnxruntime-genai onnxscript torch transformers"
_RECIPES = 1
"""Raise this when a change to the tests' code changes what an export holds."""


class Input(NamedTuple):
    axes: tuple
    """Numbers, symbols, and sums of symbols."""
    fill: Callable
    """Makes the array from a random generator, its shape and the symbols' sizes."""


@dataclass(frozen=True)
class Export:
    name: str
    inputs: dict[str, Input] = field(repr=False)
    sizes: list[dict[str, int]] = field(repr=False)
    """Sizes of the symbols at which it runs. The first is the one that was traced."""
    recipe: tuple = field(default=(), repr=False)
    """A module of tests.support, a function in it that writes the file, and its arguments."""

    @property
    def path(self):
        return real_model(self.name) if self.name in REAL_MODELS else self._made() / "model.onnx"

    @property
    def macs(self):
        """The multiply-accumulates that PyTorch counts at `sizes[0]`, if PyTorch exported it."""
        if self.name in REAL_MODELS:
            return None
        return json.loads((self._made() / "macs.json").read_text())

    def feeds(self, *, seed=0, **sizes):
        """Return valid inputs. A symbol that is not given has its size from `sizes[0]`."""
        assert sizes.keys() <= self.sizes[0].keys(), f"{self.name} has {list(self.sizes[0])}"
        sizes, random = self.sizes[0] | sizes, np.random.default_rng(seed)

        def size(axis):
            return axis if isinstance(axis, int) else sum(sizes[s] for s in axis.split(" + "))

        return {
            name: fill(random, tuple(map(size, axes)), sizes)
            for name, (axes, fill) in self.inputs.items()
        }

    def _made(self):
        folder = _cache_folder() / self.name
        if folder.exists():
            return folder
        from filelock import FileLock

        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                module, function, *arguments = self.recipe
                write = getattr(import_module(f"tests.support.{module}"), function)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    draft = Path(scratch, self.name)
                    draft.mkdir()
                    macs = write(self, draft / "model.onnx", *arguments)
                    (draft / "macs.json").write_text(json.dumps(macs))
                    draft.rename(folder)
        return folder


@cache
def _cache_folder():
    try:
        versions = [metadata.version(tool) for tool in _TOOLS.split()]
    except metadata.PackageNotFoundError as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing.name} is not installed")
    key = hashlib.sha256(repr((_RECIPES, versions)).encode()).hexdigest()[:12]
    folder = Path.home() / ".cache" / "fastonnx-tests" / key
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _floats(*axes, dtype=np.float32):
    return Input(axes, lambda random, shape, _: random.standard_normal(shape).astype(dtype))


def _tokens(*axes, low=1, high=100):
    return Input(axes, lambda random, shape, _: random.integers(low, high, shape))


def _mask(*axes):
    return _tokens(*axes, low=1, high=2)


def _fixed(*values):
    return Input((len(values),), lambda *_: np.float32(values))


def _sizes(symbols, *rows):
    return [dict(zip(symbols.split(), row, strict=True)) for row in rows]


def _text(batch="batch", seq="seq", *, token_types=False):
    inputs = {"input_ids": _tokens(batch, seq), "attention_mask": _mask(batch, seq)}
    if token_types:
        inputs["token_type_ids"] = _tokens(batch, seq, low=0, high=2)
    return inputs, _sizes(f"{batch} {seq}", (3, 7), (1, 1), (1, 5), (2, 1))


def _decoder(layers, heads, head_size, symbols="batch seq past", dtype=np.float32):
    batch, seq, past = symbols.split()

    def positions(_, shape, sizes):
        return np.tile(sizes[past] + np.arange(sizes[seq]), (sizes[batch], 1))

    inputs = {
        "input_ids": _tokens(batch, seq),
        "attention_mask": _mask(batch, f"{past} + {seq}"),
        "position_ids": Input((batch, seq), positions),
    }
    for layer in range(layers):
        for part in ("key", "value"):
            cached = _floats(batch, heads, past, head_size, dtype=dtype)
            inputs[f"past_key_values.{layer}.{part}"] = cached
    return inputs, _sizes(symbols, (3, 7, 5), (1, 1, 1), (2, 6, 0), (1, 1, 0), (2, 1, 9))


def _genai_interface(layers, heads, head_size, provider="cpu"):
    """Only for DirectML does the builder keep RotaryEmbedding apart, and there it uses float16."""
    symbols = "batch_size sequence_length past_sequence_length"
    dtype = np.float16 if provider == "dml" else np.float32
    inputs, _ = _decoder(layers, heads, head_size, symbols, dtype)
    if provider != "dml":
        del inputs["position_ids"]
    # GroupQueryAttention takes several tokens after a past only in a batch of one.
    sizes = _sizes(symbols, (1, 7, 5), (1, 1, 1), (3, 6, 0), (1, 1, 0), (2, 1, 9))
    return inputs, sizes


def _genai(provider):
    return _genai_interface(2, 2, 16, provider), "torch_exports", "genai", provider


def _images(*rows):
    inputs = {"pixel_values": _floats("batch", 3, "height", "width")}
    return inputs, _sizes("batch height width", *rows)


_SMALL_ARCHITECTURES = {
    "gpt2": _decoder(2, 4, 8),
    "bert": _text(token_types=True),
    "resnet": _images((2, 64, 48), (1, 1, 1), (3, 33, 47), (1, 30, 17)),
    "llama": _decoder(2, 2, 16),
    "t5-encoder": _text(),
    "t5-decoder": (
        {
            "input_ids": _tokens("batch", "seq"),
            "encoder_hidden_states": _floats("batch", "source", 32),
            "encoder_attention_mask": _mask("batch", "source"),
        },
        _sizes("batch seq source", (3, 7, 5), (1, 1, 1), (2, 1, 6), (1, 4, 1)),
    ),
    "vit": _images((2, 40, 24), (1, 8, 8), (3, 32, 32), (1, 19, 45)),
    "whisper-encoder": (
        {"input_features": _floats("batch", 10, 24)},
        _sizes("batch", (3,), (1,), (2,)),
    ),
    "convnext": _images((2, 64, 48), (1, 8, 8), (3, 33, 47)),
    "mobilenet": _images((2, 96, 80), (1, 1, 1), (3, 33, 47)),
    "unet": _images((2, 32, 24), (1, 4, 4), (3, 18, 13), (1, 7, 30)),
    "lstm": ({"input_ids": _tokens("batch", "seq")}, _text()[1]),
}
_FULL_ARCHITECTURES = {
    "distilgpt2": _decoder(6, 12, 64),
    "resnet50": _images((2, 224, 224), (1, 224, 224), (1, 1, 1), (1, 97, 130)),
    "smollm2": _decoder(30, 3, 64),
    "t5-small-encoder": _text(),
    "vit-base": ({"pixel_values": _floats("batch", 3, 224, 224)}, _sizes("batch", (2,), (1,))),
}

EXPORTS = {}


def _add(name, interface, *recipe):
    EXPORTS[name] = Export(name, *interface, recipe)
    return name


def _from_torch(architecture, exporter, opset, suffix=""):
    interface = (_SMALL_ARCHITECTURES | _FULL_ARCHITECTURES)[architecture]
    name = f"{architecture}-{exporter}{suffix}"
    return _add(name, interface, "torch_exports", exporter, architecture, opset)


def _with_fixed_batch(architecture, exporter, batch=1, free=""):
    """Add an export in which every size is fixed, except for the symbols in `free`."""
    inputs, (sizes, *_) = _SMALL_ARCHITECTURES[architecture]
    sizes = sizes | {"batch": batch}

    def fixed(axis):
        is_kept = isinstance(axis, int) or axis in free.split()
        return axis if is_kept else sum(sizes[symbol] for symbol in axis.split(" + "))

    inputs = {name: Input(tuple(map(fixed, axes)), fill) for name, (axes, fill) in inputs.items()}
    name = "-".join([architecture, exporter, f"batch{batch}", *free.split()])
    opset = 20 if exporter == "dynamo" else 17
    return _add(name, (inputs, [sizes]), "torch_exports", exporter, architecture, opset)


def _from_runtime(source, tool, *arguments):
    name = f"{source}-{tool}"
    recipe = ("runtime_exports", tool.replace("-", "_"), EXPORTS[source], *arguments)
    EXPORTS[name] = replace(EXPORTS[source], name=name, recipe=recipe)
    return name


_MINILM = _text("batch_size", "sequence_length", token_types=True)
_KOKORO = (
    {"input_ids": _tokens(1, "sequence_length"), "style": _floats(1, 256), "speed": _fixed(1)},
    _sizes("sequence_length", (5,), (1,), (3,)),
)
_PIPER = (
    {
        "input": _tokens("batch_size", "phonemes"),
        "input_lengths": Input(("batch_size",), lambda _, n, sizes: np.full(n, sizes["phonemes"])),
        "scales": _fixed(0, 1, 0),  # without noise, so that runs repeat
    },
    _sizes("batch_size phonemes", (2, 7), (1, 1), (1, 12)),
)

DOWNLOADED = [
    _add("minilm", _MINILM),
    _add("minilm-quantized", _MINILM),
    _add("kokoro", _KOKORO),
    _add("kokoro-quantized", _KOKORO),
    _add("piper", _PIPER),
]
SMALL = [
    # Before opset 17, a LayerNorm is written out in small operators.
    *(_from_torch(a, "torchscript", 14 if a == "bert" else 17) for a in _SMALL_ARCHITECTURES),
    *(_from_torch(a, "dynamo", 20) for a in _SMALL_ARCHITECTURES),
    _from_torch("llama", "dynamo", 23, "-opset23"),
    _from_torch("unet", "functions", 17),
    *(
        _from_runtime(source, tool)
        for tool, sources in {
            "extended": ["bert-torchscript", "gpt2-torchscript", "llama-dynamo", "resnet-dynamo"],
            "all-levels": [
                "bert-dynamo",
                "resnet-torchscript",
                "mobilenet-dynamo",
                "unet-torchscript",
            ],
            "dynamic": ["bert-torchscript", "resnet-torchscript", "lstm-torchscript"],
            "qdq": ["bert-torchscript", "resnet-torchscript"],
            "qoperator": ["bert-torchscript", "resnet-torchscript", "unet-torchscript"],
            "nbits": ["bert-torchscript", "llama-dynamo"],
        }.items()
        for source in sources
    ),
    _from_runtime("bert-torchscript-dynamic", "extended"),
    _from_runtime("resnet-torchscript-qdq", "all-levels"),
    _from_runtime("bert-torchscript", "fused", "bert", 4, 32),
    _from_runtime("gpt2-torchscript", "fused", "gpt2", 4, 32),
    _add("llama-genai", *_genai("cpu")),
    _add("llama-genai-dml", *_genai("dml")),
]
QUICK = [
    "gpt2-torchscript",
    "gpt2-dynamo",
    "bert-torchscript",
    "resnet-torchscript",
    "unet-functions",
    "lstm-torchscript",
    "bert-torchscript-fused",
    "bert-torchscript-dynamic",
    "bert-torchscript-nbits",
    "resnet-torchscript-qoperator",
]
FIXED_BATCH = [
    *(
        _with_fixed_batch(architecture, exporter)
        for exporter in ("torchscript", "dynamo")
        for architecture in ("bert", "vit", "gpt2", "lstm", "llama", "unet", "whisper-encoder")
    ),
    _with_fixed_batch("unet", "functions"),
    _with_fixed_batch("resnet", "torchscript"),
    _with_fixed_batch("bert", "torchscript", free="seq"),
    _with_fixed_batch("bert", "dynamo", free="seq"),
    _with_fixed_batch("vit", "torchscript", 2),
    _with_fixed_batch("bert", "dynamo", 4),
    _with_fixed_batch("t5-encoder", "torchscript", 4),
]
"""Exports whose inputs have a fixed batch, on their first axis."""
FULL_SIZE = [
    _from_torch("distilgpt2", "torchscript", 17),
    _from_torch("distilgpt2", "dynamo", 20),
    _from_torch("resnet50", "torchscript", 17),
    _from_torch("t5-small-encoder", "torchscript", 17),
    _from_runtime("minilm", "nbits"),
    _from_runtime("minilm", "fused", "bert", 12, 384),
]
LANGUAGE_MODEL = _from_torch("smollm2", "torchscript", 17)
"""SmolLM2-135M, of 540 MB, for the benchmarks of running and quantising."""
GENAI_LANGUAGE_MODEL = _add(
    "smollm2-genai", _genai_interface(30, 3, 64), "torch_exports", "genai_smollm2"
)
"""The same from the model builder of onnxruntime-genai, with the files that generation needs."""
VISION_TRANSFORMER = _from_torch("vit-base", "torchscript", 17)


def cases(names):
    """Return names for `parametrize`, marked as sweeps unless they are in `QUICK`."""
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep) for name in names]


if __name__ == "__main__":
    for name in sys.argv[1:] or SMALL:
        print(EXPORTS[name].path)
