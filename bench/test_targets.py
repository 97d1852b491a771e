"""Converting to another opset.

A conversion is held against our own `simplify` on the same model. From file to file, both end
with their file on the disk. In memory, both start from a loaded model and write nothing.
"""

import shutil

import onnx
import pytest

import fastonnx
from bench.test_transforms import COMMAND
from fastonnx.interop import convert_opset
from tests.support.exports import EXPORTS
from tests.support.huge import external_model
from tests.support.models import float_value, write
from tests.support.one_liners import model_at
from tests.support.programs import run_python

CONVERTED = ["minilm", "piper", "resnet50-torchscript", "t5-small-encoder-torchscript"]
CONVERTED += ["distilgpt2-dynamo"]


@pytest.mark.parametrize("name", CONVERTED)
def test_conversion_against_simplify(table, tmp_path, name):
    source, target = EXPORTS[name].path, tmp_path / "out.onnx"
    model = fastonnx.load(source)

    def seconds(change):
        in_memory = table.seconds(lambda: change(model), rounds=5)
        on_disk = table.seconds(
            lambda: fastonnx.save(change(fastonnx.load(source)), target),
            rounds=3,
            setup=lambda: target.unlink(missing_ok=True),
        )
        return in_memory, on_disk

    simplifying = seconds(fastonnx.simplify)
    for opset in sorted({11, 13, 21} - {model.opsets[""]}):
        own = seconds(lambda given, opset=opset: convert_opset(given, opset))
        cells = {
            "times `simplify`": f"{own[1] / simplifying[1]:.1f}",
            "in memory": f"{own[0] / simplifying[0]:.1f}",
        }
        work, subject = "`convert_opset`, file to file", f"{name}, {model.opsets['']} to {opset}"
        table.add(work, subject, fastonnx=f"{own[1] * 1e3:,.0f} ms", **cells, target="at most 2")
    target.unlink()


def layers(count):
    """Return a model of four nodes a layer. At opset 11, two are lowered and two take a step."""
    nodes = (
        f"a{i} = LayerNormalization (v{i}, w) b{i} = Gelu (a{i}) "
        f"c{i} = Unsqueeze (b{i}, first) v{i + 1} = Squeeze (c{i}, first)"
        for i in range(count)
    )
    weights = "float[2] w = {1, 2}, int64[1] first = {0}"
    return model_at(20, "float[n, 2] v0", " ".join(nodes), weights, f"float[n, 2] v{count}")


def test_growth_of_a_conversion(table):
    small, large = (
        table.seconds(lambda model=model: convert_opset(model, 11), rounds=3)
        for model in map(layers, (250, 2500))
    )
    cells = {"fastonnx": f"{large * 1e3:,.0f} ms", "times 1,000 nodes": f"{large / small:.1f}"}
    table.add("`convert_opset`, half of it lowered", "10,000 nodes", **cells, target="at most 15")


@pytest.mark.parametrize("megabytes", [100, 2000])
def test_memory_of_a_conversion(table, tmp_path, megabytes):
    source = external_model(tmp_path / "model.onnx", 20, megabytes * 1_000_000 // 80)
    proto, target = onnx.load(source, load_external_data=False), tmp_path / "out" / "older.onnx"
    proto.graph.input.append(float_value("v0", ["n"]))
    proto.graph.output.append(float_value("v20", ["n"]))
    write(source, proto)
    try:
        printed = run_python(COMMAND, "convert", source, target, "--opset", 11)
        assert fastonnx.load(target).opsets[""] == 11
    finally:
        shutil.rmtree(tmp_path)
    work, peak = "fastonnx convert --opset, peak anonymous memory", int(printed.split()[-1]) / 1e6
    table.add(work, f"{megabytes:,} MB of weights", fastonnx=f"{peak:,.0f} MB", target="no growth")
