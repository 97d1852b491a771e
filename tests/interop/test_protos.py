import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastonnx
from fastonnx import interop
from fastonnx.interop import protos
from fastonnx.io.writing import layout
from tests.support import models, wire
from tests.support.errors import raises_code

UNKNOWN_FIELD = b"\xf8\x07\x2a"


def with_unknown_fields():
    proto = models.all_fields()
    for message in (proto, proto.graph, proto.graph.node[0], proto.graph.initializer[0]):
        message.MergeFromString(UNKNOWN_FIELD)
    return proto


def test_every_field_survives_both_ways():
    proto = with_unknown_fields()
    model = interop.from_onnx(proto)
    assert fastonnx.to_bytes(model) == proto.SerializeToString()
    assert interop.to_onnx(model, load_external_data=False) == proto


def test_parts_of_a_model_cross_alone():
    proto = models.all_fields()
    graph = proto.graph
    parts = {
        fastonnx.Graph: graph,
        fastonnx.Function: proto.functions[0],
        fastonnx.Node: graph.node[0],
        fastonnx.Attribute: graph.node[0].attribute[0],
        fastonnx.Tensor: graph.initializer[0],
        fastonnx.SparseTensor: graph.sparse_initializer[0],
        fastonnx.ValueInfo: graph.input[0],
        fastonnx.SequenceType: graph.input[1].type,
        fastonnx.Type: onnx.TypeProto(),
    }
    for cls, part in parts.items():
        record = interop.from_onnx(part)
        assert type(record) is cls
        assert interop.to_onnx(record, load_external_data=False) == part


def test_external_data_comes_from_data_dir_and_goes_inline(tmp_path):
    array = np.arange(6, dtype=np.float32)
    (tmp_path / "w.bin").write_bytes(array.tobytes())
    proto = models.model_of(initializers=[models.external_tensor(array, "w", "w.bin")])
    inline = interop.to_onnx(interop.from_onnx(proto, data_dir=tmp_path))
    assert inline.graph.initializer[0] == numpy_helper.from_array(array, "w")
    with raises_code("external-missing", "data_dir"):
        interop.to_onnx(interop.from_onnx(proto))


@pytest.mark.parametrize("limit", [0, 100, 1000])
def test_records_over_protobufs_limit_cross_in_parts(monkeypatch, limit):
    proto = with_unknown_fields()
    whole = protos._record

    def record(message, kind, files):
        convert = protos._record_in_parts if message.ByteSize() > limit else whole
        return convert(message, kind, files)

    monkeypatch.setattr(protos, "_record", record)
    model = interop.from_onnx(proto)
    assert model.graph.inputs[0].shape == (3, "n", None)
    assert fastonnx.to_bytes(model) == proto.SerializeToString()
    monkeypatch.setattr(layout, "MAX_PROTOBUF_BYTES", limit)
    assert interop.to_onnx(model, load_external_data=False) == proto


@pytest.mark.parametrize("function", [interop.to_onnx, interop.to_ir, interop.infer_shapes])
def test_subgraphs_too_deep_for_protobuf_are_a_coded_error(function):
    assert function(fastonnx.load(wire.nested_graphs(30))).graph is not None
    with raises_code("unsupported-feature", "30 deep"):
        function(fastonnx.load(wire.nested_graphs(40)))


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="not ModelProto"):
        interop.to_onnx(models.chain(1))
    with pytest.raises(TypeError, match="takes a ModelProto"):
        interop.from_onnx(interop.from_onnx(models.chain(1)))
    with raises_code("missing-graph"):
        interop.from_onnx(onnx.ModelProto())


@pytest.mark.parametrize(
    ("function", "module", "extra"),
    [
        (interop.to_onnx, "onnx", "onnx"),
        (interop.infer_shapes, "onnx.shape_inference", "onnx"),
        (interop.to_ir, "onnx_ir", "ir"),
        (interop.inference_session, "onnxruntime", "onnxruntime"),
        (interop.to_networkx, "networkx", "networkx"),
    ],
)
def test_a_missing_package_names_its_extra(monkeypatch, function, module, extra):
    model = interop.from_onnx(models.chain(1))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"`{extra}` extra"):
        function(model)
