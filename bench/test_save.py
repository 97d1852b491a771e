"""Saving.

Every side ends with its file on the disk, and starts with no file at the target. The floor is
`shutil.copyfile` and `fsync`.
"""

import json
import os
import shutil

import onnx
import pytest

import fastonnx
from tests.support.corpus import REAL_MODELS, real_model
from tests.support.programs import run_python
from tests.support.saving import hollow

TENSORS, TENSOR_BYTES = 20, 256_000_000

# A thread samples the memory of the whole process, interpreter and imports included.
MEASURED = """
    import json, sys, threading, time
    import fastonnx
    from tests.support.memory import anonymous_bytes

    def to_half(tensor):
        compute = lambda: tensor.numpy().astype("float16")
        return fastonnx.Tensor.lazy(compute, fastonnx.DataType.FLOAT16, tensor.shape, tensor.name)

    def sample():
        while True:
            samples.append(anonymous_bytes())
            time.sleep(0.005)

    work, source, target = sys.argv[1:]
    samples = []
    threading.Thread(target=sample, daemon=True).start()
    model = fastonnx.load(source)
    if work == "cast":
        halves = map(to_half, model.graph.initializers.values())
        model = model.replace(graph=model.graph.replace(initializers=halves))
    files = fastonnx.save(model, target, external_data=True, max_shard_bytes=1 << 30)
    print(json.dumps([max(samples), sum(file.stat().st_size for file in files[1:])]))
"""


def fsync(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@pytest.mark.parametrize("name", REAL_MODELS)
def test_set_one_metadata_key(table, tmp_path, name):
    source, target = real_model(name), tmp_path / "model.onnx"

    def ours():
        model = fastonnx.load(source)
        fastonnx.save(model.replace(metadata={**model.metadata, "key": "value"}), target)

    def copy():
        fsync(shutil.copyfile(source, target))

    def with_onnx():
        model = onnx.load(source)
        model.metadata_props.add(key="key", value="value")
        onnx.save(model, target)
        fsync(target)

    table.compare(
        "load, set a metadata key, save",
        name,
        ours,
        {"onnx + fsync": with_onnx},
        floor=copy,
        target="1.25 times the floor",
        setup=lambda: target.unlink(missing_ok=True),
    )
    target.unlink()


def test_copy_many_small_external_tensors(table, tmp_path):
    source, folder = tmp_path / "model.onnx", tmp_path / "copy"
    fastonnx.save(fastonnx.load(hollow(tmp_path, 2000, 2048)), source)  # onnx needs the lengths

    def ours():
        fastonnx.save(fastonnx.load(source), folder / "model.onnx")

    def with_onnx():
        options = {"save_as_external_data": True, "location": "model.onnx.data"}
        onnx.save(onnx.load(source), folder / "model.onnx", **options)
        for file in folder.iterdir():
            fsync(file)

    def empty_folder():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    table.compare(
        "load, save to another folder",
        "2,000 external tensors of 2 KB",
        ours,
        {"onnx + fsync": with_onnx},
        target="1x of onnx",
        setup=empty_folder,
    )


@pytest.mark.parametrize(
    ("work", "shrink", "allowed"),
    [("re-shard", 1, 64_000_000), ("cast", 2, 64_000_000 + TENSOR_BYTES // 2)],
)
def test_memory(table, tmp_path, work, shrink, allowed):
    source = hollow(tmp_path, TENSORS, TENSOR_BYTES)
    try:
        peak, written = json.loads(run_python(MEASURED, work, source, tmp_path / "out.onnx"))
    finally:
        shutil.rmtree(tmp_path)
    assert written == TENSORS * TENSOR_BYTES // shrink
    table.add(
        f"{work}, peak anonymous memory",
        "5 GB, 256 MB tensors",
        fastonnx=f"{peak / 1e6:,.0f} MB",
        target=f"under {allowed / 1e6:,.0f} MB",
    )
