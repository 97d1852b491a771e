import json

import pytest

import fastonnx
from fastonnx.render.attributes import attribute_texts
from tests.support.commands import run
from tests.support.graphs import parsed


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("Cast <to = 1>", "to=FLOAT"),
        ("Cast <to = 999>", "to=999"),
        ('Cast <to = "FLOAT">', 'to="FLOAT"'),
        ("LayerNormalization <stash_type = 11>", "stash_type=DOUBLE"),
        ("QuantizeLinear <output_dtype = 22>", "output_dtype=INT4"),
        ("com.microsoft.MatMulNBits <accuracy_level = 4>", "accuracy_level=INT8"),
        ("com.microsoft.MatMulNBits <accuracy_level = -1>", "accuracy_level=-1"),
        ("ai.onnx.ml.TreeEnsemble <post_transform = 2>", "post_transform=LOGISTIC"),
        ("local.Cast <to = 1>", "to=1"),
    ],
)
def test_a_number_that_stands_for_a_name_reads_as_the_name(node, text):
    model = parsed(f"g (float[1] x) => (float[1] y) {{ y = {node} (x) }}")
    assert attribute_texts(model.graph.nodes[0]) == [text]


def test_commands_print_the_name_and_json_keeps_the_number(tmp_path):
    a, b = tmp_path / "a.onnx", tmp_path / "b.onnx"
    for path, to in (a, 1), (b, 10):
        fastonnx.save(parsed(f"g (float[1] x) => () {{ y = Cast <to = {to}> (x) }}"), path)
    assert "to=FLOAT16" in run("nodes", b, "--long").out
    assert json.loads(run("nodes", b, "--json").out)[0]["attributes"] == {"to": 10}
    assert "FLOAT => FLOAT16" in run("diff", a, b, status=1).out
    [change] = json.loads(run("diff", a, b, "--json", status=1).out)["changes"]
    assert (change["before"], change["after"]) == (1, 10)
