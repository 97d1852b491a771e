import random

import networkx
import numpy as np
import pytest
from onnx import helper

import fastonnx
from fastonnx import Dataflow, Graph, Node, ValueInfo
from tests.support.errors import raises_code
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    assert_same_values,
    assert_valid_but_for_shapes,
    evaluate,
    loaded,
    operators,
    parsed,
    random_model,
    with_graph,
)
from tests.support.models import chain

NESTED = """
g (float[2] x, bool c, int64 n) => (float[2] out) <float[2] w = {1, 2}> {
    a = Mul(x, x)
    out = If(c) <
        then_branch = yes () => (float[2] t) {
            t = Loop(n, "", w)
            <body = body (int64 i, bool go, float[2] x) => (bool on, float[2] s) {
                on = Identity(go)
                s = Add(x, a)
            }>
        },
        else_branch = no () => (float[2] e) { e = Neg(w) }
    >
}
"""


@pytest.mark.parametrize("edited", [False, True])
def test_producers_and_consumers_follow_captures_but_not_shadowed_names(edited):
    model = parsed(NESTED)
    if edited:
        model = fastonnx.rewrite(model, node=lambda node: node.replace(name="edited"))
    square, branch = model.graph.nodes
    flow = Dataflow(model.graph)
    assert flow.producer("a") is square
    assert [flow.producer(name) for name in ("x", "w", "t", "nothing", "")] == [None] * 5
    assert flow.consumers("x") == (square,)
    assert flow.consumers("a") == flow.consumers("w") == (branch,)
    assert flow.consumers("out") == flow.consumers("") == ()
    assert flow.captures(branch) == ("n", "w", "a")
    assert flow.captures(square) == ()


def test_an_outer_value_that_a_subgraph_returns_is_captured():
    node = Node("Custom", [], ["y"], {"bodies": [Graph([], [ValueInfo("outer")])]})
    assert Dataflow(Graph(nodes=[node])).captures(node) == ("outer",)


def test_names_that_are_not_utf8_are_found():
    data = chain(2).SerializeToString().replace(b"v1", b"v\xff")
    graph = fastonnx.load(data).graph
    assert Dataflow(graph).producer("v\udcff") is graph.nodes[0]


def test_a_model_in_place_of_a_graph_is_refused():
    with pytest.raises(TypeError, match=r"model\.graph"):
        Dataflow(parsed(NESTED))


def shuffled(model, seed):
    def shuffle(scope):
        return scope.replace(nodes=random.Random(seed).sample(scope.nodes, len(scope.nodes)))

    return fastonnx.rewrite(model, graph=shuffle).replace(functions=map(shuffle, model.functions))


@pytest.mark.parametrize("seed", range(10))
def test_sorting_repairs_every_graph_and_function(seed):
    model = random_model(seed)
    assert fastonnx.sort_nodes(model).graph is model.graph
    repaired = fastonnx.sort_nodes(shuffled(model, seed))
    assert_valid_but_for_shapes(repaired)
    assert_same_values(evaluate(repaired, RANDOM_INPUTS), evaluate(model, RANDOM_INPUTS))


@pytest.mark.parametrize("seed", range(10))
def test_sorting_always_takes_the_earliest_node_that_can_run(seed):
    graph = shuffled(random_model(seed), seed).graph
    flow, edges = Dataflow(graph), networkx.DiGraph()
    edges.add_nodes_from(graph.nodes)
    for node in graph.nodes:
        makers = map(flow.producer, node.inputs + flow.captures(node))
        edges.add_edges_from((maker, node) for maker in makers if maker)
    expected = networkx.lexicographical_topological_sort(edges, key=graph.nodes.index)
    assert flow.sorted_nodes() == tuple(expected)


LATE_NAMESAKE = """{
    y = If(c) <
        then_branch = yes () => (float[2] t) { late = Neg(b)  t = Mul(late, b) },
        else_branch = no () => (float[2] last) { last = Abs(b) }
    >
    late = Add(x, x)
    late_1 = Add(late, x)
    b = Add(late_1, x)
    last = Neg(y)
}"""
SIGNATURE = "g (float[2] x, bool c) => (float[2] last)"
CALL = f"{SIGNATURE} {{ last = local.F(x, c) }} {FUNCTION} F (x, c) => (last)"


@pytest.mark.parametrize(
    ("head", "sort"),
    [
        (SIGNATURE, fastonnx.sort_nodes),
        (CALL, fastonnx.sort_nodes),
        (SIGNATURE, lambda model: fastonnx.extract(model, None, None)),
        (SIGNATURE, lambda model: fastonnx.partition(model, lambda node: 0)[0].model),
    ],
)
def test_a_subgraph_gives_up_the_name_of_a_value_that_moves_ahead_of_it(head, sort):
    model = sort(parsed(head + LATE_NAMESAKE))
    assert_valid_but_for_shapes(model)
    (branch,) = (node for node in model.all_nodes() if node.op_type == "If")
    made = [n.outputs[0] for a in branch.attributes.values() for n in a.value.nodes]
    assert made == ["late_2", "t", "last"]
    inputs = {"x": np.array([1, 2], np.float32), "c": np.array(True)}
    assert evaluate(model, inputs)["last"].tolist() == [16, 64]


def test_a_long_reversed_chain_is_sorted_without_recursion():
    model = loaded(chain(20_000))
    backward = with_graph(model, nodes=model.graph.nodes[::-1])
    assert fastonnx.sort_nodes(backward).graph.nodes == model.graph.nodes


def test_a_cycle_is_named_by_its_own_values_alone():
    model = parsed("g (float x) => (float z) { z = Neg(b)  a = Add(x, b)  b = Neg(a) }")
    with raises_code("cycle", r'themselves: "b", "a" \[cycle\]\n  at graph.node\[2\]'):
        fastonnx.sort_nodes(model)


def test_a_cycle_through_a_capture_is_found():
    model = parsed("""g (bool c) => (float z) {
        z = If(c) <then_branch = t () => (float a) { a = Neg(z) }>
    }""")
    with raises_code("cycle", '"z"'):
        fastonnx.sort_nodes(model)


def test_a_value_defined_twice_has_no_order():
    model = parsed("g (float x) => (float y) { y = Neg(x)  y = Abs(x) }")
    assert len(Dataflow(model.graph).consumers("x")) == 2
    with raises_code("duplicate-value", '"y"'):
        fastonnx.sort_nodes(model)


def test_subgraphs_nested_past_the_recursion_limit_are_followed_but_not_edited():
    graph = Graph()
    for _ in range(20_000):
        graph = Graph(nodes=[Node("If", ["c"], ["y"], {"then_branch": graph})])
    assert Dataflow(graph).captures(graph.nodes[0]) == ("c",)
    with raises_code("depth-limit"):
        fastonnx.sort_nodes(fastonnx.Model(graph, ir_version=10, opsets={"": 21}))


@pytest.mark.parametrize(
    "edit",
    [
        fastonnx.sort_nodes,
        lambda model: fastonnx.extract(model, ["c"], ["y"]),
        lambda model: fastonnx.partition(model, lambda node: node.op_type),
        lambda model: fastonnx.rename_values(model, {"c": "d"}),
        lambda model: fastonnx.set_dims(model, {("x", 0): 1}),
    ],
)
def test_edits_that_recurse_past_the_limit_get_a_coded_error(edit):
    model = parsed("g (bool[1] x) => (bool[1] y) { c = Not(x)  y = Not(c) }")
    first, node = model.graph.nodes
    for _ in range(2000):
        node = Node("If", ["c"], ["y"], {"then_branch": Graph(nodes=[node])})
    with raises_code("depth-limit"):
        edit(with_graph(model, nodes=[node, first]))


def test_shape_nodes_start_after_the_shape_of_data_and_stop_before_data():
    model = parsed("""
    g (float[n, 4] x) => (float[n, 4] y) <int64[1] zero = {0}, float scale = {2}> {
        input_shape = Shape(x)
        data = Mul(x, scale)
        shape = Shape(data)
        rows = Gather(shape, zero)
        four = Constant <value_ints = [4]> ()
        shared = Constant <value_ints = [1]> ()
        joined = Concat <axis = 0> (rows, four)
        rank = Shape(joined)
        ones = ConstantOfShape <value = int64[1] {1}> (rank)
        target = Max(joined, ones, shared, input_shape)
        filled = ConstantOfShape(target)
        total = ReduceSum(filled, shared)
        y = Expand(total, target)
    }""")
    found = [node.outputs[0] for node in Dataflow(model.graph).shape_nodes()]
    assert found == ["input_shape", "rows", "four", "joined", "rank", "ones", "target"]


def test_work_in_narrow_floats_is_no_shape_computation():
    model = parsed("""g (float[n] x) => () <float16 stored = {1}> {
        shape = Shape(x)
        wide = Cast <to = 1> (shape)
        root = Sqrt(wide)
        half = Cast <to = 10> (shape)
        half_root = Sqrt(half)
        like_stored = CastLike(shape, stored)
        constant = Constant <value = bfloat16 {1}> ()
        like_constant = CastLike(shape, constant)
    }""")
    found = [node.outputs[0] for node in Dataflow(model.graph).shape_nodes()]
    assert found == ["shape", "wide", "root"]


def test_a_lookup_in_a_large_table_is_no_shape_computation():
    proto = chain(0)
    proto.graph.initializer.append(helper.make_tensor("table", 7, [101], range(101)))
    nodes = [Node("Shape", ["v0"], ["s"]), Node("Gather", ["table", "s"], ["rows"])]
    graph = loaded(proto).graph.replace(nodes=nodes)
    assert operators(Dataflow(graph).shape_nodes()) == ["Shape"]


def test_a_function_has_a_dataflow_too():
    model = parsed(f"g () => () {{}} {FUNCTION} F (a) => (c) {{ c = Neg(b)  b = Abs(a) }}")
    assert operators(Dataflow(model.functions[0]).sorted_nodes()) == ["Abs", "Neg"]
