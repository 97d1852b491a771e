import gc
import random
import weakref

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import fastonnx
from fastonnx import GraphBuilder, Node, Tensor, TensorType, ValueInfo
from tests.support.errors import raises_code
from tests.support.graphs import (
    FUNCTION,
    RANDOM_INPUTS,
    assert_same_values,
    checked_run,
    evaluate,
    names,
    operators,
    parsed,
    random_model,
    with_graph,
)
from tests.support.models import chain
from tests.support.random_graphs import random_graph
from tests.support.wire import field

X = np.float32([-4, 2])
OLD = '<ir_version: 3, opset_import: ["": 8]>'
PLAIN = """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] spare = {0, 0}> {
    [first] a = Neg(x)
    [second] b = Add(a, w)
    [third] y = Abs(b)
    [idle] unread = Relu(x)
}"""
BRANCHES = """g (float[2] x, bool c) => (float[2] y) {
    a = Neg(x)
    y = If(c) <
        then_branch = t () => (float[2] r) { r = Abs(a) },
        else_branch = e () => (float[2] s) { s = Add(a, x) }
    >
}"""


def editing(text, **options):
    return GraphBuilder.from_model(parsed(text, **options))


def declared(graph):
    return {info.name: str(info.type) for info in (*graph.value_info, *graph.outputs)}


def test_without_edits_the_bytes_stay():
    for model in parsed(PLAIN), random_model(0):
        builder = GraphBuilder.from_model(model)
        assert builder.nodes() == model.graph.nodes
        assert fastonnx.to_bytes(builder.model()) == fastonnx.to_bytes(model)


def test_queries_follow_the_edits():
    b = editing(PLAIN)
    assert (b.producer("a").name, b.producer("x"), b.producer("w")) == ("first", None, None)
    assert names(b.consumers("x")) == ["first", "idle"]
    assert (b.array("w").tolist(), b.array("a"), b.array("x")) == ([1, 2], None, None)
    assert b.array(b.constant([3])).tolist() == [3]
    assert b.type("b") == TensorType("float32", [2])
    b.replace_uses("a", b.op("Unsqueeze", ["a", [0]], name="new"))
    assert b.type("b") == TensorType("float32", [1, 2])
    assert names(b.consumers("a")) == names(b.nodes("Unsqueeze")) == ["new"]


def test_an_initializer_that_is_an_input_is_a_constant_only_up_to_ir_3():
    text = "g (float[1] w = {1}) => (float[1] y) { y = Neg(w) }"
    assert editing(text).array("w") is None
    assert editing(text, header=OLD).array("w").tolist() == [1]


def test_a_node_is_inserted_before_readers_and_outputs():
    b = editing(PLAIN)
    b.replace_uses("a", b.op("Mul", [b.op("Relu", ["a"]), "a"]))
    b.replace_uses("y", b.op("Neg", ["y"]))
    assert checked_run(b.model(), x=X)["y"].tolist() == [-17, -2]


def test_only_what_lost_its_last_reader_is_dropped():
    model = parsed(PLAIN)
    before, b = fastonnx.to_bytes(model), GraphBuilder.from_model(model)
    b.replace_uses("b", "x")
    graph = b.model().graph
    assert (names(graph.nodes), list(graph.initializers)) == (["third", "idle"], ["spare"])
    b.output("b")
    assert checked_run(b.model(), x=X)["b"].tolist() == [5, 0]
    assert fastonnx.to_bytes(model) == before


def test_an_output_that_is_given_an_input_or_another_output_keeps_its_name():
    b = editing("""g (float[2] x) => (float[2] p, float[2] q, float[2] r) {
        p = Neg(x) q = Abs(x) r = Relu(x)
    }""")
    b.replace_uses("p", "x")
    b.replace_uses("q", "r")
    found = checked_run(b.model(), x=X)
    assert {k: v.tolist() for k, v in found.items()} == {"p": [-4, 2], "q": [0, 2], "r": [0, 2]}


def test_a_new_output_may_take_the_name_of_a_removed_one():
    b = editing(PLAIN)
    b.remove_output("y")
    assert b.output(b.op("ArgMin", ["y"], {"keepdims": 0}), name="y") == "y"
    assert checked_run(b.model(), x=X) == {"y": 1}
    with raises_code("duplicate-value", '"y"'):
        b.output("a", name="y")


def test_an_unsorted_source_gets_an_order_that_runs_and_may_be_closed():
    with parsed("g (float[2] x) => (float[2] y) { y = Abs(a) a = Neg(x) }") as model:
        b = GraphBuilder.from_model(model)
    assert operators(b.model().graph.nodes) == ["Neg", "Abs"]


def test_a_name_that_was_chosen_for_an_axis_outlasts_later_edits():
    b = GraphBuilder()
    x = b.input("x", shape=[2, "n"])
    b.output(b.op("Neg", [x]), shape=["rows", "n"])
    b.replace_uses(x, b.op("Concat", [x, x], {"axis": 1}))
    assert b.model().graph.outputs[0].shape == ("rows", "2*n")


def test_dangling_readers_are_named_and_can_be_mended():
    b = editing(PLAIN)
    b.remove(b.producer("a"))
    with raises_code("undefined-value", 'Add "second" reads "a"'):
        b.model()
    assert names(b.consumers("a")) == ["second"]
    b.replace_uses("a", "x")
    b.remove(b.producer("y"))
    with raises_code("undefined-value", '"y" is an output'):
        b.model()
    b.op("Neg", ["b"], output="y", name="third")
    assert checked_run(b.model(), x=X)["y"].tolist() == [3, -4]


def test_an_input_becomes_a_weight():
    b = editing(BRANCHES)
    b.replace_uses("c", b.initializer(True))
    b.remove_input("c")
    assert names(b.model().graph.inputs) == ["x"]
    assert checked_run(b.model(), x=X)["y"].tolist() == [4, 2]


def test_a_mistake_raises_at_once_and_changes_nothing():
    model = parsed(PLAIN)
    b, first = GraphBuilder.from_model(model), model.graph.nodes[0]
    for code, match, mistake in [
        ("undefined-value", '"nope"', lambda: b.replace_uses("nope", "a")),
        ("undefined-value", '"nope"', lambda: b.replace_uses("a", "nope")),
        ("undefined-value", '"nope"', lambda: b.type("nope")),
        ("undefined-value", '"no"', lambda: b.replace_node(first, Node("Neg", ["no"], ["a"]))),
        ("duplicate-value", '"b"', lambda: b.replace_node(first, Node("Neg", ["x"], ["b"]))),
        ("duplicate-value", '"idle"', lambda: b.replace_node(first, first.replace(name="idle"))),
        ("duplicate-value", '"idle"', lambda: b.op("Neg", ["x"], name="idle")),
        ("cycle", '"y"', lambda: b.replace_node(first, Node("Neg", ["y"], ["a"]))),
        ("missing-opset", '"d"', lambda: b.replace_node(first, first.replace(domain="d"))),
        ("unknown-name", "not a node", lambda: b.remove(parsed(PLAIN).graph.nodes[0])),
        ("unknown-name", 'no input "a"', lambda: b.remove_input("a")),
        ("unknown-name", 'no output "a"', lambda: b.remove_output("a")),
    ]:
        with raises_code(code, match):
            mistake()
    assert fastonnx.to_bytes(b.model()) == fastonnx.to_bytes(model)
    with pytest.raises(TypeError, match="is a Node"):
        b.remove("first")
    with pytest.raises(ValueError, match="no graph in an attribute 'g'"):
        b.body(first, "g")
    b.replace_node(first, first.replace(op_type="Abs"))
    with raises_code("unknown-name", "removed or replaced"):
        b.remove(first)


def test_an_input_that_is_an_output_cannot_become_two_values():
    b = editing("g (float[2] x) => (float[2] x) {}")
    with raises_code("duplicate-value", '"x" is both'):
        b.replace_uses("x", b.op("Neg", ["x"]))


def test_new_names_avoid_those_of_the_model():
    b = editing("""g (float[2] val_0) => (float[2] val_2) <int64[7] val_1> {
        [node_Neg_0] val_2 = Neg(val_0)
    }""")
    assert b.output(b.op("Neg", ["val_2"])) == "val_3"
    assert_array_equal(checked_run(b.model(), val_0=X)["val_3"], X)


def test_a_leftover_declaration_does_not_come_to_describe_a_new_value():
    b = editing("g (float[2] x) => (float[2] y) <int64[7] gone> { y = Neg(x) }")
    b.output(b.op("Abs", [b.op("Neg", ["y"], output="gone")], output="z"))
    assert checked_run(b.model(), x=X)["z"].tolist() == [4, 2]


@pytest.mark.parametrize(
    "retype",
    [
        lambda b: b.replace_uses("a", b.op("Cast", ["a"], {"to": 11})),
        lambda b: b.replace_node(b.producer("a"), Node("Cast", ["x"], ["a"], {"to": 11})),
        lambda b: (b.remove(b.producer("a")), b.op("Cast", ["x"], {"to": 11}, output="a")),
    ],
)
def test_data_takes_the_type_that_an_edit_has_given_its_neighbour(retype):
    b = editing("g (float[2] x) => (float[2] y) { a = Neg(x) y = Abs(a) }")
    added = b.op("Neg", ["y"])
    b.replace_uses("x", b.op("Mul", ["x", 1]))
    retype(b)
    b.output(b.op("Add", [added, 1], output="z"))
    assert_array_equal(checked_run(b.model(), x=X)["z"], np.float64([-3, -1]), strict=True)


def test_captures_follow_and_a_subgraph_edits_only_itself():
    b = editing(BRANCHES)
    (node,) = b.consumers("a")
    b.replace_uses("a", b.op("Mul", ["a", 10]))
    otherwise = b.body(node, "else_branch")
    assert operators(otherwise.consumers("x")) == ["Add"]
    otherwise.replace_uses("x", otherwise.op("Relu", ["x"]))
    b.replace_node(node, node.replace(doc_string="from before the edits"))
    otherwise.replace_uses("s", otherwise.op("Neg", ["s"]))
    inner = b.nodes("If")[0].attributes["else_branch"].value
    assert operators(inner.nodes) == ["Relu", "Add", "Neg"]
    for flag, expected in (True, [40, 20]), (False, [-40, 18]):
        assert checked_run(b.model(), x=X, c=flag)["y"].tolist() == expected


def test_a_subgraph_cannot_read_what_its_own_node_makes():
    b = editing(BRANCHES)
    with raises_code("cycle", '"y"'):
        b.body(b.producer("y"), "then_branch").replace_uses("a", "y")


def test_a_subgraphs_value_makes_way_for_an_outer_one_of_its_name():
    b = editing("""g (float[2] x, bool c) => (float[2] y, float[2] t) {
        a = Neg(x)
        y = If(c) <
            then_branch = p () => (float[2] r) { t = Abs(x) r = Sub(t, a) },
            else_branch = q () => (float[2] s) { s = Identity(a) }
        >
        t = Relu(x)
    }""")
    b.replace_uses("a", "t")
    assert checked_run(b.model(), x=X, c=True)["y"].tolist() == [4, 0]


def test_an_edit_of_a_function_reaches_its_calls_and_their_declarations():
    b = editing(f"""g (float[2] x) => (float[2] y) {{ y = local.F(x) }}
        {FUNCTION} F (a) => (r) {{ r = Neg(a) }}""")
    assert b.type("y").shape == (2,)
    function = b.body(b.producer("y"))
    function.replace_uses("r", function.op("Concat", ["r", "a"], {"axis": 0}))
    assert b.type("y").shape == b.model().graph.outputs[0].shape == (4,)
    assert checked_run(b.model(), x=X)["y"].tolist() == [4, -2, -4, 2]


def test_a_new_subgraph_can_be_edited_before_it_is_used():
    b = GraphBuilder()
    x, then, otherwise = b.input("x", shape=[2]), b.subgraph(), b.subgraph()
    first = then.op("Neg", [x])
    then.output(then.op("Abs", [first]))
    then.replace_uses(first, then.op("Relu", [first]))
    otherwise.output(x)
    y = b.output(b.op("If", [True], {"then_branch": then, "else_branch": otherwise}))
    assert checked_run(b.model(), x=X)[y].tolist() == [4, 0]


DECLARED = """g (float[n, 6] x) => (float[rows, 3] y) <
    int64[2] to = {-1, 3}, float[n, 6] a, float[rows, 3] b, float[rows, 3] c
> { a = Neg(x) b = Reshape(a, to) c = Abs(b) y = Relu(c) }"""


def test_declarations_stay_after_an_edit_that_keeps_the_types():
    model = parsed(DECLARED)
    b = GraphBuilder.from_model(model)
    b.replace_uses("a", b.op("Tanh", ["a"]))
    assert declared(b.model().graph) == declared(model.graph)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda b: b.replace_uses("a", b.op("Cast", ["a"], {"to": 11})), "DOUBLE[rows, 3]"),
        (lambda b: b.replace_uses("to", b.constant([-1, 2])), "FLOAT[3*n, 2]"),
        (lambda b: b.replace_uses("to", b.constant([-1])), "FLOAT[6*n]"),
        (lambda b: b.replace_uses("b", b.op("Transpose", ["b"])), "FLOAT[3, 2*n]"),
        (
            lambda b: b.replace_node(b.producer("c"), Node("Transpose", ["b"], ["c"])),
            "FLOAT[3, 2*n]",
        ),
        (lambda b: b.replace_uses("y", b.op("ReduceSum", ["y"], {"keepdims": 0})), "FLOAT[]"),
    ],
)
def test_declarations_follow_an_edit_that_changes_a_type(edit, expected):
    b = editing(DECLARED)
    edit(b)
    model = b.model()
    assert declared(model.graph)["y"] == expected
    assert declared(model.graph)["a"] == "FLOAT[n, 6]"
    checked_run(model, x=np.ones((2, 6), "f"))


def test_behind_an_unknown_operator_only_a_changed_type_costs_the_declarations():
    text = """g (float[2, 3] x) => (float[2, 3] y) <float[2, 3] b> {
        a = Neg(x) b = local.Opaque(a) y = Abs(b)
    }"""
    b = editing(text)
    b.replace_uses("a", "x")
    assert declared(b.model().graph) == {"b": "FLOAT[2, 3]", "y": "FLOAT[2, 3]"}
    b.replace_uses("x", b.op("Transpose", ["x"]))
    graph = b.model().graph
    assert (graph.value_info, graph.outputs[0].shape) == ((), (None, None))
    b = GraphBuilder.from_model(parsed(text), rules={"local::Opaque": lambda _, c: c.types})
    b.replace_uses("x", b.op("Transpose", ["x"]))
    assert declared(b.model().graph) == {"b": "FLOAT[3, 2]", "y": "FLOAT[3, 2]"}


def test_the_declarations_of_a_loop_follow_what_it_carries():
    b = editing("""g (float[2] x) => (float[2] y) <int64 n = {2}> {
        y = Loop(n, "", x) <body = l (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go) w = Add(v, v)
        }>
    }""")
    b.replace_uses("x", b.op("Cast", [b.op("Concat", ["x", "x"], {"axis": 0})], {"to": 7}))
    assert_array_equal(checked_run(b.model(), x=X)["y"], np.int64([-16, 8, -16, 8]), strict=True)


def test_weights_of_ir_3_stay_constants():
    b = editing("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }", header=OLD)
    b.replace_uses("y", b.op("Mul", ["y", 2]))
    model = b.model()
    assert (model.ir_version, len(model.graph.inputs)) == (3, 3)
    assert checked_run(model, x=X)["y"].tolist() == [-6, 8]
    b.replace_uses("w", b.initializer(Tensor(X, metadata={"needs": "IR 10"})))
    model = b.model()
    assert (model.ir_version, names(model.graph.inputs)) == (10, ["x"])
    assert checked_run(model, x=X)["y"].tolist() == [-16, 8]


def test_a_weight_in_a_new_subgraph_raises_ir_3():
    b = editing("g (float[2] x) => (float[2] y) { y = Neg(x) }", header=OLD)
    then, otherwise = b.subgraph(), b.subgraph()
    then.output(then.op("Add", ["y", 1]))
    otherwise.output("x")
    b.replace_uses("y", b.op("If", [True], {"then_branch": then, "else_branch": otherwise}))
    assert b.model().ir_version == 4
    assert checked_run(b.model(), x=X)["y"].tolist() == [5, -1]


def test_metadata_and_unknown_fields_stay():
    proto = chain(3)
    proto.graph.output[0].metadata_props.add(key="unit", value="volt")
    for owner in proto, proto.graph, proto.graph.node[1], proto.graph.output[0]:
        owner.MergeFromString(field(999, "unknown"))
    b = GraphBuilder.from_model(fastonnx.load(proto.SerializeToString()))
    first, _, last = b.nodes()
    b.replace_uses(first.outputs[0], first.inputs[0])
    b.replace_uses(last.outputs[0], b.op("Cast", last.outputs, {"to": 11}))
    data = fastonnx.to_bytes(b.model())
    assert data.count(field(999, "unknown")) == 4
    assert onnx.load_from_string(data).graph.output[0].metadata_props[0].value == "volt"


def edit_at_random(b, source):
    """Make one edit that keeps the model's meaning, at any depth."""
    node = source.choice(b.nodes())
    graphs = [name for name, own in node.attributes.items() if own.type.name == "GRAPH"]
    if graphs and source.random() < 0.7:
        inner = b.body(node, source.choice(graphs))
        if inner.nodes():
            edit_at_random(inner, source)
        return
    value, kind = source.choice(node.outputs), source.randrange(4)
    if node.op_type == "Identity":
        b.replace_uses(value, node.inputs[0])
        b.remove(node)
    elif kind == 0 or graphs:
        b.replace_node(node, node.replace(doc_string="touched"))
    elif kind == 1:
        options = {"domain": node.domain, "num_outputs": len(node.outputs)}
        copies = b.op_multi_out(node.op_type, node.inputs, node.attributes, **options)
        for old, new in zip(node.outputs, copies, strict=True):
            b.replace_uses(old, new)
        b.remove(node)
    else:
        b.replace_uses(value, b.op("Identity", [b.op("Identity", [value])]))


@pytest.mark.parametrize("seed", range(30))
def test_random_edits_that_keep_the_meaning_keep_the_outputs(seed):
    model, source = random_model(seed, 25 + 60 * (seed % 3 == 0)), random.Random(seed)
    b = GraphBuilder.from_model(model)
    for _ in range(60):
        edit_at_random(b, source)
    assert_same_values(checked_run(b.model(), **RANDOM_INPUTS), evaluate(model, RANDOM_INPUTS))


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_nodes_that_the_new_value_depends_on_are_skipped(seed):
    source, b = random.Random(seed), GraphBuilder()
    reads = {b.input("x", shape=[2]): []}  # the same graph, kept by hand

    def ancestors(value):
        found = {value}
        for known in (pending := [value]):
            pending += set(reads[known]) - found
            found.update(reads[known])
        return found

    for step in range(500):
        pair = source.choices(list(reads)[-20:] if step < 150 else list(reads), k=2)
        if step < 150 or source.random() < 0.4:
            reads[b.op("Add", pair)] = pair
            continue
        b.replace_uses(*pair)
        for value in reads.keys() - ancestors(pair[1]):
            reads[value] = [pair[1] if read == pair[0] else read for read in reads[value]]
    assert {"x": []} | {node.outputs[0]: list(node.inputs) for node in b.nodes()} == reads


@pytest.mark.parametrize("seed", range(12))
def test_after_a_random_change_of_size_every_declaration_is_true(seed):
    graph = random_graph(seed, 6)
    shapes, ends = fastonnx.Shapes(graph.model), names(graph.model.graph.outputs)
    made = [name for node in graph.model.graph.nodes for name in node.outputs if name not in ends]
    infos = [ValueInfo(name, shapes[name]) for name in made if name and shapes[name]]
    b = GraphBuilder.from_model(with_graph(graph.model, value_info=infos))
    # The inputs get other sizes. onnxruntime infers some pools of a fixed image wrongly.
    feeds = graph.feeds(**graph.sizes[0])
    for name in names(graph.model.graph.inputs):
        shape = ["N", 2, "H", "W"] if name == "image" else feeds[name].shape
        b.replace_uses(name, b.input(f"fixed_{name}", shape=shape))
        b.remove_input(name)
    model = b.model()
    found = checked_run(model, **{f"fixed_{name}": array for name, array in feeds.items()})
    assert_same_values(found, evaluate(graph.model, feeds))
    axes = {axis for info in model.graph.value_info for axis in info.shape or ()}
    assert axes.isdisjoint("nmkphw")


def test_a_new_graph_that_reads_nothing_defined_or_its_own_result_is_refused_at_once():
    b = editing(BRANCHES)
    (node,) = b.nodes("If")

    def reading(name):
        branch = node.attributes["then_branch"].value.replace(nodes=[Node("Neg", [name], ["r"])])
        return node.replace(attributes={**node.attributes, "then_branch": branch})

    with raises_code("undefined-value", '"missing"'):
        b.replace_node(node, reading("missing"))
    with raises_code("cycle", '"y"'):
        b.replace_node(node, reading("y"))
    b.replace_node(node, reading("a"))
    assert_array_equal(checked_run(b.model(), x=X, c=True)["y"], X)


def test_a_dropped_builder_frees_its_model_without_the_collector():
    array = np.float32([1, 2])
    model, alive = (
        with_graph(parsed(BRANCHES), initializers={"w": fastonnx.Tensor.from_numpy(array)}),
        weakref.ref(array),
    )
    gc.disable()
    try:
        b = GraphBuilder.from_model(model, rules={"Neg": lambda node, c: c.types[0]})
        assert b.body(b.nodes("If")[0], "then_branch").type("r").shape == (2,)
        del array, model
        assert alive() is not None
        del b
        assert alive() is None
    finally:
        gc.enable()
