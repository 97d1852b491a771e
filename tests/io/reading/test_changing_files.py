"""Files that change under a lazy reader."""

import errno
import itertools
import os
from unittest.mock import Mock

import numpy as np
import pytest
from onnx import helper, numpy_helper

import fastonnx
from fastonnx.io.reading import loading
from tests.support import models
from tests.support.errors import raises_code
from tests.support.oracle import assert_same
from tests.support.programs import run_python
from tests.support.saving import contents, hollow, ours, weighted
from tests.support.wire import varint

WEIGHT = np.arange(50_000, dtype=np.float32)
PROTO = models.model_of(
    [helper.make_node("Elu", ["w"], ["y"], alpha=0.5)],
    initializers=[numpy_helper.from_array(WEIGHT, "w")],
)


@pytest.fixture(params=["guarded", "unguarded"])
def path(request, tmp_path):
    path = models.write(tmp_path / "model.onnx", PROTO)
    os.utime(path, (0, 0))  # so that any rewrite shows, however coarse the clock
    with path.open("rb" if request.param == "guarded" else "r+b"):  # a writer rules a lease out
        yield path


def replace(path):
    path.with_name("new").write_bytes(bytes(path.stat().st_size))
    path.with_name("new").replace(path)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def truncate(path):
    os.truncate(path, 0)


@pytest.mark.parametrize("change", [replace, os.unlink, lambda p: p.rename(p.with_name("moved"))])
def test_a_file_that_is_replaced_or_unlinked_stays_readable(path, change):
    model = fastonnx.load(path)
    change(path)
    assert_same(model, PROTO)


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_file_that_is_rewritten_in_place_raises(path, change):
    untouched, model = fastonnx.load(path), fastonnx.load(path)
    tensor, node = model.graph.initializers["w"], model.graph.nodes[0]
    change(path)
    for read in (lambda: untouched.graph.nodes, tensor.numpy, tensor.tobytes):
        with raises_code("source-changed", "mmap=False"):
            read()
    assert (node.attributes.get_float("alpha"), tensor.shape) == (0.5, (50_000,))


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_mmap_false_is_out_of_reach_of_changes(path, change):
    model = fastonnx.load(path, mmap=False)
    view = model.graph.initializers["w"].numpy()
    change(path)
    assert_same(model, PROTO)
    np.testing.assert_array_equal(view, WEIGHT)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "data.bin").write_bytes(WEIGHT.tobytes())
    os.utime(tmp_path / "data.bin", (0, 0))
    proto = models.model_of(initializers=[models.external_tensor(WEIGHT, "w", "data.bin")])
    return models.write(tmp_path / "model.onnx", proto), tmp_path / "data.bin"


@pytest.mark.parametrize("change", [replace, overwrite, truncate])
@pytest.mark.parametrize("mmap", [None, True, False])
def test_a_data_file_that_changes_before_its_first_use_raises(external, change, mmap):
    model = fastonnx.load(external[0], mmap=mmap)
    change(external[1])
    with raises_code("source-changed", "data.bin"):
        model.graph.initializers["w"].numpy()


@pytest.mark.parametrize(("change", "mmap"), [(replace, None), (replace, True), (truncate, False)])
def test_a_data_file_in_use_outlasts_what_cannot_reach_it(external, change, mmap):
    tensor = fastonnx.load(external[0], mmap=mmap).graph.initializers["w"]
    tensor.numpy()
    change(external[1])
    np.testing.assert_array_equal(tensor.numpy(), WEIGHT)


def test_a_data_file_in_use_that_is_cut_raises(external):
    tensor = fastonnx.load(external[0]).graph.initializers["w"]
    tensor.numpy()
    truncate(external[1])
    with raises_code("source-changed"):
        tensor.numpy()


def save_version(path, seed, **options):
    model = ours(weighted(seed)).replace(doc_string=str(seed))
    fastonnx.save(model, path, external_data=True, **options)


def overtaken(monkeypatch, path, seeds, **options):
    """Let a save come between the reading of a model file and the first look at its data."""
    real = loading.data_files

    def data_files(data_dir, *args, **keywords):
        if data_dir is None and (seed := next(seeds, None)):
            save_version(path, seed, **options)
        return real(data_dir, *args, **keywords)

    save_version(path, 0, **options)
    monkeypatch.setattr(loading, "data_files", data_files)


@pytest.mark.parametrize("options", [{}, {"max_shard_bytes": 5000}])
@pytest.mark.parametrize("mmap", [None, True, False])
def test_a_load_that_a_save_overtakes_gives_the_new_model(tmp_path, monkeypatch, options, mmap):
    overtaken(monkeypatch, tmp_path / "m.onnx", iter([1]), **options)
    model = fastonnx.load(tmp_path / "m.onnx", mmap=mmap)
    assert (model.doc_string, contents(model)) == ("1", contents(ours(weighted(1))))


def test_a_reader_that_saves_keep_overtaking_says_so(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    overtaken(monkeypatch, path, itertools.count(1))
    with raises_code("source-changed"):
        fastonnx.load(path)
    with path.open("rb") as file, raises_code("source-changed"):
        fastonnx.load(file)
    assert [error.code for error in fastonnx.check(path).errors] == ["source-changed"]
    assert [found.code for found in fastonnx.scan(path).diagnostics] == ["source-changed"]


@pytest.mark.parametrize("options", [{}, {"max_shard_bytes": 5000}])
def test_a_stream_takes_no_data_of_a_later_save(tmp_path, options):
    save_version(tmp_path / "m.onnx", 0)
    values = [event.value for event in fastonnx.stream(tmp_path / "m.onnx")]
    save_version(tmp_path / "m.onnx", 1, **options)
    with raises_code("source-changed"):
        next(value for value in values if isinstance(value, fastonnx.Tensor)).numpy()


def test_a_data_file_may_arrive_late_but_not_with_another_model(tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    save_version(path, 0)
    data.rename(tmp_path / "away")
    patient, overtaken = fastonnx.load(path), fastonnx.load(path)
    (tmp_path / "away").rename(data)
    assert contents(patient) == contents(ours(weighted(0)))
    save_version(path, 1)
    with raises_code("source-changed"):
        contents(overtaken)


def test_a_file_whose_status_cannot_be_had_is_not_taken_for_deleted(tmp_path):
    script = """
        import os, sys, fastonnx
        tensor = fastonnx.load(sys.argv[1]).graph.initializers["w"]
        os.closerange(3, 100)
        os.truncate(sys.argv[1], 0)
        try:
            tensor.tobytes()
        except fastonnx.OnnxError as error:
            print(error.code)
    """
    assert run_python(script, models.write(tmp_path / "model.onnx", PROTO)) == "read-failed"


@pytest.mark.parametrize(
    ("number", "code"), [(errno.ESTALE, "source-changed"), (errno.EIO, "read-failed")]
)
def test_a_data_file_on_a_failing_mount_is_not_called_missing(external, monkeypatch, number, code):
    tensor = fastonnx.load(external[0]).graph.initializers["w"]
    with monkeypatch.context() as patch, raises_code(code, "data.bin"):
        patch.setattr(os, "fstat", Mock(side_effect=OSError(number, os.strerror(number))))
        tensor.numpy()


@pytest.mark.unsanitized
def test_files_beyond_the_address_space_are_scanned_checked_and_read(tmp_path):
    path = hollow(tmp_path, 1024, 1 << 20)
    inline = models.write(tmp_path / "inline.onnx", PROTO)
    with inline.open("ab") as file:  # a further graph record, whose one tensor is a gibibyte
        head = b"\x08" + varint(1 << 30) + b"\x10\x02\x42\x01b\x4a" + varint(1 << 30)
        for tag in b"\x2a", b"\x3a":
            head = tag + varint(len(head) + (1 << 30)) + head
        file.write(head)
        file.truncate(file.tell() + (1 << 30))
    script = """
        import resource, sys, fastonnx
        resource.setrlimit(resource.RLIMIT_AS, (1 << 29,) * 2)
        for path in sys.argv[1:]:
            first = next(fastonnx.load(path).all_tensors())
            size = fastonnx.scan(path).tensor_bytes >> 30
            print(size, fastonnx.check(path).ok, len(first.tobytes()))
    """
    assert run_python(script, path, inline) == f"1 True {1 << 20}\n1 True {WEIGHT.nbytes}"
