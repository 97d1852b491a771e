import gzip
import io
import json
import pickle
import random
from collections import Counter
from math import prod
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx import DataType, ExternalFile, Limits
from tests.support import corpus, huge, models, odd
from tests.support.errors import raises_code
from tests.support.events import values
from tests.support.wire import LFS_POINTER, field, model_with_graph, nested_graphs

GIB = 1 << 30


def _all(message, kind):
    """Yield every message of a kind below a proto."""
    for spec, value in message.ListFields():
        if spec.message_type and spec.message_type.name not in ("ValueInfoProto", "TypeProto"):
            for child in value if spec.is_repeated else [value]:
                if isinstance(child, kind):
                    yield child
                yield from _all(child, kind)


def _assert_agrees_with_onnx(data):
    summary, proto = fastonnx.scan(data), onnx.load_from_string(data)
    nodes, tensors = list(_all(proto, onnx.NodeProto)), list(_all(proto, TensorProto))
    assert summary.op_counts == Counter(f"{n.domain}::" * bool(n.domain) + n.op_type for n in nodes)
    assert (summary.node_count, summary.total_node_count) == (len(proto.graph.node), len(nodes))
    assert (summary.function_count, summary.file_size) == (len(proto.functions), len(data))
    assert summary.opsets == {entry.domain: entry.version for entry in proto.opset_import}
    described = Counter((t.name, t.data_type, tuple(t.dims)) for t in tensors)
    assert Counter(entry[:3] for entry in summary.tensors) == described
    indices = [s.indices for s in _all(proto, onnx.SparseTensorProto) if s.HasField("indices")]
    sizes = sum(prod(t.dims) for t in tensors) - sum(prod(t.dims) for t in indices)
    assert summary.parameter_count == sizes
    model = fastonnx.load(data)
    assert summary.tensor_bytes == sum(tensor.nbytes for tensor in model.all_tensors())
    assert summary.outputs == model.graph.outputs
    assert [i for i in summary.inputs if i.name] == [
        i for i in model.graph.required_inputs if i.name
    ]
    stored = {(t.name, t.tobytes()) for t in model.all_tensors() if t.dtype.bitwidth}
    for entry in summary.tensors:
        assert not entry.raw or (entry.name, data[entry.offset : sum(entry[4:6])]) in stored
    assert fastonnx.scan(io.BytesIO(data)) == summary
    return summary


@pytest.mark.parametrize("name", ["minilm-quantized", "piper"])
def test_a_real_model_is_counted_as_onnx_counts_it(name):
    path = corpus.real_model(name)
    assert _assert_agrees_with_onnx(path.read_bytes()) == fastonnx.scan(path)


def test_random_models_in_odd_encodings_are_counted_as_onnx_counts_them():
    for seed in range(150):
        rng = random.Random(seed)
        _assert_agrees_with_onnx(odd.oddly_encoded(odd.random_model(rng), rng))


def test_damaged_models_give_a_summary_or_the_error_of_load():
    rng, full = random.Random(1), models.all_fields().SerializeToString()
    for data in (odd.mutated(full, rng) for _ in range(1000)):
        try:
            model = fastonnx.load(data)
        except fastonnx.OnnxError as error:
            with raises_code(error.code):
                fastonnx.scan(data)
        else:
            facts = json.loads(json.dumps(fastonnx.scan(data).to_dict()))
            assert facts["tensor_count"] == len(list(model.all_tensors()))


def test_the_dictionary_has_every_fact():
    weights = [numpy_helper.from_array(np.zeros((3, 4), "f"), "w")]
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.int64(1)))
    branch = helper.make_graph([constant], "branch", [], [])
    proto = models.model_of(
        [helper.make_node("If", [], [], then_branch=branch), helper.make_node("If", [], [])],
        [models.float_value("x", ["batch", 3, None]), models.float_value("w", [3, 4])],
        [onnx.ValueInfoProto(name="y")],
        weights,
        producer_name="maker",
    )
    proto.graph.node[1].domain = "ai.onnx"
    proto.metadata_props.add(key="licence", value="MIT")
    x = {"type": "FLOAT[batch, 3, ?]", "dtype": "FLOAT", "shape": ["batch", 3, None]}
    w = {"type": "FLOAT[3, 4]", "dtype": "FLOAT", "shape": [3, 4]}
    assert fastonnx.scan(proto.SerializeToString()).to_dict() == {
        "ir_version": 10,
        "opsets": {"": models.OPSET},
        "producer_name": "maker",
        "producer_version": "",
        "domain": "",
        "model_version": 0,
        "doc_string": "",
        "metadata": {"licence": "MIT"},
        "graph_name": "main",
        "file_size": proto.ByteSize(),
        "inputs": [{"name": "x", **x, "flat_size": 3}],
        "optional_inputs": [{"name": "w", **w, "flat_size": 12}],
        "outputs": [{"name": "y", "type": None, "dtype": None, "shape": None, "flat_size": None}],
        "node_count": 2,
        "total_node_count": 3,
        "subgraph_count": 1,
        "function_count": 0,
        "op_counts": {"If": 2, "Constant": 1},
        "initializer_count": 1,
        "initializer_bytes": 48,
        "tensor_count": 2,
        "tensor_bytes": 56,
        "parameter_count": 13,
        "logical_parameter_count": None,
        "dtypes": {
            "FLOAT": {"tensor_count": 1, "parameter_count": 12, "nbytes": 48},
            "INT64": {"tensor_count": 1, "parameter_count": 1, "nbytes": 8},
        },
        "external_files": [],
        "diagnostics": [],
    }


def test_typed_data_is_placed_and_said_not_to_be_raw():
    weights = [models.typed_tensor(np.int64([1, 300])), models.typed_tensor(np.array(["a", "bc"]))]
    data = models.model_of(initializers=weights).SerializeToString()
    numbers, texts = fastonnx.scan(data).tensors
    assert data[numbers.offset :][: numbers.length] == b"\x01\xac\x02"
    assert (numbers.nbytes, numbers.raw) == (16, False)
    assert texts == ("t", DataType.STRING, (2,), None, None, 3, 3, False)


def test_a_summary_pickles_and_holds_no_file(tmp_path):
    path = models.write(tmp_path / "held.onnx", models.all_fields())
    summary = fastonnx.scan(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    assert pickle.loads(pickle.dumps(summary)) == summary


def test_a_download_cut_after_the_graph_is_named():
    proto = models.chain(1)
    data = proto.SerializeToString()
    (found,) = fastonnx.scan(data[: -proto.opset_import[0].ByteSize() - 2]).diagnostics
    assert found.code == "missing-opset"
    assert "cut short" in found.hint
    assert fastonnx.scan(field(1, 2) + field(7, b"")).diagnostics == ()  # IR 2 had no opsets


def test_any_depth_that_the_limits_allow_is_counted():
    summary = fastonnx.scan(nested_graphs(50_000), limits=Limits(max_depth=50_000))
    assert (summary.node_count, summary.subgraph_count) == (1, 50_000)


def test_declared_sizes_add_up_without_overflow():
    tensor = field(5, field(1, 1 << 58) + field(2, TensorProto.COMPLEX128))
    assert fastonnx.scan(model_with_graph(tensor * 100)).tensor_bytes == 100 << 62


def test_each_data_file_is_reported(tmp_path):
    def weight(location, **keys):
        return models.external_tensor(np.zeros(10, "f"), "w", location, **keys)

    weights = [
        weight("ok.bin", offset=100),
        weight("./ok.bin", offset=100),
        weight("ok.bin", offset=120),
        weight("short.bin", offset=10),
        weight("gone.bin"),
        weight("../outside.bin"),
        weight("lfs.bin"),
        weight("number.bin", offset="many"),
    ]
    path = models.write(tmp_path / "in" / "model.onnx", models.model_of(initializers=weights))
    contents = {"ok": bytes(200), "short": bytes(30), "lfs": LFS_POINTER, "number": bytes(40)}
    for name, data in (contents | {"../outside": bytes(40)}).items():
        (path.parent / f"{name}.bin").write_bytes(data)
    summary = fastonnx.scan(path)
    assert summary.external_files == (
        ExternalFile("ok.bin", "ok", tensor_count=3, needed_bytes=160, size=200, unused_bytes=140),
        ExternalFile(
            "short.bin", "short", tensor_count=1, needed_bytes=50, size=30, unused_bytes=10
        ),
        ExternalFile("gone.bin", "missing", tensor_count=1, needed_bytes=40),
        ExternalFile("../outside.bin", "unusable", tensor_count=1, needed_bytes=40),
        ExternalFile("lfs.bin", "unusable", tensor_count=1, needed_bytes=40),
        ExternalFile(
            "number.bin", "unusable", tensor_count=1, needed_bytes=0, size=40, unused_bytes=40
        ),
    )
    codes = ["range", "missing", "escape", "lfs-pointer", "range"]
    assert [found.code for found in summary.diagnostics] == [f"external-{c}" for c in codes]
    assert summary.tensors[2][3:] == ("ok.bin", 120, 40, 40, True)
    assert fastonnx.scan(path.read_bytes(), data_dir=path.parent) == summary
    assert fastonnx.scan(path.read_bytes()).external_files[0].status == "unchecked"


@pytest.mark.unsanitized
def test_a_pipe_gives_the_same_facts_in_bounded_memory(tmp_path):
    path, found = huge.inline_model(tmp_path / "model.onnx", 4, 1 << 24), []
    with huge.piped(path) as pipe:
        assert huge.peak_growth(lambda: found.append(fastonnx.scan(pipe))) < 8 << 20
    assert found == [fastonnx.scan(path)]


def test_only_a_compressed_files_structure_counts_against_the_limit(tmp_path):
    data = huge.inline_model(tmp_path / "model.onnx", 2, 1 << 20).read_bytes()
    path, limits = tmp_path / "model.onnx.gz", Limits(max_dense_bytes=1 << 20)
    path.write_bytes(gzip.compress(data, 1))
    assert fastonnx.scan(path, limits=limits) == fastonnx.scan(data)
    path.write_bytes(gzip.compress(data + field(6, bytes(2 << 20)), 1))
    with raises_code("size-limit"):
        fastonnx.scan(path, limits=limits)


@pytest.mark.unsanitized
def test_a_model_of_100_gb_is_scanned_in_little_memory(tmp_path):
    path, found = huge.external_model(tmp_path / "model.onnx", 1000, 25_000_000), []
    assert huge.peak_growth(lambda: found.append(fastonnx.scan(path))) < 64 << 20
    assert found[0].tensor_bytes == 100 * 10**9
    assert {(file.status, file.unused_bytes) for file in found[0].external_files} == {("ok", 0)}


def test_tensors_beyond_4_gib_are_placed_and_read(tmp_path):
    array = np.arange(1000, dtype="f")
    inline = numpy_helper.from_array(array, "inline")
    external = models.external_tensor(array, "external", "far.bin", offset=5 * GIB)
    parts = huge.nested([5], huge.zeros("before", GIB + 1))
    parts += [field(5, tensor.SerializeToString()) for tensor in (inline, external)]
    path = huge.write_sparse(tmp_path / "model.onnx", parts)
    with (tmp_path / "far.bin").open("wb") as file:
        file.seek(5 * GIB)
        file.write(array)
    for entry in fastonnx.scan(path).tensors[1:]:
        assert entry.offset > 4 * GIB
        found = np.fromfile(tmp_path / (entry.file or path), "f", 1000, offset=entry.offset)
        assert found.tobytes() == array.tobytes()
    loaded = fastonnx.load(path).graph.initializers
    # Skipped bytes of a mapping are never touched, so this reads no 4 GiB of zeros.
    mapped = np.memmap(path, mode="r")
    events = fastonnx.stream(mapped, data_dir=tmp_path, tensors=lambda name, *_: name != "before")
    for tensor in [loaded["inline"], loaded["external"], *values(events, "initializer")[1:]]:
        assert tensor.tobytes() == array.tobytes()
