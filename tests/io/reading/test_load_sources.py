import bz2
import gc
import gzip
import io
import lzma
import mmap
import os
import resource
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import fastonnx
from tests.support import models
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.oracle import assert_same
from tests.support.programs import run_python
from tests.support.wire import DELIMITED, field, tag, varint

WEIGHT = np.arange(5000, dtype=np.float32)
PROTO = models.model_of(initializers=[numpy_helper.from_array(WEIGHT, "w")])
DATA = PROTO.SerializeToString()


@pytest.fixture
def path(tmp_path):
    return models.write(tmp_path / "model.onnx", PROTO)


def _is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("elements", [200, 50_000])
def test_payloads_are_found_after_long_and_short_stretches_of_structure(tmp_path, elements):
    stretches = [0, 0, 400, 600, 0, 3000, 300_000, 0, 0, 200_000, 70_000, 0]
    arrays = [np.full(elements, i, np.float32) for i in range(len(stretches))]
    tensors = [
        numpy_helper.from_array(array, f"{i}{'w' * stretches[i]}") for i, array in enumerate(arrays)
    ]
    proto = models.model_of(initializers=tensors)
    path = models.write(tmp_path / "model.onnx", proto)
    assert_same(fastonnx.load(path), proto)
    os.truncate(path, path.stat().st_size // 2)
    with raises_code("truncated"):
        fastonnx.load(path)


@pytest.mark.parametrize("name", ["größe 名前.onnx", "a\nb", "\udcff.onnx", "-", "a:b[*].onnx"])
def test_a_path_may_hold_any_characters(tmp_path, name):
    path = models.write(tmp_path / name, PROTO)
    assert_same(fastonnx.load(path), PROTO)
    assert_same(fastonnx.load(str(path)), PROTO)


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, lambda d: np.frombuffer(d, "u1")])
def test_a_buffer_is_viewed_rather_than_copied(wrap):
    buffer = wrap(DATA)
    array = fastonnx.load(buffer).graph.initializers["w"].numpy()
    assert np.shares_memory(array, np.frombuffer(buffer, "u1"))
    np.testing.assert_array_equal(array, WEIGHT)


def test_the_callers_own_mapping_is_a_buffer(path):
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    array = fastonnx.load(mapping).graph.initializers["w"].numpy()
    assert np.shares_memory(array, np.frombuffer(mapping, "u1"))


def test_a_bytearray_cannot_shrink_under_a_model():
    buffer = bytearray(DATA)
    model = fastonnx.load(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    model.close()
    buffer.clear()


def test_mmap_false_copies_a_buffer():
    buffer = bytearray(DATA)
    model = fastonnx.load(buffer, mmap=False)
    buffer.clear()
    assert_same(model, PROTO)


def test_an_open_file_is_mapped_and_may_then_be_closed(path):
    with path.open("rb") as file:
        model = fastonnx.load(file)
    model.graph.initializers["w"].numpy()
    assert _is_mapped(path)
    assert_same(model, PROTO)


def test_a_file_object_is_read_from_where_it_stands(path):
    path.write_bytes(b"header" + DATA)
    for file in (path.open("rb"), io.BytesIO(b"header" + DATA)):
        with file:
            file.read(6)
            assert_same(fastonnx.load(file), PROTO)


def test_a_file_object_may_give_one_byte_at_a_time():
    class Drip(io.BytesIO):
        def read(self, size):
            return super().read(1)

    proto = models.all_fields()
    assert_same(fastonnx.load(Drip(proto.SerializeToString())), proto)


def test_wrappers_with_a_fileno_of_another_file_are_read_through(tmp_path, path):
    (tmp_path / "m.gz").write_bytes(gzip.compress(DATA))
    with gzip.open(tmp_path / "m.gz") as file:
        assert_same(fastonnx.load(file), PROTO)
    with tarfile.open(tmp_path / "m.tar", "w") as archive:
        archive.add(path, "model.onnx")
    with tarfile.open(tmp_path / "m.tar") as archive:
        assert_same(fastonnx.load(archive.extractfile("model.onnx")), PROTO)


def test_a_named_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[DATA])
    writer.start()
    assert_same(fastonnx.load(tmp_path / "pipe"), PROTO)
    writer.join()


COMPRESSORS = [(".gz", gzip), (".GZ", gzip), (".bz2", bz2), (".xz", lzma)]


@pytest.mark.parametrize(("suffix", "module"), COMPRESSORS)
def test_compressed_files(tmp_path, suffix, module):
    path, packed = tmp_path / f"model.onnx{suffix}", module.compress(DATA)
    path.write_bytes(packed)
    assert_same(fastonnx.load(path), PROTO)
    with raises_code("size-limit", "max_dense_bytes"):
        fastonnx.load(path, limits=fastonnx.Limits(max_dense_bytes=len(DATA) - 1))
    for content, code in [
        (packed[:-20], "truncated"),
        (packed[:100] + bytes(50) + packed[150:], "bad-compression"),
        (DATA, "bad-compression"),
        (b"<!DOCTYPE html><html>Sign in</html>", "not-onnx"),
        (module.compress(b""), "empty-file"),
        (b"", "empty-file"),
    ]:
        path.write_bytes(content)
        with raises_code(code):
            fastonnx.load(path)


def test_wrong_sources_raise_pythons_own_errors(tmp_path, path):
    with pytest.raises(FileNotFoundError):
        fastonnx.load(tmp_path / "absent.onnx")
    with pytest.raises(IsADirectoryError):
        fastonnx.load(tmp_path)
    with path.open() as text, pytest.raises(TypeError, match="'rb'"):
        fastonnx.load(text)
    with pytest.raises(TypeError, match="not int"):
        fastonnx.load(3)


def test_the_mapping_lasts_exactly_as_long_as_something_needs_it(path):
    gc.disable()
    try:
        with fastonnx.load(path) as model:
            derived = model.replace(doc_string="derived")
            view = model.graph.initializers["w"].numpy()
        with pytest.raises(ValueError, match="closed"):
            _ = model.graph
        np.testing.assert_array_equal(derived.graph.initializers["w"].numpy(), WEIGHT)
        del derived
        np.testing.assert_array_equal(view, WEIGHT)
        del view
        assert not _is_mapped(path)
    finally:
        gc.enable()


@pytest.mark.parametrize("size", [3 << 30, 33 << 30])
def test_one_record_may_pass_2_gib(tmp_path, size):
    head = field(1, size) + field(2, 2) + field(8, "big") + tag(9, DELIMITED) + varint(size)
    after = field(5, PROTO.graph.initializer[0].SerializeToString())
    head = tag(5, DELIMITED) + varint(len(head) + size) + head
    with (tmp_path / "big.onnx").open("wb") as file:
        file.write(tag(7, DELIMITED) + varint(len(head) + size + len(after)) + head)
        file.seek(size - 1, os.SEEK_CUR)
        file.write(b"\x2a" + after)
    tensors = fastonnx.load(tmp_path / "big.onnx").graph.initializers
    assert tensors["big"].numpy()[[0, -1]].tolist() == [0, 42]
    assert tensors["big"].nbytes == size
    np.testing.assert_array_equal(tensors["w"].numpy(), WEIGHT)


def test_reading_the_structure_imports_no_heavy_package(path):
    code = """
        import sys, fastonnx
        model = fastonnx.load(sys.argv[1])
        tensor = model.graph.initializers["w"]
        repr(model), tensor.nbytes, tensor.tobytes()
        heavy = {"numpy", "ml_dtypes", "onnx", "google", "rich"}
        print(heavy & set(sys.modules), tensor.numpy()[1], heavy & set(sys.modules))
    """
    assert run_python(code, path) == "set() 1.0 {'numpy'}"


@pytest.mark.unsanitized
def test_viewing_every_weight_of_kokoro_adds_under_10_mb():
    code = """
        import sys, numpy, fastonnx
        from tests.support.memory import anonymous_bytes
        before = anonymous_bytes()
        arrays = [t.numpy() for t in fastonnx.load(sys.argv[1]).graph.initializers.values()]
        print(sum(array.nbytes for array in arrays), anonymous_bytes() - before)
    """
    viewed, added = map(int, run_python(code, real_model("kokoro")).split())
    assert viewed > 320e6
    assert added < 10e6


@pytest.mark.parametrize("layer", [[1 << 16], [200, 1 << 16, 300, 1 << 17, 1 << 17], range(1, 99)])
def test_reading_ahead_in_a_cold_file_changes_nothing_and_spares_the_weights(tmp_path, layer):
    sizes = [size * 2000 if size < 100 else size for size in [*layer] * 100][:100]
    arrays = (np.full(size, i, "f") for i, size in enumerate(sizes))
    proto = models.model_of(
        initializers=[numpy_helper.from_array(a, f"layer.{i}") for i, a in enumerate(arrays)]
    )
    path = models.write(tmp_path / "cold.onnx", proto)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
    model = fastonnx.load(path)
    fetched = (resource.getrusage(resource.RUSAGE_THREAD).ru_inblock - before) * 512
    assert fetched < path.stat().st_size / 10
    assert_same(model, proto)
