"""Editing a model of 100,000 nodes in 10,000 places, file to file.

Both sides end without the nodes that were replaced, and with a file on the disk. The peer edits in
place, so that it need not sort.
"""

import os

import onnx
import onnx_graphsurgeon as gs
import pytest
from onnx import helper

import fastonnx
from tests.support.models import float_value, model_of, write

BLOCKS = 10_000
BLOCK = ["Sigmoid", "Mul", "Relu", "Add", "Identity", "Tanh", "Sub", "Neg", "Abs", "Max"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    nodes = []
    for i, op_type in enumerate(BLOCK * BLOCKS):
        inputs = [f"v{i}", f"v{i - 1}"] if op_type in ("Mul", "Add", "Sub", "Max") else [f"v{i}"]
        nodes.append(helper.make_node(op_type, inputs, [f"v{i + 1}"], f"n{i}"))
    ends = ([float_value(name, [4])] for name in ("v0", f"v{len(nodes)}"))
    return write(tmp_path_factory.mktemp("edit") / "model.onnx", model_of(nodes, *ends))


def bypass(model):
    b = fastonnx.GraphBuilder.from_model(model)
    for node in b.nodes("Identity"):
        b.replace_uses(node.outputs[0], node.inputs[0])
        b.remove(node)
    return b.model()


def bypass_with_peer(graph):
    for node in graph.nodes:
        if node.op == "Identity":
            (old,), (new,) = node.outputs, node.inputs
            for reader in list(old.outputs):
                reader.inputs[reader.inputs.index(old)] = new
            node.outputs.clear()


def fuse(model):
    return fastonnx.substitute(
        model,
        lambda b, x: b.op("Mul", [x, b.op("Sigmoid", [x])]),
        lambda b, x: b.op("HardSwish", [x]),
    )


def fuse_with_peer(graph):
    # A loop by hand, which is quicker than its GraphPattern.
    for node in list(graph.nodes):
        for gate, x in (node.inputs, node.inputs[::-1]) if node.op == "Mul" else ():
            made = gate.inputs[0] if gate.inputs else None
            if made and made.op == "Sigmoid" and made.inputs[0] is x and len(gate.outputs) == 1:
                node.op, node.inputs = "HardSwish", [x]
                break


@pytest.mark.parametrize(
    ("work", "edit", "peer"),
    [
        ("bypass 10,000 nodes", bypass, bypass_with_peer),
        ("fuse 10,000 pairs", fuse, fuse_with_peer),
    ],
)
def test_edit(table, source, tmp_path, work, edit, peer):
    target = tmp_path / "edited.onnx"

    def ours():
        fastonnx.save(edit(fastonnx.load(source)), target)

    def with_graphsurgeon():
        graph = gs.import_onnx(onnx.load(source))
        peer(graph)
        onnx.save(gs.export_onnx(graph.cleanup()), target)
        with target.open("rb") as file:
            os.fsync(file.fileno())

    def operators(write):
        write()
        return [node.op_type for node in fastonnx.load(target).graph.nodes]

    found = operators(ours)
    assert found == operators(with_graphsurgeon)
    assert len(found) == (len(BLOCK) - 1) * BLOCKS
    table.compare(
        f"{work}, file to file",
        "100,000 nodes",
        ours,
        {"onnx-graphsurgeon": with_graphsurgeon},
        target="10x",
        rounds=3,
        setup=lambda: target.unlink(missing_ok=True),
    )
