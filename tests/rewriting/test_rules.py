"""The rewriter and its driver, as a built-in rule uses them."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastonnx import DataType, GraphBuilder, Tensor, TensorType
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules, rule
from tests.support.graphs import FUNCTION, checked_run, evaluate, operators, parsed

X = np.float32([[-4, 2, 7], [1, 0, -3]])
EVERYWHERE = f"""g (float[2, 3] x, bool c) => (float[2, 3] y) {{
    ["first"] a = Softsign(x)
    y = If(c) <then_branch = t () => (float[2, 3] r) {{ r = Softsign(a) }},
               else_branch = e () => (float[2, 3] q) {{ q = local.F(a) }}>
}} {FUNCTION} F (p) => (s) {{ s = Softsign(p) }}"""


def rewritten(model, *rules, **options):
    rewriter = Rewriter(model)
    apply_rules(rewriter, rules, **options)
    return rewriter.model()


def assert_same(edited, model, **inputs):
    for name, expected in evaluate(model, inputs).items():
        assert_allclose(checked_run(edited, **inputs)[name], expected, rtol=1e-6)


@rule("Softsign")
def lower_softsign(n):
    divisor = n.add("Add", n.add("Abs", n.input), 1)
    return n.replace_with(n.add("Div", n.input, divisor))


def test_a_node_becomes_several_in_graphs_branches_and_functions():
    model = parsed(EVERYWHERE)
    edited = rewritten(model, lower_softsign)
    assert "Softsign" not in operators(edited.all_nodes())
    assert [(n.name, n.outputs[0]) for n in edited.graph.nodes[2:]] == [
        ("first_Div", "a"),
        ("", "y"),
    ]
    for flag in True, False:
        assert_same(edited, model, x=X, c=np.array(flag))


def test_a_later_pass_knows_the_new_values():
    seen = []
    watch = rule("Div")(lambda n: seen.append((n.B.shape, n.B.dtype)))
    rewriter = Rewriter(parsed(EVERYWHERE))
    apply_rules(rewriter, [lower_softsign, watch])
    assert not seen  # a pass does not visit what it adds
    apply_rules(rewriter, [watch])
    known = [((2, 3), DataType.FLOAT)] * 2 + [(None, 0)]  # a function takes any type
    assert seen == known


def test_what_a_rule_adds_before_it_declines_is_dropped():
    model = parsed("""g (float[2, 3] x, int64[1] k) => (float[?, ?] y) { y = ReduceSum(x, k) }""")
    declines = rule("ReduceSum")(lambda n: n.rewrite("Abs", n.add("Mul", n.data, 2), *n.axes))
    graph = rewritten(model, declines).graph
    assert (operators(graph.nodes), len(graph.initializers)) == (["ReduceSum"], 0)


def test_a_lazy_weight_is_stored_and_inferred_without_being_read():
    reads = []
    weight = Tensor.lazy(lambda: reads.append(1) or np.ones((3, 500), "f"), "float32", (3, 500))
    model = parsed("g (float[2, 3] x) => (float[2, 1] y) { y = ReduceSum <keepdims = 1> (x) }")

    @rule("ReduceSum")
    def widen(n):
        product = n.add("MatMul", n.data, weight)
        assert product.shape == (2, 500)
        return n.rewrite("ReduceMax", product, axes=[1])

    edited = rewritten(model, widen)
    assert not reads
    assert_array_equal(evaluate(edited, {"x": X})["y"], X.sum(1, keepdims=True))


FORMS = {
    9: """a = Pad <pads = [0, 1, 0, 1], value = 2.5> (x) b = Clip <max = 6.0> (a)
        c = Slice <starts = [1], ends = [5], axes = [1]> (b) d, i = TopK <k = 2> (c)
        e = Unsqueeze <axes = [0]> (d) y = ReduceSum <axes = [0], keepdims = 0> (e)""",
    18: """a = Pad(x, pads, fill) b = Clip(a, "", six) c = Slice(b, one, five, one)
        d, i = TopK(c, two) e = Unsqueeze(d, zero) y = ReduceSum <keepdims = 0> (e, zero)""",
}
WEIGHTS = """<int64[4] pads = {0, 1, 0, 1}, float fill = {2.5}, float six = {6},
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5}>"""


def at(opset):
    text = f"g (float[2, 3] x) => (float[2, 2] y) {WEIGHTS * (opset > 9)} {{ {FORMS[opset]} }}"
    return parsed(text, f'<ir_version: 8, opset_import: ["": {opset}]>')


@pytest.mark.parametrize("opset", FORMS)
def test_operands_read_alike_at_every_opset(opset):
    wanted = {
        "Pad": {"pads": (0, 1, 0, 1), "constant_value": 2.5, "mode": "constant", "axes": None},
        "Clip": {"max": 6.0},
        "Slice": {"starts": (1,), "ends": (5,), "axes": (1,), "steps": None},
        "TopK": {"K": 2, "axis": -1},
        "Unsqueeze": {"axes": (0,)},
        "ReduceSum": {"axes": (0,), "keepdims": 0},
    }
    seen = {}

    @rule(*wanted)
    def read(n):
        seen[n.operator] = {name: getattr(n, name) for name in wanted[n.operator]}
        with pytest.raises(AttributeError, match="axess"):
            _ = n.axess

    rewritten(at(opset), read)
    assert seen == wanted


@pytest.mark.parametrize(("old", "new"), [(9, 18), (18, 9)])
def test_operands_are_written_where_another_opset_keeps_them(old, new):
    rewriter = Rewriter(at(old))
    rewriter.set_opset("", new)
    assert apply_rules(rewriter, [rule()(lambda n: n.rewrite(n.operator, **n.operands))]) == 6
    edited = rewriter.model()
    assert (edited.opsets, bool(edited.graph.initializers)) == ({"": new}, new > old)
    assert_same(edited, at(old), x=X)


def test_an_operand_that_the_opset_has_no_place_for_is_refused():
    with pytest.raises(ValueError, match="version 1 of Slice has no place for 'steps'"):
        rewritten(at(9), rule("Slice")(lambda n: n.update(steps=[2])))


def test_a_rewritten_node_keeps_the_edits_in_its_subgraphs():
    model = parsed(EVERYWHERE)
    edited = rewritten(model, lower_softsign, rule("If")(lambda n: n.rewrite("If", **n.operands)))
    assert "Softsign" not in operators(edited.all_nodes())
    assert_same(edited, model, x=X, c=np.array(True))


def test_a_wrong_operand_name_gets_the_right_ones():
    with pytest.raises(AttributeError, match='Softsign has no operand "data"; it has input'):
        rewritten(parsed(EVERYWHERE), rule("Softsign")(lambda n: n.data))


def chain_in_branch(count):
    nodes = " ".join(f"w{i} = Own(v{i}) v{i + 1} = Neg(w{i})" for i in range(count))
    return parsed(f"""g (float[2, 3] v0, bool c) => (float[2, 3] y) {{
        y = If(c) <then_branch = t () => (float[2, 3] v{count}) {{ {nodes} }},
                   else_branch = e () => (float[2, 3] q) {{ q = Abs(v0) }}>
    }}""")


@pytest.mark.parametrize("in_place", [True, False])
def test_asking_types_between_edits_does_not_infer_a_subgraph_again(in_place):
    calls = []
    rules = {"Own": lambda node, context: calls.append(node) or context.types[0]}
    b = GraphBuilder.from_model(chain_in_branch(50), rules=rules)
    branch = b.body(b.nodes("If")[0], "then_branch")
    for node in branch.nodes("Neg"):
        assert branch.type(node.inputs[0]) == TensorType("float32", [2, 3])
        if in_place:
            branch.replace_node(node, node.replace(op_type="Abs"))
        else:
            branch.replace_uses(node.outputs[0], branch.op("Mul", [node.inputs[0], -1]))
            branch.remove(node)
    assert len(calls) == 50


@pytest.mark.parametrize("in_place", [True, False])
def test_an_edit_that_changes_a_shape_in_a_branch_does_not_infer_all_of_it_again(in_place):
    calls = []
    rules = {"Own": lambda node, context: calls.append(node) or context.types[0]}
    b = GraphBuilder.from_model(chain_in_branch(50), rules=rules)
    branch, shape = b.body(b.nodes("If")[0], "then_branch"), (2, 3)
    for node in branch.nodes("Neg"):
        assert (branch.type(node.inputs[0]).shape, branch.type("v0").shape) == (shape, (2, 3))
        if in_place:
            branch.replace_node(node, node.replace(op_type="Transpose"))
        else:
            branch.replace_uses(node.outputs[0], branch.op("Transpose", node.inputs))
            branch.remove(node)
        shape = shape[::-1]
    assert len(calls) <= 3 * 50
    assert b.type("y").shape == (2, 3)


LOOPS = {
    "Loop": 'Loop<body = b (int64 i, bool c, v0) => (c, {}) {{ {} }}>(k, "", x)',
    "Scan": "Scan<num_scan_inputs = 1, body = b (v0, row) => ({}) {{ {} }}>(x, x)",
}


def in_loop(kind, result, nodes):
    """A model whose loop carries `v0`, of shape (2, 3), and gives `result` for the next pass."""
    loop = LOOPS[kind].format(result, nodes)
    return parsed(f"g (int64 k, float[2, 3] x) => (float[?, ?] y) {{ y = {loop} }}")


@pytest.mark.parametrize("kind", LOOPS)
@pytest.mark.parametrize("in_place", [True, False])
def test_an_edit_whose_change_of_shape_dies_out_does_not_infer_a_loop_again(kind, in_place):
    calls = []
    rules = {"Own": lambda node, context: calls.append(node) or context.types[0]}
    nodes = "size = Constant<value_ints = [2, 3]>()" + " ".join(
        f"a{i} = Neg(v{i}) w{i} = Own(a{i}) v{i + 1} = Reshape(w{i}, size)" for i in range(50)
    )
    b = GraphBuilder.from_model(in_loop(kind, "v50", nodes), rules=rules)
    body = b.body(b.nodes(kind)[0], "body")
    for i, node in enumerate(body.nodes("Neg")):
        if in_place:
            body.replace_node(node, node.replace(op_type="Transpose"))
        else:
            body.replace_uses(node.outputs[0], body.op("Transpose", node.inputs))
            body.remove(node)
        assert (body.type(f"w{i}").shape, body.type("v50").shape) == ((3, 2), (2, 3))
    assert len(calls) <= 4 * 50
    assert b.type("y").shape == (2, 3)


@pytest.mark.parametrize("kind", LOOPS)
@pytest.mark.parametrize("seed", range(30))
def test_types_between_random_edits_of_a_loop_are_those_that_a_new_builder_finds(kind, seed):
    rng, nodes = random.Random(seed), "size = Constant<value_ints = [2, 3]>()"
    for i in range(8):
        wide = f"Concat<axis = 0>(a{i}, a{i})"
        follower = rng.choice([f"Reshape(a{i}, size)"] * 2 + [f"Mul(a{i}, a{i})", f"Relu(a{i})"])
        nodes += f" a{i} = Neg(v{i}) v{i + 1} = {follower} unread{i} = {wide}"
    b = GraphBuilder.from_model(in_loop(kind, "v8", nodes))

    def body_of(builder):
        return builder.body(builder.nodes(kind)[0], "body")

    def fixed_sizes(builder, value):
        return [size if isinstance(size, int) else None for size in builder.type(value).shape]

    body = body_of(b)
    for _ in range(12):
        node = rng.choice([n for n in body.nodes() if n.op_type in ("Neg", "Relu", "Transpose")])
        op_type = rng.choice(["Neg", "Transpose"])
        if rng.random() < 0.5:
            body.replace_node(node, node.replace(op_type=op_type))
        else:
            body.replace_uses(node.outputs[0], body.op(op_type, node.inputs))
            body.remove(node)
        fresh = body_of(GraphBuilder.from_model(b.model()))
        for i in rng.sample(range(8), 3):
            assert fixed_sizes(body, f"unread{i}") == fixed_sizes(fresh, f"unread{i}")


def test_types_in_a_loop_stay_known_however_often_it_is_inferred_again():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(1000))
    b = GraphBuilder.from_model(
        parsed(f"""g (int64 k, float[2, 3] v0) => (float[] y) {{
        y = Loop<body = b (int64 i, bool c) => (bool d, v1000) {{ d = Not(c) {chain} }}>(k, "")
    }}""")
    )
    body = b.body(b.nodes("Loop")[0], "body")
    for node in body.nodes("Neg")[:601]:
        body.replace_node(node, node.replace(op_type="Transpose"))
        type_ = body.type("v1000")
    assert type_ == TensorType("float32", [3, 2])


def test_types_in_a_subgraph_follow_an_edit_that_changes_them():
    rules = {"Own": lambda node, context: context.types[0]}
    b = GraphBuilder.from_model(chain_in_branch(3), rules=rules)
    branch = b.body(b.nodes("If")[0], "then_branch")
    assert branch.type("v3").shape == (2, 3)
    added = branch.op("Abs", ["w2"])
    assert branch.type(added).shape == (2, 3)
    branch.replace_uses("v1", branch.op("Transpose", ["v1"]))
    assert (branch.type(added).shape, branch.type("v3").shape) == ((3, 2), (3, 2))
    node = branch.producer("v2")
    branch.replace_node(node, node.replace(op_type="IsNaN"))
    assert branch.type("w2").dtype == DataType.BOOL


@pytest.mark.parametrize("seed", range(40))
def test_types_between_random_edits_are_those_of_the_finished_model(seed):
    rng = random.Random(seed)
    chain = " ".join(f"{{0}}{i + 1} = Neg({{0}}{i})" for i in range(6))
    b = GraphBuilder.from_model(
        parsed(f"""g (float[2, 3] v0, bool c) => (float[?, ?] y) {{
        {chain.format("v")}
        y = If(c) <then_branch = t () => (w6) {{ w0 = local.F(v6) {chain.format("w")} }},
                   else_branch = e () => (q) {{ q = local.F(v6) }}>
    }} {FUNCTION} F (f0) => (f6) {{ {chain.format("f")} }}""")
    )
    branch = b.body(b.nodes("If")[0], "then_branch")
    function = branch.body(branch.nodes("F")[0])
    for _ in range(12):
        part = rng.choice([b, branch, function])
        node = rng.choice([n for n in part.nodes() if n.op_type not in ("If", "F")])
        kind = rng.choice(["Abs", "Abs", "Transpose"])
        if rng.random() < 0.5:
            part.replace_node(node, node.replace(op_type=kind))
        else:
            part.replace_uses(node.outputs[0], part.op(kind, node.inputs))
            part.remove(node)
        if rng.random() < 0.7:
            asked = rng.choice([b, branch])
            at = rng.randrange(len(asked.nodes()))
            value = asked.nodes()[at].outputs[0]
            if asked.nodes()[at].op_type != "If":
                assert asked.type(value).shape == shape_by_hand(asked, function, value)


def shape_by_hand(builder, function, value):
    """Follow a chain back to the input, of shape (2, 3), and count the transposes."""
    flips = 0
    while node := builder.producer(value):
        flips += len(function.nodes("Transpose")) if node.op_type == "F" else 0
        flips, value = flips + (node.op_type == "Transpose"), node.inputs[0]
    return (3, 2) if flips % 2 else (2, 3)


def test_a_walk_follows_the_edits_made_since_the_last_one():
    rewriter = Rewriter(
        parsed("g (float[2] x) => (float[2] y) { a = Neg(x) b = Abs(x) y = Add(a, b) }")
    )
    editor = rewriter.editor
    neg, absolute, add = rewriter.walk()[1]
    rewriter.walk()[1].clear()
    assert rewriter.walk()[1] == [neg, absolute, add]
    editor.set_input(neg, 0, editor.outputs(absolute)[0])
    assert rewriter.walk()[1] == [absolute, neg, add]
    rewriter.replace_node(neg, editor.outputs(absolute))
    assert rewriter.walk()[1] == [absolute, add]
