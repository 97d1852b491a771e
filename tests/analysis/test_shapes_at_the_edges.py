"""`Shapes` on odd and hostile models, and on graphs that change under it."""

import numpy as np
import pytest
from onnx import helper

import fastonnx
from fastonnx import GraphBuilder, Node, Shapes, TensorType, ValueInfo
from fastonnx._core.graph.index import Index
from fastonnx.analysis.shapes.mapping import inferred
from tests.support import truth
from tests.support.graphs import FUNCTION, parsed, with_graph
from tests.support.models import float_value, model_of


def found(shapes):
    return [(d.severity, d.code) for d in shapes.diagnostics]


def true_shapes(model, **feeds):
    shapes = Shapes(model)
    assert truth.wrong(shapes, model, truth.observe(model, feeds)) == []
    return shapes


def chain(inputs, first, step, count, weights=""):
    """Return a model that applies `step`, in which `@` is the value before, `count` times."""
    steps = " ".join(f"v{i + 1} = {step.replace('@', f'v{i}')}" for i in range(count))
    return parsed(f"g ({inputs}) => () {weights} {{ v0 = {first} {steps} }}")


@pytest.mark.parametrize("declared", ["[?, ?]", "[?, 3]"])
@pytest.mark.parametrize("passes", [0, 2])
def test_a_loop_that_may_not_run_stacks_what_its_body_declares(declared, passes):
    model = parsed(f"""
    g (int64 n, float[a, 3] x) => (float[] y) {{
        y = Loop<body = b (int64 i, bool c) => (bool d, float{declared} o) {{
            d = Identity(c)
            sizes = Shape(x)
            hidden = Abs(sizes)
            o = Reshape(x, hidden)
        }}>(n, "")
    }}""")
    shapes = true_shapes(model, n=np.array(passes), x=np.ones((2, 3), "f"))
    assert (3 in shapes["y"].shape) == (declared == "[?, 3]")


@pytest.mark.parametrize("operator", ["ReduceSum<keepdims = 0>", "Squeeze"])
def test_two_computed_axes_may_be_one(operator):
    model = parsed(f"g (float[1, 1, 4] x, int64[2] k) => (float[] y) {{ y = {operator}(x, k) }}")
    shapes = true_shapes(model, x=np.ones((1, 1, 4), "f"), k=np.int64([0, 0]))
    assert len(shapes.gaps) == 1


def test_a_power_may_mix_integers_and_floats():
    model = parsed("""
    g (float[n] x) => () <float two = {2}, float half = {0.5}, int64[1] nine = {9}> {
        size = Shape(x)
        square = Pow(size, two)
        root = Pow(nine, half)
        grown = Pow(two, size)
    }""")
    shapes = true_shapes(model, x=np.ones(3, "f"))
    assert (shapes.contents("square"), shapes.gaps) == (("n*n",), ())
    assert shapes["root"].shape == shapes["grown"].shape == (1,)


def test_a_sum_of_floats_is_followed_only_if_no_order_rounds_it():
    model = parsed("""
    g () => () <float big = {1e8}, float one = {1}, float small = {-1e8}> {
        lost = Sum(big, one, small)
        kept = Sum(one, one, one)
        a = Cast<to = 7>(lost)
        b = Cast<to = 7>(kept)
    }""")
    assert true_shapes(model).contents("b") == (3,)


def test_a_size_that_cannot_fit_a_type_is_not_followed_into_it():
    model = parsed("""
    g (float[n] x) => () <int64[1] big = {1099511627776}> {
        size = Shape(x)
        most = Max(size, big)
        narrow = Cast<to = 6>(most)
    }""")
    assert true_shapes(model, x=np.ones(3, "f")).contents("narrow") is None


def test_a_condition_that_rests_on_a_hint_justifies_no_error():
    shapes = Shapes(
        parsed("""
    g (float[2] x, float[3] w) => () <float[5] u, int64[1] five = {5}> {
        u = local.Mystery(x)
        size = Shape(u)
        c = Equal(size, five)
        y = If<
            then_branch = t () => (float[] a) { a = Add(x, w) },
            else_branch = e () => (float[] b) { b = Neg(x) }
        >(c)
    }""")
    )
    assert found(shapes) == [("warning", "shape-mismatch")]


def test_a_wrong_element_type_is_found_behind_an_unknown_operator():
    model = parsed("g (float[2] x) => (int64[2] y) { u = local.Mystery(x) y = Cast<to = 1>(u) }")
    assert found(Shapes(model)) == [("error", "type-mismatch")]


def test_a_wrong_weight_that_is_declared_rightly_is_one_finding():
    model = parsed("g (float[n, 3] x) => (float[n, 5] y) <float[3, 5] w> { y = MatMul(x, w) }")
    model = with_graph(model, initializers={"w": np.ones((5, 3), "f")})
    assert found(Shapes(model)) == [("error", "shape-mismatch")]


def test_a_node_that_fails_on_a_carried_value_is_found():
    shapes = Shapes(
        parsed("""
    g (int64 n, float[2, 3] x, float[4, 4] w) => () {
        y = Loop<body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {
            d = Identity(c)
            t = MatMul(s, w)
        }>(n, "", x)
    }""")
    )
    assert found(shapes) == [("warning", "shape-mismatch")]


def test_a_finding_in_a_function_outlasts_a_loops_rounds():
    shapes = Shapes(
        parsed(f"""
    g (int64 n, float[2] x, float[3] w) => () {{
        y = Loop<body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {{
            d = Identity(c)
            t = Concat<axis = 0>(s, x)
            u = local.Both(x, w)
        }}>(n, "", x)
    }}
    {FUNCTION} Both (a, b) => (c) {{ c = Add(a, b) }}""")
    )
    assert found(shapes) == [("warning", "shape-mismatch")]


def test_gaps_say_why_a_size_is_lost():
    shapes = Shapes(
        parsed("""
    g (float[2] x, float[5, 2] rows, seq(float[2]) some) => () {
        more = SequenceInsert(some, x)
        y = Scan<num_scan_inputs = 1, body = b (float[] s, float[] row) => (float[] t) {
            t = Concat<axis = 0>(s, row)
        }>(x, rows)
    }""")
    )
    assert [gap.reason for gap in shapes.gaps] == ["a size changes from pass to pass"]


def test_a_fresh_symbol_does_not_depend_on_the_order_of_questions():
    model = parsed(
        "g (float[?] x, float[?] w) => () { y = NonZero(x) s = Shape(y) z = NonZero(w) }"
    )
    forward, backward = Shapes(model), Shapes(model)
    assert backward["z"].shape == (1, "unk__3")
    assert backward.contents("s") == (1, "unk__2")
    assert dict(forward) == dict(backward)


@pytest.mark.parametrize(
    "nodes",
    ["y = Expand(one, sizes)", "y = Add(one, empty)", "y = Concat<axis = 7>(empty, empty)"],
)
def test_an_empty_tensor_is_not_counted_out_along_its_other_axes(nodes):
    shapes = Shapes(
        parsed(f"""
    g () => () <float one = {{1}}, int64[8] sizes = {{64, 64, 64, 64, 64, 64, 64, 0}}> {{
        empty = ConstantOfShape(sizes)
        {nodes}
    }}""")
    )
    assert shapes["y"].shape == (64,) * 7 + (0,)


def test_a_divisor_cannot_grow_without_end():
    model = chain("float[n] x", "Shape(x)", "Div(@, big)", 600, f"<int64 big = {{{1 << 62}}}>")
    assert len(Shapes(model).contents("v600")[0]) < 100


@pytest.mark.parametrize("power", [2, 40])
def test_claims_that_no_run_meets_give_no_size_outside_64_bits(power):
    model = parsed(f"""
    g (float[{"n, " * power} m] x, float[n] a, float[{1 << 62}] b) => () {{
        flat = Flatten<axis = {power}>(x)
        whole = Flatten<axis = 0>(x)
        dot = MatMul(a, b)
        y = Mul(flat, dot)
        z = Mul(whole, dot)
    }}""")
    declared = fastonnx.load(fastonnx.to_bytes(fastonnx.infer_shapes(model)))
    assert {len(info.shape) for info in declared.graph.value_info} == {0, 2}


@pytest.mark.parametrize("step", ["Optional(@)", "SequenceConstruct(@, @)"])
def test_types_cannot_nest_without_end(step):
    shapes = Shapes(chain("float[2] x", "local.Mystery(x)", step, 3000))
    assert len(str(shapes["v3000"])) < 100


def test_long_lists_of_axes_take_linear_time():
    count, axes = 200_000, {"axes": range(200_000)}
    nodes = [
        helper.make_node("Unsqueeze", ["x"], ["y"], **axes),
        helper.make_node("ReduceSum", ["wide"], ["z"], **axes),
    ]
    inputs = [float_value("x", [2]), float_value("wide", [1] * count)]
    proto = model_of(nodes, inputs, opset_imports=[helper.make_opsetid("", 11)])
    model = fastonnx.load(proto.SerializeToString(), limits=fastonnx.Limits(max_rank=count))
    assert ["more than 1024 axes" in gap.reason for gap in Shapes(model).gaps] == [True, True]


@pytest.mark.parametrize("formula", ["n*99999999999999999999", "n*2and 3"])
def test_set_dims_takes_any_text_for_a_formula(formula, recwarn):
    model = parsed("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    odd = ValueInfo("u", TensorType("float32", [formula]))
    fixed = fastonnx.set_dims(with_graph(model, inputs=[*model.graph.inputs, odd]), {"n": 3})
    assert fixed.graph.inputs[1].shape in [(None,), (formula,)]
    assert not recwarn


def test_set_dims_corrects_the_rank_that_a_branch_declares_for_an_outer_value():
    model = parsed("""
    g (float[n] x, bool c) => (float[n] y) {
        v = Neg(x)
        y = If<
            then_branch = t () => (float[n] a) <float[n, 1] v> { a = Neg(v) },
            else_branch = e () => (float[n] b) { b = Neg(v) }
        >(c)
    }""")
    branch = fastonnx.set_dims(model, {"n": 3}).graph.nodes[1].attributes["then_branch"].value
    assert branch.value_info[0].shape == (3,)


def test_a_node_that_takes_anothers_place_is_inferred():
    b = GraphBuilder.from_model(parsed("g (float[2, 3] x) => () { y = Neg(x) }"))
    assert b.type("y").shape == (2, 3)
    b.replace_node(b.producer("y"), Node("Transpose", ["x"], ["z"]))
    assert b.type("z").shape == (3, 2)


def test_a_function_that_is_added_after_its_call_is_followed():
    b = GraphBuilder.from_model(parsed("g (float[2, 3] x) => () { y = local.Turn(x) }"))
    assert b.type("y") is None
    f = b.function("Turn", domain="local")
    f.output(f.op("Transpose", [f.input("a")]))
    assert b.type("y").shape == (3, 2)


def test_a_wide_node_takes_more_of_the_budget():
    def left(width):
        inputs = ", ".join(["a"] * width)
        function = f"{FUNCTION} Join (a) => (b) {{ b = Concat<axis = 0>({inputs}) }}"
        return inferred(Index(parsed(f"g (float[2] x) => () {{ y = local.Join(x) }} {function}")))

    assert left(2).budget - left(4000).budget >= 900


def test_an_attribute_counts_in_a_function_whose_calls_nest_too_deep():
    deep = " ".join(
        f"{FUNCTION} F{i} <k> (a) => (b) {{ b = local.F{i + 1}<k: ints = @k>(a) }}"
        for i in range(1500)
    )
    model = parsed(f"""
    g (float[2, 3] x) => () {{ y = local.Top<k = [0, 1]>(x) z = local.Top<k = [0, 1]>(x) }}
    {FUNCTION} Top <k> (a) => (b) {{
        unused = local.F0<k: ints = @k>(a)
        b = Transpose<perm: ints = @k>(a)
    }} {deep}""")
    assert Shapes(model)["z"].shape == (2, 3)


def test_a_given_element_type_leaves_the_hints_after_it_in_force():
    model = parsed("g (float[n] x) => (float[n, 2] y) { u = local.Mystery(x) y = Neg(u) }")
    assert Shapes(model, types={"u": "float32"})["y"].shape == ("n", 2)
