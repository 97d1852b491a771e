import random

import pytest

from fastonnx import Graph, Node, ValueInfo, load, to_bytes
from fastonnx._core.graph.index import Editor, Index
from tests.support.errors import raises_code
from tests.support.graphs import names, parsed, random_model, with_graph

NAMES = list("abcdefghij")


def tangled(rng, depth=0):
    """Return an unsorted graph whose few names are shadowed, captured, omitted and undefined."""
    own = rng.sample(NAMES, 6)
    nodes = []
    for name in own[2:]:
        count = rng.randrange(3) if depth < 2 else 0
        graphs = {f"g{i}": tangled(rng, depth + 1) for i in range(count)}
        nodes.append(Node("X", rng.choices([*NAMES, ""], k=rng.randrange(3)), [name], graphs))
    ends = [ValueInfo(own[0])], [ValueInfo(rng.choice(NAMES))]
    return Graph(*ends, nodes=nodes, initializers={own[1]: [1.0]})


def defined(graph):
    made = (name for node in graph.nodes for name in node.outputs)
    return {*names(graph.inputs), *graph.initializers, *made}


def subgraphs(node):
    return [a.value for a in node.attributes.values() if isinstance(a.value, Graph)]


def captures(node):
    return {name for graph in subgraphs(node) for name in free(graph)}


def reads(node):
    return {*node.inputs, *captures(node)} - {""}


def free(graph):
    return set(names(graph.outputs)).union(*map(reads, graph.nodes)) - defined(graph)


def owner(body, name):
    while body is not None and name not in defined(body.record):
        body = body.parent
    return body


def all_uses(index):
    uses = {}
    for body in index.bodies:
        for node in (*index.nodes(body), *body.outputs):
            for position, value in enumerate(() if index.is_removed(node) else index.inputs(node)):
                uses.setdefault(value, []).append((node, position))
    return uses


@pytest.fixture(params=[(seed, stored) for seed in range(10) for stored in (False, True)])
def model(request):
    seed, stored = request.param
    made = parsed("g () => () {}").replace(graph=tangled(random.Random(seed)))
    return load(to_bytes(made)) if stored else made


def test_a_name_means_the_value_of_the_nearest_graph_that_defines_it(model):
    index = Index(model)
    for body in index.bodies:
        for node, record in zip(index.nodes(body), body.record.nodes, strict=True):
            assert index.names(index.inputs(node)) == list(record.inputs)
            assert [index.producer(value) for value in index.outputs(node)] == [node]
            assert [inner.record for inner in index.subgraphs(node)] == subgraphs(record)
            for name, value in zip(record.inputs, index.inputs(node), strict=True):
                assert index.find(body, name) == value
                assert (index.owner(value) if index.is_defined(value) else None) is owner(
                    body, name
                )
    assert set(index.names(index.undefined())) == free(model.graph)


def test_shadows_pair_each_value_with_all_of_its_name_around_it(model):
    index, expected = Index(model), set()
    for body in index.bodies:
        for name in defined(body.record):
            outer = body
            while outer := owner(outer.parent, name):
                expected.add((index.find(body, name), index.find(outer, name)))
    assert {pair for pair in index.shadows() if index.is_defined(pair[1])} == expected


def test_captures_and_consumers_reach_through_subgraphs(model):
    index = Index(model)
    for body in index.bodies:
        nodes = index.nodes(body)
        for node in nodes:
            assert sorted(index.names(index.captures(node))) == sorted(captures(index.record(node)))
        for name in defined(body.record):
            readers = [node for node in nodes if name in reads(index.record(node))]
            assert index.consumers(index.find(body, name)) == readers


def earliest_first(nodes):
    """Return the order that always takes the first node that can run; None for a cycle."""
    waiting, order = list(nodes), []
    while waiting:
        missing = {name for node in waiting for name in node.outputs}
        order.append(next((node for node in waiting if not reads(node) & missing), None))
        if order[-1] is None:
            return None
        waiting.remove(order[-1])
    return order


def test_the_order_runs_or_the_cycle_is_refused(model):
    index = Index(model)
    for body in index.bodies:
        if (expected := earliest_first(body.record.nodes)) is None:
            with raises_code("cycle"):
                index.order(body)
        else:
            assert index.records(index.order(body)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_nodes_are_ordered_so_that_they_run(seed):
    model = random_model(seed)
    nodes = random.Random(seed).sample(model.graph.nodes, len(model.graph.nodes))
    index = Index(with_graph(model, nodes=nodes))
    assert index.records(index.order(index.main)) == earliest_first(nodes)
    on_demand = index.records(index.order_on_demand(index.main))
    assert earliest_first(on_demand) == on_demand
    assert set(on_demand) == set(nodes)


def test_uses_follow_random_edits(model):
    editor, rng = Editor(model), random.Random(0)
    for _ in range(30):
        body = rng.choice(editor.bodies)
        if body.control_flow_node >= 0 and editor.is_removed(body.control_flow_node):
            continue
        nodes, visible = editor.nodes(body), editor.defined(body)
        match rng.randrange(3):
            case 0:
                inputs, name = editor.names(rng.sample(visible, 2)), editor.fresh("a")
                node = editor.add_node(body, Node("Y", inputs, [name]))
                assert editor.producer(editor.find(body, name)) == node
            case 1 if nodes:
                editor.remove_node(node := rng.choice(nodes))
                assert not any(map(editor.is_defined, editor.outputs(node)))
            case 2:
                old, new = rng.sample(visible, 2)
                readers = editor.uses(old)
                editor.replace_uses(old, new)
                assert not editor.is_read(old)
                assert all(editor.inputs(node)[at] == new for node, at in readers)
        expected = all_uses(editor)
        for value in range(1, editor.value_count):
            assert editor.uses(value) == sorted(expected.get(value, []))


def test_a_fresh_name_is_new_to_every_scope_and_declaration():
    index = Index(
        parsed("""g (bool v_1) => (float y) <float v_2> {
            y = If(v_1) <
                then_branch = yes () => (float v_3) { v_3 = Neg(v_4) },
                else_branch = no () => (float f) { f = Abs(v_4) }
            >
        }""")
    )
    index.reserve("v_5")
    assert [index.fresh("v"), index.fresh("v"), index.fresh("y")] == ["v_6", "v_7", "y_1"]
