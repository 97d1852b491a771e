import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fastonnx
from fastonnx import interop
from tests.support import models
from tests.support.corpus import real_model
from tests.support.weighted import weights_everywhere


@pytest.mark.parametrize("data_prop", [False, True])
def test_minilm_gets_what_onnx_infers_with_the_weights(data_prop):
    path = real_model("minilm-quantized")
    expected = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=data_prop)
    assert (
        interop.to_onnx(interop.infer_shapes(fastonnx.load(path), data_prop=data_prop)) == expected
    )


def test_subgraphs_get_shapes_and_tensors_stay_the_same_records():
    proto = weights_everywhere()
    model = interop.from_onnx(proto)
    inferred = interop.infer_shapes(model, strict_mode=True)
    assert interop.to_onnx(inferred) == onnx.shape_inference.infer_shapes(proto)
    assert list(inferred.all_tensors()) == list(model.all_tensors())


def test_a_model_of_any_size_is_inferred_unread():
    builder = fastonnx.GraphBuilder()
    weight = fastonnx.Tensor.lazy(pytest.fail, "float32", [1 << 16, 1 << 18])
    builder.output(builder.op("MatMul", [builder.input("x", shape=["n", 1 << 16]), weight]))
    assert interop.infer_shapes(builder.model()).graph.outputs[0].shape == ("n", 1 << 18)


def test_sizes_are_read_even_when_long_and_external(tmp_path):
    sizes = np.arange(1, 201)
    outputs = [f"part{i}" for i in sizes]
    proto = models.model_of(
        [helper.make_node("Split", ["x", "sizes"], outputs)],
        [models.float_value("x", [int(sizes.sum())])],
        initializers=[models.external_tensor(sizes, "sizes", "data")],
    )
    model = interop.infer_shapes(interop.from_onnx(proto, data_dir={"data": sizes.tobytes()}))
    assert [value.shape for value in model.graph.value_info] == [(size,) for size in sizes]
    assert model.graph.initializers["sizes"].external is not None


def test_data_propagation_passes_over_a_withheld_table():
    table = numpy_helper.from_array(np.arange(200_000), "table")
    index = helper.make_tensor_value_info("index", onnx.TensorProto.INT64, [2])
    node = helper.make_node("Gather", ["table", "index"], ["picked"])
    model = interop.from_onnx(models.model_of([node], [index], initializers=[table]))
    assert interop.infer_shapes(model, data_prop=True).graph.value_info[0].shape == (2,)


def test_strict_mode_reports_a_conflict():
    builder = fastonnx.GraphBuilder()
    builder.output(builder.op("MatMul", [builder.input("x", shape=[2, 3]), np.ones((400, 5))]))
    with pytest.raises(onnx.shape_inference.InferenceError, match="MatMul"):
        interop.infer_shapes(builder.model(), strict_mode=True)


def test_data_propagation_gets_long_integer_vectors():
    builder = fastonnx.GraphBuilder()
    builder.output(builder.op("Add", [np.arange(200_000), 1]))
    inferred = interop.infer_shapes(builder.model(), data_prop=True, strict_mode=True)
    assert inferred.graph.outputs[0].shape == (200_000,)
