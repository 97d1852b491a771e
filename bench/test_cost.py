"""Cost.

`estimate_cost` infers the shapes itself, so it is timed against `Shapes` alone, each on a model
that was just loaded. It reads the three totals. `Cost.nodes` is made when it is asked for.
"""

import pytest

import fastonnx
from tests.support import exports
from tests.support.models import chain, write

MODELS = [*exports.DOWNLOADED, "distilgpt2-torchscript", "resnet50-torchscript"]


def compare(table, subject, path):
    held = {}
    table.compare(
        "`estimate_cost`",
        subject,
        lambda: fastonnx.estimate_cost(held["model"]),
        {"`Shapes`": lambda: fastonnx.Shapes(held["model"])},
        target="0.5x",
        setup=lambda: held.update(model=fastonnx.load(path)),
        rounds=30,
    )


@pytest.mark.parametrize("name", MODELS)
def test_real_model(table, name):
    compare(table, name, exports.EXPORTS[name].path)


@pytest.mark.parametrize("op_type", ["Relu", "MatMul"])
def test_chain(table, tmp_path, op_type):
    proto = chain(100_000)
    proto.graph.input[0].type.tensor_type.shape.dim.add().dim_value = 1
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    for node in proto.graph.node if op_type == "MatMul" else ():
        node.op_type = op_type
        node.input.append("v0")
    compare(table, f"100,000 {op_type} nodes", write(tmp_path / "chain.onnx", proto))
