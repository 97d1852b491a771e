"""Loading."""

from functools import partial
from statistics import median

import numpy as np
import onnx
import pytest
import safetensors.numpy

import fastonnx
from bench import floors, subjects
from bench.jobs import Fastonnx, Onnx, OnnxIr
from tests.support import models
from tests.support.corpus import REAL_MODELS, real_model
from tests.support.programs import run_python

WORK = {
    "load": "`load`",
    "arrays": "`load`, every initializer as an array",
    "read": "the same, then read every byte",
    "walk": "`load`, walk every node",
    "attributes": "the same, with every attribute's value",
}
TARGETS = {
    "load": floors.NEAR_FLOOR,
    "arrays": "20x; 42x as the mean",
    "read": "4x",
    "walk": floors.NEAR_FLOOR,
    "attributes": "10x",
}

_FIRST_CALL = """
import importlib, sys, time
load = importlib.import_module(sys.argv[1]).load
start = time.perf_counter()
load(sys.argv[2])
print(time.perf_counter() - start)
"""


def compare(table, job, subject, path, target, *, floor=None, peers=None, work=None, **options):
    table.compare(
        work or WORK[job],
        subject,
        partial(getattr(Fastonnx, job), path),
        {"onnx": partial(getattr(Onnx, job), path)} | (peers or {}),
        floor=floor or partial(getattr(floors.Floors(path), job), path),
        target=target,
        **options,
    )


def onnx_ir(job, path):
    return {"onnx-ir": partial(getattr(OnnxIr, job), path)}


@pytest.mark.parametrize("name", REAL_MODELS)
@pytest.mark.parametrize("job", WORK)
def test_real_models(table, tmp_path, job, name):
    path = subjects.cached(real_model(name))
    peers = onnx_ir(job, path)
    if job == "arrays":
        tensors = fastonnx.load(path).graph.initializers
        safetensors.numpy.save_file(
            {key: tensor.numpy(copy=True) for key, tensor in tensors.items()}, tmp_path / "weights"
        )
        peers["safetensors"] = partial(
            safetensors.numpy.load_file, subjects.flushed(tmp_path / "weights")
        )
    compare(table, job, name, path, TARGETS[job], peers=peers, rounds=21)
    (tmp_path / "weights").unlink(missing_ok=True)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_first_call_of_a_process(table, name):
    turns = [
        [float(run_python(_FIRST_CALL, side, real_model(name))) for side in ("fastonnx", "onnx")]
        for _ in range(3)
    ]
    ours, theirs = map(median, zip(*turns, strict=True))
    cells = {"fastonnx": f"{ours * 1e3:,.2f} ms", "against onnx": f"{theirs / ours:.1f}x"}
    table.add("`load`, first call of a process", name, **cells)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_cold_page_cache(table, name):
    path, work = real_model(name), "`load`, cold page cache"
    compare(table, "load", name, path, "5x", work=work, setup=partial(subjects.evict, path))


@pytest.mark.parametrize("length", [100_000, 1_000_000])
def test_chain(table, tmp_path, length):
    path = subjects.written(tmp_path / "chain.onnx", models.chain(length))
    for job, target in [("load", ""), ("walk", floors.NEAR_FLOOR)]:
        subject = f"a chain of {length:,} nodes"
        if length == 100_000:
            compare(table, job, subject, path, target, peers=onnx_ir(job, path), rounds=5)
        else:
            compare(table, job, subject, path, "", rounds=3)


@pytest.mark.parametrize(("count", "elements"), [(10_000, 4096), (100, 4_000_000)])
def test_ten_times_the_tensors_or_bytes(table, tmp_path, count, elements):
    path = subjects.written(tmp_path / "large.onnx", subjects.many_tensors(count, elements))
    for job in ("arrays", "read"):
        target = "8x" if (job, count) == ("arrays", 10_000) else ""
        compare(table, job, f"{count:,} tensors of {elements * 4:,} bytes", path, target, rounds=6)
    path.unlink()


@pytest.mark.parametrize("dtype", ["int64", "int8", "float16"])
def test_typed_fields(table, tmp_path, dtype):
    path = subjects.written(tmp_path / "typed.onnx", subjects.typed_values(dtype))
    floor = partial(floors.decoding, path, subjects.TYPED_COUNT * np.dtype(dtype).itemsize)
    subject, work = f"10 million {dtype}", "a typed field to an array"
    compare(table, "arrays", subject, path, "10x", floor=floor, work=work)


def test_int4(table, tmp_path):
    count = 100_000_000
    data = np.random.default_rng(0).bytes(count // 2)
    tensor = onnx.TensorProto(
        name="w", data_type=onnx.TensorProto.INT4, dims=[count], raw_data=data
    )
    path = subjects.written(tmp_path / "int4.onnx", models.model_of(initializers=[tensor]))
    floor = partial(floors.decoding, path, count)
    compare(table, "arrays", "100 million int4", path, "3x", floor=floor, work="unpack to an array")
