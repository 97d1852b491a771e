"""Changing precision.

File to file, both sides end with their file on the disk, and start with no file at the target.
The peers keep float32 inputs and outputs as fastonnx does. They skip shape inference, which is
faster, wherever onnxruntime still loads the result. fastonnx also syncs the folder.

The floor reads the source, converts as many floats, and writes and syncs as many bytes. The mean
is against the faster peer on each model.
"""

import os
import shutil

import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxconverter_common import float16 as common
from onnxruntime.transformers import float16 as runtime

import fastonnx
from bench.floors import rewriting
from bench.test_transforms import COMMAND
from tests.support.corpus import REAL_MODELS
from tests.support.exports import EXPORTS
from tests.support.models import float_value, model_of, write
from tests.support.programs import run_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WEIGHTS = [250_000_000] + [25_000_000] * 40  # floats: 1 GB, and 4 GB more


def loads(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(path, options)
    except Exception:  # its errors have no other base in common
        return False
    return True


@pytest.mark.parametrize("name", [*REAL_MODELS, "resnet50-torchscript", "distilgpt2-torchscript"])
def test_float16(table, tmp_path, name):
    source, target = EXPORTS[name].path, tmp_path / "half.onnx"

    def ours():
        fastonnx.save(fastonnx.set_precision(fastonnx.load(source), "float16"), target)

    def peer(module):
        options = {"keep_io_types": True, "disable_shape_infer": True}

        def convert():
            model = onnx.load(source)
            onnx.save(module.convert_float_to_float16(model, **options), target)
            with target.open("rb") as file:
                os.fsync(file.fileno())

        convert()
        options["disable_shape_infer"] = loads(target)
        return convert

    ours()
    size = target.stat().st_size
    halves = (t for t in fastonnx.scan(target).tensors if t.dtype is fastonnx.DataType.FLOAT16)
    halved = sum(tensor.length for tensor in halves)
    work = "to float16, file to file"
    ratios = table.compare(
        work,
        name,
        ours,
        {"onnxruntime": peer(runtime), "onnxconverter-common": peer(common)},
        floor=lambda: rewriting(source, target, size, halved),
        target="5x; 10x as the mean",
        rounds=6,
        setup=lambda: target.unlink(missing_ok=True),
    )
    table.rate(work, name, min(ratios.values()))


def test_memory(table, tmp_path):
    weights, nodes, outputs, offset = [], [], [], 0
    for i, count in enumerate(WEIGHTS):
        keys = {"location": "model.data", "offset": offset, "length": 4 * count}
        entries = [{"key": key, "value": str(value)} for key, value in keys.items()]
        fields = {"dims": [count], "data_type": 1, "data_location": 1, "external_data": entries}
        weights.append(TensorProto(name=f"w{i}", **fields))
        nodes.append(helper.make_node("Mul", ["x", f"w{i}"], [f"y{i}"]))
        outputs.append(float_value(f"y{i}", [count]))
        offset += 4 * count
    with (tmp_path / "model.data").open("wb") as file:
        file.truncate(offset)
    source = write(tmp_path / "model.onnx", model_of(nodes, [float_value("x")], outputs, weights))
    target = tmp_path / "out" / "half.onnx"
    try:
        printed = run_python(COMMAND, "convert", source, target, "--precision", "float16")
        written = sum(file.stat().st_size for file in target.parent.iterdir())
    finally:
        shutil.rmtree(tmp_path)
    assert offset / 2 < written < offset * 0.51
    peak = f"{int(printed.split()[-1]) / 1e6:,.0f} MB"
    work = "fastonnx convert --precision float16, peak anonymous memory"
    table.add(work, "5 GB, with a 1 GB tensor", fastonnx=peak, target="under 200 MB")
