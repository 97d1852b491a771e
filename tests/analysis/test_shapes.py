"""What `Shapes` states, and what it leaves open."""

import numpy as np
import pytest

import fastonnx
from fastonnx import SequenceType, Shapes, Tensor, TensorType
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, parsed, with_graph
from tests.support.programs import run_python


def shape(shapes, name):
    return shapes[name].shape


def reasons(shapes):
    return [(gap.node.op_type, gap.path) for gap in shapes.gaps]


HEADS = """
g (float[batch, seq, 384] x) => (float[a, b, c, d] y) <int64[2] rest = {-1, 32}> {
    sizes = Shape<end = 2>(x)
    wanted = Concat<axis = 0>(sizes, rest)
    y = Reshape(x, wanted)
}"""


def test_it_is_a_mapping_over_the_main_graphs_values():
    shapes = Shapes(parsed(HEADS))
    assert list(shapes) == ["x", "rest", "sizes", "wanted", "y"]
    assert shapes["y"] == TensorType("float32", ["batch", "seq", 12, 32])
    assert shapes.contents("wanted") == ("batch", "seq", -1, 32)
    assert shapes.contents("x") is None
    assert "absent" not in shapes
    assert (shapes.gaps, shapes.diagnostics) == ((), ())


def test_dims_and_types_flow_on():
    model = parsed(HEADS)
    assert shape(Shapes(model, dims={"batch": 2}), "y") == (2, "seq", 12, 32)
    assert shape(Shapes(model, types={"x": TensorType("float32", ["n", 5, 64])}), "y") == (
        "n",
        5,
        2,
        32,
    )
    assert Shapes(model, types={"x": "float16"})["x"] == TensorType(
        "float16", ["batch", "seq", 384]
    )
    with raises_code("unknown-name"):
        Shapes(model, types={"absent": "float32"})


def test_two_symbols_that_broadcast_are_not_thereby_equal():
    shapes = Shapes(
        parsed("g (float[a] x, float[b] y) => (float[a] z) { s = Add(x, y) z = Neg(x) }")
    )
    assert (shape(shapes, "s"), shape(shapes, "z")) == (("broadcast(a, b)",), ("a",))


def test_an_equality_holds_only_downstream_of_its_node():
    shapes = Shapes(
        parsed("""
    g (float[3, k] x, float[4, 5] w) => (float[?, ?] after) {
        product = MatMul(x, w)
        total = ReduceSum<keepdims = 0>(product)
        after = Mul(x, total)
        beside = Neg(x)
    }""")
    )
    assert (shape(shapes, "after"), shape(shapes, "beside")) == ((3, 4), (3, "k"))


def test_an_equality_never_leaves_a_branch():
    shapes = Shapes(
        parsed("""
    g (bool c, float[3, k] x, float[4, 5] w) => (float[?, ?] y) {
        total = If(c) <
            then_branch = t () => (float s) { p = MatMul(x, w)  s = ReduceSum<keepdims = 0>(p) },
            else_branch = e () => (float s) { s = ReduceSum<keepdims = 0>(x) }>
        y = Mul(x, total)
    }""")
    )
    assert shape(shapes, "y") == (3, "k")


def test_a_window_into_a_table_is_plain_once_a_node_has_needed_it_to_fit():
    model = parsed("""
    g (float[seq] x, float[512] table) => (float[?] y) <int64[1] zero = {0}> {
        n = Shape(x)
        window = Slice(table, zero, n)
        y = Add(x, window)
        again = Add(window, y)
    }""")
    shapes = Shapes(model)
    assert [shape(shapes, n) for n in ("window", "y", "again")] == [
        ("min(seq, 512)",),
        ("seq",),
        ("seq",),
    ]


def test_an_inputs_symbol_is_a_name_even_if_it_looks_like_a_formula():
    model = parsed("g (float[past] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    a, b = model.graph.inputs
    model = with_graph(model, inputs=[a, b.replace(shape=["past + 1"])])
    assert shape(Shapes(model), "y") == ("'past + 1' + past",)


def test_fresh_symbols_avoid_the_models_names_and_may_take_a_declared_one():
    shapes = Shapes(
        parsed("""
    g (float[?, unk__0] x, float[4] y) => (int64[1, count] z, int64[1, count] other) {
        z = NonZero(y)
        other = NonZero(y)
        unk__1 = Neg(x)
    }""")
    )
    assert [shape(shapes, n) for n in ("unk__1", "z", "other")] == [
        ("unk__2", "unk__0"),
        (1, "count"),
        (1, "unk__3"),
    ]


def test_an_initializer_that_is_an_input_is_a_constant_only_up_to_ir_3():
    text = "g (float[6] x, int64[2] s = {2, 3}) => (float[?, ?] y) { y = Reshape(x, s) }"
    assert shape(Shapes(parsed(text)), "y") == ("unk__0", "unk__1")
    old = parsed(text, '<ir_version: 3, opset_import: ["": 8]>')
    assert shape(Shapes(old), "y") == (2, 3)


CUSTOM = """
g (float[n, 4] x, float[5, 2] w) => (float[?, ?] y) <float[n, 4] h, int64[1] minus = {-1}> {
    h = local.Mystery(x)
    other = local.Mystery(x)
    flat = Reshape(other, minus)
    y = MatMul(h, w)
}"""


def test_a_hint_fills_in_behind_an_unknown_operator_and_justifies_no_error():
    shapes = Shapes(parsed(CUSTOM))
    assert (shape(shapes, "h"), shapes["other"], len(shape(shapes, "flat"))) == (("n", 4), None, 1)
    assert shapes.diagnostics == ()
    assert reasons(shapes) == [("Mystery", "graph.node[0]"), ("Mystery", "graph.node[1]")]


def test_a_rule_serves_a_custom_operator():
    def doubled(node, context):
        (given,) = context.types
        assert (node.op_type, context.contents(0)) == ("Mystery", None)
        return [given.replace(shape=[f"2*{given.shape[0]}", 5])]

    shapes = Shapes(parsed(CUSTOM), rules={"local::Mystery": doubled})
    assert (shape(shapes, "y"), shape(shapes, "flat"), shapes.gaps) == (("2*n", 2), ("10*n",), ())


def test_what_a_rule_raises_reaches_the_caller():
    with pytest.raises(KeyError, match="missing"):
        Shapes(parsed(CUSTOM), rules={"local::Mystery": lambda node, _: node.attributes["missing"]})
    with pytest.raises(TypeError, match="returns types or None, not a tuple"):
        Shapes(parsed(CUSTOM), rules={"local::Mystery": lambda *_: [(1, 2)]})


def test_it_takes_unsorted_cyclic_and_incomplete_graphs():
    model = parsed(HEADS)
    assert shape(Shapes(with_graph(model, nodes=model.graph.nodes[::-1])), "y")[2] == 12
    shapes = Shapes(
        parsed("g (float[2] x) => (float[2] y) { a = Add(x, b) b = Neg(a) y = Add(x, z) }")
    )
    assert [shapes[name] for name in "ay"] == [TensorType("float32")] * 2


LOOP = """
g (float[n] x, int64 count) => (float[?] grown, float[?] kept, float[?, ?] each) {
    grown, kept, each = Loop(count, , x, x) <body = b (int64 i, bool c, float[?] a, float[?] k)
        => (bool c2, float[?] a2, float[?] k2, float[2] s) {
        c2 = Identity(c)
        a2 = Concat<axis = 0>(a, x)
        k2 = Neg(k)
        s = Constant<value_floats = [1.0, 2.0]>()
    }>
}"""


def test_a_loop_keeps_the_sizes_that_no_pass_changes():
    shapes = Shapes(parsed(LOOP))
    body = shapes.within("graph.node[0].attribute[0].g")
    assert (shape(shapes, "kept"), shape(body, "k2"), shape(shapes, "each")[1]) == (
        ("n",),
        ("n",),
        2,
    )
    (inner,), (outer,) = shape(body, "a"), shape(shapes, "grown")
    assert shape(body, "a2") == (f"n + {inner}",)
    assert inner != outer != "n"
    with pytest.raises(KeyError, match="no subgraph"):
        shapes.within("graph.node[1].attribute[0].g")


def test_each_call_of_a_function_has_its_own_shapes_and_fresh_symbols():
    shapes = Shapes(
        parsed(f"""
    g (float[n, 3] x) => (float[?, ?] a) {{
        a, p = local.F<axis = 0>(x)
        b, q = local.F<axis = 1>(x)
        c, r = local.F<axis = 1>(x)
    }}
    {FUNCTION} F <axis> (v) => (twice, found) {{
        twice = Concat<axis: int = @axis>(v, v)
        found = NonZero(v)
    }}""")
    )
    assert [shape(shapes, name) for name in "abc"] == [("2*n", 3), ("n", 6), ("n", 6)]
    assert len({shape(shapes, name) for name in "pqr"}) == 3


def test_an_input_that_a_call_leaves_out_is_absent_in_the_function():
    model = parsed(f"""
    g (float[1, 3] x) => (float[3] y) {{ y = local.F(x) }}
    {FUNCTION} F (v, axes) => (r) {{ r = Squeeze(v, axes) }}""")
    assert shape(Shapes(model), "y") == (3,)


def test_calls_that_multiply_without_end_stop_at_the_budget():
    levels = "".join(
        f"{FUNCTION} F{i} (a) => (r) {{ m = local.F{i + 1}(a)  r = local.F{i + 1}(m) }}\n"
        for i in range(40)
    )
    last = f"""{FUNCTION} F40 (a) => (r) {{
        one = Constant<value_floats = [1.0]>()
        r = Concat<axis = 0>(a, one)
    }}"""
    shapes = Shapes(parsed(f"g (float[1] x) => (float[?] y) {{ y = local.F0(x) }}\n{levels}{last}"))
    assert shapes["y"] is None
    assert any("budget" in gap.reason for gap in shapes.gaps)


def test_a_function_that_calls_itself_is_a_gap():
    text = f"""g (float[1] x) => (float[1] y) {{ y = local.F(x) }}
    {FUNCTION} F (a) => (r) {{ r = local.F(a) }}"""
    assert [gap.reason for gap in Shapes(parsed(text)).gaps] == ["the function calls itself"]


def test_sizes_that_pass_64_bits_are_not_stated():
    shapes = Shapes(
        parsed("""
    g (float[4611686018427387904] x) => (float[?] y) <int64 four = {4}> {
        y = Concat<axis = 0>(x, x, x)
        size = Size(x)
        wrapped = Mul(size, four)
    }""")
    )
    assert (shape(shapes, "y"), shapes.contents("wrapped")) == (("unk__0",), None)


def test_only_the_tensors_that_a_rule_asks_for_are_read():
    read = []

    def lazy(name, array):
        return Tensor.lazy(lambda: read.append(name) or array, array.dtype, array.shape, name)

    model = parsed("g (float[6] x) => (float[?, ?] y) { a = Add(x, bias)  y = Reshape(a, sizes) }")
    weights = [lazy("bias", np.ones(6, "f")), lazy("sizes", np.array([2, 3]))]
    assert (shape(Shapes(with_graph(model, initializers=weights)), "y"), read) == (
        (2, 3),
        ["sizes"],
    )


def test_external_sizes_are_read_and_missing_ones_are_a_gap(tmp_path):
    model = parsed("g (float[6] x) => (float[?, ?] y) { y = Reshape(x, s) }")
    proto = fastonnx.interop.to_onnx(model)
    proto.graph.initializer.add(name="s", data_type=7, dims=[2], data_location=1).external_data.add(
        key="location", value="s.bin"
    )
    data = proto.SerializeToString()
    found = Shapes(fastonnx.load(data, data_dir={"s.bin": np.array([3, 2]).tobytes()}))
    assert shape(found, "y") == (3, 2)
    assert reasons(Shapes(fastonnx.load(data, data_dir=tmp_path))) == [("Reshape", "graph.node[0]")]


def test_a_sequence_keeps_the_sizes_of_its_entries():
    shapes = Shapes(
        parsed("""
    g (float[n, 2] x, float[n, 3] z) => (float[?, ?] y) <int64 one = {1}> {
        both = SequenceConstruct(x, z)
        y = SequenceAt(both, one)
    }""")
    )
    assert shapes["both"] == SequenceType(TensorType("float32", ["n", None]))
    assert shape(shapes, "y") == ("n", 3)


@pytest.mark.unsanitized
def test_it_needs_no_numpy(tmp_path):
    path = fastonnx.save(parsed(HEADS), tmp_path / "m.onnx")[0]
    code = """
    import sys, fastonnx
    print(fastonnx.Shapes(fastonnx.load(sys.argv[1]))["y"], {"numpy", "onnx"} & set(sys.modules))
    """
    assert run_python(code, path) == "FLOAT[batch, seq, 12, 32] set()"
