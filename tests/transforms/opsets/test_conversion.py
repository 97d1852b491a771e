import re

import numpy as np
import pytest

import fastonnx
from fastonnx import SparseTensor, Tensor, diff_runs
from fastonnx.interop import convert_opset
from tests.support.commands import run
from tests.support.equivalence import assert_equivalent, operators
from tests.support.errors import raises_code
from tests.support.graphs import parsed
from tests.support.random_graphs import random_graph


def at(opset):
    return f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'


def test_weights_of_any_size_stay_unread_and_all_else_is_kept():
    model = parsed(
        """g (float[n] x, bool c) => (float[1, n] y, float[?] z, float[2] d) {
            y = If(c) <
                then_branch = a () => (float[1, n] t) { t = Unsqueeze<axes = [0]>(x) },
                else_branch = b () => (float[1, n] e) { e = Unsqueeze<axes = [0]>(x) }>
            z = Relu(w)
            d = Neg(s)
        }""",
        '<ir_version: 10, opset_import: ["": 11]>',
    )
    model = fastonnx.rewrite(model, node=lambda node: node.replace(metadata={"of": node.op_type}))
    weight = Tensor.lazy(lambda: pytest.fail("read"), "float32", [1 << 30], "w")
    sparse = SparseTensor(np.float32([1]), [1], [2], name="s")
    graph = model.graph.replace(initializers=[weight], sparse_initializers=[sparse])
    converted = convert_opset(model.replace(graph=graph, metadata={"a": "b"}), 13)
    assert converted.graph.initializers["w"] is weight
    assert (converted.graph.inputs, converted.metadata) == (graph.inputs, {"a": "b"})
    assert list(converted.graph.sparse_initializers) == ["s"]
    inner = converted.graph.nodes[0].attributes["then_branch"].value.nodes[-1]
    assert (len(inner.inputs), inner.metadata) == (2, {"of": "Unsqueeze"})


@pytest.mark.parametrize("switch", ["keepdims", "noop_with_empty_axes"])
def test_nothing_rests_on_a_switch_that_is_neither_on_nor_off(switch):
    """onnxruntime takes 2 for off here, and onnx's reference for on."""
    nodes = f"r = ReduceSum<{switch} = 2>(x) y = Shape(r)"
    model = parsed(f"g (float[2, 3] x) => (int64[?] y) {{ {nodes} }}", at(18))
    assert fastonnx.Shapes(model)["r"].shape is None
    assert operators(fastonnx.simplify(model)) == operators(model)
    with pytest.raises(fastonnx.UnsupportedError, match=f"its {switch} is neither 0 nor 1"):
        convert_opset(model, 11)


def test_a_function_stays_if_its_operators_do():
    model = parsed(
        "g (float[n] x) => (float[n] y) { y = local.F(x) }"
        '<domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Neg(a) }'
    )
    assert [f.opsets[""] for f in convert_opset(model, 18).functions] == [18]


def test_the_command_converts_or_says_why_not(tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    fastonnx.save(parsed("g (float[n] x) => (float[n] y) { y = HardSwish(x) }"), source)
    run("convert", source, target, "--opset", 22)
    assert fastonnx.load(target).opsets[""] == 22
    fastonnx.save(
        parsed("g (uint8[n] x) => (uint8[h, w, 3] y) { y = ImageDecoder(x) }", at(20)), source
    )
    refusal = run("convert", source, target, "--opset", 11, status=1).err
    assert 'ImageDecoder "y" at graph.node[0]: opset 11 has no such operator' in refusal
    assert fastonnx.load(target).opsets[""] == 22
    assert "unknown-opset" in run("convert", source, target, "--opset", 999, status=1).err


def test_a_node_is_refused_if_what_its_steps_add_cannot_be_converted():
    text = "g (float[n, m] x, int64[2] s) => (float[a, b] y) { y = Reshape<allowzero = 1>(x, s) }"
    with raises_code("unsupported-feature", r'Reshape "y" at graph.node\[0\]: it needs Slice'):
        convert_opset(parsed(text), 9)


def test_crossed_bounds_do_not_reach_the_clip_that_onnxruntime_then_refuses():
    text = "g (float[2] x) => (float[2] y) <float a = {2}, float b = {1}> { y = Clip(x, a, b) }"
    assert "Clip" not in operators(convert_opset(parsed(text), 10))


def test_negative_indices_reach_an_opset_that_compares_only_floats():
    model = parsed("g (float[4] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    feeds = {"x": np.float32([1, 2, 3, 4]), "i": np.int64([1, -1])}
    assert diff_runs(model, convert_opset(model, 7), [feeds]).equal


def test_a_node_that_becomes_several_gives_its_name_to_one():
    model = parsed(
        "g (float[2, 2, 2] x) => (float[2, 2, 2] y) { [soft] y = Softmax(x) }",
        '<ir_version: 7, opset_import: ["": 12]>',
    )
    converted = convert_opset(model, 13)
    assert [node.op_type for node in converted.graph.nodes if node.name == "soft"] == ["Softmax"]
    assert diff_runs(model, converted).equal


def function(opset, text):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {text}'


def test_a_function_is_converted_once_if_that_serves_all_calls_and_else_inlined():
    model = parsed(
        "g (float[2, 3, 4] x) => (float[] y, float[] z) "
        "{ y = local.Kept <slope = 0.5> (x) z = local.Outer (x) }"
        + function(
            13,
            """Kept <slope> (a) => (b) { axes = Constant <value_ints = [0]> ()
                t = Unsqueeze (a, axes) b = LeakyRelu <alpha: float = @slope> (t) }""",
        )
        + function(13, "Outer (a) => (b) { b = local.Inner (a) }")
        + function(13, "Inner <at: int = 1> (a) => (b) { b = Softmax <axis: int = @at> (a) }"),
        at(13),
    )
    result = convert_opset(model, 11)
    assert [(f.name, f.opsets[""]) for f in result.functions] == [("Kept", 11)]
    assert_equivalent(result, model, [{"x": np.linspace(-1, 1, 24, dtype="f").reshape(2, 3, 4)}])


def test_a_node_of_a_form_that_stayed_before_is_still_judged_by_its_own_attributes():
    nodes = "a = Softmax <axis = 2> (x) b = Softmax <axis = 0> (a) s = Shape (b) "
    nodes += "t = Shape <start = 2> (b) c = Reshape (b, s) y = Expand (c, t)"
    model = parsed(f"g (float[2, 3, 4] x) => (float[] y, int64[] t) {{ {nodes} }}", at(15))
    feeds = {"x": np.linspace(-1, 1, 24, dtype="f").reshape(2, 3, 4)}
    assert_equivalent(convert_opset(model, 11), model, [feeds], 1e-6)


def test_an_operator_that_only_onnxruntime_has_so_early_is_lowered_on_the_way_down():
    text = "g (float[2] x) => (float[2] y) { y = LayerNormalization (x, x, x) }"
    model = parsed(text, at(14))
    result = convert_opset(model, 13)
    assert fastonnx.check(result, full=True).ok
    assert_equivalent(result, model, [{"x": np.float32([1, 3])}], 1e-6)


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_resize_after_a_computed_reshape_still_loads_before_opset_14(allowzero):
    text = f"""g (float[n, m] x, int64[2] s) => (float[?, ?] y)
        <int64[1] zero = {{0}}, int64[1] two = {{2}}> {{
        t = Reshape <allowzero = {allowzero}> (x, s)
        shape = Shape (t) sizes = Slice (shape, zero, two) y = Resize (x, "", "", sizes) }}"""
    model, feeds = parsed(text, at(17)), {"x": np.eye(2, 3, dtype="f"), "s": np.array([3, 2])}
    assert_equivalent(convert_opset(model, 13), model, [feeds])


def test_a_function_is_held_to_the_types_of_its_calls():
    model = parsed(
        "g (int8[2] x) => (int8[2] y) { y = local.F (x) }"
        + function(14, "F (a) => (b) { b = Add (a, a) }"),
        at(14),
    )
    assert_equivalent(convert_opset(model, 13), model, [{"x": np.int8([100, -3])}])


def test_nested_calls_that_would_make_billions_of_nodes_are_refused():
    text = "g (float[2] x) => (float[2] y) { y = local.F39 (x) }"
    text += function(14, "F0 (a) => (b) { b = HardSwish (a) }")
    for level in range(1, 40):
        call = f"local.F{level - 1}"
        text += function(14, f"F{level} (a) => (b) {{ t = {call} (a) b = {call} (t) }}")
    assert len(convert_opset(parsed(text, at(14)), 22).functions) == 40
    with raises_code("unsupported-feature", r"HardSwish.* at functions\[0\]"):
        convert_opset(parsed(text, at(14)), 13)


def test_a_wrong_declaration_changes_nothing():
    text = """g (float[2, 3, 4] x) => (float[2, 3, 4] y) <float[2, 12] t>
        { t = Relu (x) y = Softmax <axis = 1> (t) }"""
    assert operators(convert_opset(parsed(text, at(11)), 13))["Flatten"] == 1


def test_every_node_in_the_way_is_listed_with_its_reason():
    model = parsed(
        """g (float[2, 3] x, float r, bool t, string[1] s) => (float[] y, string[] z) {
            [noise] y = Dropout (x, r, t)
            z = StringConcat (s, s)
        }""",
        at(20),
    )
    reasons = '"noise".*its training_mode is not a constant.*\n.*StringConcat "z"'
    with raises_code("unsupported-feature", f"2 nodes cannot.*\n.*{reasons}"):
        convert_opset(model, 11)


def test_the_ir_version_falls_as_far_as_the_contents_allow():
    text = "g (float[2] x) => (float[2] y) { y = %s (x) }"
    plain = parsed(text % "Neg", at(21))
    noted = fastonnx.rewrite(plain, node=lambda node: node.replace(metadata={"a": "b"}))
    calling = parsed(text % "local.F" + function(21, "F (a) => (b) { b = Neg (a) }"), at(21))
    assert [convert_opset(m, 11).ir_version for m in (plain, noted, calling)] == [6, 6, 8]
    assert convert_opset(noted, 11).graph.nodes[0].metadata == {"a": "b"}


def test_the_subgraphs_of_an_unknown_operator_are_converted_too():
    model = parsed(
        """g (float[2] x) => (float[] y) { y = local.Search <body = b (float[2] a) => (float[] c)
            { c = Unsqueeze <axes = [0]> (a) }> (x) }""",
        at(11),
    )
    body = convert_opset(model, 13).graph.nodes[0].attributes["body"].value
    assert len(body.nodes[0].inputs) == 2


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(s, marks=pytest.mark.sweep) for s in range(12, 300))]
)
def test_a_random_graph_gives_the_same_at_other_opsets(seed):
    if seed == 239:
        pytest.skip("onnxruntime's older AveragePool fails if auto_pad meets a wide stride")
    graph = random_graph(seed)
    all_feeds = [graph.feeds(**sizes) for sizes in graph.sizes]
    for opset in {11, 13, 17, 22} - {graph.model.opsets[""]}:
        try:
            result = convert_opset(graph.model, opset)
        except fastonnx.UnsupportedError as error:  # a few pools have no form at the other opset
            reasons = error.diagnostic.message.splitlines()[1:]
            if not all(re.search("Pool .*its (ceil_mode may|dilations)", r) for r in reasons):
                raise
        else:
            assert_equivalent(result, graph.model, all_feeds, 1e-5)
