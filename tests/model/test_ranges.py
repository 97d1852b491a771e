"""Tensors that share or overlap ranges of a data file cost what the file does."""

import pickle
import random

import numpy as np
import pytest
from onnx import helper

import fastonnx
from fastonnx import interop
from fastonnx.analysis import statistics
from fastonnx.analysis.checking import contents as content_rules
from fastonnx.analysis.comparing import change_log
from fastonnx.cli import tensors as tensors_command
from tests.support.commands import run
from tests.support.errors import raises_code
from tests.support.models import external_tensor, model_of, write
from tests.support.saving import contents, outputs, sharing

DATA = np.arange(20_000, dtype=np.float32).tobytes()
EQUAL = [(64, 40_000)] * 20
OVERLAPPING = [(4 * number, 40_000) for number in range(1, 21)]
FIRST = {"i": np.array([0])}


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or real(*args))
    return calls


@pytest.mark.parametrize("ranges", [EQUAL, OVERLAPPING])
def test_a_save_stores_shared_bytes_once_and_keeps_their_alignment(tmp_path, ranges):
    source = sharing(tmp_path, ranges, DATA)
    path, data = fastonnx.save(fastonnx.load(source), tmp_path / "out.onnx")
    assert data.stat().st_size <= 40_080
    assert contents(fastonnx.load(path)) == contents(fastonnx.load(source))
    offsets = [tensor.external.offset % 64 for tensor in fastonnx.load(path).all_tensors()]
    assert offsets == [offset % 64 for offset, _ in ranges]
    assert outputs(path, **FIRST) == outputs(source, **FIRST)


@pytest.mark.parametrize("seed", range(12))
def test_any_overlaps_keep_their_bytes_and_shards_their_size(tmp_path, seed):
    rng = random.Random(seed)
    ranges = [(rng.randrange(60_000), 4 * rng.randrange(1, 2500)) for _ in range(30)]
    model, limit = fastonnx.load(sharing(tmp_path, ranges, DATA)), rng.randrange(10_000, 30_000)
    path, *shards = fastonnx.save(model, tmp_path / "out.onnx", max_shard_bytes=limit)
    assert max(shard.stat().st_size for shard in shards) <= limit
    assert contents(fastonnx.load(path)) == contents(model)
    assert contents(pickle.loads(pickle.dumps(model))) == contents(model)


@pytest.mark.parametrize("ranges", [EQUAL, OVERLAPPING])
def test_a_pickle_holds_shared_bytes_once_and_so_does_its_own(tmp_path, ranges):
    copy = model = fastonnx.load(sharing(tmp_path, ranges, DATA))
    for _ in range(2):
        data = pickle.dumps(copy)
        copy = pickle.loads(data)
        assert len(data) < 45_000
        assert contents(copy) == contents(model)
        assert copy.external_files() == ()


def test_tensors_that_are_pickled_together_share_an_equal_range(tmp_path):
    weights = fastonnx.load(sharing(tmp_path, EQUAL, DATA)).graph.initializers
    data = pickle.dumps(weights)
    assert len(data) < 45_000
    assert [t.tobytes() for t in pickle.loads(data).values()] == [DATA[64:40_064]] * 20


def test_links_to_one_file_share_its_bytes(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    (tmp_path / "b").symlink_to("a")
    tensors = [external_tensor(np.zeros(20_000, np.float32), name, name) for name in "ab"]
    model = fastonnx.load(write(tmp_path / "m.onnx", model_of(initializers=tensors)))
    assert fastonnx.save(model, tmp_path / "out.onnx")[1].read_bytes() == DATA


def test_equal_ranges_are_measured_and_compared_once(tmp_path, monkeypatch):
    path = sharing(tmp_path, [*EQUAL, (0, 40_000)], DATA)
    measured = calls_of(monkeypatch, tensors_command, "statistics")
    hashed = calls_of(monkeypatch, statistics, "_digest")
    compared = calls_of(monkeypatch, change_log, "distance")
    assert [row["min"] for row in run("tensors", path, "--stats", "--json").json()] == [16] * 20 + [
        0
    ]
    (group,) = run("tensors", path, "--duplicates", "--json").json()
    assert (len(group["tensors"]), group["wasted_bytes"]) == (20, 0)
    run("diff", path, path)
    assert (len(measured), len(compared)) == (2, 2)
    assert [length for _, length in hashed].count(40_000) == 1


def test_overlapping_duplicates_waste_only_what_is_stored(tmp_path):
    (group,) = run("tensors", sharing(tmp_path, OVERLAPPING), "--duplicates", "--json").json()
    assert group["wasted_bytes"] == 19 * 4


def test_shared_sparse_indices_are_checked_once_and_reported_for_each(tmp_path, monkeypatch):
    indices = np.array([1, 0])
    (tmp_path / "i").write_bytes(indices.tobytes())
    proto = model_of()
    for name in "abc":
        values = helper.make_tensor(name, 1, [2], [1, 2])
        sparse = helper.make_sparse_tensor(values, external_tensor(indices, "", "i"), [4])
        proto.graph.sparse_initializer.append(sparse)
    checked = calls_of(monkeypatch, content_rules, "_index_problem")
    report = fastonnx.check(write(tmp_path / "m.onnx", proto))
    assert [error.code for error in report.errors] == ["bad-sparse-indices"] * 3
    assert len(checked) == 1


@pytest.mark.parametrize("with_options", [False, True])
def test_a_session_takes_an_equal_range_once(tmp_path, with_options):
    import onnxruntime

    limits = fastonnx.Limits(max_dense_bytes=1000)
    model = fastonnx.load(sharing(tmp_path, EQUAL, DATA), limits=limits)
    session = interop.inference_session(
        model, onnxruntime.SessionOptions() if with_options else None
    )
    assert session.run(None, FIRST) == [20 * 16]
    assert len(session._fastonnx_files) == (not with_options)


@pytest.mark.parametrize(
    "job",
    [
        interop.to_onnx,
        interop.inference_session,
        lambda model: fastonnx.diff(model, model),
        lambda model: fastonnx.save(model, "out.onnx", max_shard_bytes=40_000),
        lambda model: fastonnx.save_weights(model.graph.initializers, "out.npz"),
    ],
)
def test_a_job_that_repeats_shared_bytes_has_a_limit(tmp_path, monkeypatch, job):
    monkeypatch.chdir(tmp_path)
    path, repeated = sharing(tmp_path, OVERLAPPING, DATA), 20 * 40_000 - 40_076
    job(fastonnx.load(path, limits=fastonnx.Limits(max_dense_bytes=repeated)))
    with raises_code("size-limit", "tensors share"):
        job(fastonnx.load(path, limits=fastonnx.Limits(max_dense_bytes=repeated - 1)))


@pytest.mark.parametrize("option", ["--stats", "--duplicates"])
def test_gigabytes_of_overlap_are_refused_before_they_are_read(tmp_path, option):
    path = sharing(tmp_path, [(4 * number, 1 << 30) for number in range(20)])
    assert "--limit max_dense_bytes" in run("tensors", path, option, status=1).err
