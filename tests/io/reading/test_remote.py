import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import fsspec
import numpy as np
import pytest
from onnx import numpy_helper

import fastonnx
from tests.support import huge, models
from tests.support.errors import raises_code
from tests.support.oracle import assert_same
from tests.support.servers import s3_bucket, serving
from tests.support.wire import field

ARRAY = np.arange(1 << 19, dtype="f")
LOCATION = "data/50% of?#.bin"

pytestmark = pytest.mark.usefixtures("short_pauses")


@pytest.fixture
def path(tmp_path):
    """A model with three large weights inline, one small one, and one in a data file."""
    weights = [numpy_helper.from_array(ARRAY + i, f"w{i}") for i in range(3)]
    weights.append(numpy_helper.from_array(ARRAY[:3], "small"))
    weights.append(models.external_tensor(ARRAY, "external", LOCATION, offset=8))
    (tmp_path / "data").mkdir()
    (tmp_path / LOCATION).write_bytes(bytes(8) + ARRAY.tobytes())
    return models.write(tmp_path / "model.onnx", models.model_of(initializers=weights))


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as running:
        yield running


def _assert_reads_as_the_file(source, path):
    remote, local = fastonnx.load(source), fastonnx.load(path)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(fastonnx.Tensor.tobytes, remote.all_tensors()))
    assert found == [tensor.tobytes() for tensor in local.all_tensors()]


def test_the_structure_is_fetched_by_ranges_on_one_connection(path, server):
    assert fastonnx.scan(f"{server.url}/model.onnx") == fastonnx.scan(path)
    assert server.bytes_sent < 4 << 16
    assert len(server.connections) == 1


@pytest.mark.parametrize("name", ["w0", "external"])
def test_a_tensor_is_fetched_only_when_it_is_read(path, server, name):
    model = fastonnx.load(f"{server.url}/model.onnx?download=true")
    assert server.bytes_sent < 4 << 16
    server.reset()
    assert np.array_equal(model.graph.initializers[name].numpy(), ARRAY)
    assert ARRAY.nbytes <= server.bytes_sent <= ARRAY.nbytes + 1


def test_options_given_to_fsspec_open_reach_the_model_and_its_data(path, server):
    source = fsspec.open(f"{server.url}/model.onnx", params={"token": "1"})
    _assert_reads_as_the_file(source, path)
    assert all(target.endswith("?token=1") for _, target, _ in server.requests)


def test_every_field_arrives(tmp_path, server):
    models.write(tmp_path / "model.onnx", models.all_fields())
    (tmp_path / "weights.bin").write_bytes(bytes(range(16)))
    assert_same(fastonnx.load(f"{server.url}/model.onnx"), models.all_fields(), tmp_path)


def test_a_long_structure_takes_few_requests(tmp_path, server):
    huge.write_sparse(tmp_path / "model.onnx", [field(1, field(3, "n" * 100)) * 100_000])
    assert fastonnx.scan(f"{server.url}/model.onnx").node_count == 100_000
    assert len(server.requests) < 20


def test_a_tensor_beyond_4_gib_is_fetched(tmp_path, server):
    last = field(5, numpy_helper.from_array(ARRAY, "last").SerializeToString())
    huge.write_sparse(tmp_path / "model.onnx", [*huge.nested([5], huge.zeros("w", 1 << 31)), last])
    tensor = fastonnx.load(f"{server.url}/model.onnx").graph.initializers["last"]
    assert np.array_equal(tensor.numpy(), ARRAY)


@pytest.mark.parametrize("sizes", [True, False])
def test_a_server_without_ranges_gets_one_streamed_pass(path, server, sizes):
    server.ranges, server.sizes = False, sizes
    summary = fastonnx.scan(f"{server.url}/model.onnx")
    assert summary.tensors == fastonnx.scan(path).tensors
    assert summary.external_files[0].status == ("ok" if sizes else "unchecked")
    # All GETs but the last find out what the server lacks, and are dropped after the headers.
    gets = sum(request[:2] == ("GET", "/model.onnx") for request in server.requests)
    assert gets <= (2 if sizes else 3)
    _assert_reads_as_the_file(f"{server.url}/model.onnx", path)


def test_a_compressed_file_is_streamed(path, server):
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    assert fastonnx.scan(f"{server.url}/model.onnx.gz?token=1") == fastonnx.scan(path)


def test_mmap_false_leaves_nothing_inline_to_fetch(path, server):
    model = fastonnx.load(f"{server.url}/model.onnx", mmap=False)
    server.status = 500
    assert np.array_equal(model.graph.initializers["w0"].numpy(), ARRAY)


def test_a_local_model_may_have_its_data_on_a_server(path, server):
    model = fastonnx.load(path.read_bytes(), data_dir=f"{server.url}/")
    assert np.array_equal(model.graph.initializers["external"].numpy(), ARRAY)


@pytest.mark.parametrize("admits", [True, False])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_short_read_is_an_error(path, server, ranges, admits):
    server.ranges = ranges
    tensors = fastonnx.load(f"{server.url}/model.onnx").graph.initializers
    server.withheld, server.admits = 4, admits
    with raises_code("read-failed", r"graph\.initializer\[4\]"):
        tensors["external"].numpy()
    with raises_code("read-failed"):
        fastonnx.scan(f"{server.url}/model.onnx")
    server.withheld = 0
    assert np.array_equal(tensors["external"].numpy(), ARRAY)


def test_a_refusal_is_not_taken_for_a_missing_file_and_shows_no_secret(path, server):
    url = server.url.replace("://", "://user:secret@")
    tensor = fastonnx.load(f"{url}/model.onnx?signature=secret").graph.initializers["w0"]
    with pytest.raises(FileNotFoundError) as missing:
        fastonnx.scan(f"{url}/gone.onnx?signature=secret")
    server.status = 403
    assert "secret" not in str(missing.value)
    for call in (tensor.numpy, lambda: fastonnx.scan(f"{url}/model.onnx?signature=secret")):
        with raises_code("read-failed", "answered 403 Forbidden") as caught:
            call()
        assert "secret" not in str(caught.value)


def test_a_file_replaced_by_one_of_the_same_size_is_noticed(path, server):
    tensor = fastonnx.load(f"{server.url}/model.onnx").graph.initializers["w0"]
    path.write_bytes(bytes(path.stat().st_size))
    os.utime(path, (1, 1))
    with raises_code("source-changed"):
        tensor.numpy()


@pytest.mark.parametrize(
    ("keep", "code"), [(0, "empty-file"), (1, "truncated"), (3 << 20, "truncated")]
)
def test_a_cut_upload_has_the_code_of_a_cut_file(path, server, keep, code):
    os.truncate(path, keep)
    with raises_code(code):
        fastonnx.scan(f"{server.url}/model.onnx")


def test_a_file_over_the_size_limit_is_not_fetched(path, server):
    with raises_code("size-limit"):
        fastonnx.scan(f"{server.url}/model.onnx", limits=fastonnx.Limits(max_file_bytes=1 << 20))
    assert server.bytes_sent <= 1


def test_no_location_leads_out_of_the_models_folder(tmp_path, server):
    locations = ["../w.bin", "/w.bin", "%2e%2e/w.bin", f"{server.url}/w.bin"]
    weights = [models.external_tensor(ARRAY[:1], name, name) for name in locations]
    models.write(tmp_path / "in" / "model.onnx", models.model_of(initializers=weights))
    (tmp_path / "w.bin").write_bytes(bytes(4))
    summary = fastonnx.scan(f"{server.url}/in/model.onnx")
    assert [d.code for d in summary.diagnostics] == ["external-escape"] * 2 + [
        "external-missing"
    ] * 2
    assert all(target.startswith("/in/") for _, target, _ in server.requests)


def test_a_path_is_never_a_url(path, server):
    with pytest.raises(FileNotFoundError):
        fastonnx.load(Path(f"{server.url}/model.onnx"))
    assert server.requests == []


def test_a_file_url_is_a_local_file(path):
    tensor = fastonnx.load(f"file://{path}").graph.initializers["w0"]
    assert tensor.numpy().ctypes.data == tensor.numpy().ctypes.data  # a view, not a new read


@pytest.fixture(scope="module")
def s3():
    with s3_bucket("zoo") as fs:
        yield fs


def test_s3_serves_models_and_their_data(path, s3):
    s3.put(f"{path.parent}/", "zoo/whole", recursive=True)
    assert fastonnx.scan("s3://zoo/whole/model.onnx") == fastonnx.scan(path)
    _assert_reads_as_the_file("s3://zoo/whole/model.onnx", path)
    with s3.open("zoo/whole/model.onnx") as file:
        assert fastonnx.scan(file).tensors == fastonnx.scan(path).tensors
    for source in ("s3://zoo/whole", "s3://zoo/wh*/*.onnx", "s3://zoo/wh*"):
        (result,) = fastonnx.scan_many(source)
        assert result == ("s3://zoo/whole/model.onnx", fastonnx.scan(path), None)


def test_s3_objects_that_are_missing_or_replaced_are_named(path, s3):
    s3.put(str(path), "zoo/alone/model.onnx")
    assert fastonnx.scan("s3://zoo/alone/model.onnx").external_files[0].status == "missing"
    with pytest.raises(FileNotFoundError):
        fastonnx.scan("s3://zoo/alone/gone.onnx")
    tensor = fastonnx.load("s3://zoo/alone/model.onnx").graph.initializers["w0"]
    s3.pipe("zoo/alone/model.onnx", bytes(path.stat().st_size))
    with raises_code("source-changed"):
        tensor.numpy()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_data_file_replaced_before_its_first_use_is_noticed(path, server, ranges):
    server.ranges = ranges
    model = fastonnx.load(f"{server.url}/model.onnx")
    data = path.parent / LOCATION
    data.write_bytes(bytes(data.stat().st_size))
    os.utime(data, ns=(1, 1))
    with raises_code("source-changed"):
        model.graph.initializers["external"].numpy()


def test_the_structure_loads_without_its_remote_data(path, server):
    (path.parent / LOCATION).unlink()
    model = fastonnx.load(f"{server.url}/model.onnx")
    with raises_code("external-missing"):
        model.graph.initializers["external"].numpy()


@pytest.mark.parametrize("url", ["htps://model.onnx", "zip://model.onnx::{path}"])
def test_a_file_system_that_cannot_be_opened_has_a_code(path, url):
    with raises_code("read-failed"):
        fastonnx.load(url.format(path=path))


@pytest.mark.parametrize("read", [fastonnx.load, lambda source: list(fastonnx.stream(source))])
def test_a_response_that_breaks_off_between_two_records_is_truncated(tmp_path, server, read):
    opset = field(8, field(2, 20))
    (tmp_path / "model.onnx").write_bytes(field(1, 10) + field(7, field(2, "main")) + opset)
    server.withheld = len(opset)
    with urlopen(f"{server.url}/model.onnx") as response, raises_code("truncated"):
        read(response)
