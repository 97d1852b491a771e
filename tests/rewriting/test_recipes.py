"""Runs each recipe of the manual's page on editing, and checks what it gives."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastonnx
from tests.support.corpus import real_model
from tests.support.exports import EXPORTS
from tests.support.graphs import checked_run, evaluate, minilm_inputs, operators, parsed
from tests.support.programs import ROOT

PAGE = (ROOT / "docs/editing.md").read_text()
RECIPES = dict(re.findall(r"^### (.*?)\n.*?^```py\w*\n(.*?)^```", PAGE, re.M | re.S))
X = np.float32([-4, 2])


def follow(title, model):
    names = {name: getattr(fastonnx, name) for name in ("DataType", "GraphBuilder")}
    names |= {"fastonnx": fastonnx, "model": model}
    exec(RECIPES[title], names)
    return names["edited"]


def test_there_are_five_recipes_of_at_most_ten_lines():
    assert [len(code.splitlines()) <= 10 for code in RECIPES.values()] == [True] * 5


def test_bypassing_takes_out_a_chain_and_keeps_the_outputs_name():
    model = parsed("""g (float[2] x) => (float[2] y) {
        a = Dropout(x) b = Dropout(a) c = Neg(b) d = Dropout(c) y = Dropout(d)
    }""")
    edited = follow("Bypass a node", model)
    assert operators(edited.graph.nodes) == ["Neg"]
    assert_array_equal(checked_run(edited, x=X)["y"], -X)


def test_changing_an_attribute_changes_the_result():
    model = parsed("g (float[2] x) => (float[2] y) { y = LeakyRelu <alpha = 0.5> (x) }")
    assert checked_run(follow("Change one attribute", model), x=X)["y"].tolist() == [-1, 2]


def test_every_layer_norm_of_bert_is_fused():
    export = EXPORTS["bert-torchscript"]
    model = fastonnx.interop.convert_opset(fastonnx.load(export.path), 17)
    edited = follow("Fuse a decomposed LayerNorm", model)
    before, after = operators(model.graph.nodes), operators(edited.graph.nodes)
    assert after.count("LayerNormalization") == before.count("Pow") > 0
    assert "ReduceMean" not in after
    found = checked_run(edited, **export.feeds())
    for name, expected in evaluate(model, export.feeds()).items():
        assert_allclose(found[name], expected, atol=1e-5)


@pytest.mark.slow
def test_mean_pooling_ignores_padding():
    model, inputs = fastonnx.load(real_model("minilm")), minilm_inputs()
    inputs["attention_mask"][0, 4:] = 0
    edited = follow("Add mean pooling to MiniLM", model)
    assert [(v.name, v.shape) for v in edited.graph.outputs] == [("embedding", ("batch_size", 384))]
    hidden = evaluate(model, inputs)["last_hidden_state"]
    expected = [hidden[0, :4].mean(0), hidden[1].mean(0)]
    assert_allclose(checked_run(edited, **inputs)["embedding"], expected, atol=1e-6)


def test_the_argmax_is_that_of_the_last_token():
    export = EXPORTS["gpt2-torchscript"]
    edited = follow("Add a last-token argmax to a language model", fastonnx.load(export.path))
    found = checked_run(edited, **export.feeds())
    assert_array_equal(found["next_token"], found["logits"][:, -1].argmax(-1))


def conv_norm_stack(count, opset):
    """Return Conv and BatchNormalization pairs that vary as those of a ResNet do."""
    rng, b = np.random.default_rng(0), fastonnx.GraphBuilder(opsets={"": opset})
    y = b.input("x", shape=["n", 4, 9, 9])
    for i in range(count):
        size, group = (1, 3)[i % 2], (1, 1, 2)[i % 3]
        weight = rng.normal(0, 0.4 / size, (4, 4 // group, size, size))
        settings = {"pads": [size // 2] * 4, "group": group, "strides": [1 + (i == 7)] * 2}
        y = b.op("Conv", [y, weight, rng.normal(size=4) if i % 5 == 0 else None], settings)
        settings = {"epsilon": 1e-3, "momentum": 0.99} if i % 4 else {}
        y = b.op("BatchNormalization", [y, *rng.uniform(0.5, 1.5, (4, 4))], settings)
        y = b.op("Tanh", [y])
    b.output(y)
    return b.model()


@pytest.mark.parametrize("opset", [11, 21])
def test_each_of_53_batch_norms_is_folded_into_its_conv(opset):
    page = (ROOT / "docs/reference/editing.md").read_text()
    (code,) = [c for c in re.findall(r"^```py\n(.*?)^```", page, re.M | re.S) if "conv_norm" in c]
    model = conv_norm_stack(53, opset)
    exec(code, scope := {"fastonnx": fastonnx, "model": model})
    graph = scope["edited"].graph
    assert operators(graph.nodes) == ["Conv", "Tanh"] * 53
    assert len(graph.initializers) == 2 * 53
    assert [n.outputs for n in graph.nodes[::2]] == [n.outputs for n in model.graph.nodes[1::3]]
    x = np.random.default_rng(1).normal(size=(2, 4, 9, 9)).astype(np.float32)
    ((name, expected),) = evaluate(model, {"x": x}).items()
    assert_allclose(checked_run(scope["edited"], x=x)[name], expected, atol=1e-4)
