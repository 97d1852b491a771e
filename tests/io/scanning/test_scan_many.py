import gzip
import itertools
import multiprocessing
import os
import zipfile
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

import fastonnx
from fastonnx.io.scanning.batch import MAX_IN_FLIGHT
from tests.support import models

EXPECTED = [("a.onnx", 1), ("bad.onnx", "not-onnx"), ("c.onnx.gz", 3), ("B[1].ONNX", 2)]


@pytest.fixture
def zoo(tmp_path):
    models.write(tmp_path / "a.onnx", models.chain(1))
    models.write(tmp_path / "deep" / "B[1].ONNX", models.chain(2))
    (tmp_path / "c.onnx.gz").write_bytes(gzip.compress(models.chain(3).SerializeToString()))
    (tmp_path / "bad.onnx").write_text("<html>Sign in</html>")
    (tmp_path / "a.onnx.data").write_bytes(b"weights")
    return tmp_path


def _brief(results):
    """Return each file's name, and its node count or what went wrong."""
    return [
        (Path(source).name, summary.node_count if summary else getattr(error, "code", type(error)))
        for source, summary, error in results
    ]


def test_a_folder_stands_for_the_models_below_it(zoo):
    assert _brief(fastonnx.scan_many(zoo)) == EXPECTED


def test_files_and_globs_give_results_in_order(zoo):
    sources = [zoo / "deep/B[1].ONNX", f"{zoo}/**/a.onnx", zoo / "gone.onnx", f"{zoo}/*.pb"]
    assert _brief(fastonnx.scan_many(sources)) == [
        ("B[1].ONNX", 2),
        ("a.onnx", 1),
        ("gone.onnx", FileNotFoundError),
        ("*.pb", FileNotFoundError),
    ]


def test_a_file_that_a_glob_reaches_twice_is_scanned_once(zoo):
    assert _brief(fastonnx.scan_many(f"{zoo}/deep/**")) == [("B[1].ONNX", 2)]


def test_in_a_folder_a_broken_link_is_a_result_and_a_named_pipe_is_not(tmp_path):
    (tmp_path / "link.onnx").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe.onnx")
    assert _brief(fastonnx.scan_many(tmp_path)) == [("link.onnx", FileNotFoundError)]


def test_a_glob_may_lie_inside_an_archive(zoo):
    with zipfile.ZipFile(zoo / "zoo.zip", "w") as archive:
        archive.write(zoo / "a.onnx", "in/a.onnx")
    (result,) = fastonnx.scan_many(f"zip://in/*.onnx::{zoo}/zoo.zip")
    assert result == (f"zip://in/a.onnx::{zoo}/zoo.zip", fastonnx.scan(zoo / "a.onnx"), None)


def test_an_unknown_protocol_is_one_result(zoo):
    results = fastonnx.scan_many(["nonsense://x.onnx", zoo / "a.onnx"])
    assert _brief(results) == [("x.onnx", "read-failed"), ("a.onnx", 1)]


def test_limits_hold_for_each_file(zoo):
    results = fastonnx.scan_many(zoo, limits=fastonnx.Limits(max_nodes=2))
    assert dict(_brief(results)) == dict(EXPECTED) | {"c.onnx.gz": "node-limit"}


def test_results_keep_no_file_mapped(zoo):
    results = list(fastonnx.scan_many(zoo))
    assert str(zoo) not in Path("/proc/self/maps").read_text()
    assert _brief(results) == EXPECTED


def test_work_in_flight_is_bounded_and_cancelled_on_leaving(zoo):
    taken = itertools.count()
    endless = (zoo / "a.onnx" for _ in taken)
    with ThreadPoolExecutor(1) as executor:
        results = fastonnx.scan_many(endless, executor=executor)
        assert len(list(itertools.islice(results, 5))) == 5
        results.close()
        assert executor.submit(abs, -1).result() == 1
    assert next(taken) <= MAX_IN_FLIGHT + 5


def test_a_pool_of_processes_gives_the_same_results(zoo):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert _brief(fastonnx.scan_many(zoo, executor=executor)) == EXPECTED


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_results(zoo):
    from distributed import Client, LocalCluster

    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        results = list(fastonnx.scan_many(zoo, executor=client.get_executor()))
    assert _brief(results) == EXPECTED
    assert results[0].summary == fastonnx.scan(zoo / "a.onnx")


def test_an_executor_that_remembers_calls_gives_no_result_of_an_earlier_run(tmp_path):
    class Remembering(Executor):
        submit = staticmethod(cache(lambda *call: pool.submit(*call)))

    path = tmp_path / "changing.onnx"
    with ThreadPoolExecutor(1) as pool:
        for length in 2, 3:
            models.write(path, models.chain(length))
            (result,) = fastonnx.scan_many(path, executor=Remembering())
            assert result.summary == fastonnx.scan(path)
