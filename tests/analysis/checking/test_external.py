import hashlib

import numpy as np
import pytest
from onnx import helper

import fastonnx
from tests.support import models
from tests.support.findings import codes_of, holding, only_finding, weight

DATA = bytes(range(32))
SHA1 = hashlib.sha1(DATA).hexdigest()


def external(name="w", location="data.bin", **keys):
    return models.external_tensor(np.zeros(4, np.float32), name, location, **keys)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data.bin").write_bytes(DATA)
    return tmp_path


def test_all_missing_and_short_files_are_reported_at_once_and_each_once(folder):
    tensors = [
        external("a", "gone.bin"),
        external("b", "./gone.bin"),
        external("c", offset=16, checksum=SHA1.upper()),
        external("d", offset=20),
        external("e", offset=100),
        external("f", "also/gone.bin"),
    ]
    report = fastonnx.check(models.write(folder / "model.onnx", holding(*tensors)))
    assert [(d.code, d.path) for d in report.diagnostics] == [
        ("external-missing", "graph.initializer[0]"),
        ("external-range", "graph.initializer[3]"),
        ("external-missing", "graph.initializer[5]"),
    ]
    assert "32 bytes where 116 are needed, which cuts off 2" in report.diagnostics[1].message


def test_a_right_checksum_passes_in_either_case(folder):
    tensors = external("a", checksum=SHA1), external("b", checksum=SHA1.upper(), length=16)
    assert codes_of(holding(*tensors), data_dir=folder) == []


def twice_located():
    tensor = external(location="other.bin")
    tensor.external_data.add(key="location", value="data.bin")
    return tensor


@pytest.mark.parametrize(
    ("tensor", "code"),
    [
        (external(checksum="0" * 40), "external-checksum"),
        (external(length=0), "payload-size"),
        (external(length=20), "payload-size"),
        (external(offset=" 4"), "external-range"),
        (external(offset="9" * 5000), "external-range"),
        (external(location="../data.bin"), "external-escape"),
        (external(location=""), "external-missing"),
        (external(location="data.bin/"), "external-entry"),
        (external(location="..\\data.bin"), "external-entry"),
        (twice_located(), "external-entry"),
        (weight(data_location=1), "external-missing"),
    ],
    ids=range(11),
)
def test_a_bad_entry_is_one_finding(folder, tensor, code):
    assert only_finding(holding(tensor), data_dir=folder).code == code


def test_a_data_file_that_is_a_git_lfs_pointer_is_named_as_one():
    files = {"data.bin": b"version https://git-lfs.github.com/spec/v1\nsize 16\n"}
    assert codes_of(holding(external()), data_dir=files) == ["external-lfs-pointer"]


def test_data_dir_says_where_the_files_are(folder):
    source = holding(external())
    assert codes_of(source) == ["external-missing"]
    assert codes_of(source, data_dir={"data.bin": DATA}) == []
    loaded = fastonnx.load(source.SerializeToString(), data_dir=folder)
    assert codes_of(loaded) == []
    assert codes_of(loaded, data_dir={}) == ["external-missing"]


def test_the_tensors_of_an_edited_model_keep_their_own_folders(folder):
    first = fastonnx.load(holding(external("a")).SerializeToString(), data_dir=folder)
    second = fastonnx.load(holding(external("b")).SerializeToString(), data_dir={"data.bin": b"1"})
    tensors = [*first.all_tensors(), *second.all_tensors()]
    finding = only_finding(first.replace(graph=first.graph.replace(initializers=tensors)))
    assert (finding.code, finding.path) == ("external-range", "graph.initializer[1]")


def test_external_sparse_indices_are_read_and_checked():
    indices = models.external_tensor(np.zeros(1, np.int64), "", "data.bin")
    source = holding()
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(weight(), indices, [4]))
    assert codes_of(source, data_dir={"data.bin": np.int64(3).tobytes()}) == []
    assert codes_of(source, data_dir={"data.bin": np.int64(4).tobytes()}) == ["bad-sparse-indices"]
    assert codes_of(source, data_dir={}) == ["external-missing"]
