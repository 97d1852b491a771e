import random

import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx import Node, Tensor, add_outputs, rename_values, rewrite
from tests.support.errors import raises_code
from tests.support.graphs import (
    RANDOM_INPUTS,
    assert_same_values,
    assert_valid_but_for_shapes,
    evaluate,
    loaded,
    names,
    operators,
    parsed,
    random_model,
)
from tests.support.models import all_fields, chain

SHADOWING = """
g (float[2] x, float[2] y, int64 n) => (float[2] out) {
    out = Loop(n, "", x) <body = body (int64 i, bool go, float[2] x) => (bool on, float[2] sum) {
        on = Identity(go)
        sum = Add(x, y)
    }>
}
"""


def body_of(model):
    return model.graph.nodes[0].attributes.get_graph("body")


def test_callbacks_that_change_nothing_give_the_same_model():
    model = loaded(all_fields())
    same = rewrite(model, node=lambda n: [n], tensor=lambda t: t, graph=lambda g: g)
    assert (same.graph, same.functions) == (model.graph, model.functions)


def test_a_node_becomes_several_at_any_depth_and_in_functions():
    def lower(node):
        if node.op_type != "Add":
            return node
        negated = f"{node.outputs[0]}_negated"
        a, b = node.inputs
        return (n for n in [Node("Neg", [b], [negated]), Node("Sub", [a, negated], node.outputs)])

    model = random_model(3)
    lowered = rewrite(model, node=lower)
    assert "Add" not in operators(lowered.all_nodes())
    assert lowered.functions[2] is model.functions[2]
    assert_same_values(evaluate(lowered, RANDOM_INPUTS), evaluate(model, RANDOM_INPUTS))


@pytest.mark.parametrize("nothing", [None, [], ()])
def test_a_node_can_be_removed(nothing):
    model = loaded(chain(3))
    kept = rewrite(model, node=lambda node: nothing if node.name == "n1" else node).graph.nodes
    assert kept == model.graph.nodes[::2]


@pytest.mark.parametrize("wrap", [Tensor, np.asarray])
def test_a_new_tensor_takes_the_name_of_the_old(wrap):
    model = random_model(3)
    doubled = rewrite(model, tensor=lambda tensor: wrap(tensor.numpy() * 2))
    for old, new in zip(model.all_tensors(), doubled.all_tensors(), strict=True):
        assert (new.name, new.numpy().tolist()) == (old.name, (old.numpy() * 2).tolist())


def test_inner_graphs_come_first():
    seen = []
    rewrite(parsed(SHADOWING), graph=lambda graph: seen.append(graph.name) or graph)
    assert seen == ["body", "g"]


@pytest.mark.parametrize(("callback", "result"), [("node", "Relu"), ("tensor", None), ("graph", 1)])
def test_a_wrong_result_names_the_callback(callback, result):
    with pytest.raises(TypeError, match=f"the {callback} callback must return"):
        rewrite(random_model(0), **{callback: lambda record: result})


def test_renaming_follows_captures_and_stops_at_shadowing():
    model = rename_values(parsed(SHADOWING), {"x": "start", "y": "step"})
    assert model.graph.nodes[0].inputs == ("n", "", "start")
    assert body_of(model).nodes[1].inputs == ("x", "step")


def test_a_new_name_is_not_captured_by_a_subgraph_that_has_it():
    model = rename_values(parsed(SHADOWING), {"x": "x_1", "y": "x", "out": "sum"})
    assert body_of(model).nodes[1].inputs == ("x_2", "x")
    assert_valid_but_for_shapes(model)
    values = {"x_1": np.float32([1, 2]), "x": np.float32([10, 20]), "n": np.array(2)}
    assert evaluate(model, values)["sum"].tolist() == [21, 42]


@pytest.mark.parametrize("seed", range(10))
def test_any_permutation_of_all_names_keeps_the_results(seed):
    model = random_model(seed)
    olds = ["x", "y", *model.graph.initializers, *(o for n in model.graph.nodes for o in n.outputs)]
    pool = sorted({"x", "y", *olds, *(o for node in model.all_nodes() for o in node.outputs)})
    new = dict(zip(olds, random.Random(seed).sample(pool, len(olds)), strict=True))
    renamed = rename_values(model, new)
    assert_valid_but_for_shapes(renamed)
    found = evaluate(renamed, {new[name]: value for name, value in RANDOM_INPUTS.items()})
    assert_same_values(found, {new[n]: v for n, v in evaluate(model, RANDOM_INPUTS).items()})


def test_renaming_reaches_every_field_that_names_a_value_and_keeps_the_rest():
    proto = all_fields()
    proto.graph.quantization_annotation[0].quant_parameter_tensor_names[0].value = "sparse"
    proto.graph.node[0].MergeFromString(b"\xf8\x07\x01")  # an unknown field
    changes = {"raw": "R", "in0": "I", "sparse": "S", "rectified": "V"}
    model = rename_values(loaded(proto), changes)
    graph, (training,) = model.graph, model.training_info
    assert graph.nodes[0].device_configurations[0].sharding_specs[0].tensor_name == "I"
    assert (list(graph.sparse_initializers), names(graph.value_info)) == (["S"], ["V"])
    (annotation,) = graph.quantization_annotations
    assert (annotation.tensor_name, annotation.parameters["owner"]) == ("R", "S")
    assert list(training.update_binding) == list(training.initialization_binding) == ["R"]
    restored = rename_values(model, {new: old for old, new in changes.items()})
    assert onnx.load_from_string(fastonnx.to_bytes(restored)) == proto


def test_renaming_reaches_the_names_in_a_gradient():
    model = parsed("""g (float x) => (float d) {
        y = Sin(x)
        d = ai.onnx.preview.training.Gradient <xs = ["x"], y = "y"> (x)
    }""")
    attributes = rename_values(model, {"x": "a", "y": "b"}).graph.nodes[1].attributes
    assert (attributes.get_strings("xs"), attributes.get_string("y")) == (("a",), "b")


@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        ({"outt": "z"}, "unknown-name", 'similar names are "out"'),
        ({"sum": "z"}, "unknown-name", 'inside subgraph "body" of Loop "out"'),
        ({"x": "y"}, "duplicate-value", '"x" cannot become "y"'),
        ({"x": "z", "y": "z"}, "duplicate-value", '"y" cannot become "z"'),
        ({"x": ""}, "empty-name", '"x"'),
    ],
)
def test_a_rename_that_would_break_the_model_is_refused(changes, code, message):
    with raises_code(code, message):
        rename_values(parsed(SHADOWING), changes)


def test_added_outputs_come_last_and_once():
    model = parsed("""g (float[2] x) => (float[2] y) <float[2] w = {3, 4}> {
        a = ArgMax(x)
        y = Add(x, w)
    }""")
    exposed = add_outputs(model, ["a", "y", "w", "a"])
    types = [str(value.type) for value in exposed.graph.outputs]
    assert types == ["FLOAT[2]", "INT64[1]", "FLOAT[2]"]
    assert evaluate(exposed, {"x": np.float32([1, 2])})["a"].tolist() == [1]
    assert add_outputs(model, "y").graph is model.graph
