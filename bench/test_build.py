"""Building a model of 100,000 nodes and writing it to bytes."""

import gc
import marshal

import onnx
import pytest
from onnx import helper

import fastonnx
from fastonnx import Graph, GraphBuilder, Model, Node, TensorType, ValueInfo

NODES = 100_000
# Operator, how many inputs, and attributes. About a third of the nodes of MiniLM have one.
CYCLE = [
    ("Add", 2, {}),
    ("Relu", 1, {}),
    ("Transpose", 1, {"perm": [1, 0]}),
    ("Mul", 2, {}),
    ("MatMul", 2, {}),
    ("LeakyRelu", 1, {"alpha": 0.25}),
]
STEPS = [CYCLE[i % len(CYCLE)] for i in range(NODES)]


def with_onnx():
    nodes, value = [], "x"
    for i, (op_type, arity, attributes) in enumerate(STEPS):
        inputs, value = [value, "x"][:arity], f"val_{i}"
        nodes.append(
            helper.make_node(op_type, inputs, [value], f"node_{op_type}_{i}", **attributes)
        )
    ends = ([helper.make_tensor_value_info(name, 1, [4, 4])] for name in ("x", value))
    graph = helper.make_graph(nodes, "graph", *ends)
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def with_records():
    nodes, value = [], "x"
    for i, (op_type, arity, attributes) in enumerate(STEPS):
        inputs, value = [value, "x"][:arity], f"val_{i}"
        nodes.append(Node(op_type, inputs, [value], attributes, name=f"node_{op_type}_{i}"))
    ends = ([ValueInfo(name, TensorType(1, [4, 4]))] for name in ("x", value))
    return fastonnx.to_bytes(Model(Graph(*ends, nodes=nodes), ir_version=10, opsets={"": 21}))


def with_builder():
    builder = GraphBuilder()
    value = builder.input("x", shape=[4, 4])
    for op_type, arity, attributes in STEPS:
        value = builder.op(op_type, [value, "x"][:arity], attributes)
    builder.output(value, shape=[4, 4])
    return fastonnx.to_bytes(builder.model())


def with_tuples():
    """The floor: the same loop and names, written by `marshal`, with no garbage collection."""
    gc.disable()
    nodes, value = [], "x"
    for i, (op_type, arity, attributes) in enumerate(STEPS):
        inputs, value = [value, "x"][:arity], f"val_{i}"
        nodes.append((op_type, (*inputs,), (value,), attributes, f"node_{op_type}_{i}"))
    data = marshal.dumps(nodes, 2)
    del nodes
    gc.enable()
    return data


@pytest.mark.parametrize(
    ("subject", "ours"), [("Node, Graph, Model", with_records), ("GraphBuilder", with_builder)]
)
def test_build_and_serialise(table, subject, ours):
    assert onnx.load_from_string(ours()) == onnx.load_from_string(with_onnx())
    work, peers = "build 100,000 nodes and to_bytes", {"onnx.helper": with_onnx}
    table.compare(work, subject, ours, peers, floor=with_tuples, target="5x", rounds=5)
