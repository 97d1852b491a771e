import numpy as np
import onnx
import pytest

import fastonnx
from fastonnx import set_dims
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, loaded, parsed, session, with_graph
from tests.support.models import all_fields

MODEL = """
g (float[batch, len, 3] x, float[?, -1] y, bool c) => (float[batch, len] out, float[?, -1] y)
<float[batch, 7] inner> {
    out = If(c) <then_branch = t () => (seq(float[batch]) s) { s = SequenceConstruct(x) }>
}
"""


def shapes(values):
    return [value.shape for value in values]


@pytest.mark.parametrize("key", ["batch", ("x", 0), ("x", -3)])
def test_a_symbol_is_fixed_wherever_it_stands(key):
    graph = set_dims(parsed(MODEL), {key: 1}).graph
    assert shapes(graph.inputs) == [(1, "len", 3), (None, -1), ()]
    assert shapes(graph.outputs + graph.value_info) == [(1, "len"), (None, -1), (1, 7)]
    assert graph.nodes[0].attributes["then_branch"].value.outputs[0].type.elem_type.shape == (1,)


def test_symbols_can_swap_or_become_unknown():
    model = parsed(MODEL)
    swapped = set_dims(model, {"batch": "len", "len": "batch"})
    assert swapped.graph.inputs[0].shape == ("len", "batch", 3)
    assert set_dims(model, {"batch": None, "len": -1}).graph.inputs[0].shape == (None, None, 3)


def test_unknown_axes_and_a_stored_minus_one_are_set_by_position():
    graph = set_dims(parsed(MODEL), {("y", 0): 2, ("y", 1): "width"}).graph
    assert graph.inputs[1].shape == graph.outputs[1].shape == (2, "width")


def test_axes_named_with_a_question_mark_are_independent():
    model = parsed(MODEL)
    model = with_graph(model, inputs=[model.graph.inputs[0].replace(shape=["?", "?"])])
    assert set_dims(model, {("x", 0): 2, ("x", 1): 3}).graph.inputs[0].shape == (2, 3)


def test_all_else_is_kept():
    renamed = set_dims(loaded(all_fields()), {"n": "m"})
    assert b"\x12\x01n" not in fastonnx.to_bytes(renamed)
    restored = fastonnx.to_bytes(set_dims(renamed, {"m": "n"}))
    assert onnx.load_from_string(restored) == all_fields()


@pytest.mark.parametrize(
    ("dims", "code", "message"),
    [
        ({"Batch": 1}, "unknown-name", 'symbols are: "batch", "len"'),
        ({("z", 0): 1}, "unknown-name", 'inputs are: "x", "y", "c"'),
        ({("x", 3): 1}, "bad-shape", r"FLOAT\[batch, len, 3\], which has no axis 3"),
        ({"batch": 1, ("x", 0): 2}, "bad-shape", "both to 1 and to 2"),
    ],
)
def test_a_wrong_request_names_its_cause(dims, code, message):
    with raises_code(code, message):
        set_dims(parsed(MODEL), dims)


def test_a_negative_size_is_refused():
    with pytest.raises(ValueError, match="cannot have size -2"):
        set_dims(parsed(MODEL), {"batch": -2})


def test_an_axis_follows_its_input_into_subgraphs_that_do_not_shadow_it():
    model = parsed("""g (float[?, 2] x, int64 n) => (float[?, 2] y) {
        y = Custom(n) <
            captures = a () => (float[?, 2] t) <float[?, 2] x> { t = Neg(x) },
            shadows = b (float[?, 5] x) => (float[?, 5] x) {}
        >
    }""")
    bodies = fastonnx.set_dims(model, {("x", 0): 3}).graph.nodes[0].attributes
    captures, shadows = bodies["captures"].value, bodies["shadows"].value
    assert [value.shape for value in captures.value_info] == [(3, 2)]
    assert [value.shape for value in (*shadows.inputs, *shadows.outputs)] == [(None, 5)] * 2


def test_a_whole_shape_is_refused_with_the_way_to_set_an_axis():
    with pytest.raises(TypeError, match=r"\('x', 0\)"):
        set_dims(parsed(MODEL), {"x": [1, 2, 3]})


def test_sizes_at_which_a_node_cannot_run_are_refused():
    model = parsed(
        "g (float[n, 4] x) => (float[1, 4] y) <int64[2] s = {1, 4}> { y = Reshape(x, s) }"
    )
    with raises_code("shape-mismatch", 'Reshape "y" cannot run at these sizes'):
        set_dims(model, {"n": 8})
    with raises_code("shape-mismatch", "cannot run at these sizes"):
        fastonnx.infer_shapes(model, dims={"n": 8})
    assert set_dims(model, {"n": 1}).graph.inputs[0].shape == (1, 4)


def test_a_node_that_never_could_run_is_not_blamed_on_the_sizes():
    model = parsed("g (float[n, 4] x, float[5, 5] w) => (float[n, 5] y) { y = MatMul(x, w) }")
    assert set_dims(model, {"n": 1}).graph.inputs[0].shape == (1, 4)


@pytest.mark.parametrize("change", [set_dims, lambda m, dims: fastonnx.simplify(m, dims=dims)])
def test_sizes_that_break_a_branch_which_an_input_chooses_are_refused(change):
    model = parsed("""g (float[1, n] x, bool c, float[8, 1] a, float[4, 1] b) => (float[1, 1] y) {
        y = If(c) <then_branch = t () => (float[1, 1] p) { p = MatMul(x, a) },
                   else_branch = e () => (float[1, 1] q) { q = MatMul(x, b) }>
    }""")
    with raises_code("shape-mismatch", 'MatMul "q" cannot run'):
        change(model, {"n": 8})


SQUEEZE_IF_ONE = """If(is_one) <
    then_branch = t () => (float[] squeezed) { squeezed = Squeeze(x, zero) },
    else_branch = e () => (float[] kept) { kept = Identity(x) }>"""


@pytest.mark.parametrize(
    "branching",
    [
        SQUEEZE_IF_ONE,
        f"""If(is_one) <
            then_branch = a () => (float[] u) {{ u = Squeeze(x, zero) }},
            else_branch = b () => (float[] v) {{ v = {SQUEEZE_IF_ONE} }}>""",
    ],
    ids=["alone", "nested"],
)
@pytest.mark.parametrize(("size", "shape"), [(1, (4,)), (8, (8, 4))])
def test_a_branch_that_the_sizes_rule_out_does_not_keep_the_model_from_loading(
    branching, size, shape
):
    model = parsed(f"""g (float[n, 4] x) => (float[] y)
    <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        n = Shape<end = 1>(x)
        is_one = Equal(n, one)
        y = {branching}
    }}""")
    (y,) = session(set_dims(model, {"n": size})).run(["y"], {"x": np.ones((size, 4), "f")})
    np.testing.assert_array_equal(y, np.ones(shape, "f"), strict=True)


def squeezing_function():
    """Return a model whose two calls of one function may take different branches."""
    return parsed(f"""g (float[n, 4] x, float[1, 4] z) => (float[] y, float[] u) {{
        y = local.Outer(x)
        u = local.Squeezed(z)
    }}
    {FUNCTION} Outer (x) => (y) {{ y = local.Squeezed(x) }}
    {FUNCTION} Squeezed (x) => (y) {{
        zero = Constant<value = int64[1] {{0}}>()
        one = Constant<value = int64[1] {{1}}>()
        shape = Shape(x)
        n = Gather(shape, zero)
        is_one = Equal(n, one)
        y = {SQUEEZE_IF_ONE}
    }}""")


@pytest.mark.parametrize(("size", "shape"), [(1, (4,)), (8, (8, 4))])
def test_nor_does_such_a_branch_in_a_function(size, shape):
    feeds = {"x": np.ones((size, 4), "f"), "z": np.ones((1, 4), "f")}
    y, u = session(set_dims(squeezing_function(), {"n": size})).run(None, feeds)
    assert (y.shape, u.shape) == (shape, (4,))


def test_such_a_branch_in_a_function_that_must_stay_is_refused():
    model = squeezing_function()
    outer, squeezed = model.functions
    default = fastonnx.Attribute("unused", fastonnx.Graph(name="unused"))
    model = model.replace(functions=[outer, squeezed.replace(attribute_defaults=[default])])
    with raises_code("shape-mismatch", 'a branch of If "y" cannot run at these sizes'):
        set_dims(model, {"n": 8})


@pytest.mark.parametrize("last", [8, None])
def test_no_declaration_of_minus_one_is_left_to_contradict_the_sizes(last):
    model = parsed("""g (float[-1, 3, -1] x) => (float[-1, 3, -1] y) <float[-1, 3, -1] r> {
        r = Relu(x)
        y = Neg(r)
    }""")
    fixed = set_dims(model, {("x", 0): 1, ("x", 2): last})
    assert shapes(fixed.graph.outputs + fixed.graph.value_info) == [(1, 3, last)] * 2
    onnx.checker.check_model(bytes(fastonnx.to_bytes(fixed)), full_check=True)
