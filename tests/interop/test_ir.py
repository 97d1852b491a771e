import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, numpy_helper

import fastonnx
from fastonnx import interop
from fastonnx.interop.text_formats import to_text
from tests.support import models
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.weighted import assert_runs_like, weights_everywhere


def holding(*tensors):
    return fastonnx.Model(fastonnx.Graph(initializers=tensors), ir_version=14, opsets={"": 21})


def ir_holding(tensor):
    values = [ir.Value(name=tensor.name, const_value=tensor)]
    return ir.Model(ir.Graph([], [], nodes=[], initializers=values), ir_version=10)


def unreadable():
    raise AssertionError("a weight was read")


def test_the_result_is_what_onnx_ir_makes_of_the_proto():
    proto = weights_everywhere()
    expected = ir.to_proto(ir.from_proto(proto))
    converted = interop.to_ir(interop.from_onnx(proto))
    assert ir.to_proto(converted) == expected
    assert interop.to_onnx(interop.from_ir(converted)) == expected
    assert interop.to_onnx(interop.from_ir(ir.from_proto(proto))) == expected
    assert_runs_like(interop.inference_session(interop.from_ir(converted)), proto)


def test_minilm_shares_its_mapped_weights_both_ways():
    model = fastonnx.load(real_model("minilm"))
    converted = interop.to_ir(model)
    back = interop.from_ir(converted)
    assert len(back.graph.nodes) == len(model.graph.nodes)
    for name, tensor in model.graph.initializers.items():
        view = converted.graph.initializers[name].const_value.numpy()
        assert np.shares_memory(view, tensor.numpy())
        assert np.shares_memory(back.graph.initializers[name].numpy(), tensor.numpy())


def test_no_weight_is_read_on_the_way():
    model = holding(fastonnx.Tensor.lazy(unreadable, "float32", [1 << 31], "huge"))
    assert interop.from_ir(interop.to_ir(model)).graph.initializers["huge"].shape == (1 << 31,)
    lazy = ir.LazyTensor(unreadable, ir.DataType.FLOAT, ir.Shape([1 << 31]), name="huge")
    assert interop.from_ir(ir_holding(lazy)).graph.initializers["huge"].nbytes == 1 << 33


@pytest.mark.parametrize("code", [c for c in models.DATA_TYPES if c != TensorProto.STRING])
def test_every_data_type_keeps_its_bits(code):
    array = models.random_array(code, (3, 2001))
    raw = numpy_helper.from_array(array).raw_data
    converted = interop.to_ir(holding(fastonnx.Tensor(array, "t")))
    assert converted.graph.initializers["t"].const_value.tobytes() == raw
    model = interop.from_ir(ir_holding(ir.Tensor(array, name="t")))
    assert model.graph.initializers["t"].tobytes() == raw


def test_edits_in_onnx_ir_come_back_and_its_model_is_left_alone():
    converted = interop.to_ir(holding(fastonnx.Tensor(np.ones(999), "old", doc_string="doc")))
    value = converted.graph.initializers["old"]
    tensor = value.const_value
    value.name = "new"
    tensor.metadata_props["unit"] = "m"
    back = interop.from_ir(converted).graph.initializers["new"]
    assert (back.doc_string, back.metadata, back.numpy().sum()) == ("doc", {"unit": "m"}, 999)
    assert value.const_value is tensor


def test_external_data_crosses_both_ways_and_survives_a_save_over_it(tmp_path):
    proto, path = weights_everywhere(), tmp_path / "model.onnx"
    ir.save(ir.from_proto(proto), path, external_data="model.onnx.data", size_threshold_bytes=0)
    assert_runs_like(
        interop.inference_session(interop.from_ir(interop.to_ir(fastonnx.load(path)))), proto
    )
    model = interop.from_ir(ir.load(path))
    fastonnx.save(holding(fastonnx.Tensor(np.zeros(9999), "w")), path, external_data=True)
    assert_runs_like(interop.inference_session(model), proto)


def test_what_onnx_ir_would_drop_is_refused():
    model = interop.from_onnx(models.all_fields())
    with raises_code("unsupported-feature", "sparse tensors"):
        interop.to_ir(model)
    with raises_code("unsupported-feature", "training information"):
        interop.to_ir(holding().replace(training_info=model.training_info))


def test_segments_are_refused_since_only_the_last_would_stay():
    with raises_code("unsupported-feature", "segmented tensors"):
        interop.to_ir(holding(*fastonnx.Tensor(np.ones(8), "w").segments(32)))


def test_a_refusal_names_the_place_of_a_nested_record_and_the_remedy():
    sparse = fastonnx.SparseTensor(np.ones(1, np.float32), np.zeros(1, np.int64), [2])
    branch = fastonnx.Graph(nodes=[fastonnx.Node("Constant", [], ["s"], {"sparse_value": sparse})])
    graph = fastonnx.Graph(nodes=[fastonnx.Node("If", ["c"], ["y"], {"then_branch": branch})])
    with raises_code("unsupported-feature", "to_dense") as caught:
        interop.to_ir(fastonnx.load(fastonnx.to_bytes(holding().replace(graph=graph))))
    path = "graph.node[0].attribute[0].g.node[0].attribute[0].sparse_tensor"
    assert caught.value.diagnostic.path == path


def test_a_data_type_that_onnx_ir_lacks_is_refused():
    unknown = interop.from_onnx(TensorProto(name="w", data_type=99, dims=[1], raw_data=b"1"))
    with raises_code("unsupported-feature", "99"):
        interop.to_ir(holding(unknown))


def test_what_onnx_ir_refuses_is_a_coded_error_with_the_cause():
    def model_of(**fields):
        return holding().replace(graph=fastonnx.Graph(**fields))

    scores = fastonnx.MapType("int64", fastonnx.TensorType("float32"))
    with raises_code("unsupported-feature", "map types"):
        interop.to_ir(model_of(inputs=[fastonnx.ValueInfo("x", fastonnx.SequenceType(scores))]))
    with raises_code("unsupported-feature", "can't decode byte 0xfe"):
        interop.to_ir(model_of(nodes=[fastonnx.Node("X", [], ["y"], {"a": ["\udcfe"]})]))


@pytest.mark.parametrize("place", ["model", "node", "weight"])
def test_unknown_fields_are_refused_until_they_are_dropped(place):
    proto = interop.to_onnx(holding(fastonnx.Tensor(np.ones(1000, "f"), "w")))
    node = proto.graph.node.add(op_type="Neg", input=["w"], output=["y"])
    places = {"model": proto, "node": node, "weight": proto.graph.initializer[0]}
    places[place].MergeFromString(b"\xf8\x07\x01")  # field 127
    model = interop.from_onnx(proto)
    with raises_code("unsupported-feature", "does not know"):
        interop.to_ir(model)
    with raises_code("unsupported-feature", "does not know"):
        to_text(model, "json")
    proto.DiscardUnknownFields()
    assert len(interop.to_ir(interop.from_onnx(proto)).graph) == 1
