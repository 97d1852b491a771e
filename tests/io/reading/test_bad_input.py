import gzip
import io
import json
import pickle
import tarfile
import zipfile
from math import prod

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from google.protobuf.message import DecodeError

import fastonnx
from fastonnx import Limits
from tests.support import models
from tests.support.errors import raises_code
from tests.support.wire import (
    DELIMITED,
    GROUP_END,
    GROUP_START,
    LFS_POINTER,
    field,
    group,
    model_with_graph,
    model_with_tensor,
    nested_graphs,
    tag,
    varint,
)

MODEL = models.chain(3)


def _zip():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return out.getvalue()


def _tar():
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return out.getvalue()


def _npy():
    np.save(out := io.BytesIO(), np.zeros(3))
    return out.getvalue()


GRAPH_DEF = field(1, field(1, "input") + field(2, "Placeholder")) + field(4, field(1, 27))
FOREIGN = {
    "html": (b"<!DOCTYPE html>\n<html><body>404</body></html>", "HTML"),
    "html-bom-crlf": (b"\xef\xbb\xbf\r\n<HTML>Sign in</HTML>", "HTML"),
    "xml": (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "XML"),
    "json": (json.dumps({"error": "Repository not found"}).encode(), "JSON"),
    "plain": (b"Entry not found", "text"),
    "model-as-text": (str(MODEL).encode(), "fastonnx convert"),
    "model-as-json": (b'{\n  "ir_version": "10"}', "fastonnx convert"),
    "utf-16": ("text".encode("utf-16"), "UTF-16"),
    "zip": (_zip(), "zip"),
    "tar": (_tar(), "tar archive"),
    "npy": (_npy(), "numpy"),
    "pickle-2": (pickle.dumps({"weight": [1.0]}, 2), "pickle"),
    "pickle-5": (pickle.dumps({"weight": [1.0]}, 5), "pickle"),
    "safetensors": (safetensors.numpy.save({"w": np.zeros(3)}), "safetensors"),
    "gguf": (b"GGUF\x03\0\0\0" + bytes(16), "GGUF"),
    "graph-def": (GRAPH_DEF, "TensorFlow graph"),
    "saved-model": (field(1, 1) + field(2, field(2, GRAPH_DEF)), "TensorFlow SavedModel"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(30), "TensorFlow Lite"),
    "keras": (b"\x89HDF\r\n\x1a\n" + bytes(30), "HDF5"),
    "unnamed-gzip": (gzip.compress(MODEL.SerializeToString()), r"suffix \.gz"),
    "zeros": (bytes(4096), "zeros"),
    "noise": (b"\xa2\x7f\xff\xff\x03" + bytes(range(256)), "does not begin like"),
}


@pytest.mark.parametrize(("data", "named"), FOREIGN.values(), ids=FOREIGN)
def test_a_file_of_another_kind_is_named(tmp_path, data, named):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (tmp_path / "model.onnx", data, io.BytesIO(data)):
        with raises_code("not-onnx", named) as caught:
            fastonnx.load(source)
        assert caught.value.diagnostic.hint


def test_a_real_ort_format_model_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(MODEL.SerializeToString(), options, ["CPUExecutionProvider"])
    with raises_code("not-onnx", "ORT format"):
        fastonnx.load(tmp_path / "model.ort")


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "empty-file"),
        (LFS_POINTER, "lfs-pointer"),
        (LFS_POINTER.replace(b"\n", b"\r\n"), "lfs-pointer"),
        (field(1, 10) + field(2, "pytorch"), "missing-graph"),
        (onnx.numpy_helper.from_array(np.zeros(2)).SerializeToString(), "missing-graph"),
    ],
)
def test_no_empty_model_is_ever_returned(tmp_path, data, code):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (tmp_path / "model.onnx", data, io.BytesIO(data)):
        with raises_code(code):
            fastonnx.load(source)


def test_a_model_is_not_taken_for_a_tensor():
    with raises_code("missing-dtype", "read it with load"):
        fastonnx.load_tensor(MODEL.SerializeToString())


@pytest.mark.parametrize("mmap", [True, False])
def test_a_cut_download_says_where_it_ends_and_what_is_missing(tmp_path, mmap):
    weights = [onnx.numpy_helper.from_array(np.zeros(5000, "f"), f"w{i}") for i in range(3)]
    proto = models.model_of(initializers=weights, opset_imports=[])
    path = tmp_path / "model.onnx"
    path.write_bytes(proto.SerializeToString()[:30_000])
    with raises_code("truncated") as caught:
        fastonnx.load(path, mmap=mmap)
    assert str(caught.value) == (
        f"{path}: the file ends early; it needs at least {proto.ByteSize() - 30_000:,} more bytes "
        '(in "w1") [truncated]\n'
        "  at graph.initializer[1].raw_data, byte 30,000\n"
        "  hint: the download was probably cut short; fetch the file again"
    )


def test_a_cut_model_is_never_taken_for_a_file_of_another_kind():
    for version in range(1, 15):
        data = models.model_of(ir_version=version, producer_name="pytorch").SerializeToString()
        for size in range(1, 19):
            with pytest.raises(fastonnx.ParseError) as caught:
                fastonnx.load(data[:size])
            assert caught.value.code in ("truncated", "missing-graph")


BAD_TENSOR_BYTES = {
    "eleven-byte-varint": (b"\x10" + b"\x80" * 10 + b"\x01", "bad-varint"),
    "eleven-bytes-in-dims": (field(1, b"\x80" * 10 + b"\x01"), "bad-varint"),
    "run-ends-inside-varint": (field(7, b"\x01\x80") + field(7, b"\x01"), "bad-varint"),
    "long-run-ends-inside-varint": (field(7, b"\x01" * 5000 + b"\x80"), "bad-varint"),
    "six-byte-length": (tag(8, DELIMITED) + varint(0, 6), "bad-varint"),
    "run-ends-inside-float": (field(4, bytes(5)), "bad-length"),
    "long-run-ends-inside-double": (field(10, bytes(5004)), "bad-length"),
    "longer-than-its-record": (tag(8, DELIMITED) + b"\x05ab", "bad-length"),
    "field-zero": (b"\x00\x00", "bad-tag"),
    "six-byte-tag": (varint(2 << 3, 6) + b"\x01", "bad-tag"),
    "field-number-too-large": (varint(1 << 32) + b"\x01", "bad-tag"),
    "wire-type-6": (tag(2, 6), "bad-wire-type"),
    "wire-type-7": (tag(2, 7), "bad-wire-type"),
    "stray-group-end": (tag(2, GROUP_END), "bad-wire-type"),
    "open-group": (tag(2, GROUP_START), "bad-wire-type"),
}


@pytest.mark.parametrize(("damage", "code"), BAD_TENSOR_BYTES.values(), ids=BAD_TENSOR_BYTES)
def test_damage_that_protobuf_refuses_is_refused_with_its_place(damage, code):
    before = field(5, field(9, bytes(9000)))  # so that offsets must count a payload
    data = model_with_graph(before + field(5, field(8, "victim") + damage))
    with pytest.raises(DecodeError):
        onnx.load_from_string(data)
    with raises_code(code, "victim") as caught:
        fastonnx.load(data)
    assert caught.value.diagnostic.path.startswith("graph.initializer[1]")
    assert caught.value.diagnostic.offset == data.index(b"victim") + 6


def test_a_path_counts_on_through_a_graph_in_two_records():
    damaged = field(1, field(5, b"") + field(5, field(5, field(4, b"x"))))
    with raises_code("bad-length") as caught:
        fastonnx.load(field(7, field(1, b"") * 2) + field(7, damaged))
    assert caught.value.diagnostic.path == "graph.node[2].attribute[1].t.float_data"


def test_a_name_in_an_error_cannot_drive_the_terminal():
    with raises_code("bad-tag") as caught:
        fastonnx.load(model_with_tensor(field(8, b"\x1b[2J\n\xff{x}") + b"\0"))
    assert r'(in "\x1b[2J\n\udcff{x}")' in str(caught.value)


def test_an_error_survives_pickling():
    with raises_code("truncated") as caught:
        fastonnx.load(MODEL.SerializeToString()[:30])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.diagnostic) == (fastonnx.ParseError, caught.value.diagnostic)


def _shaped_input(rank):
    return model_with_graph(field(11, field(2, field(1, field(2, field(1, b"") * rank)))))


NODES = model_with_graph(field(1, field(4, "Relu")) * 5) + field(25, field(7, b"") * 2)
AT_THE_LIMIT = {
    "depth": (nested_graphs(7), "max_depth", 7, "depth-limit"),
    "nodes": (NODES, "max_nodes", 7, "node-limit"),
    "plain-nodes": (models.chain(50).SerializeToString(), "max_nodes", 50, "node-limit"),
    "records": (NODES, "max_records", 10, "record-limit"),
    "dims": (model_with_tensor(field(1, 1) * 3), "max_rank", 3, "rank-limit"),
    "packed-dims": (model_with_tensor(field(1, bytes(3))), "max_rank", 3, "rank-limit"),
    "shape": (_shaped_input(3), "max_rank", 3, "rank-limit"),
    "size": (NODES, "max_file_bytes", len(NODES), "size-limit"),
}


@pytest.mark.parametrize(("data", "name", "value", "code"), AT_THE_LIMIT.values(), ids=AT_THE_LIMIT)
def test_a_limit_admits_its_value_and_nothing_above(tmp_path, data, name, value, code):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (lambda: tmp_path / "model.onnx", lambda: data, lambda: io.BytesIO(data)):
        fastonnx.load(source(), limits=Limits(**{name: value}))
        with raises_code(code, name):
            fastonnx.load(source(), limits=Limits(**{name: value - 1}))


def test_merged_records_cannot_slip_past_the_rank_limit():
    model = fastonnx.load(model_with_graph(field(1, field(5, field(5, field(1, bytes(40))) * 2))))
    with raises_code("rank-limit"):
        _ = next(model.all_tensors()).shape


def test_a_merged_shape_cannot_slip_past_the_rank_limit():
    half = field(2, field(1, field(1, 2)) * 40)
    data = model_with_graph(field(11, field(2, field(1, half * 2))))
    with raises_code("rank-limit"):
        _ = fastonnx.load(data).graph.inputs[0].shape
    with raises_code("rank-limit"):
        fastonnx.scan(data)
    assert fastonnx.scan(data, limits=Limits(max_rank=80)).inputs[0].shape == (2,) * 80


def test_a_raised_depth_limit_overflows_no_stack():
    model = fastonnx.load(nested_graphs(50_000), limits=Limits(max_depth=50_000))
    assert sum(1 for _ in model.all_nodes()) == 50_000
    with raises_code("depth-limit"):
        pickle.dumps(model)
    del model


def test_groups_nest_as_deep_as_protobuf_allows():
    def nested(depth):
        return tag(99, GROUP_START) * depth + tag(99, GROUP_END) * depth + field(7, group(3))

    onnx.load_from_string(nested(100))
    fastonnx.load(nested(100))
    with raises_code("depth-limit"):
        fastonnx.load(nested(101))


@pytest.mark.parametrize("bad", [{"max_depth": -1}, {"max_nodes": 1.5}, {"max_rank": None}])
def test_a_limit_is_a_count(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        Limits(**bad)


@pytest.mark.parametrize("shape", [(), (4,), (300, 2)])
@pytest.mark.parametrize("name", ["", "input"])
def test_a_lone_tensor_is_not_called_a_damaged_model(shape, name):
    data = fastonnx.to_bytes(fastonnx.Tensor.from_bytes(bytes(prod(shape)), 2, shape, name))
    for read in (fastonnx.load, lambda source: list(fastonnx.stream(source))):
        with pytest.raises(fastonnx.OnnxError, match="this is a lone tensor"):
            read(data)
    with raises_code("truncated"):
        fastonnx.load_tensor(data[:-1])


def test_a_model_is_not_called_a_damaged_tensor():
    with pytest.raises(fastonnx.OnnxError, match="this is a model"):
        fastonnx.load_tensor(models.all_fields().SerializeToString())


@pytest.mark.parametrize("name", ["m.onnx.data", "M.ONNX_data_1", "m.onnx-00001-of-00002.data"])
def test_a_data_file_given_as_the_model_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(100))
    with raises_code("not-onnx", "holds the weights"):
        fastonnx.load(tmp_path / name)
    (tmp_path / name).write_bytes(models.chain(2).SerializeToString())
    assert len(fastonnx.load(tmp_path / name).graph.nodes) == 2


def test_a_message_of_onnx_is_refused_with_the_way_to_convert_it():
    with pytest.raises(TypeError, match="from_onnx"):
        fastonnx.check(models.chain(2))
