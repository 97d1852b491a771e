import itertools
import random

import numpy as np
import pytest

import fastonnx
from fastonnx import Dataflow, assign_by_device, assign_by_weight, partition
from tests.support.corpus import real_model
from tests.support.errors import raises_code
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    assert_same_values,
    assert_valid_but_for_shapes,
    evaluate,
    evaluate_in_order,
    loaded,
    minilm_inputs,
    names,
    operators,
    parsed,
    random_model,
    session,
)
from tests.support.models import chain

ASSIGNMENTS = {"device": assign_by_device, "weight": lambda m: assign_by_weight(m, 20_000_000)}


def by_name(node):
    return node.name


def tensor_bytes(part):
    return sum(tensor.nbytes for tensor in part.model.all_tensors())


def assert_parts_compute_the_whole(model, parts, inputs):
    for part in parts:
        graph = part.model.graph
        assert_valid_but_for_shapes(part.model)
        flow = Dataflow(graph)
        assert all(
            flow.consumers(n) or n in part.outputs for n in (*graph.initializers, *part.inputs)
        )
    found = evaluate_in_order([part.model for part in parts], inputs)
    assert_same_values(found, evaluate(model, inputs))


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_the_parts_of_minilm_compute_its_outputs(assignment):
    model = fastonnx.load(real_model("minilm"))
    parts = partition(model, ASSIGNMENTS[assignment](model))
    assert len(parts) > 2
    assert sum(len(part.model.graph.nodes) for part in parts) == len(model.graph.nodes)
    assert_parts_compute_the_whole(model, parts, minilm_inputs())


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
@pytest.mark.parametrize("name", ["piper", "kokoro", "kokoro-quantized", "minilm-quantized"])
@pytest.mark.slow
def test_onnxruntime_loads_the_parts_of_real_models(name, assignment):
    model = fastonnx.load(real_model(name))
    available = set(names(model.graph.inputs))
    for part in partition(model, ASSIGNMENTS[assignment](model)):
        runnable = session(part.model)
        assert available.issuperset(names(runnable.get_inputs()))
        available.update(names(runnable.get_outputs()))
    assert available.issuperset(names(model.graph.outputs))


@pytest.mark.parametrize("seed", range(40))
def test_the_parts_of_generated_graphs_compute_their_outputs_under_random_labels(seed):
    model, rng = random_model(seed), random.Random(seed)
    labels = {node: rng.randrange(2 + seed % 5) for node in model.graph.nodes}
    parts = partition(model, labels.get)
    assert all(labels[node] == part.label for part in parts for node in part.model.graph.nodes)
    assert not any(part.model.function("Unused", "local") for part in parts)
    assert_parts_compute_the_whole(model, parts, RANDOM_INPUTS)


def fewest_parts(graph, labels):
    """Try every sequence of labels, from the shortest up."""
    flow = Dataflow(graph)
    for count in itertools.count(1):
        for sequence in itertools.product(set(labels.values()), repeat=count):
            if any(a == b for a, b in itertools.pairwise(sequence)):
                continue
            done = {None}
            for label, node in itertools.product(sequence, graph.nodes):
                makers = map(flow.producer, node.inputs + flow.captures(node))
                if labels[node] == label and done.issuperset(makers):
                    done.add(node)
            if len(done) > len(graph.nodes):
                return count
    return None


@pytest.mark.parametrize("seed", range(20))
def test_two_labels_get_the_fewest_parts_there_can_be(seed):
    model, rng = fastonnx.extract(random_model(seed, 8), None, None), random.Random(seed)
    labels = {node: rng.random() < 0.5 for node in model.graph.nodes}
    assert len(partition(model, labels.get)) == fewest_parts(model.graph, labels)


def test_labels_that_can_each_have_one_part_do_whatever_the_order_of_nodes():
    model = parsed("""g (float x) => (float y) {
        [last] p = Neg(x)
        [middle] q = Neg(x)
        [first] a = Abs(x)
        [middle] b = Add(a, q)
        [last] y = Add(b, p)
    }""")
    parts = partition(model, by_name)
    assert [(part.label, part.inputs, part.outputs) for part in parts] == [
        ("first", ("x",), ("a",)),
        ("middle", ("x", "a"), ("b",)),
        ("last", ("x", "b"), ("y",)),
    ]


def test_work_on_weights_waits_for_the_part_that_needs_it():
    model = parsed("""g (float x) => (float y) <float w = {2}> {
        [gpu] prepared = Neg(w)
        [gpu] a = Abs(x)
        [cpu] b = Neg(a)
        [gpu] y = Add(b, prepared)
        [dead] unused = Neg(a)
    }""")
    parts = partition(model, by_name)
    assert [operators(part.model.graph.nodes) for part in parts] == [
        ["Abs"],
        ["Neg"],
        ["Neg", "Add"],
    ]


def test_a_subgraph_may_reuse_a_name_that_becomes_an_input_of_its_part():
    model = parsed("""g (float x, bool c) => (float y) {
        [second] r = If(c) <
            then_branch = yes () => (float later) { later = Neg(x) },
            else_branch = no () => (float e) { e = Abs(x) }
        >
        [first] later = Sin(x)
        [second_too] y = Add(r, later)
    }""")
    parts = partition(model, lambda node: node.name == "first")
    assert [part.inputs for part in parts] == [("x",), ("c", "x", "later")]
    for part in parts:
        assert_valid_but_for_shapes(part.model)
    values = evaluate_in_order(
        [p.model for p in parts], {"x": np.array(2, "f"), "c": np.array(True)}
    )
    assert values["y"] == pytest.approx(np.sin(2) - 2)


def test_a_model_with_no_nodes_is_one_part_that_hands_its_values_on():
    model = parsed("g (float[2] x) => (float[2] x, float[2] w) <float[2] w = {1, 2}> {}")
    (part,) = partition(model, by_name)
    assert (part.label, part.inputs, part.outputs) == (None, ("x",), ("x", "w"))
    assert_parts_compute_the_whole(model, [part], RANDOM_INPUTS)


def test_each_of_many_nodes_can_have_its_own_label():
    parts = partition(loaded(chain(3000)), by_name)
    assert [part.label for part in parts] == [f"n{i}" for i in range(3000)]


@pytest.mark.parametrize("body", ["y = Add(x, lost)", "z = Neg(x)"])
def test_a_broken_graph_is_refused(body):
    with raises_code("undefined-value"):
        partition(parsed(f"g (float x) => (float y) {{ {body} }}"), by_name)


def test_host_parts_of_minilm_exchange_only_shapes_with_the_device():
    model = fastonnx.load(real_model("minilm"))
    parts = partition(model, assign_by_device(model))
    values = evaluate_in_order([part.model for part in parts], minilm_inputs())
    crossing = {n for part in parts if part.label == "host" for n in part.inputs + part.outputs}
    assert len(crossing) > 50
    assert max(values[name].size for name in crossing - {"input_ids"}) <= 4


@pytest.mark.parametrize("name", ["minilm", "kokoro-quantized", "piper"])
def test_only_a_single_heavy_node_passes_the_weight_budget(name):
    model, budget = fastonnx.load(real_model(name)), 5_000_000
    parts = partition(model, assign_by_weight(model, budget))
    assert [part.label for part in parts] == list(range(len(parts)))
    for part in parts:
        graph = part.model.graph
        holders = {node for name in graph.initializers for node in Dataflow(graph).consumers(name)}
        assert tensor_bytes(part) <= budget or len(holders) == 1
    assert all(tensor_bytes(a) + tensor_bytes(b) > budget for a, b in itertools.pairwise(parts))


def test_the_budget_counts_constants_functions_and_shared_weights_where_they_are_used():
    model = parsed(f"""
    g (float[2] x) => (float[2] y) <float[2] w = {{1, 2}}> {{
        k = Constant <value = float[2] {{3, 4}}> ()
        a = Add(x, w)
        b = Add(a, w)
        c = local.F(b)
        d = Add(c, k)
        y = Add(d, w)
    }}
    {FUNCTION} F (p) => (r) {{ q = Constant <value = float[2] {{5, 6}}> ()  r = Add(p, q) }}
    """)
    parts = partition(model, assign_by_weight(model, 16))
    assert [operators(part.model.graph.nodes) for part in parts] == [
        ["Add", "Add", "F"],
        ["Constant", "Add", "Add"],
    ]
    assert list(map(tensor_bytes, parts)) == [16, 16]
    with pytest.raises(ValueError, match="at least 1"):
        assign_by_weight(model, 0)
