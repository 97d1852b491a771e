import numpy as np
import pytest

import fastonnx
from fastonnx import GraphBuilder
from tests.support.errors import raises_code
from tests.support.graphs import checked_run, names, parsed

SEARCH = """g (float[2] ids) => (float[2] y) {
    same = Identity(ids)
    n = Neg(same)
    y = com.example.Search(n) <
        encoder = e (float[2] ids) => (float[2] logits) { logits = Abs(ids) },
        decoder = d (float[2] ids) => (float[2] logits) { logits = Relu(ids) }>
}"""
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.example": 1]>'


def after_a_tokenizer(model):
    return fastonnx.merge(
        parsed("g (float[2] ids) => (float[2] t) { t = Neg(ids) }", HEADER), model
    )


def with_scaled_logits(model):
    b = GraphBuilder.from_model(model)
    decoder = b.body(b.nodes("com.example::Search")[0], "decoder")
    decoder.replace_uses("logits", decoder.op("Mul", ["logits", 2]))
    return b.model()


@pytest.mark.parametrize(
    "change",
    [
        fastonnx.simplify,
        lambda model: fastonnx.set_precision(model, "float16"),
        lambda model: fastonnx.rename_values(model, {"ids": "text", "n": "ids"}),
        after_a_tokenizer,
        with_scaled_logits,
    ],
)
def test_the_graphs_of_a_search_keep_the_names_of_their_inputs_and_outputs(change):
    model = change(parsed(SEARCH, HEADER))
    (search,) = (node for node in model.graph.nodes if node.op_type == "Search")
    for graph in (attribute.value for attribute in search.attributes.values()):
        assert (names(graph.inputs), names(graph.outputs)) == (["ids"], ["logits"])
    assert fastonnx.check(model).ok


def test_an_input_gives_way_to_an_outer_value_that_its_graph_comes_to_read():
    model = parsed(
        """g (float[2] x) => (float[2] y) <int64 n = {2}, float[2] w = {1, 1}> {
            a = Identity(x)
            y = Loop(n, "", w) <body = b (int64 i, bool go, float[2] x) => (bool on, float[2] u) {
                on = Identity(go) u = Add(x, a) }>
        }"""
    )
    assert checked_run(fastonnx.simplify(model), x=np.float32([1, 2]))["y"].tolist() == [3, 5]


def with_both_outputs_from_one_node(model):
    b = GraphBuilder.from_model(model)
    b.replace_uses("b", "a")
    return b.model()


def test_an_identity_brings_the_default_domain_with_it():
    model = parsed(
        """g (float[2] x) => (float[2] a, float[2] b) {
            a = ai.onnx.ml.Binarizer(x)  b = ai.onnx.ml.Binarizer(x)
        }""",
        '<ir_version: 10, opset_import: ["ai.onnx.ml": 1]>',
    )
    edited = with_both_outputs_from_one_node(model)
    assert checked_run(edited, x=np.float32([-1, 2]))["b"].tolist() == [0, 1]


def test_an_edit_that_needs_an_identity_which_the_opset_lacks_is_refused():
    model = parsed(
        """g (float[2] x) => (seq(float[2]) a, seq(float[2]) b) {
            a = SequenceConstruct(x)  b = SequenceConstruct(x)
        }""",
        '<ir_version: 10, opset_import: ["": 13]>',
    )
    with raises_code("unsupported-feature", '"b" needs an Identity'):
        with_both_outputs_from_one_node(model)
