"""Taking a model's weights out, and putting them back."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastonnx
from fastonnx import Tensor, attach_weights, split_weights, to_bytes
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.graphs import parsed
from tests.support.models import all_fields, float_value, model_of, write
from tests.support.saving import MINILM_FEEDS, contents, ours, outputs, weighted

X = np.ones(1, np.float32)


def floats(*values):
    return np.array(values, np.float32)


def reloaded(model):
    return fastonnx.load(to_bytes(model))


def branching():
    """Return a model in which both branches of an If name their weight `w`."""

    def branch(value):
        nodes = [helper.make_node("Add", ["w", "bias"], ["sum"])]
        weight = numpy_helper.from_array(floats(value), "w")
        return helper.make_graph(nodes, "branch", [], [float_value("sum")], [weight])

    node = helper.make_node("If", ["c"], ["y"], then_branch=branch(1), else_branch=branch(2))
    condition = helper.make_tensor_value_info("c", TensorProto.BOOL, [])
    bias = numpy_helper.from_array(floats(10), "bias")
    return model_of([node], [condition], [float_value("y")], [bias])


def test_the_structure_is_a_valid_model_that_takes_its_weights_as_inputs():
    proto = weighted()
    structure, weights = split_weights(ours(proto))
    assert list(weights) == ["w0", "w1", "w2", "w3"]
    assert not structure.graph.initializers
    onnx.checker.check_model(to_bytes(structure), full_check=True)
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    np.testing.assert_array_equal(
        outputs(to_bytes(structure), x=X, **arrays), outputs(proto.SerializeToString(), x=X)
    )


@pytest.mark.parametrize(("ir_version", "listed"), [(10, 0), (10, 2), (3, 4)])
def test_attaching_what_was_split_restores_the_bytes(ir_version, listed):
    proto = weighted()
    proto.ir_version = ir_version
    proto.graph.input.extend(float_value(w.name, w.dims) for w in proto.graph.initializer[:listed])
    if not listed:
        proto.graph.initializer[1].doc_string = "kept"
        proto.graph.initializer[1].metadata_props.add(key="also", value="kept")
    structure, weights = split_weights(ours(proto))
    arrays = {name: weights[name].numpy() for name in reversed(weights)}
    for given in (weights, arrays):
        assert to_bytes(attach_weights(reloaded(structure), given)) == proto.SerializeToString()


def test_weights_of_subgraphs_get_distinct_names_and_find_their_way_back():
    proto = branching()
    structure, weights = split_weights(ours(proto))
    assert {name: t.numpy().item() for name, t in weights.items()} == {"bias": 10, "w": 2, "w#2": 1}
    assert split_weights(structure)[1] == {}
    model = reloaded(structure)
    for name in ("w#2", "bias", "w"):
        model = reloaded(attach_weights(model, {name: weights[name].numpy()}))
    assert to_bytes(model) == proto.SerializeToString()


def test_one_branch_can_be_patched():
    data = to_bytes(attach_weights(ours(branching()), {"w#2": floats(5)}))
    assert [outputs(data, c=np.array(c))[0].item() for c in (True, False)] == [15, 12]


def test_a_structure_saves_in_any_layout(tmp_path):
    (tmp_path / "weights.bin").write_bytes(bytes(16))
    model = fastonnx.load(write(tmp_path / "all.onnx", all_fields()))
    structure, weights = split_weights(model)
    assert {"raw", "external", "STRING", "g1_w", "step_w"} <= set(weights)
    assert list(structure.graph.initializers) == ["segment"]
    fastonnx.save(structure, tmp_path / "structure.onnx", external_data=True, size_threshold=0)
    again = attach_weights(fastonnx.load(tmp_path / "structure.onnx"), weights)
    assert set(weights.values()) <= set(again.all_tensors())
    assert again.graph.inputs == model.graph.inputs


def test_neither_call_reads_a_weight():
    lazy = Tensor.lazy(pytest.fail, np.float32, [300])
    structure, weights = split_weights(attach_weights(ours(weighted()), {"w0": lazy}))
    assert attach_weights(structure, weights).graph.initializers["w0"].nbytes == 1200


@pytest.mark.parametrize("ir_version", [3, 10])
def test_weights_may_be_missing_from_the_structure_altogether(ir_version):
    proto = weighted()
    proto.ir_version = ir_version
    arrays = {w.name: numpy_helper.to_array(w) for w in proto.graph.initializer}
    proto.graph.ClearField("initializer")
    model = attach_weights(ours(proto), arrays)
    onnx.checker.check_model(to_bytes(model))
    assert [value.name for value in model.graph.required_inputs] == ["x"]
    assert contents(model) == contents(ours(weighted()))


def test_patching_one_weight_leaves_the_rest():
    expected = weighted()
    expected.graph.initializer[3].raw_data = floats(8, 9).tobytes()
    patched = attach_weights(ours(weighted()), {"w3": Tensor(floats(8, 9), "other name")})
    assert to_bytes(patched) == expected.SerializeToString()


def test_a_dense_weight_takes_the_place_of_a_sparse_one():
    model = attach_weights(ours(all_fields()), {"sparse": np.ones((2, 3), np.float32)})
    assert "sparse" in model.graph.initializers
    assert not model.graph.sparse_initializers


def test_all_mismatches_are_reported_at_once():
    proto = weighted()
    proto.graph.initializer[2].name = proto.graph.node[0].input[3] = "layer.weight"
    wrong = {"w0": np.zeros(300), "w3": floats(1), "layer.weights": X, "y": X, "x": X, "\x1b": X}
    with raises_code("weight-mismatch", "5 of 6") as caught:
        attach_weights(split_weights(ours(proto))[0], wrong)
    assert [line.strip() for line in caught.value.diagnostic.message.splitlines()[1:]] == [
        '"w0" is DOUBLE[300], but the model has FLOAT[300]',
        '"w3" is FLOAT[1], but the model has FLOAT[2]',
        '"layer.weights" is not a weight or an input of the model; did you mean "layer.weight"?',
        '"y" is not a weight or an input of the model',
        r'"\x1b" is not a weight or an input of the model',
    ]


def test_a_symbolic_axis_takes_any_size_but_the_rank_must_match():
    model = ours(model_of(inputs=[float_value("w", ["n", 2])]))
    assert attach_weights(model, {"w": np.zeros((7, 2), np.float32)}).graph.inputs == ()
    with raises_code("weight-mismatch"):
        attach_weights(model, {"w": np.zeros(2, np.float32)})


def test_without_strict_unknown_names_are_skipped_and_declarations_follow():
    proto = weighted()
    proto.graph.input.append(float_value("w3", [2]))
    model = attach_weights(ours(proto), {"w3": np.zeros(5, np.int8), "y": X}, strict=False)
    assert list(model.graph.initializers) == ["w0", "w1", "w2", "w3"]
    assert (model.graph.inputs[1].dtype.name, model.graph.inputs[1].shape) == ("INT8", (5,))


def test_a_missing_weight_may_share_its_name_with_a_value_of_a_branch():
    model = parsed("""g (bool c, float[1] x) => (float[1] y) {
        z = If (c) <
            then_branch = a () => (float[1] w) { w = Neg(x) },
            else_branch = b () => (float[1] v) { v = Abs(x) }
        >
        y = Add(z, w)
    }""")
    assert list(attach_weights(model, {"w": X}).graph.initializers) == ["w"]


def test_what_is_no_mapping_of_tensors_is_named():
    with pytest.raises(TypeError, match="mapping"):
        attach_weights(ours(weighted()), [X])
    with pytest.raises(TypeError, match='"w0"'):
        attach_weights(ours(weighted()), {"w0": np.zeros(1, "datetime64[s]")})


@pytest.mark.parametrize("format", ["safetensors", "npz", "records"])
def test_minilm_gives_identical_outputs_after_a_trip_through_a_weights_file(tmp_path, format):
    structure, weights = split_weights(fastonnx.load(real_model("minilm")))
    if format == "records":
        others = {name: t for name, t in weights.items() if t.dtype != fastonnx.DataType.FLOAT}
        structure = attach_weights(structure, others)
        weights = {name: t for name, t in weights.items() if name not in others}
    fastonnx.save(structure, tmp_path / "structure.onnx")
    fastonnx.save_weights(weights, tmp_path / f"weights.{format}")
    assert (tmp_path / "structure.onnx").stat().st_size < 200_000
    model = attach_weights(
        fastonnx.load(tmp_path / "structure.onnx"),
        fastonnx.load_weights(tmp_path / f"weights.{format}"),
    )
    np.testing.assert_array_equal(
        outputs(to_bytes(model), **MINILM_FEEDS), outputs(real_model("minilm"), **MINILM_FEEDS)
    )


def test_an_output_that_is_a_weight_follows_its_new_type():
    builder = fastonnx.GraphBuilder()
    builder.output(builder.initializer([1.0], name="w"), shape=[1])
    model = fastonnx.attach_weights(builder.model(), {"w": np.ones(3)}, strict=False)
    assert model.graph.outputs[0].type == fastonnx.TensorType("float64", [3])
