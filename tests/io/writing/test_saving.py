"""What `save` writes, and where."""

import errno
import fcntl
import gzip
import io
import os
import threading
import weakref
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx import Tensor
from fastonnx._core.memory.buffers import Payload, Source
from fastonnx.io.writing import copying, layout
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.models import (
    DATA_TYPES,
    all_fields,
    external_tensor,
    model_of,
    random_array,
    typed_tensor,
    write,
)
from tests.support.programs import run_python
from tests.support.saving import (
    MINILM_FEEDS,
    as_onnx_reads,
    contents,
    hollow,
    names_in,
    ours,
    outputs,
    weighted,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def with_weights(model, **tensors):
    initializers = {**model.graph.initializers, **tensors}
    return model.replace(graph=model.graph.replace(initializers=initializers))


def places(path):
    return {t.name: t.external for t in fastonnx.load(path).all_tensors() if t.external}


def test_a_plain_save_is_a_copy(path):
    proto = weighted()
    assert fastonnx.save(ours(proto), path) == [path]
    assert path.read_bytes() == proto.SerializeToString()
    assert names_in(path.parent) == ["model.onnx"]


def test_external_data_is_page_aligned_and_small_tensors_stay_inline(path):
    proto = weighted()
    model = ours(proto)
    assert fastonnx.save(model, path, external_data=True) == [path, path.parent / "model.onnx.data"]
    assert places(path) == {
        "w0": ("model.onnx.data", 0, 1200),
        "w1": ("model.onnx.data", 4096, 6000),
        "w2": ("model.onnx.data", 12288, 2800),
    }
    assert as_onnx_reads(path) == proto
    onnx.checker.check_model(path, full_check=True)
    assert fastonnx.to_bytes(model) == proto.SerializeToString()


def test_the_threshold_is_the_smallest_size_that_moves_and_brings_smaller_ones_back(path):
    fastonnx.save(
        ours(weighted(sizes=[0, 1, 300, 301])), path, external_data=True, size_threshold=0
    )
    assert list(places(path)) == ["w1", "w2", "w3"]
    fastonnx.save(fastonnx.load(path), path, external_data=True, size_threshold=1204)
    assert list(places(path)) == ["w3"]


def test_shards_keep_to_their_size_but_for_a_larger_tensor(path):
    proto = weighted(sizes=[1024, 1024, 300, 5000, 300])
    files = fastonnx.save(ours(proto), path, external_data="w.bin", max_shard_bytes=8192)
    assert {file.name: file.stat().st_size for file in files[1:]} == {
        "w-00001-of-00004.bin": 8192,
        "w-00002-of-00004.bin": 1200,
        "w-00003-of-00004.bin": 20000,
        "w-00004-of-00004.bin": 1200,
    }
    assert as_onnx_reads(path) == proto


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.gz"])
def test_equal_saves_give_equal_files(tmp_path, name):
    def files(folder):
        folder.mkdir()
        saved = fastonnx.save(ours(weighted()), folder / name, external_data=True)
        return [(file.name, file.read_bytes()) for file in saved]

    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_bringing_data_inline_again_restores_the_file(path):
    proto = weighted()
    fastonnx.save(ours(proto), path, external_data=True, max_shard_bytes=5000)
    assert fastonnx.save(fastonnx.load(path), path, external_data=False) == [path]
    assert path.read_bytes() == proto.SerializeToString()
    assert names_in(path.parent) == ["model.onnx"]


def test_tensors_are_found_wherever_they_nest(tmp_path):
    (tmp_path / "weights.bin").write_bytes(bytes(range(16)))
    model = fastonnx.load(write(tmp_path / "all.onnx", all_fields()))
    fastonnx.save(model, tmp_path / "out.onnx", external_data=True, size_threshold=0)
    saved = fastonnx.load(tmp_path / "out.onnx")
    inline = [(t.name, t.dtype.name) for t in saved.all_tensors() if t.external is None]
    assert sorted(inline) == [("", "INT64")] * 3 + [("STRING", "STRING")]  # sparse indices
    for old, new in zip(model.all_tensors(), saved.all_tensors(), strict=True):
        assert (old.shape, old.segment, old.metadata) == (new.shape, new.segment, new.metadata)
        assert old.name == "STRING" or old.tobytes() == new.tobytes()


@pytest.mark.parametrize("data_type", [t for t in DATA_TYPES if t != TensorProto.STRING])
def test_typed_fields_move_out_in_the_raw_layout(path, data_type):
    array = random_array(data_type, (5001,))
    fastonnx.save(ours(model_of(initializers=[typed_tensor(array)])), path, external_data=True)
    assert list(places(path)) == ["t"]
    assert as_onnx_reads(path).graph.initializer[0] == numpy_helper.from_array(array, "t")


@pytest.mark.parametrize("keys", [{"length": 5}, {}])
def test_external_data_of_an_unknown_type_is_brought_along(tmp_path, path, keys):
    tensor = external_tensor(np.zeros(3), "t", "old.bin", offset=2, **keys)
    tensor.data_type = 99
    (tmp_path / "old.bin").write_bytes(b"..bytes")
    fastonnx.save(fastonnx.load(write(tmp_path / "old.onnx", model_of([], [], [], [tensor]))), path)
    assert (tmp_path / "model.onnx.data").read_bytes() == b"bytes"


def test_another_path_gets_the_used_bytes_only_and_shared_ones_once(tmp_path, path):
    array = np.arange(4, dtype=np.float32)
    tensors = [external_tensor(array, name, "sub/old.bin", offset=9000) for name in "ab"]
    source = write(tmp_path / "old" / "old.onnx", model_of(initializers=tensors))
    (source.parent / "sub").mkdir()
    (source.parent / "sub" / "old.bin").write_bytes(bytes(9000) + array.tobytes() + bytes(50))
    fastonnx.save(fastonnx.load(source), path)
    assert places(path) == dict.fromkeys("ab", ("model.onnx.data", 0, 16))
    assert (tmp_path / "model.onnx.data").read_bytes() == array.tobytes()


def test_tensors_from_two_folders_with_equal_locations_keep_their_own_data(tmp_path, path):
    (tmp_path / "other").mkdir()
    fastonnx.save(ours(weighted(1)), path, external_data=True)
    fastonnx.save(ours(weighted(2)), tmp_path / "other" / "model.onnx", external_data=True)
    other = fastonnx.load(tmp_path / "other" / "model.onnx").graph.initializers
    mixed = with_weights(fastonnx.load(path), w1=other["w1"])
    expected = contents(mixed)
    fastonnx.save(mixed, path)
    assert contents(fastonnx.load(path)) == expected != contents(ours(weighted(1)))


def test_an_external_tensor_is_found_among_those_of_a_file_that_has_none(tmp_path, path):
    fastonnx.save(ours(weighted(2)), tmp_path / "other.onnx", external_data=True)
    other = fastonnx.load(tmp_path / "other.onnx").graph.initializers
    mixed = with_weights(fastonnx.load(write(tmp_path / "own.onnx", weighted(1))), w1=other["w1"])
    fastonnx.save(mixed, path)
    assert [where[0] for where in places(path).values()] == ["model.onnx.data"]
    assert contents(fastonnx.load(path)) == contents(mixed)


def test_missing_data_stops_the_save_before_it_writes(tmp_path, path):
    tensor = external_tensor(np.zeros(4), "t", "gone.bin")
    model = fastonnx.load(write(tmp_path / "old.onnx", model_of(initializers=[tensor])))
    with raises_code("external-missing", "gone.bin"):
        fastonnx.save(model, path)
    assert names_in(tmp_path) == ["old.onnx"]


def test_a_model_too_large_for_one_file_gets_external_data_by_itself(path, monkeypatch):
    proto = weighted()
    monkeypatch.setattr(layout, "MAX_PROTOBUF_BYTES", proto.ByteSize())
    assert len(fastonnx.save(ours(proto), path)) == 1
    monkeypatch.setattr(layout, "MAX_PROTOBUF_BYTES", proto.ByteSize() - 1)
    assert len(fastonnx.save(ours(proto), path)) == 2
    assert as_onnx_reads(path) == proto
    with raises_code("size-limit", "size_threshold"):
        fastonnx.save(ours(proto), path, size_threshold=1 << 20)


def test_sparse_indices_move_out_when_nothing_else_helps(path, monkeypatch):
    sparse = fastonnx.SparseTensor(np.ones(500, np.int8), np.arange(500), [900], name="s")
    model = ours(model_of())
    monkeypatch.setattr(layout, "MAX_PROTOBUF_BYTES", 1000)
    fastonnx.save(model.replace(graph=model.graph.replace(sparse_initializers=[sparse])), path)
    assert fastonnx.load(path).graph.sparse_initializers["s"].to_dense().sum() == 500


def test_two_gibibytes_inline_are_refused_before_writing(tmp_path, path):
    model = fastonnx.load(hollow(tmp_path, 2, 1 << 30))
    with raises_code("size-limit", "2,147,483,647"):
        fastonnx.save(model, path, external_data=False, progress=pytest.fail)
    assert names_in(tmp_path) == ["hollow.bin", "hollow.onnx"]


@pytest.mark.parametrize("external_data", [False, True])
def test_lazy_tensors_are_computed_once_and_held_one_at_a_time(path, external_data):
    made = []

    def lazy(size):
        def compute():
            assert all(array() is None for array, count in made if count > 9)
            array = np.full(size, len(made), np.float32)
            made.append((weakref.ref(array), size))
            return array

        return Tensor.lazy(compute, np.float32, [size])

    fastonnx.save(ours(weighted()), path, external_data=True)
    model = with_weights(ours(model_of()), a=lazy(5 << 20), b=lazy(5 << 20), c=lazy(9))
    fastonnx.save(model, path, external_data=external_data)
    assert len(made) == 3
    assert [t.numpy()[-1] for t in fastonnx.load(path).all_tensors()] == [0, 1, 2]


def test_other_sources_are_read_in_bounded_ranges_and_neighbours_together(path, monkeypatch):
    class Counting(Source):
        def read(self, offset, length):
            reads.append((offset, length))
            return data[offset : offset + length]

    data, reads, source = os.urandom(24576), [], Counting()
    monkeypatch.setattr(copying, "_BATCH_BYTES", 10000)
    empty = Tensor(np.zeros(8192, np.uint8))
    parts = {f"t{i}": empty._with_payload(Payload(source, i * 8192, 8192)) for i in range(3)}
    files = fastonnx.save(with_weights(ours(model_of()), **parts), path, external_data=True)
    assert reads == [(0, 10000), (10000, 10000), (20000, 4576)]
    assert files[1].read_bytes() == data


def test_more_pieces_than_one_system_call_takes_and_short_writes(path, monkeypatch):
    proto = weighted(sizes=[300] * 1500)
    writev = os.writev
    monkeypatch.setattr(
        os,
        "writev",
        lambda fd, parts: (
            writev(fd, parts) if len(parts) == 1024 else os.write(fd, memoryview(parts[0])[:999])
        ),
    )
    fastonnx.save(ours(proto), path)
    assert path.read_bytes() == proto.SerializeToString()


def test_progress_runs_from_nothing_to_the_size_of_all_files(path, monkeypatch):
    monkeypatch.setattr(copying, "_BATCH_BYTES", 2000)
    calls = []
    files = fastonnx.save(
        ours(weighted()), path, external_data=True, progress=lambda *call: calls.append(call)
    )
    total = sum(file.stat().st_size for file in files)
    assert (calls[0], calls[-1]) == ((0, total), (total, total))
    assert calls == sorted(set(calls))
    assert len(calls) > total // 2000


@pytest.mark.parametrize("size", [0, None])
def test_a_source_that_changes_during_the_save_is_no_bad_copy(tmp_path, path, size):
    source = write(tmp_path / "source.onnx", weighted(sizes=[5 << 20]))
    os.utime(source, (1, 1))
    model = fastonnx.load(source)

    def change(done, total):
        if done:
            with open(source, "r+b") as file:
                file.write(b"other")
                file.truncate(total if size is None else size)

    with raises_code("source-changed"):
        fastonnx.save(model, path, progress=change)
    assert names_in(tmp_path) == ["source.onnx"]


def test_a_file_object_gets_the_bytes_even_if_it_takes_few_at_a_time():
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:100])

    file = Slow()
    assert fastonnx.save(ours(weighted()), file) == []
    assert file.getvalue() == weighted().SerializeToString()


def test_a_file_object_takes_external_data_only_inline(path):
    fastonnx.save(ours(weighted()), path, external_data=True)
    file = io.BytesIO()
    with raises_code("unsupported-feature", "external_data=False"):
        fastonnx.save(fastonnx.load(path), file)
    fastonnx.save(fastonnx.load(path), file, external_data=False)
    assert file.getvalue() == weighted().SerializeToString()


def test_a_named_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    writer = threading.Thread(target=fastonnx.save, args=(ours(weighted()), path))
    writer.start()
    assert path.read_bytes() == weighted().SerializeToString()
    writer.join()
    assert path.is_fifo()


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".XZ"])
def test_a_compressed_name_gives_a_file_that_loads(tmp_path, suffix):
    path = tmp_path / f"model.onnx{suffix}"
    for seed in (1, 2):
        fastonnx.save(ours(weighted(seed)), path, external_data=True)
    assert contents(fastonnx.load(path)) == contents(ours(weighted(2)))
    if suffix == ".gz":
        assert onnx.load_from_string(gzip.decompress(path.read_bytes())).graph.name == "main"


def test_permissions_follow_the_umask(path):
    before = os.umask(0o027)
    try:
        files = fastonnx.save(ours(weighted()), path, external_data=True)
    finally:
        os.umask(before)
    assert [file.stat().st_mode & 0o777 for file in files] == [0o640, 0o640]


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"external_data": "../w.bin"}, ValueError, "beside the model"),
        ({"external_data": ".."}, ValueError, "beside the model"),
        ({"external_data": ""}, ValueError, "beside the model"),
        ({"external_data": "Model.onnx"}, ValueError, "cannot both"),
        ({"external_data": "w" * 300}, OSError, "too long"),
        ({"external_data": None}, TypeError, "external_data"),
        ({"external_data": False, "max_shard_bytes": 9}, ValueError, "max_shard_bytes"),
        ({"max_shard_bytes": 0}, ValueError, "positive"),
        ({"size_threshold": -1}, ValueError, "negative"),
        ({"align": 48}, ValueError, "power of two"),
        ({"align": 0}, ValueError, "power of two"),
    ],
)
def test_wrong_options_write_nothing(path, options, error, match):
    with pytest.raises(error, match=match):
        fastonnx.save(ours(weighted()), path, **options)
    assert names_in(path.parent) == []


def test_wrong_targets_are_named(tmp_path):
    model = ours(weighted())
    with pytest.raises(FileNotFoundError, match=r"absent/model\.onnx"):
        fastonnx.save(model, tmp_path / "absent" / "model.onnx")
    with pytest.raises(IsADirectoryError):
        fastonnx.save(model, tmp_path)
    with pytest.raises(TypeError, match="'wb'"):
        fastonnx.save(model, io.StringIO())
    with pytest.raises(ValueError, match="URL"):
        fastonnx.save(model, "memory://bucket/model.onnx")
    with pytest.raises(TypeError, match="Model first"):
        fastonnx.save(tmp_path / "model.onnx", model)


def test_saving_imports_no_numpy(path):
    write(path, weighted())
    script = """
        import sys, fastonnx
        fastonnx.save(fastonnx.load(sys.argv[1]), sys.argv[1], external_data=True, align=64)
        print("numpy" in sys.modules)
    """
    assert run_python(script, path) == "False"


def test_minilm_gives_identical_outputs_in_every_layout(tmp_path, path):
    source = real_model("minilm")
    expected = outputs(source, **MINILM_FEEDS)
    for options, count in [
        ({"external_data": True}, 2),
        ({"max_shard_bytes": 20 << 20}, 6),
        ({"external_data": False}, 1),
        ({"align": 64}, 1),
    ]:
        assert len(fastonnx.save(fastonnx.load(source), path, **options)) == count
        assert len(names_in(tmp_path)) == count
        np.testing.assert_array_equal(outputs(path, **MINILM_FEEDS), expected)
        source = path
    assert all(t.numpy().ctypes.data % 64 == 0 for t in fastonnx.load(path).all_tensors() if t.size)


@pytest.mark.parametrize("external_data", [False, True])
def test_lazy_tensors_may_be_computed_into_one_array(path, external_data):
    scratch = np.empty(1000, np.float32)

    def lazy(value):
        return Tensor.lazy(lambda: np.add(value, 0, out=scratch), np.float32, [1000])

    model = with_weights(ours(model_of()), a=lazy(1), b=lazy(2))
    fastonnx.save(model, path, external_data=external_data)
    assert [set(t.numpy()) for t in fastonnx.load(path).all_tensors()] == [{1}, {2}]


def test_a_full_non_blocking_pipe_is_an_error_and_no_cut_model():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading, "rb"), open(writing, "wb", 0) as pipe, pytest.raises(BlockingIOError):
        fastonnx.save(ours(weighted(sizes=[1 << 20])), pipe)


def test_a_shard_size_moves_inline_weights_out(path):
    files = fastonnx.save(ours(weighted()), path, max_shard_bytes=7000)
    assert (len(files), list(places(path))) == (4, ["w0", "w1", "w2"])
    assert as_onnx_reads(path) == weighted()
    with raises_code("unsupported-feature"):
        fastonnx.save(ours(weighted()), io.BytesIO(), max_shard_bytes=7000)


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd"])
def test_a_descriptor_of_a_regular_file_is_written_to(tmp_path, folder):
    with open(tmp_path / "open", "w+b") as file:
        fastonnx.save(ours(weighted()), f"{folder}/{file.fileno()}")
        with raises_code("unsupported-feature"):
            fastonnx.save(ours(weighted()), f"{folder}/{file.fileno()}", external_data=True)
        assert file.read() == weighted().SerializeToString()


@pytest.mark.parametrize("name", ["m.json", "m.pt", "m.safetensors", "m.onnx.zip"])
def test_a_name_that_stands_for_other_content_gets_the_binary_format_and_a_warning(tmp_path, name):
    with pytest.warns(UserWarning, match=r"end it in \.onnx"):
        fastonnx.save(ours(weighted()), tmp_path / name)
    assert (tmp_path / name).read_bytes() == weighted().SerializeToString()


@pytest.mark.parametrize("name", ["m.ort", "m.ORT.gz"])
def test_a_name_that_onnxruntime_takes_for_its_own_format_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=r"end it in \.onnx"):
        fastonnx.save(ours(weighted()), tmp_path / name)
    assert names_in(tmp_path) == []


def test_an_inline_source_is_taken_neither_for_data_nor_for_weights(tmp_path, path):
    model = fastonnx.load(write(path, weighted()))
    with pytest.raises(FileExistsError):
        fastonnx.save(model, tmp_path / "other.onnx", external_data=path.name)
    with pytest.raises(FileExistsError):
        fastonnx.save_weights(model.graph.initializers, path, format="npz")
    assert as_onnx_reads(path) == weighted()


@pytest.mark.parametrize("supported", [True, False])
def test_the_drive_is_flushed_where_the_system_has_a_call_for_it(path, monkeypatch, supported):
    full, plain = Mock(side_effect=None if supported else OSError(errno.ENOTSUP, "")), Mock()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full)
    monkeypatch.setattr(os, "fsync", plain)
    fastonnx.save(ours(weighted()), path)
    assert [call.args[1] for call in full.call_args_list] == [51, 51]  # the file and its folder
    assert plain.call_count == (0 if supported else 2)
