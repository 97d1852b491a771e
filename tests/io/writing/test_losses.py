"""What onnxruntime keeps beside a model goes with a copy, or is named."""

import io
import os
import shutil
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import fastonnx
from tests.support.commands import run
from tests.support.models import external_tensor, float_value, model_of, write
from tests.support.saving import names_in, ours, outputs, weighted

X = np.ones((1, 64), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield tmp_path


@pytest.fixture
def packed(folder):
    rng = np.random.default_rng(0)
    weights = [numpy_helper.from_array(rng.random((64, 64), np.float32), name) for name in "uv"]
    nodes = [helper.make_node("MatMul", [a, b], [c]) for a, b, c in ("xuh", "hvy")]
    proto = model_of(nodes, [float_value("x", X.shape)], [float_value("y", X.shape)], weights)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "p.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    for key, value in [
        ("optimized_model_external_initializers_file_name", "p.data"),
        ("save_external_prepacked_constant_initializers", "1"),
    ]:
        options.add_session_config_entry(f"session.{key}", value)
    onnxruntime.InferenceSession(write(folder / "plain.onnx", proto), options)
    return folder / "p.onnx"


def blobs(path):
    """Return the kernel and the bytes of each blob."""
    found = []
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        keys = {entry.key: entry.value for entry in tensor.external_data}
        kernel, blob = keys["prepacked_0"].split("|")
        offset, length, _ = map(int, blob.split(";"))
        found.append((kernel, (path.parent / keys["location"]).read_bytes()[offset:][:length]))
    return found


@pytest.mark.parametrize(
    "options", [{}, {"max_shard_bytes": 20_000}, {"external_data": True, "size_threshold": 1 << 20}]
)
def test_blobs_go_with_their_tensors(packed, folder, options):
    path = folder / "copy.onnx"
    for _ in range(2):  # the second save goes through an interim model
        fastonnx.save(fastonnx.load(packed), path, **options)
    assert blobs(path) == blobs(packed) != []
    np.testing.assert_array_equal(outputs(path, x=X), outputs(packed, x=X))
    assert {file.unused_bytes for file in fastonnx.scan(path).external_files} == {0}


@pytest.mark.parametrize(
    "command",
    [
        "convert p.onnx out.onnx --inline",
        "convert p.onnx out.json",
        "convert p.onnx -",
        "weights split p.onnx s.onnx w.npz",
    ],
)
def test_a_command_that_drops_blobs_says_so(packed, command):
    assert run(*command.split()).err.count("pre-packed blobs") == 1


@pytest.mark.parametrize("target", ["out.onnx", io.BytesIO()])
def test_a_save_that_drops_blobs_warns(packed, target):
    with pytest.warns(UserWarning, match="pre-packed blobs .* and 1 more") as caught:
        fastonnx.save(fastonnx.load(packed), target, external_data=False)
    assert caught[0].filename == __file__


def test_a_file_that_ends_before_its_blobs_is_short(packed, folder):
    os.truncate("p.data", os.path.getsize("p.data") - 1)
    assert fastonnx.scan(packed).external_files[0].status == "short"
    assert [error.code for error in fastonnx.check(packed).errors] == ["external-range"]


@pytest.mark.parametrize("value", ["", "K", "K|x;1;0", "K|0;4;0|9", "K|8;9999;0"])
def test_a_blob_that_cannot_be_read_is_left_out_with_a_warning(folder, value):
    (folder / "d").write_bytes(bytes(16))
    proto = model_of(initializers=[external_tensor(np.zeros(1), "t", "d", prepacked_0=value)])
    with pytest.warns(UserWarning, match='blobs for "t"'):
        fastonnx.save(fastonnx.load(write(folder / "m.onnx", proto)), "out.onnx")
    assert b"prepacked" not in (folder / "out.onnx").read_bytes()


def compiled(folder, **attributes):
    (folder / "graph.bin").write_bytes(b"engine")
    attributes = {"embed_mode": 0, "ep_cache_context": "graph.bin"} | attributes
    node = helper.make_node("EPContext", ["x"], ["y"], domain="com.microsoft", **attributes)
    proto = model_of([node], [float_value("x")], [float_value("y")])
    proto.opset_import.add(domain="com.microsoft", version=1)
    return write(folder / "m.onnx", proto)


def engines(path):
    """Return the bytes of the files that a model's nodes name."""
    nodes = fastonnx.load(path).graph.nodes
    return [(path.parent / n.attributes["ep_cache_context"].value).read_bytes() for n in nodes]


@pytest.mark.parametrize(
    "command",
    [
        "convert m.onnx new/m.onnx",
        "extract m.onnx new/m.onnx --outputs y",
        "partition m.onnx new --max-weights 1MB",
    ],
)
def test_the_compiled_file_goes_with_the_model(folder, command):
    compiled(folder)
    assert "EPContext" not in run(*command.split()).err
    (path,) = folder.glob("new/*.onnx")
    assert engines(path) == [b"engine"]


def test_merged_models_each_bring_their_own_compiled_file(folder):
    for name in "ab":
        os.mkdir(name)
        compiled(folder / name)
        (folder / name / "graph.bin").write_text(name)
    run("merge", "a/m.onnx", "b/m.onnx", "both.onnx")
    assert engines(folder / "both.onnx") == [b"a", b"b"]


def test_a_compiled_file_is_replaced_and_removed_as_a_data_file_is(folder):
    path, old = folder / "new/m.onnx", folder / "new/old.onnx"
    os.mkdir("new")
    compiled(folder)
    for content in b"1", b"2", b"3", b"4":
        (folder / "graph.bin").write_bytes(content)
        files = fastonnx.save(fastonnx.load("m.onnx"), path)
        assert engines(path) == [content] == [files[1].read_bytes()]
        if content == b"2":
            shutil.copy(path, old)
    assert engines(old) == [b"2"]
    fastonnx.save(fastonnx.load(path).replace(doc_string="edited"), path, external_data=True)
    assert engines(path) == [b"4"]
    fastonnx.save(ours(weighted()), path)
    assert names_in("new") == ["m.onnx", "m.onnx.context.bin", "old.onnx"]


def test_a_model_does_not_choose_the_name_of_the_copy(folder):
    os.mkdir("new")
    (folder / "setup.py").write_bytes(b"text")
    fastonnx.save(fastonnx.load(compiled(folder, ep_cache_context="setup.py")), "new/m.onnx")
    assert names_in("new") == ["m.onnx", "m.onnx.context.bin"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("absent.bin", {}), ("../outside.bin", {}), ("graph.bin", {"data_dir": {}})],
)
def test_a_compiled_file_that_cannot_or_may_not_be_read_is_named(folder, name, options):
    os.makedirs("in")
    os.makedirs("out/new")
    (folder / "outside.bin").write_bytes(b"private")
    model = fastonnx.load(compiled(folder / "in", ep_cache_context=name), **options)
    with pytest.warns(UserWarning, match=name):
        fastonnx.save(model, "out/new/m.onnx")
    assert names_in("out/new") == ["m.onnx"]


def test_a_model_as_text_names_the_compiled_file_that_stays_behind(folder):
    os.mkdir("new")
    (folder / "new/graph.bin").write_bytes(b"earlier engine")
    assert '"graph.bin"' in run("convert", compiled(folder), "new/m.json").err
    assert run("convert", "m.onnx", "beside.json").err == ""


def test_an_embedded_context_is_no_file(folder):
    assert run("convert", compiled(folder, embed_mode=1), "new/m.onnx").err == ""


def test_a_compiled_file_is_not_replaced(folder):
    run("convert", compiled(folder), "graph.bin", status=2)
    assert (folder / "graph.bin").read_bytes() == b"engine"
