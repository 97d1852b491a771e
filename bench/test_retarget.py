"""Fitting a target.

The yardstick is our own `simplify` on the same model at the same sizes, which `retarget` includes.
File to file, both sides end with their file on the disk. In memory, neither reads a large weight,
so only the work on the nodes counts, and `retarget` may have many more to write.
"""

import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper

import fastonnx
from bench.test_transforms import COMMAND
from tests.support.exports import EXPORTS, GENAI_LANGUAGE_MODEL, VISION_TRANSFORMER
from tests.support.models import model_of, write
from tests.support.programs import run_python
from tests.support.targets import ACCELERATOR

JOBS = {
    "resnet50-torchscript": fastonnx.Profile.load("embedded"),
    "minilm-fused": fastonnx.Profile.load("standard"),
    VISION_TRANSFORMER: ACCELERATOR,
    GENAI_LANGUAGE_MODEL: fastonnx.Profile.load("standard"),
}


@pytest.mark.parametrize("name", JOBS)
def test_time(table, tmp_path, name):
    source, profile = EXPORTS[name].path, JOBS[name]
    dims = EXPORTS[name].sizes[0] if profile.static_shapes else None

    def clear():
        for file in tmp_path.iterdir():
            file.unlink()

    def retarget():
        return fastonnx.retarget(fastonnx.load(source), profile, dims=dims)

    def simplify():
        return fastonnx.simplify(fastonnx.load(source), dims=dims)

    def saving(make):
        return lambda: fastonnx.save(make(), tmp_path / "model.onnx")

    subject = f"{name}, to `{profile.name}`"
    table.compare(
        "`retarget`, file to file",
        subject,
        saving(retarget),
        {"`simplify`": saving(simplify)},
        target="0.5x",
        rounds=3,
        setup=clear,
    )
    table.compare(
        "`retarget`, in memory", subject, retarget, {"`simplify`": simplify}, target="", rounds=3
    )
    clear()


def model_of_doubles(path, rows):
    """Write eight layers that each need another opset, operator and type. The weights are zeros."""
    weights, nodes, length = [], [], 8 * rows * 1024
    for i in range(8):
        keys = {"location": "model.data", "offset": i * length, "length": length}
        entries = [{"key": key, "value": str(value)} for key, value in keys.items()]
        fields = {"data_type": TensorProto.DOUBLE, "data_location": 1, "external_data": entries}
        weights.append(TensorProto(name=f"w{i}", dims=[rows, 1024], **fields))
        nodes.append(helper.make_node("Mul", [f"v{i}", f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Gelu", [f"p{i}"], [f"v{i + 1}"]))
    with path.with_suffix(".data").open("wb") as file:
        file.truncate(8 * length)
        for i in range(8):  # so that no two are equal
            file.seek(i * length)
            file.write(np.float64(i).tobytes())
    ends = [
        [helper.make_tensor_value_info(v, TensorProto.DOUBLE, [rows, 1024])] for v in ("v0", "v8")
    ]
    opsets = [helper.make_opsetid("", 20)]
    return write(path, model_of(nodes, *ends, weights, opset_imports=opsets))


@pytest.mark.parametrize("rows", [1 << 12, 1 << 15])
def test_memory(table, tmp_path, rows):
    source, target = model_of_doubles(tmp_path / "model.onnx", rows), tmp_path / "out" / "fit.onnx"
    (profile := tmp_path / "floats.toml").write_text(
        'data_types = ["FLOAT"]\nrefused_operators = ["Erf"]\nopsets."ai.onnx" = 11'
    )
    try:
        printed = run_python(
            COMMAND, "convert", source, target, "--profile", profile, "--no-verify"
        )
        assert not fastonnx.check(target, profile=profile).diagnostics
    finally:
        shutil.rmtree(tmp_path)
    table.add(
        "fastonnx convert --profile, peak anonymous memory",
        f"{64 * rows * 1024 / 1e9:.1f} GB of doubles, to floats",
        fastonnx=f"{int(printed.split()[-1]) / 1e6:,.0f} MB",
        target="no growth",
    )
