import networkx as nx
import numpy as np

import fastonnx
from fastonnx import DataType, TensorType, ValueInfo, interop
from tests.support.corpus import real_model
from tests.support.weighted import weights_everywhere


def small_model():
    builder = fastonnx.GraphBuilder()
    x = builder.input("x", shape=["n", 3])
    square = builder.op("Mul", [x, x], output="square", name="squaring")
    weight = builder.initializer(np.ones((3, 2)), name="w")
    clipped = builder.op(
        "Clip", [square, None, builder.constant(6.0, name="top")], output="clipped"
    )
    builder.output(builder.op("MatMul", [clipped, weight], output="y"), shape=["n", 2])
    return builder.model()


def edges(digraph):
    return {(a, b, facts["value"], facts["slot"]) for a, b, facts in digraph.edges(data=True)}


def test_each_use_of_a_value_is_an_edge():
    assert edges(interop.to_networkx(small_model())) == {
        (("input", "x"), ("node", 0), "x", 0),
        (("input", "x"), ("node", 0), "x", 1),
        (("node", 0), ("node", 2), "square", 0),
        (("node", 1), ("node", 2), "top", 2),
        (("node", 2), ("node", 3), "clipped", 0),
        (("initializer", "w"), ("node", 3), "w", 1),
        (("node", 3), ("output", "y"), "y", 0),
    }


def test_vertices_carry_operator_shape_and_tensor():
    model = interop.infer_shapes(small_model())
    vertices = interop.to_networkx(model).nodes
    assert vertices["node", 0] == {
        "kind": "node",
        "name": "squaring",
        "op_type": "Mul",
        "domain": "",
        "node": model.graph.nodes[0],
        "dtype": DataType.FLOAT,
        "shape": ("n", 3),
        "tensor": None,
    }
    assert vertices["initializer", "w"]["tensor"] is model.graph.initializers["w"]
    assert vertices["node", 1]["tensor"].numpy() == 6
    assert vertices["output", "y"]["shape"] == ("n", 2)


def test_weights_listed_as_inputs_make_no_difference():
    graph = small_model().graph
    listed = graph.replace(inputs=[*graph.inputs, ValueInfo("w", TensorType("float32"))])
    assert nx.utils.graphs_equal(interop.to_networkx(graph), interop.to_networkx(listed))


def test_captures_are_edges_outside_and_free_values_inside():
    graph = interop.from_onnx(weights_everywhere()).graph
    assert (("node", 2), ("node", 3), "b", None) in edges(interop.to_networkx(graph))
    branch = graph.nodes[3].attributes.get_graph("else_branch")
    assert (("free", "b"), ("node", 1), "b", 2) in edges(interop.to_networkx(branch))


def test_minilm_is_acyclic_and_its_inputs_reach_its_output():
    model = fastonnx.load(real_model("minilm"))
    digraph, graph = interop.to_networkx(model), model.graph
    assert len(digraph) == len(graph.nodes) + len(graph.initializers) + 4
    assert nx.is_directed_acyclic_graph(digraph)
    sources = nx.ancestors(digraph, ("output", graph.outputs[0].name))
    assert {("input", value.name) for value in graph.inputs} <= sources
