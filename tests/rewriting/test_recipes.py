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

SECTION = (ROOT / "docs/editing.md").read_text().split("\n## ")[1]
RECIPES = dict(re.findall(r"^### (.*?)\n.*?^```py\w*\n(.*?)^```", SECTION, re.M | re.S))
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
