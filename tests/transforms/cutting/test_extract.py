import random

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx import QuantizationAnnotation, SparseTensor, Tensor, extract
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.exports import EXPORTS
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    assert_passes_full_checks,
    assert_same_values,
    assert_valid_but_for_shapes,
    evaluate,
    evaluate_in_order,
    loaded,
    minilm_inputs,
    names,
    operators,
    parsed,
    random_model,
    self_contained,
    with_graph,
)
from tests.support.models import chain

MODEL = f"""
g (float[2] x, bool c) => (float[2] y)
<float[2] early = {{1, 2}}, float[2] late = {{3, 4}}, float[2] a, float[2] b> {{
    [first] a = local.Before(x, early)
    b = Neg(a)
    y = If(c) <
        then_branch = yes () => (float[2] t) {{ t = local.InBranch(b) }},
        else_branch = no () => (float[2] e) {{ e = Add(b, late) }}
    >
}}
{FUNCTION} Before (p, q) => (r) {{ r = Mul(p, q) }}
{FUNCTION} Helper (p) => (r) {{ r = Abs(p) }}
{FUNCTION} InBranch (p) => (r) {{ r = local.Helper(p) }}
"""
X = {"x": np.float32([1, -2])}


def test_a_cut_keeps_just_the_nodes_weights_and_functions_that_it_needs():
    model = parsed(MODEL)
    head, tail = extract(model, ["x"], ["a"]), extract(model, ["a", "c"], ["y"])
    assert (list(head.graph.initializers), names(head.functions)) == (["early"], ["Before"])
    assert (list(tail.graph.initializers), names(tail.graph.value_info)) == (["late"], ["b"])
    assert names(tail.functions) == ["Helper", "InBranch"]
    assert tail.graph.nodes == model.graph.nodes[1:]
    onnx.checker.check_model(fastonnx.to_bytes(tail), full_check=True)
    assert evaluate_in_order([head, tail], X | {"c": np.array(True)})["y"].tolist() == [1, 4]


def test_none_stands_for_the_models_own_inputs_and_outputs():
    model = parsed(MODEL)
    assert names(extract(model, None, "b").graph.inputs) == ["x"]
    assert fastonnx.to_bytes(extract(model, None, None)) == fastonnx.to_bytes(model)


def test_minilm_is_cut_as_onnx_cuts_it(tmp_path):
    middle, path = "/encoder/layer.2/output/LayerNorm/Add_1_output_0", real_model("minilm")
    model, inputs = fastonnx.load(path), minilm_inputs()
    head = extract(model, inputs, [middle])
    tail = extract(model, [middle, "attention_mask"], None)
    assert_same_values(evaluate_in_order([head, tail], inputs), evaluate(model, inputs))
    onnx.utils.extract_model(path, tmp_path / "head.onnx", list(inputs), [middle], False)
    theirs = fastonnx.load(tmp_path / "head.onnx").graph
    assert sorted(names(head.graph.nodes)) == sorted(names(theirs.nodes))
    assert set(head.graph.initializers) == set(theirs.initializers)


@pytest.mark.parametrize("seed", range(20))
def test_any_values_of_a_generated_graph_can_be_inputs_and_outputs(seed):
    model, rng = random_model(seed), random.Random(seed)
    made = [name for node in model.graph.nodes for name in node.outputs]
    values = RANDOM_INPUTS | evaluate(fastonnx.add_outputs(model, made), RANDOM_INPUTS)
    outputs = rng.sample(made, 4)
    part = extract(model, ["x", "y", *rng.sample(made, 8)], outputs)
    assert_valid_but_for_shapes(part)
    assert_same_values(evaluate(part, values), {name: values[name] for name in outputs})


def test_one_output_of_a_needed_node_can_be_an_input():
    model = parsed("""g (float[2] x) => (float[1] y) {
        a, b = Split <num_outputs = 2> (x)
        y = Add(a, b)
    }""")
    part = extract(model, ["x", "a"], ["y"])
    assert_valid_but_for_shapes(part)
    assert evaluate(part, X | {"a": np.float32([10])})["y"].tolist() == [8]


def test_a_weight_named_as_an_input_becomes_one():
    graph = extract(parsed(MODEL), ["x", "early"], ["a"]).graph
    assert (str(graph.inputs[1].type), list(graph.initializers)) == ("FLOAT[2]", [])


@pytest.mark.parametrize("inputs", [["a"], ["a", "v"]])
def test_weights_stay_listed_as_inputs_as_ir_3_requires(inputs):
    text = """g (float[2] x, float[2] u = {1, 2}, float[2] v = {3, 4}) => (float[2] y)
    <float[2] a> {
        a = Add(x, u)
        y = Add(a, v)
    }"""
    part = extract(parsed(text, '<ir_version: 3, opset_import: ["": 8]>'), inputs, ["y"])
    assert (names(part.graph.inputs), list(part.graph.initializers)) == (["a", "v"], ["v"])
    onnx.checker.check_model(fastonnx.to_bytes(part))


def test_sparse_weights_and_annotations_go_with_their_values():
    model = parsed("g (float[2] x) => (float[2] y) { a = Add(x, s)  y = Add(a, t) }")
    model = with_graph(
        model,
        sparse_initializers=[SparseTensor(np.float32([5]), [1], [2], name=name) for name in "st"],
        initializers={"scale": np.float32(1)},
        quantization_annotations=[QuantizationAnnotation("y", {"SCALE_TENSOR": "scale"})],
    )
    head, tail = extract(model, ["x"], ["a"]), extract(model, ["a"], ["y"])
    assert [*head.graph.sparse_initializers, *head.graph.initializers] == ["s"]
    assert [*tail.graph.sparse_initializers, *tail.graph.initializers] == ["t", "scale"]
    assert head.graph.quantization_annotations == ()
    assert tail.graph.quantization_annotations == model.graph.quantization_annotations
    assert evaluate_in_order([head, tail], X)["y"].tolist() == [1, 8]


def test_unknown_fields_and_metadata_survive():
    proto = chain(3)
    for message in proto, proto.graph, proto.graph.node[0]:
        message.MergeFromString(b"\xf8\x07\x01")
        message.metadata_props.add(key="k", value="v")
    found = onnx.load_from_string(fastonnx.to_bytes(extract(loaded(proto), ["v0"], ["v1"])))
    del proto.graph.node[1:]
    proto.graph.output[0].CopyFrom(proto.graph.input[0])
    proto.graph.output[0].name = "v1"
    assert found == proto


def test_no_weight_is_read():
    def unreadable(tensor):
        if tensor.dtype == fastonnx.DataType.INT64:  # shapes and indices, which inference follows
            return tensor
        return Tensor.lazy(pytest.fail, tensor.dtype, tensor.shape)

    model = fastonnx.rewrite(fastonnx.load(real_model("minilm")), tensor=unreadable)
    assert len(extract(model, None, None).graph.initializers) == len(model.graph.initializers)
    for assign in fastonnx.assign_by_device(model), fastonnx.assign_by_weight(model, 1 << 25):
        assert len(fastonnx.partition(model, assign)) > 1


def test_a_long_unsorted_chain_is_cut_and_comes_out_sorted():
    model = loaded(chain(20_000))
    part = extract(with_graph(model, nodes=model.graph.nodes[::-1]), ["v5"], ["v19000"])
    assert part.graph.nodes == model.graph.nodes[5:19000]


@pytest.mark.parametrize(
    ("inputs", "outputs", "code", "message"),
    [
        (["early"], ["y"], "undefined-value", 'also depend on "x", "c"'),
        (["x"], ["t"], "unknown-name", r'(?s)subgraph "yes" of If "y".*node\[2\].attribute\[0\].g'),
        (["x"], ["r"], "unknown-name", 'inside function "Before"'),
        (["first"], ["b"], "unknown-name", 'name of a node, whose outputs are "a"'),
        (["x"], [""], "unknown-name", 'no value named ""'),
    ],
)
def test_an_impossible_cut_names_its_cause(inputs, outputs, code, message):
    with raises_code(code, message):
        extract(parsed(MODEL), inputs, outputs)


def test_a_value_that_nothing_defines_matters_only_inside_the_cut():
    model = parsed("g (float x) => (float y) { a = Neg(x)  y = Add(a, lost) }")
    assert operators(extract(model, ["x"], ["a"]).graph.nodes) == ["Neg"]
    with raises_code("undefined-value", '"lost" is needed'):
        extract(model, ["x"], ["y"])


def test_a_cut_needs_an_output():
    with pytest.raises(ValueError, match="at least one output"):
        extract(parsed(MODEL), ["x"], [])


MEASURED = """g (float[n, 3] x, float[m] z, float[{0}] other) => (int64[?] y) {{
    a = Neg(x)
    shape = Shape(other)
    size = Size(other)
    y = Add(shape, size)
}}"""


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize("shape", ["n, 3", "m, n, 7", "2, 2"])
def test_a_cut_that_lacks_only_a_shape_reads_the_sizes_of_its_inputs(shape, opset):
    model = parsed(MEASURED.format(shape), f'<ir_version: 10, opset_import: ["": {opset}]>')
    piece = extract(model, ["a", "z"], None, dims={"n": "n", "m": "m"})
    assert_passes_full_checks(piece)
    sizes = [{"n": 5, "m": 4}.get(axis, axis) for axis in model.graph.inputs[2].shape]
    found = evaluate(piece, {"a": np.ones((5, 3), "f"), "z": np.ones(4, "f")})
    assert found["y"].tolist() == [size + np.prod(sizes) for size in sizes]
    assert names(extract(model, None, None).graph.inputs) == ["other"]


def test_a_size_may_be_a_formula_of_those_that_the_cut_has():
    model = parsed("""g (float[1, 1, n] x, float[1, 1, m] z) => () {
        joined = Concat <axis = 2> (x, z, z)
        pooled = MaxPool <kernel_shape = [1], strides = [2]> (joined)
        y = Shape <start = 2> (pooled)
        a = Neg(x)
    }""")
    piece = extract(model, ["a", "z"], ["y"])
    for n, m in (1, 1), (4, 3), (7, 2):
        feeds = {"a": np.ones((1, 1, n), "f"), "z": np.ones((1, 1, m), "f")}
        assert evaluate(piece, feeds)["y"].tolist() == [(n + 2 * m + 1) // 2]


def test_one_size_of_a_shape_is_enough_if_no_other_is_read():
    model = parsed("""g (float[n] x, float[k, n] other) => () <int64 one = {1}> {
        shape = Shape(other)
        y = Gather(shape, one)
    }""")
    assert evaluate(extract(model, ["x"], ["y"], dims={"n": "n"}), X)["y"] == 2
    with raises_code("undefined-value", 'also depend on "other"'):
        extract(model, ["x"], ["shape"])


def test_a_shared_symbol_does_not_close_a_cut():
    with raises_code("undefined-value", 'also depend on the sizes of "other"') as caught:
        extract(parsed(MEASURED.format("n, 3")), ["a", "z"], None)
    assert "dims={'n': 'n'}" in str(caught.value)


def test_parts_do_not_read_a_size_from_another_input_with_the_same_symbol():
    model = parsed("""g (float[n] x, float[n] z) => (float[?] y) {
        a = Softmax(x)  b = Softmax(z)  shape = Shape(b)  ones = ConstantOfShape(shape)
        y = Concat <axis = 0> (a, ones)
    }""")
    feeds = {"x": X["x"], "z": np.ones(5, "f")}
    values = dict(feeds)
    for part in fastonnx.partition(model, lambda node: node.op_type, repeat_cheap=True):
        values |= evaluate(part.model, values)
    assert_same_values({"y": values["y"]}, evaluate(model, feeds))


def test_a_size_that_is_only_declared_does_not_close_a_cut():
    model = parsed("""g (float[n] x, float[n] z) => () <float[n] a> {
        a = other.Mystery(x)
        y = Shape(z)
    }""")
    with raises_code("undefined-value", 'also depend on "z"'):
        extract(model, ["a"], ["y"])


@pytest.mark.parametrize("name", ["gpt2-torchscript", "gpt2-dynamo"])
def test_a_later_layer_of_a_decoder_needs_no_cache_but_its_own(name):
    model = self_contained(EXPORTS[name].path)
    norms = [node for node in model.graph.nodes if node.op_type == "LayerNormalization"]
    start, end = norms[2].inputs[0], norms[4].inputs[0]
    inputs = [start, "attention_mask", "past_key_values.1.key", "past_key_values.1.value"]
    piece = extract(model, inputs, [end], dims={s: s for s in ("batch", "seq", "past")})
    assert_passes_full_checks(piece)
    for sizes in EXPORTS[name].sizes:
        feeds = EXPORTS[name].feeds(**sizes)
        values = feeds | evaluate(fastonnx.add_outputs(model, [start, end]), feeds)
        assert_same_values(evaluate(piece, values), {end: values[end]})
