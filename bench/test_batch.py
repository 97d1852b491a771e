"""Changing a fixed batch.

No peer does this job, so the measure is our own `simplify` on the same model. Both sides start from
the file and end with a model in memory.
"""

import pytest
from onnx import TensorProto, helper

import fastonnx
from tests.support.exports import EXPORTS
from tests.support.models import float_value, model_of, write

WORK = "`set_dims`, batch 1 to any"


def freed(path):
    model = fastonnx.load(path)
    return fastonnx.set_dims(model, {(x.name, 0): "batch" for x in model.graph.required_inputs})


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("architecture", ["bert", "vit", "llama"])
def test_against_simplify(table, architecture, exporter):
    name = f"{architecture}-{exporter}-batch1"
    path = EXPORTS[name].path
    peers = {"`simplify`": lambda: fastonnx.simplify(fastonnx.load(path))}
    table.compare(WORK, name, lambda: freed(path), peers, target="at least 0.5x")


def write_blocks(folder, count):
    """Write blocks of four nodes, of which two hold the batch in a constant shape."""
    shapes = [
        helper.make_tensor(name, TensorProto.INT64, [len(sizes)], sizes)
        for name, sizes in {"heads": [1, 2, 4], "flat": [1, 8]}.items()
    ]
    nodes = []
    for i in range(count):
        nodes += [
            helper.make_node("Reshape", [f"v{i}", "heads"], [f"a{i}"]),
            helper.make_node("Softmax", [f"a{i}"], [f"b{i}"]),
            helper.make_node("Reshape", [f"b{i}", "flat"], [f"c{i}"]),
            helper.make_node("Add", [f"c{i}", f"v{i}"], [f"v{i + 1}"]),
        ]
    ends = [float_value("v0", [1, 8])], [float_value(f"v{count}", [1, 8])]
    return write(folder / f"blocks{count}.onnx", model_of(nodes, *ends, initializers=shapes))


def test_growth(table, tmp_path):
    paths = [write_blocks(tmp_path, count) for count in (500, 5000)]
    small, large = (table.seconds(lambda path=path: freed(path), rounds=3) for path in paths)
    growth = {"times 2,000 nodes": f"{large / small:.1f}"}
    table.add(
        WORK, "20,000 nodes", fastonnx=f"{large * 1e3:,.0f} ms", **growth, target="at most 15"
    )
