import gzip
import io
import os
import random
import tarfile
from urllib.request import ProxyHandler, build_opener

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastonnx
from fastonnx import Limits
from tests.support import corpus, huge, models, odd
from tests.support.errors import raises_code
from tests.support.events import assert_as_loaded, decode, decode_chunks, values
from tests.support.oracle import assert_same
from tests.support.servers import serving
from tests.support.wire import DELIMITED, field, model_with_tensor, nested_graphs, tag, varint

SIZES = [1, 7, 1 << 16]
FULL = models.all_fields().SerializeToString()


@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.slow), *SIZES[1:]])
def test_every_operator_test_streams_as_it_loads(size):
    for case in corpus.node_cases():
        data = case.model.SerializeToString()
        assert_as_loaded(decode(data, size), fastonnx.load(data), places=False)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", corpus.REAL_MODELS)
@pytest.mark.slow
def test_real_models_stream_as_they_load(name, size):
    """To save time, the middle of each large weight is one chunk."""
    path = corpus.real_model(name)
    data = memoryview(path.read_bytes())
    large = [t for t in fastonnx.scan(path).tensors if t.length > 4 * size + 100]

    def chunks():
        start = 0
        for end, resume in [(t.offset + 50, t.offset + t.length - 50) for t in large]:
            yield from (data[i : min(i + size, end)] for i in range(start, end, size))
            yield data[end:resume]
            start = resume
        yield from (data[i : i + size] for i in range(start, len(data), size))

    assert_as_loaded(decode_chunks(chunks()), fastonnx.load(path), places=False)


@pytest.mark.parametrize("size", [*SIZES, 100])
def test_every_field_gives_an_event_that_onnx_agrees_with(size):
    events, proto = decode(FULL, size), models.all_fields()
    assert_as_loaded(events, fastonnx.load(FULL))
    for kind in ("node", "initializer", "input", "sparse_initializer"):
        assert_same(tuple(values(events, kind)), getattr(proto.graph, kind))
    assert_same(tuple(values(events, "function")), proto.functions)


def test_an_events_offset_is_that_of_its_field():
    data = models.chain(2).SerializeToString()
    events = decode(data, 3)
    kinds = "ir_version node node graph_name input output opset"
    assert [event.kind for event in events] == kinds.split()
    assert [data[event.offset] >> 3 for event in events] == [1, 1, 1, 2, 11, 12, 8]


def test_odd_but_legal_encodings_stream_as_they_load():
    for seed in range(150):
        rng = random.Random(seed)
        data = odd.oddly_encoded(odd.random_model(rng), rng)
        tensors = rng.choice([True, lambda *description: True])
        events = decode(data, rng.choice([1, 2, 7, 600, 1 << 16]), tensors=tensors)
        assert_as_loaded(events, fastonnx.load(data))


def _outcome(call):
    try:
        return call()
    except fastonnx.OnnxError as error:
        return error.code, error.diagnostic.path, error.diagnostic.offset


def _assert_same_outcome(data, size, **options):
    loaded = _outcome(lambda: fastonnx.load(data, **options))
    streamed = _outcome(lambda: decode(data, size, **options))
    if isinstance(loaded, tuple):
        assert streamed == loaded
    else:
        assert_as_loaded(streamed, loaded)
    return loaded


def test_a_stream_cut_anywhere_ends_as_load_does():
    outcomes = [_assert_same_outcome(FULL[:end], 97) for end in range(len(FULL))]
    assert sum(isinstance(o, tuple) and o[0] == "truncated" for o in outcomes) > len(FULL) - 50


def test_damage_has_the_code_and_place_that_load_gives():
    rng = random.Random(0)
    for _ in range(1500):
        _assert_same_outcome(odd.mutated(FULL, rng), rng.choice([7, 64, 1 << 16]))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("data", "limits", "code"),
    [
        (b"", Limits(), "empty-file"),
        (b"<!DOCTYPE html>" + b" " * 600, Limits(), "not-onnx"),
        (b"version https://git-lfs.github.com/spec/v1\n", Limits(), "lfs-pointer"),
        (field(1, 10), Limits(), "missing-graph"),
        (model_with_tensor(field(7, b"\x80" * 11 + b"\0")), Limits(), "bad-varint"),
        (nested_graphs(65), Limits(), "depth-limit"),
        (FULL, Limits(max_nodes=4), "node-limit"),
        (FULL, Limits(max_records=100), "record-limit"),
        (FULL, Limits(max_rank=2), "rank-limit"),
        (FULL, Limits(max_file_bytes=1000), "size-limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_codes_and_limits_are_those_of_load(data, limits, code, size):
    assert _assert_same_outcome(data, size, limits=limits)[0] == code


def test_a_later_singular_field_follows_the_earlier_one():
    data = field(2, "old") + field(7, field(2, "a")) + field(2, "new") + field(7, field(2, "b"))
    assert [event.value for event in decode(data, 1)] == ["old", "a", "new", "b"]


def test_the_events_before_a_fault_are_yielded():
    events = []
    with raises_code("node-limit", r"graph\.node\[3\]"):
        events.extend(
            fastonnx.stream(models.chain(9).SerializeToString(), limits=Limits(max_nodes=3))
        )
    assert [node.name for node in values(events, "node")] == ["n0", "n1", "n2"]


def test_a_decoder_that_has_failed_or_is_closed_takes_no_more():
    failed, closed = fastonnx.StreamDecoder(limits=Limits(max_nodes=0)), fastonnx.StreamDecoder()
    for call in (lambda: failed.feed(FULL), lambda: failed.feed(b"more"), failed.close):
        with raises_code("node-limit"):
            call()
    closed.feed(FULL)
    closed.close()
    closed.close()
    with pytest.raises(ValueError, match="closed"):
        closed.feed(b"")


def test_a_chunk_may_be_reused_at_once():
    def chunks():
        buffer = bytearray()
        for start in range(0, len(FULL), 50):
            buffer[:] = FULL[start : start + 50]
            yield buffer

    assert_as_loaded(decode_chunks(chunks()), fastonnx.load(FULL))


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_record_is_yielded_before_the_rest_of_the_pipe_is_written(buffering):
    data = models.chain(3).SerializeToString()
    cut = data.index(b"n1")
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering) as source, open(write_end, "wb", 0) as sink:
        sink.write(data[:cut])
        events = fastonnx.stream(source)
        assert [next(events).kind, next(events).value.name] == ["ir_version", "n0"]
        sink.write(data[cut:])
        sink.close()
        assert len(values(events, "node")) == 2


def test_a_non_blocking_pipe_is_not_taken_for_one_that_has_ended():
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    with open(read_end, "rb", 0) as source, open(write_end, "wb"), pytest.raises(BlockingIOError):
        list(fastonnx.stream(source))


def _tar_member(data, keep=None):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("model.onnx")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    archive = tarfile.TarFile.open(fileobj=io.BytesIO(out.getvalue()[:keep]), mode="r|")
    return archive.extractfile(archive.next())


def test_sources_of_every_kind_give_the_same_events(tmp_path):
    path, loaded = models.write(tmp_path / "model.onnx", models.all_fields()), fastonnx.load(FULL)
    (tmp_path / "model.onnx.GZ").write_bytes(gzip.compress(FULL))
    with (
        huge.piped(path) as pipe,
        gzip.open(tmp_path / "model.onnx.GZ") as unzipped,
        serving(tmp_path) as server,
        build_opener(ProxyHandler({})).open(f"{server.url}/model.onnx") as response,
    ):
        files = [pipe, unzipped, response, _tar_member(FULL)]
        names = [path, f"{path}.GZ", f"{server.url}/model.onnx", f"{server.url}/model.onnx.GZ"]
        for source in [FULL, *files, *names]:
            assert_as_loaded(list(fastonnx.stream(source)), loaded)
        assert not pipe.closed


def test_a_cut_archive_is_truncated():
    cut_gzip = gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(FULL)[:-20]))
    for source in (cut_gzip, _tar_member(FULL, 1500)):
        with raises_code("truncated"):
            list(fastonnx.stream(source))


def test_a_compressed_file_is_limited_by_what_is_held_of_it(tmp_path):
    weights = [numpy_helper.from_array(np.zeros(1 << 20, "f"), name) for name in "ab"]
    path = tmp_path / "model.onnx.gz"
    path.write_bytes(gzip.compress(models.model_of(initializers=weights).SerializeToString(), 1))
    assert list(fastonnx.stream(path, limits=Limits(max_dense_bytes=5 << 20)))
    assert list(fastonnx.stream(path, limits=Limits(max_dense_bytes=1 << 20), tensors=False))
    with raises_code("size-limit"):
        list(fastonnx.stream(path, limits=Limits(max_dense_bytes=1 << 20)))


def test_external_data_is_found_as_load_finds_it(tmp_path):
    array = np.arange(4, dtype="f")
    proto = models.model_of(initializers=[models.external_tensor(array, "w", "w.bin")])
    path = models.write(tmp_path / "model.onnx", proto)
    array.tofile(tmp_path / "w.bin")

    def weight(source, **options):
        return values(fastonnx.stream(source, **options), "initializer")[0]

    assert weight(path).numpy().tolist() == array.tolist()
    assert weight(path.read_bytes(), data_dir=tmp_path).tobytes() == array.tobytes()
    with raises_code("external-missing", r"graph\.initializer\[0\]"):
        weight(path.read_bytes()).numpy()


def test_streamed_records_make_a_model_again():
    proto = models.chain(3)
    proto.graph.initializer.append(numpy_helper.from_array(np.arange(999.0), "w"))
    events = decode(proto.SerializeToString(), 100)
    graph = fastonnx.Graph(
        values(events, "input"),
        values(events, "output"),
        nodes=values(events, "node"),
        initializers=values(events, "initializer"),
        name="main",
    )
    model = fastonnx.Model(graph, ir_version=10, opsets=dict(values(events, "opset")))
    assert onnx.load_from_string(fastonnx.to_bytes(model)) == proto


def test_a_declared_length_alone_allocates_nothing_large():
    start = b"".join(
        tag(n, DELIMITED) + varint((1 << 60) - 20 * i) for i, n in enumerate([7, 5, 9])
    )
    with raises_code("truncated", r"graph\.initializer\[0\]\.raw_data"):
        decode(start + bytes(1000), 64)
