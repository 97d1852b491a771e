import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastonnx
from fastonnx import AttributeType, DataType, GraphBuilder, Tensor, TensorType, interop
from tests.support.errors import raises_code

X = np.array([[1, -2, 3], [-4, 5, 0.5]], np.float32)
both_reals = pytest.mark.parametrize("real", ["float32", "float64"])


def run(builder, **inputs):
    """Check the builder's model with onnx, and return its outputs in onnxruntime."""
    data = fastonnx.to_bytes(builder.model())
    onnx.checker.check_model(data, full_check=True)
    fastonnx.check(data).raise_for_errors()
    feed = {name: np.asarray(value) for name, value in inputs.items()}
    return onnxruntime.InferenceSession(data).run(None, feed)


def with_x(**options):
    builder = GraphBuilder(**options)
    return builder, builder.input("x", shape=["batch", 3])


def stored(builder):
    return [tensor.dtype for tensor in builder.model().all_tensors()]


@both_reals
def test_a_network_with_symbolic_shapes_computes_in_the_real_type(real):
    builder, x = with_x(real=real)
    weights = np.linspace(-1, 1, 6).reshape(3, 2)
    hidden = builder.op("Add", [builder.op("MatMul", [x, weights]), 0.1])
    builder.output(builder.op("Tanh", [hidden]), shape=["batch", 2], name="y")
    (y,) = run(builder, x=X.astype(real))
    assert y.dtype == real
    assert_allclose(y, np.tanh(X @ weights + 0.1), rtol=10 * np.finfo(real).eps)
    (output,) = builder.model().graph.outputs
    assert (output.name, output.shape) == ("y", ("batch", 2))


@both_reals
@pytest.mark.parametrize("flag", [True, False])
def test_nested_branches_capture_outer_values(real, flag):
    builder, x = with_x(real=real)
    condition = builder.input("flag", bool, [])
    then, otherwise = builder.subgraph(), builder.subgraph()
    doubled = then.op("Mul", [x, 2])
    inner = {"then_branch": then.subgraph(), "else_branch": then.subgraph()}
    for branch in inner.values():
        branch.output(branch.op("Add", [doubled, x]))
    then.output(then.op("If", [condition], inner))
    otherwise.output(x)
    chosen = builder.op("If", [condition], {"then_branch": then, "else_branch": otherwise})
    builder.output(builder.op("Sub", [chosen, 1]), shape=["batch", 3])
    assert_array_equal(run(builder, x=X.astype(real), flag=flag)[0], X * (3 if flag else 1) - 1)


def test_scan_carries_state_and_stacks_outputs():
    builder, x = with_x()
    gain, body = builder.input("gain", shape=[]), builder.subgraph()
    total = body.op("Add", [body.input("total", shape=[3]), body.input("row", shape=[3])])
    body.output(total)
    body.output(body.op("Mul", [total, gain]))
    attributes = {"body": body, "num_scan_inputs": 1}
    last, steps = builder.op_multi_out("Scan", [np.zeros(3), x], attributes, num_outputs=2)
    builder.output(last, shape=[3])
    builder.output(steps, shape=["batch", 3])
    last, steps = run(builder, x=X, gain=np.float32(2))
    assert_array_equal(last, X.sum(0))
    assert_array_equal(steps, 2 * X.cumsum(0))


def test_loop_takes_plain_numbers_for_its_count_and_condition():
    builder, x = with_x()
    body = builder.subgraph()
    step = body.input("step", "int64", [])
    body.output(body.input("going", bool, []))
    body.output(body.op("Mul", [body.input("power", shape=["batch", 3]), x]))
    body.output(body.op("Add", [step, 10]), shape=[])
    outputs = builder.op_multi_out("Loop", [2, True, x], {"body": body}, outputs=["cube", "steps"])
    builder.output(outputs[0], shape=["batch", 3])
    builder.output(outputs[1], shape=[2])
    cube, steps = run(builder, x=X)
    assert_array_equal(cube, X**3)
    assert steps.tolist() == [10, 11]


def test_functions_have_attributes_call_each_other_and_take_any_type():
    builder, x = with_x()
    scale = builder.function("Scale", domain="local")
    factor = scale.op("Constant", [], {"value_float": scale.attribute("factor", 10.0)})
    value = scale.input("x")
    scale.output(
        scale.op("Add", [scale.op("Mul", [value, scale.op("CastLike", [factor, value])]), 1])
    )
    twice = builder.function("Twice", domain="other")
    first = {"factor": twice.attribute("first", type=AttributeType.FLOAT)}
    once = twice.op("Scale", [twice.input("x")], first, domain="local")
    twice.output(twice.op("Scale", [once], domain="local"))
    builder.output(builder.op("Twice", [x], {"first": 3}, domain="other"), "float32", ["batch", 3])
    builder.output(
        builder.op("Scale", [builder.input("n", "int32", [])], domain="local"), "int32", []
    )
    real, integer = run(builder, x=X, n=np.int32(4))
    assert_array_equal(real, (3 * X + 1) * 10 + 1)
    assert integer == 41


@both_reals
def test_a_sparse_matrix_stays_sparse(real):
    builder, x = with_x(real=real)
    matrix = scipy.sparse.csc_array([[0, 2], [3, 0], [0, 4]])
    builder.output(builder.op("MatMul", [x, matrix]), shape=["batch", 2])
    builder.output(builder.constant(matrix * 0.5), shape=[3, 2])
    product, half = run(builder, x=X.astype(real))
    assert_array_equal(product, X @ matrix)
    assert_array_equal(half, matrix.toarray() * 0.5)
    assert [tensor.size for tensor in builder.model().all_tensors()] == [3] * 4


@pytest.mark.parametrize(
    ("op_type", "inputs", "dtypes"),
    [
        ("Mul", ["real", 2], ["DOUBLE"]),
        ("Mul", [2.0, "byte"], ["UINT8"]),
        ("Add", ["half", np.ones(2)], ["FLOAT16"]),
        ("MatMul", ["real", np.eye(2, dtype=int)], ["DOUBLE"]),
        ("Add", [Tensor(np.int8(1)), 2], ["INT8", "INT8"]),
        ("Add", ["real", Tensor(np.float32(1))], ["FLOAT"]),
        ("Reshape", ["real", []], ["INT64"]),
        ("Resize", ["real", None, [1, 2]], ["FLOAT"]),
        ("Gather", ["real", np.int32(0)], ["INT32"]),
        ("Sqrt", [2], ["DOUBLE"]),
        ("Range", [0, 5, 1], ["INT64"] * 3),
        ("Where", [True, 1, 0.5], ["BOOL", "DOUBLE", "DOUBLE"]),
        ("Concat", ["byte", [1], [2]], ["UINT8"] * 2),
        ("Equal", [np.array(["a"]), np.array("b")], ["STRING"] * 2),
        ("Unknown", [np.float32(1), np.float16(1), 1], ["DOUBLE", "FLOAT16", "INT64"]),
    ],
)
def test_data_takes_the_type_that_the_operator_needs(op_type, inputs, dtypes):
    builder = GraphBuilder(real="float64")
    for name, dtype in {"real": None, "byte": "uint8", "half": "float16"}.items():
        builder.input(name, dtype)
    builder.op(op_type, inputs)
    assert [dtype.name for dtype in stored(builder)] == dtypes


@pytest.mark.parametrize(
    ("dtype", "data"),
    [("int64", 0.5), ("uint8", 256), ("uint8", -1), ("int32", np.nan), ("float16", 1e6), (bool, 2)],
)
def test_data_that_would_change_is_refused(dtype, data):
    builder = GraphBuilder()
    with pytest.raises(ValueError, match="does not fit"):
        builder.op("Equal", [builder.input("x", dtype), data])


@pytest.mark.parametrize("data", [1j, np.array(["a"]), [1, "a"], {"a": 1}, [None]])
def test_data_of_another_kind_is_refused(data):
    builder, x = with_x()
    with pytest.raises(TypeError):
        builder.op("Add", [x, data])


def test_types_follow_through_comparisons_shapes_and_casts():
    builder, x = with_x()
    builder.output(builder.op("Or", [builder.op("Less", [x, 0]), False]), shape=["batch", 3])
    builder.output(builder.op("Add", [builder.op("Shape", [x]), 1]), shape=[2])
    cast = builder.op("Cast", [x], {"to": DataType.INT32})
    builder.output(builder.op("Mul", [cast, 2]), shape=["batch", 3])
    for output in builder.op_multi_out("TopK", [x, [1]], num_outputs=2):
        builder.output(output, shape=["batch", 1])
    builder.output(builder.op("ConstantOfShape", [[2]], {"value": [0.5]}), shape=[2])
    dtypes = [output.dtype.name for output in run(builder, x=X)]
    assert dtypes == ["bool", "int64", "int32", "float32", "int64", "float32"]
    assert "CastLike" not in {node.op_type for node in builder.model().all_nodes()}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "dtype"),
    [
        ("Constant", [], {"value_ints": [1, 2]}, "int64"),
        ("ConstantOfShape", [[2]], {}, "float32"),
        ("RandomUniform", [], {"shape": [2], "dtype": DataType.DOUBLE}, "float64"),
        ("RandomNormalLike", [X[0, :2]], {}, "float32"),
        ("QuantizeLinear", [X[0, :2], 0.5], {}, "uint8"),
        ("QuantizeLinear", [X[0, :2], 0.5, Tensor(np.int8(0))], {}, "int8"),
    ],
)
def test_types_follow_from_attributes_and_their_defaults(op_type, inputs, attributes, dtype):
    builder = GraphBuilder()
    builder.output(builder.op(op_type, inputs, attributes), shape=[2])
    assert run(builder)[0].dtype == dtype


def test_a_type_that_the_call_chooses_is_not_taken_for_the_default():
    builder = GraphBuilder()
    noise = builder.function("Noise", domain="local")
    attributes = {"shape": [2], "dtype": noise.attribute("dtype", type=AttributeType.INT)}
    noise.output(noise.op("Add", [noise.op("RandomUniform", [], attributes), 1]))
    builder.output(builder.op("Noise", [], {"dtype": 11}, domain="local"), "float64", [2])
    assert run(builder)[0].min() >= 1


def test_small_constants_are_stored_once_and_read_only_arrays_are_not_copied():
    builder, x = with_x()
    large, small = np.ones((3, 100), np.float32), np.ones(3, np.float32)
    large.flags.writeable = False
    for data in (1, 1.0, small, large):
        builder.op("Add", [x, data])
    small[:] = 0
    one, kept, shared = builder.model().all_tensors()
    assert (one.numpy(), kept.numpy().sum()) == (1, 3)
    assert np.shares_memory(shared.numpy(), large)


def test_a_tensor_that_is_given_twice_is_stored_once():
    builder, x = with_x()
    weight = Tensor(np.eye(3, dtype=np.float32), doc_string="kept")
    builder.op("MatMul", [builder.op("MatMul", [x, weight]), weight])
    assert [tensor.doc_string for tensor in builder.model().all_tensors()] == ["kept"]


def test_before_cast_like_data_beside_a_value_of_unknown_type_is_real():
    builder, x = with_x(opsets={"": 13})
    double = builder.function("Double", domain="local")
    double.output(double.op("Mul", [double.input("x"), 2]))
    builder.output(builder.op("Double", [x], domain="local"), "float32", ["batch", 3])
    assert_array_equal(run(builder, x=X)[0], 2 * X)


def test_attributes_take_the_operators_types():
    builder, x = with_x()
    builder.op("Elu", [x], {"alpha": 2})
    builder.op("Transpose", [x], {"perm": [], "ignored": None})
    builder.op("Transpose", [x], {"perm": np.array([1, 0])})
    found = [
        (a.type.name, a.value) for n in builder.model().all_nodes() for a in n.attributes.values()
    ]
    assert found == [("FLOAT", 2.0), ("INTS", ()), ("INTS", (1, 0))]
    with pytest.raises(TypeError, match="axis"):
        builder.op("Softmax", [x], {"axis": 1.5})


def test_inputs_weights_and_repeats_can_be_outputs():
    builder, x = with_x()
    y = builder.op("Neg", [x])
    for value in (x, y, y, builder.initializer(X, name="w"), X):
        builder.output(value, shape=[2, 3])
    assert_array_equal(run(builder, x=X), [X, -X, -X, X, X])


def test_sequences_are_declared_by_type():
    builder = GraphBuilder()
    sequence = fastonnx.SequenceType(TensorType("float32", [3]))
    builder.output(builder.op("SequenceInsert", [builder.input("list", sequence), X[0]]), sequence)
    (result,) = interop.inference_session(builder.model()).run(None, {"list": [X[1]]})
    assert_array_equal(result, X[::-1])


def test_generated_names_avoid_chosen_ones():
    builder = GraphBuilder()
    x = builder.input("val_0", shape=[4])
    builder.subgraph().input("val_1")
    y = builder.op("Neg", [x], name="node_Split_0")
    halves = builder.op_multi_out("Split", [y], {"num_outputs": 2}, outputs=["", "val_3"])
    builder.output(halves[0], shape=[2])
    assert (y, *halves) == ("val_2", "val_4", "val_3")
    assert run(builder, val_0=np.arange(4, dtype=np.float32))[0].tolist() == [0, -1]


def test_a_name_stands_once_along_nested_graphs_but_siblings_may_share_it():
    builder, x = with_x()
    first, second = builder.subgraph(), builder.subgraph()
    assert first.input("i") == second.input("i")
    builder.op("Neg", [x], name="n")
    for clash in (
        lambda: first.subgraph().input("x"),
        lambda: builder.op("Neg", [x], output="i"),
        lambda: builder.initializer(1, name="val_0"),
        lambda: builder.op_multi_out("Split", [x], outputs=["a", "a"]),
        lambda: builder.op("Neg", [x], name="n"),
    ):
        with raises_code("duplicate-value"):
            clash()
    assert builder.op("Neg", [x], output="a") == "a"


def test_a_value_is_visible_only_in_and_below_its_graph():
    builder, x = with_x()
    inner = builder.subgraph().op("Neg", [x])
    for user, value in ((builder, inner), (builder.function("F", domain="d"), x), (builder, "y")):
        with raises_code("undefined-value", value):
            user.op("Neg", [value])


@pytest.mark.parametrize(
    ("opset", "feature", "ir_version"),
    [
        (8, lambda b: None, 3),
        (8, lambda b: b.initializer(1.0), 4),
        (9, lambda b: b.initializer(scipy.sparse.eye_array(2)), 6),
        (13, lambda b: b.constant(1.0), 7),
        (13, lambda b: b.function("F", domain="d"), 8),
        (13, lambda b: b.input("o", fastonnx.OptionalType(TensorType("float32"))), 8),
        (13, lambda b: b.function("F", domain="d").attribute("a", 1), 9),
        (13, lambda b: b.subgraph().constant(np.zeros(2, ml_dtypes.int4)), 10),
        (21, lambda b: None, 10),
        (21, lambda b: b.input("s", fastonnx.SequenceType(TensorType(DataType.FLOAT4E2M1))), 11),
    ],
)
def test_the_ir_version_is_the_lowest_that_fits(opset, feature, ir_version):
    builder = GraphBuilder(opsets={"ai.onnx": opset})
    feature(builder)
    model = builder.model()
    assert (model.ir_version, model.opsets[""]) == (ir_version, opset)
    onnx.checker.check_model(fastonnx.to_bytes(model))


def function_with(**fields):
    return {"functions": [fastonnx.Function("F", domain="d", opsets={"": 8}, **fields)]}


@pytest.mark.parametrize(
    ("fields", "ir_version"),
    [
        ({"metadata": {"a": "b"}}, 3),
        ({"training_info": [fastonnx.TrainingInfo()]}, 7),
        (function_with(), 8),
        (function_with(attribute_defaults={"a": 1}), 9),
        (function_with(overload="v2"), 10),
        (function_with(metadata={"a": "b"}), 10),
        (function_with(value_info=[fastonnx.ValueInfo("v")]), 10),
        ({"opsets": {"": 19}}, 9),
        ({"configurations": iter([fastonnx.DeviceConfiguration("pair", 2)])}, 11),
        ({"configurations": [fastonnx.DeviceConfiguration("pair", 2)], "ir_version": 9}, 9),
    ],
)
def test_fields_given_to_the_model_raise_its_ir_version(fields, ir_version):
    assert GraphBuilder(opsets={"": 8}).model(**fields).ir_version == ir_version


def test_a_graph_made_by_hand_raises_the_ir_version():
    placed = fastonnx.Node("Op", device_configurations=[fastonnx.NodeDeviceConfiguration("pair")])
    for ir_version, graph in {
        5: fastonnx.Graph(quantization_annotations=[fastonnx.QuantizationAnnotation("t", {})]),
        10: fastonnx.Graph(nodes=[fastonnx.Node("Op", overload="v2")]),
        11: fastonnx.Graph(nodes=[placed]),
    }.items():
        builder = GraphBuilder(opsets={"": 8, "custom": 1})
        assert builder.model(graph=graph).ir_version == ir_version
        builder.op("Op", [], {"body": graph}, domain="custom")
        assert builder.model().ir_version == ir_version


def test_other_domains_need_an_opset():
    builder, x = with_x(opsets={"com.microsoft": 1, "ai.onnx.ml": 3})
    scaled = builder.op("Scaler", [x], {"scale": [2], "offset": [0]}, domain="ai.onnx.ml")
    builder.output(builder.op("Gelu", [scaled], domain="com.microsoft"), "float32", ["batch", 3])
    assert run(builder, x=X)[0][1, 1] == pytest.approx(10)
    with raises_code("missing-opset", "opsets="):
        builder.op("Op", [x], domain="org.example")
    with raises_code("unknown-opset"):
        GraphBuilder(opsets={"": 999})


def test_a_model_is_a_snapshot_and_takes_further_fields():
    builder, x = with_x()
    model = builder.model(metadata={"a": "b"}, ir_version=12)
    builder.op("Neg", [x])
    assert (model.metadata, model.ir_version, model.graph.nodes) == ({"a": "b"}, 12, ())


def test_misuse_is_named():
    builder, x = with_x()
    function = builder.function("F", domain="d")
    with raises_code("missing-type", "dtype"):
        builder.output(builder.op("F", [x], domain="d"))
    for match, misuse in {
        "as a list": lambda: builder.op("Neg", x),
        "list of names": lambda: builder.op("Concat", [[x, x]]),
        "as shape=": lambda: builder.input("y", [1, 3]),
        "-1 outputs": lambda: builder.op_multi_out("Split", [x], num_outputs=-1),
        "domains to versions": lambda: GraphBuilder(opsets=21),
        "as a mapping": lambda: builder.op("Neg", [x], x),
        "either num_outputs": lambda: builder.op_multi_out("Split", [x]),
        "this builder's subgraph": lambda: function.op("If", [], {"g": builder.subgraph()}),
        "outermost": builder.subgraph().model,
        "exists already": lambda: builder.function("F", domain="d"),
        "is ONNX's": lambda: builder.function("G", domain=""),
        "takes a type": lambda: function.attribute("a"),
        "float32 or float64": lambda: GraphBuilder(real="int32"),
    }.items():
        with pytest.raises((TypeError, ValueError), match=match):
            misuse()


def test_a_function_imports_only_the_domains_that_it_uses():
    builder, value = with_x(opsets={"com.microsoft": 1})
    for i in range(3):
        function = builder.function("F", domain=f"d{i}")
        inner = {"op_type": "F", "domain": f"d{i - 1}"} if i else {"op_type": "Relu"}
        function.output(function.op(inputs=[function.input("a")], **inner))
        value = builder.op("F", [value], domain=f"d{i}")
    builder.output(value, "float32", ["batch", 3])
    imports = [dict(function.opsets) for function in builder.model().functions]
    assert imports == [{"": 21}, {"d0": 1}, {"d1": 1}]
    assert_array_equal(run(builder, x=X)[0], np.maximum(X, 0))


def test_each_function_numbers_its_own_values():
    builder, x = with_x()
    function = builder.function("F", domain="d")
    assert function.op("Neg", [function.input("x")]) == builder.op("Neg", [x]) == "val_0"


def test_an_output_declares_the_inferred_shape_unless_it_is_given_one():
    builder, x = with_x()
    builder.output(builder.op("Concat", [x, x], {"axis": 0}))
    builder.output(builder.op("NonZero", [x]), "int64")
    builder.output(builder.op("Neg", [x]), shape=["rows", None])
    builder.output(builder.op("SequenceConstruct", [x]))
    found = [output.type for output in builder.model().graph.outputs]
    assert [type_.shape for type_ in found[:3]] == [("2*batch", 3), (2, None), ("rows", None)]
    assert found[3] == fastonnx.SequenceType(TensorType("float32", ["batch", 3]))
    assert run(builder, x=X)[0].shape == (4, 3)


def test_shapes_that_cannot_work_raise_nothing_and_keep_the_element_type():
    builder, x = with_x(real="float64")
    product = builder.op("MatMul", [x, np.ones((4, 4))])
    builder.output(builder.op("Less", [product, 1]))
    assert builder.model().graph.outputs[0].dtype == DataType.BOOL
    assert stored(builder) == [DataType.DOUBLE] * 2
