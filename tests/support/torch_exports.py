"""The PyTorch modules behind `exports`, and the exporters that write them."""

import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import tokenizers
import torch
import transformers as hf
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from tests.support.corpus import hub_file


class Flat(nn.Module):
    """A model of transformers, with only tensors for inputs and outputs."""

    def __init__(self, model, input_names, **options):
        super().__init__()
        self.model, self.input_names, self.options = model, input_names, options

    def forward(self, *tensors):
        inputs = dict(zip(self.input_names, tensors, strict=True))
        past = [inputs.pop(name) for name in self.input_names if name.startswith("past_")]
        if not past:
            return self.model(**inputs, **self.options)[0]
        cache = hf.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(**inputs, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs)

    def forward(self, x):
        return functional.silu(self.norm(self.conv(x)))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([Block(3, 8), Block(8, 16), Block(16, 16)])
        self.up = nn.ModuleList([Block(24, 8), Block(16, 8)])
        self.widen, self.head = nn.ConvTranspose2d(16, 8, 2, stride=2), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        top = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(top, 2))
        x = self.widen(self.down[2](functional.avg_pool2d(middle, 2)))
        x = functional.pad(x, [0, middle.shape[3] - x.shape[3], 0, middle.shape[2] - x.shape[2]])
        x = self.up[0](torch.cat([middle, x], 1))
        x = functional.interpolate(x, size=top.shape[2:], mode="bilinear")
        x = self.up[1](torch.cat([top, x], 1))
        return functional.interpolate(self.head(x), scale_factor=2)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(100, 12), nn.Linear(32, 9)
        self.lstm = nn.LSTM(12, 16, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, input_ids):
        return self.head(self.lstm(self.embed(input_ids))[0]).log_softmax(-1)


_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
_TOKENS = {"vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0}
_T5 = {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 96, "num_layers": 2, "num_heads": 4}
_EAGER = {"attn_implementation": "eager"}


def _random(model_class, **config):
    return model_class(model_class.config_class(**config))


def _pretrained(model_class, repository):
    hub_file(repository, "config.json")
    return model_class.from_pretrained(hub_file(repository, "model.safetensors").parent, **_EAGER)


ARCHITECTURES = {
    "gpt2": lambda: _random(
        hf.GPT2LMHeadModel, n_embd=32, n_layer=2, n_head=4, n_positions=64, **_TOKENS, **_EAGER
    ),
    "bert": lambda: _random(hf.BertModel, hidden_size=32, vocab_size=100, **_LAYERS, **_EAGER),
    "resnet": lambda: _random(
        hf.ResNetForImageClassification, embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1]
    ),
    "llama": lambda: _random(
        hf.LlamaForCausalLM, hidden_size=64, num_key_value_heads=2, **_LAYERS, **_TOKENS
    ),
    "t5-encoder": lambda: _random(hf.T5EncoderModel, **_T5, **_EAGER),
    "t5-decoder": lambda: _random(hf.T5Model, use_cache=False, **_T5, **_EAGER).decoder,
    "vit": lambda: _random(
        hf.ViTForImageClassification, hidden_size=32, image_size=32, patch_size=8, **_LAYERS
    ),
    "whisper-encoder": lambda: (
        _random(
            hf.WhisperModel,
            d_model=36,
            num_mel_bins=10,
            max_source_positions=12,
            encoder_layers=2,
            encoder_ffn_dim=96,
            decoder_layers=0,
        ).encoder
    ),
    "convnext": lambda: _random(
        hf.ConvNextForImageClassification, num_stages=2, hidden_sizes=[16, 32], depths=[1, 1]
    ),
    "mobilenet": lambda: _random(
        hf.MobileNetV1ForImageClassification,
        depth_multiplier=0.125,
        tf_padding=False,
        initializer_range=0.2,
    ),
    "unet": UNet,
    "lstm": Tagger,
    "distilgpt2": lambda: _pretrained(hf.GPT2LMHeadModel, "distilbert/distilgpt2"),
    "resnet50": lambda: _pretrained(hf.ResNetForImageClassification, "microsoft/resnet-50"),
    "smollm2": lambda: _pretrained(hf.LlamaForCausalLM, "HuggingFaceTB/SmolLM2-135M").float(),
    "vit-base": lambda: _pretrained(hf.ViTForImageClassification, "google/vit-base-patch16-224"),
    "t5-small-encoder": lambda: _pretrained(hf.T5EncoderModel, "google-t5/t5-small"),
}


@torch.no_grad()
def _model(architecture):
    torch.manual_seed(0)
    model = ARCHITECTURES[architecture]().eval()
    if not getattr(model, "name_or_path", ""):
        # Fresh biases and scales are all 0 or all 1, which exporters would merge or drop.
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return model


@torch.no_grad()
def _export(export, path, architecture, **options):
    """Write the file, and return the multiply-accumulates at the sizes that were traced."""
    module = model = _model(architecture)
    if isinstance(model, hf.PreTrainedModel):
        extra = {"interpolate_pos_encoding": True} if architecture == "vit" else {}
        module = Flat(model, list(export.inputs), **extra).eval()
    inputs = tuple(map(torch.from_numpy, export.feeds().values()))
    free = {
        name: {i: axis for i, axis in enumerate(axes) if isinstance(axis, str)}
        for name, (axes, _) in export.inputs.items()
    }
    presents = [n.replace("past_key_values", "present") for n in free if n.startswith("past_")]
    outputs = ["logits", *presents] if presents else ["output"]
    if not any(free.values()):
        pass  # every size is fixed
    elif options["dynamo"]:
        axes = tuple(free.values())
        options["dynamic_shapes"] = (axes,) if isinstance(module, Flat) else axes
    else:
        options["dynamic_axes"] = free | {name: {0: "batch", 2: "past + seq"} for name in presents}
        if presents:
            options["dynamic_axes"]["logits"] = {0: "batch", 1: "seq"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, inputs, path, input_names=list(free), output_names=outputs, **options
        )

    # The counter does not see inside the CPU's fused kernels for attention and LSTM.
    if isinstance(model, hf.PreTrainedModel):
        model.set_attn_implementation("eager")
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        module(*inputs)
    return counter.get_total_flops() // 2


def torchscript(export, path, architecture, opset):
    return _export(export, path, architecture, dynamo=False, opset_version=opset)


def dynamo(export, path, architecture, opset):
    return _export(export, path, architecture, dynamo=True, opset_version=opset, verbose=False)


def functions(export, path, architecture, opset):
    options = {"opset_version": opset, "export_modules_as_functions": {Block, nn.GroupNorm}}
    return _export(export, path, architecture, dynamo=False, **options)


def _build_for_genai(checkpoint, path, precision, provider):
    """Run the model builder of onnxruntime-genai, which reads a checkpoint with a tokenizer."""
    builder = Path(find_spec("onnxruntime_genai").origin).parent / "models" / "builder.py"
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, builder, "-i", checkpoint, "-o", path.parent, "-p", precision]
        command += ["-e", provider, "-c", cache, "--extra_options", "hf_token=false"]
        subprocess.run(command, check=True)


def genai(export, path, provider):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    with tempfile.TemporaryDirectory() as checkpoint:
        _model("llama").save_pretrained(checkpoint)
        hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(checkpoint)
        _build_for_genai(checkpoint, path, "int4", provider)


def genai_smollm2(export, path):
    for name in "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        checkpoint = hub_file("HuggingFaceTB/SmolLM2-135M", name).parent
    _build_for_genai(checkpoint, path, "fp32", "cpu")
