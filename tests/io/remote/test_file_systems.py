"""Each kind of file system gives one version of a file, in any thread and any process."""

import multiprocessing
import os
import threading
import zipfile
from itertools import count

import fsspec
import pytest

import fastonnx
from fastonnx.io.reading.sources import resolved
from fastonnx.io.remote.file import RemoteFile
from tests.support.errors import raises_code
from tests.support.models import random_weights
from tests.support.programs import run_python
from tests.support.servers import ftp_server, hub, s3_bucket

DATA, OTHER = (random_weights([100_000] * 3, seed) for seed in (0, 1))
LIVE = ["http", "hf", "s3", "ftp", "memory"]
_TIMES = count(10**9, 100)


@pytest.fixture(scope="module")
def s3():
    with s3_bucket("kinds") as fs:
        yield fs


@pytest.fixture
def store(request, server, monkeypatch):
    """The URL of a folder, and a function that uploads a file to it."""
    kind, folder = request.param, server.folder

    def write(name, data):
        (folder / name).write_bytes(data)
        os.utime(folder / name, (next(_TIMES),) * 2)

    if kind == "hf":
        server.hook = hub(files := {})
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": "dummy"})
        yield "hf://org/repo", files.__setitem__
    elif kind == "ftp":
        with ftp_server(folder) as url:
            yield url, write
    elif kind in ("s3", "memory"):
        fs = request.getfixturevalue("s3") if kind == "s3" else fsspec.filesystem(kind)
        url = f"{kind}://kinds/{folder.name}"
        yield url, lambda name, data: fs.pipe(f"{url}/{name}", data)
        fs.rm(url, recursive=True)
    else:
        yield server.url if kind == "http" else f"{kind}::{server.url}", write


def _upload_split(upload, data, tmp_path):
    (folder := tmp_path / "split").mkdir(exist_ok=True)
    fastonnx.save(
        fastonnx.load(data), folder / "m.onnx", external_data=True, max_shard_bytes=1 << 17
    )
    for file in folder.iterdir():
        upload(file.name, file.read_bytes())


def _weights(model):
    return [tensor.tobytes() for tensor in model.graph.initializers.values()]


@pytest.mark.parametrize("store", [*LIVE, "simplecache", "filecache", "blockcache"], indirect=True)
def test_a_model_and_its_data_files_are_read_and_saved(store, tmp_path):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    for _ in ("cold", "cached"):
        assert {file.status for file in fastonnx.scan(f"{url}/m.onnx").external_files} == {"ok"}
        model = fastonnx.load(f"{url}/m.onnx")
        fastonnx.save(model, tmp_path / "out.onnx")
        saved = fastonnx.load(tmp_path / "out.onnx", mmap=False)
        assert _weights(saved) == _weights(model) == _weights(fastonnx.load(DATA))
    with pytest.raises(FileNotFoundError) as missing:
        fastonnx.scan(f"{url}/gone.onnx")
    assert "secret" not in str(missing.value)


@pytest.mark.parametrize("store", LIVE, indirect=True)
@pytest.mark.parametrize("split", [False, True])
def test_an_upload_of_the_same_size_is_noticed_and_then_loads(store, tmp_path, split):
    url, upload = store

    def publish(data):
        return _upload_split(upload, data, tmp_path) if split else upload("m.onnx", data)

    publish(DATA)
    model = fastonnx.load(f"{url}/m.onnx")
    model.graph.initializers["w0"].numpy()
    publish(OTHER)
    with raises_code("source-changed"):
        model.graph.initializers["w1"].numpy()
    with raises_code("source-changed"):
        fastonnx.save(model, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
    assert _weights(fastonnx.load(f"{url}/m.onnx")) == _weights(fastonnx.load(OTHER))


@pytest.mark.parametrize("store", ["simplecache", "filecache"], indirect=True)
def test_a_cached_copy_needs_no_server(store, server):
    url, upload = store
    upload("m.onnx", DATA)
    fastonnx.scan(f"{url}/m.onnx")
    server.reset()
    assert fastonnx.to_bytes(fastonnx.load(f"{url}/m.onnx")) == DATA
    assert server.requests == []


@pytest.mark.parametrize("store", ["simplecache", "filecache"], indirect=True)
def test_a_data_file_replaced_before_it_is_cached_is_noticed(store, tmp_path):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    model = fastonnx.load(f"{url}/m.onnx")
    _upload_split(upload, OTHER, tmp_path)
    for _ in ("fetched", "cached"):
        with raises_code("source-changed"):
            model.graph.initializers["w1"].numpy()


@pytest.mark.parametrize("store", ["simplecache", "filecache"], indirect=True)
@pytest.mark.parametrize("cached", [[], ["w0"], ["w0", "w1", "w2"]])
def test_a_cache_never_mixes_two_uploads(store, server, tmp_path, cached):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    model = fastonnx.load(f"{url}/m.onnx")
    for name in cached:
        model.graph.initializers[name].numpy()
    newer = fastonnx.to_bytes(fastonnx.load(OTHER).replace(doc_string="new"))
    _upload_split(upload, newer, tmp_path)
    is_whole = len(cached) == len(model.graph.initializers)
    expected = fastonnx.load(DATA if is_whole else newer)
    for _ in ("first", "from the cache alone"):
        server.reset()
        found = fastonnx.load(f"{url}/m.onnx")
        assert (found.doc_string, _weights(found)) == (expected.doc_string, _weights(expected))
    assert server.requests == []


@pytest.mark.parametrize("store", ["simplecache", "filecache"], indirect=True)
def test_a_model_that_is_copied_anew_does_not_get_older_data(store, tmp_path):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    _weights(fastonnx.load(f"{url}/m.onnx"))
    _upload_split(upload, OTHER, tmp_path)
    os.remove(RemoteFile(resolved(f"{url}/m.onnx"))._transport._copy())  # as when it expires
    assert _weights(fastonnx.load(f"{url}/m.onnx")) == _weights(fastonnx.load(OTHER))


@pytest.mark.parametrize("store", ["blockcache"], indirect=True)
def test_a_cache_of_blocks_keeps_each_version_apart(store, server):
    url, upload = store
    old, new = (random_weights([2_500_000] * 2, seed) for seed in (0, 1))
    upload("m.onnx", old)
    model = fastonnx.load(f"{url}/m.onnx")
    upload("m.onnx", new)
    with raises_code("source-changed"):
        fastonnx.to_bytes(model)
    for _ in ("cold", "cached"):
        server.reset()
        assert fastonnx.to_bytes(fastonnx.load(f"{url}/m.onnx")) == new
    assert server.bytes_sent == 1


@pytest.mark.parametrize("chain", ["simplecache", "filecache", "blockcache"])
def test_a_cache_keeps_no_part_of_a_failed_download(server, chain):
    url = f"{chain}::{server.url}/m.onnx"
    server.hook = lambda r: r.answer_with(DATA, ETag="1", cut=200_000)
    with raises_code("read-failed"):
        fastonnx.scan(url)
    server.hook = lambda r: r.answer_with(DATA, ETag="1")
    assert fastonnx.to_bytes(fastonnx.load(url)) == DATA


@pytest.mark.parametrize("chain", ["blockcache", "zip://m.onnx"])
def test_a_chain_takes_no_wrong_range(server, chain):
    server.hook = lambda r: r.answer_with(DATA, r.asked(len(DATA)) and (1, len(DATA)), ETag="1")
    with raises_code("read-failed", "answered bytes="):
        fastonnx.scan(f"{chain}::{server.url}/m.onnx")


@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_a_load_that_an_upload_overtakes_starts_again(store, server, tmp_path):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    newer = [fastonnx.to_bytes(fastonnx.load(OTHER).replace(doc_string="new"))]
    turn = threading.Lock()

    def overtake(request):
        with turn:
            if request.path != "/m.onnx" and newer:
                _upload_split(upload, newer.pop(), tmp_path)

    server.hook = overtake
    model = fastonnx.load(f"{url}/m.onnx")
    assert (model.doc_string, _weights(model)) == ("new", _weights(fastonnx.load(OTHER)))


@pytest.mark.parametrize("store", ["http"], indirect=True)
@pytest.mark.parametrize(("status", "code"), [(503, "read-failed"), (404, "source-changed")])
def test_a_data_file_unseen_by_load_does_not_come_from_a_later_upload(
    store, server, tmp_path, status, code
):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    server.hook = lambda r: r.path != "/m.onnx" and r.answer(status)
    model = fastonnx.load(f"{url}/m.onnx")
    server.hook = None
    _upload_split(upload, OTHER, tmp_path)
    with raises_code(code):
        model.graph.initializers["w0"].numpy()


@pytest.mark.parametrize("store", ["http", "blockcache"], indirect=True)
def test_a_child_that_exits_in_full_leaves_its_parents_connection_alone(store):
    url, upload = store
    upload("m.onnx", random_weights([2_000_000, 100_000]))
    program = """
        import faulthandler, os, sys
        import fastonnx

        weight = fastonnx.load(sys.argv[1]).graph.initializers["w1"]
        if os.fork():
            os.wait()
        faulthandler.dump_traceback_later(20, exit=True)
        print(len(weight.tobytes()))
    """
    assert run_python(program, f"{url}/m.onnx").split() == ["100000"] * 2


def test_a_replaced_archive_is_noticed(server):
    def pack(data):
        with zipfile.ZipFile(server.folder / "zoo.zip", "w") as archive:
            archive.writestr("m.onnx", data)
        os.utime(server.folder / "zoo.zip", (next(_TIMES),) * 2)

    pack(DATA)
    model = fastonnx.load(f"zip://m.onnx::{server.url}/zoo.zip")
    assert fastonnx.to_bytes(model) == DATA
    pack(OTHER)
    with raises_code("source-changed"):
        fastonnx.to_bytes(model)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("store", [*LIVE, "simplecache", "blockcache"], indirect=True)
def test_a_forked_process_reads_and_leaves_its_parent_able_to(store, tmp_path):
    url, upload = store
    _upload_split(upload, DATA, tmp_path)
    model, expected = fastonnx.load(f"{url}/m.onnx"), _weights(fastonnx.load(DATA))
    model.graph.initializers["w0"].numpy()

    def read():
        assert _weights(model) == expected

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    read()


@pytest.mark.parametrize("store", ["hf", "http"], indirect=True)
def test_a_tensor_costs_one_request_and_a_save_of_many_does_too(store, server, tmp_path):
    url, upload = store
    upload("m.onnx", data := random_weights([800] * 60))
    model = fastonnx.load(f"{url}/m.onnx")
    server.reset()
    _weights(model)
    assert len(server.requests) == 60
    fastonnx.save(model, tmp_path / "out.onnx")
    assert fastonnx.to_bytes(model) == data
    assert len(server.requests) == 62
    assert (tmp_path / "out.onnx").read_bytes() == data


@pytest.mark.parametrize("store", ["hf"], indirect=True)
def test_the_hub_gets_the_token(store, server):
    url, upload = store
    upload("m.onnx", DATA)
    serve = server.hook
    server.hook = lambda r: (
        serve(r) if r.headers["Authorization"] == "Bearer dummy" else r.answer(401)
    )
    assert fastonnx.to_bytes(fastonnx.load(f"{url}/m.onnx")) == DATA


@pytest.mark.parametrize("store", ["hf"], indirect=True)
def test_a_hub_file_is_one_version_whatever_date_each_server_gives_it(store, server):
    url, upload = store
    upload("m.onnx", DATA)
    serve = server.hook

    def dated(request):
        if "/resolve/" not in request.path:
            return serve(request)
        date = request.date_time_string(next(_TIMES))
        return request.answer_with(DATA, ETag='"same"', Last_Modified=date)

    server.hook = dated
    assert fastonnx.to_bytes(fastonnx.load(f"{url}/m.onnx")) == DATA


@pytest.mark.parametrize("store", ["ftp"], indirect=True)
def test_an_ftp_server_that_has_hung_up_is_called_again(store):
    url, upload = store
    upload("m.onnx", DATA)
    model = fastonnx.load(source := fsspec.open(f"{url}/m.onnx"))
    source.fs.ftp.sendcmd("QUIT")
    assert fastonnx.to_bytes(model) == DATA


@pytest.mark.parametrize("store", ["ftp"], indirect=True)
@pytest.mark.parametrize("pattern", ["", "/", "/*.onnx"])
def test_listed_files_keep_their_server(store, pattern):
    url, upload = store
    upload("m.onnx", DATA)
    (result,) = fastonnx.scan_many(url + pattern)
    assert result == (f"{url}/m.onnx", fastonnx.scan(DATA), None)
    assert "secret" in result.source
    assert "secret" not in str(result)
    (result,) = fastonnx.scan_many(f"{url}/*.gone")
    assert "127.0.0.1" in str(result.error)
    assert "secret" not in str(result.error)
