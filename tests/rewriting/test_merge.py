import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastonnx
from fastonnx import GraphBuilder, merge
from fastonnx._core.graph.calls import arguments
from fastonnx._core.graph.index import Editor
from fastonnx.rewriting.assembly import Assembly
from fastonnx.rewriting.splicing import splice
from tests.support.commands import run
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
)
from tests.support.huge import external_model, peak_growth

X = np.float32([-4, 2])


def unary(op_type, opset=21, ir_version=10, x="float[2] x", y="float[2] y"):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    inner = f"[node] t = {op_type}({x.split()[-1]}) {y.split()[-1]} = Identity(t)"
    return parsed(f"g ({x}) => ({y}) {{ {inner} }}", header)


def interface(model):
    return names(model.graph.inputs), names(model.graph.outputs)


def test_equal_models_chain_under_the_same_names():
    model = merge(unary("Relu"), unary("Neg"))
    assert interface(model) == (["x"], ["y"])
    assert checked_run(model, x=X)["y"].tolist() == [0, -2]


def test_equal_names_connect_and_the_rest_stay_in_the_interface():
    first = parsed(
        "g (float[2] x) => (float[2] p, float[2] q) { t = Neg(x) p = Abs(t) q = Neg(t) }"
    )
    second = parsed("g (float[2] p, float[2] t, float[2] x) => (float[2] q) { q = Sum(p, t, x) }")
    model = merge(first, second)
    assert interface(model) == (["x", "t", "x_1"], ["q", "q_1"])
    assert checked_run(model, x=X, t=X * 10, x_1=X * 100)["q_1"].tolist() == [-436, 222]
    shared = merge(first, second, {"p": "p", "x": "x"})
    assert checked_run(shared, x=X, t=X * 10)["q_1"].tolist() == [-40, 24]
    assert interface(merge(unary("Neg"), unary("Abs"), {})) == (["x", "x_1"], ["y", "y_1"])


def test_the_second_models_shapes_get_the_first_ones_symbols():
    first = unary("Neg", x="float[batch] x", y="float[batch] y")
    model = merge(first, unary("Abs", x="float[n] a", y="float[n] b"))
    assert model.graph.outputs[0].shape == ("batch",)


def test_a_symbol_is_shared_only_if_a_connection_makes_it_one_size():
    first = unary("Neg", x="float[batch, seq] x", y="float[batch, seq] y")
    second = parsed("""g (float[batch, n] a, float[batch, seq] b) => (float[batch, m] c) {
        c = Concat <axis = 1> (a, b)
    }""")
    model = merge(first, second, {"y": "a"})
    assert model.graph.inputs[1].shape == ("batch", "seq_1")
    assert model.graph.outputs[0].shape == ("batch", "seq + seq_1")
    assert checked_run(model, x=X[None], b=np.ones((1, 3), "f"))["c"].shape == (1, 5)


def test_the_declared_type_of_a_connected_output_counts_and_stays():
    first = parsed("g (float[2] x) => (int64[2] y) { y = local.Opaque(x) }")
    with raises_code("type-mismatch", "INT64"):
        merge(first, unary("Neg"))
    model = merge(first, unary("Neg", x="int64[2] a", y="int64[2] b"))
    assert str(fastonnx.Shapes(model)["y"]) == "INT64[2]"


def test_functions_of_one_name_stay_apart():
    def calling(op_type):
        return parsed(f"""g (float[2] x) => (float[2] y) {{ y = local.Outer(x) }}
            {FUNCTION} Outer (a) => (b) {{ b = local.Inner(a) }}
            {FUNCTION} Inner (a) => (b) {{ b = {op_type}(a) }}""")

    assert checked_run(merge(calling("Relu"), calling("Neg")), x=X)["y"].tolist() == [0, -2]


def test_metadata_and_overridable_weights_stay():
    second = parsed("g (float[2] a, float[2] k = {1, 2}) => (float[2] b) { b = Add(a, k) }")
    first = unary("Neg").replace(metadata={"both": "first"})
    model = merge(first, second.replace(metadata={"both": "second", "own": "kept"}))
    assert model.metadata == {"both": "first", "own": "kept"}
    assert (interface(model)[0], names(model.graph.required_inputs)) == (["x", "k"], ["x"])
    assert checked_run(model, x=X)["b"].tolist() == [5, 0]


def test_weights_of_ir_3_stay_constants_on_either_side():
    text = "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }"
    old, new = parsed(text, '<ir_version: 3, opset_import: ["": 8]>'), unary("Neg")
    for first, second, inputs, y in (
        (old, new, 1, [3, -4]),
        (new, old, 1, [5, 0]),
        (old, old, 3, [-2, 6]),
    ):
        model = merge(first, second)
        assert len(model.graph.inputs) == inputs
        assert checked_run(model, x=X)["y"].tolist() == y


def test_the_older_model_is_moved_to_the_later_opset():
    def cube(op_type, opset):
        return unary(op_type, opset, x="float[2, 2, 2] x", y="float[2, 2, 2] y")

    x = np.arange(8, dtype="f").reshape(2, 2, 2)
    expected = checked_run(cube("Softmax", 11), x=x)["y"]
    builder = GraphBuilder.from_model(cube("Relu", 13))
    builder.output(builder.include(cube("Softmax", 11), ["y"])["y"], name="z")
    for model in (
        merge(cube("Softmax", 11), cube("Relu", 13)),
        merge(cube("Relu", 13), cube("Softmax", 11)),
        builder.model(),
    ):
        assert model.opsets[""] == 13
        np.testing.assert_allclose([*checked_run(model, x=x).values()][-1], expected)


def test_an_operator_that_only_lowering_could_move_is_refused():
    with raises_code("opset-mismatch", "(?s)included model.*HardSwish.*convert --opset"):
        GraphBuilder.from_model(unary("Neg", 13)).include(unary("HardSwish", 14), ["y"])


@pytest.mark.parametrize(
    ("declared", "code"),
    [
        ("double[2]", "type-mismatch"),
        ("float[3]", "shape-mismatch"),
        ("float[2, n]", "shape-mismatch"),
    ],
)
def test_joined_types_must_fit(declared, code):
    with raises_code(code, r'"y" is FLOAT\[2\], and cannot feed input "a"'):
        merge(unary("Neg"), unary("Abs", x=f"{declared} a", y=f"{declared} b"))


def test_wrong_connections_are_named():
    two = parsed("g (float[2] a, float[2] b) => (float[2] c) { c = Add(a, b) }")
    for code, match, connect in [
        ("unknown-name", "pass connect=", None),
        ("unknown-name", 'no value "z"', {"z": "a"}),
        ("unknown-name", 'no input "z"', {"y": "z"}),
        ("duplicate-value", '"a" of the second', {"y": "a", "x": "a"}),
    ]:
        with raises_code(code, match):
            merge(unary("Neg"), two, connect)
    with raises_code("undefined-value", '"b"'):
        GraphBuilder.from_model(unary("Neg")).include(two, {"a": "y"})


def test_a_model_is_included_in_graphs_branches_and_functions():
    part = parsed(f"""g (float[2] x) => (float[2] y) <float[2] w = {{1, 2}}> {{
        [node] t = Add(x, w) y = local.F(t)
    }} {FUNCTION} F (a) => (b) {{ b = Neg(a) }}""")
    b = GraphBuilder(opsets={"": part.opsets[""]})
    function, then, otherwise = b.function("G", domain="own"), b.subgraph(), b.subgraph()
    function.output(function.include(part, [function.input("a")])["y"])
    once = b.include(part, {"x": b.input("x", shape=[2])})["y"]
    then.output(then.include(part, [b.op("G", [once], domain="own")])["y"])
    otherwise.output(once)
    b.output(b.op("If", [True], {"then_branch": then, "else_branch": otherwise}), name="out")
    assert names(b.model().functions) == ["G", "F"]
    assert checked_run(b.model(), x=X)["out"].tolist() == [3, -4]


def test_what_an_included_model_declares_serves_behind_unknown_operators():
    b = GraphBuilder.from_model(parsed("g (float[2] x) => () {}"))
    made = b.include(parsed("g (float[2] x) => (int64[5] y) { y = local.Opaque(x) }"), ["x"])
    b.output(b.op("Neg", [made["y"]]))
    assert str(b.model().graph.outputs[0].type) == "INT64[5]"


@pytest.mark.parametrize("seed", range(15))
def test_random_models_merge_into_one_that_runs_both(seed):
    first, second = random_model(seed), random_model(seed + 100)
    joint = next(name for name in names(first.graph.outputs) if name not in "xy")
    model = merge(first, second, {joint: "x", "y": "y"})
    before = evaluate(first, RANDOM_INPUTS)
    after = evaluate(second, RANDOM_INPUTS | {"x": before[joint]})
    expected = [v for name, v in before.items() if name not in (joint, "y")] + [*after.values()]
    assert_array_equal(list(checked_run(model, **RANDOM_INPUTS).values()), expected)


@pytest.mark.parametrize("seed", range(10))
def test_splicing_a_function_in_place_of_each_call_keeps_the_outputs(seed):
    model = random_model(seed)
    editor, node = Editor(model), 0
    while node < editor.node_count:
        if callee := editor.operator(node).callee:
            parameters = [value for value, _ in callee.inputs.values()]
            given = dict(zip(parameters, editor.inputs(node), strict=True))
            bound = arguments(callee, editor.attributes(node))
            made = splice(editor, editor.body(node), editor, callee, given, arguments=bound)
            editor.remove_node(node)
            for old, new in zip(editor.outputs(node), made, strict=True):
                editor.replace_uses(old, new)
        node += 1
    edited = Assembly(editor).model().replace(functions=[])
    assert_same_values(checked_run(edited, **RANDOM_INPUTS), evaluate(model, RANDOM_INPUTS))


def test_models_above_2_gib_are_joined_and_edited_without_reading_a_weight(tmp_path):
    count = 200_000_000
    loaded = fastonnx.load(external_model(tmp_path / "huge.onnx", 4, count))

    def work():
        b = GraphBuilder.from_model(loaded)
        b.input("v0", shape=[count])
        b.output("v4")
        b = GraphBuilder.from_model(merge(b.model(), b.model()))
        b.replace_uses("v1", "v0")
        assert sum(t.nbytes for t in b.model().graph.initializers.values()) == 7 * 4 * count

    assert peak_growth(work) < 50e6


def test_the_command_joins_files_whose_data_files_have_one_name(tmp_path):
    paths = [tmp_path / side / "model.onnx" for side in "ab"]
    for path, weight in zip(paths, (1, 10), strict=True):
        b = GraphBuilder()
        b.output(b.op("Add", [b.input("x=1", shape=[512]), np.full(512, weight)], output="y"))
        path.parent.mkdir()
        fastonnx.save(b.model(), path, external_data=True)
    out = tmp_path / "out.onnx"
    for options in [], ["--connect", "y=x=1"], ["--connect", "y = x=1"]:
        run("merge", *paths, out, *options)
        model = fastonnx.load(out)
        assert operators(model.graph.nodes) == ["Add", "Add"]
        (y,) = fastonnx.interop.inference_session(model).run(None, {"x=1": np.zeros(512, "f")})
        assert set(y) == {11}
    assert "OUT=IN" in run("merge", *paths, out, "--connect", "y", status=2).err
    assert 'no value "z"' in run("merge", *paths, out, "--connect", "z=x=1", status=1).err


def _calling_f(function=""):
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
    return parsed(f"g (float[2] x) => (float[2] y) {{ y = local.F(x) }} {function}", header)


def test_a_function_never_takes_the_place_of_the_other_models_custom_operator():
    custom, defined = _calling_f(), _calling_f(f"{FUNCTION} F (p) => (q) {{ q = Neg(p) }}")
    model = merge(custom, defined)
    assert [node.op_type for node in model.graph.nodes] == ["F", "F_1"]
    assert [function.name for function in model.functions] == ["F_1"]
    with raises_code("unsupported-feature", "local::F"):
        merge(defined, custom)


@pytest.mark.parametrize("join", ["merge", "include"])
def test_a_symbol_of_an_output_is_not_taken_for_the_other_models(join):
    first = unary("Relu", x="float[n] x", y="float[n] y")
    second = unary("NonZero", x="float[m] u", y="int64[1, n] v")
    if join == "merge":
        model = merge(first, second)
    else:
        builder = GraphBuilder.from_model(first)
        builder.output(builder.include(second, ["y"])["v"], name="v")
        model = builder.model()
    assert evaluate(model, {"x": X})["v"].shape == (1, 1)  # while n is 2
    declared = [*model.graph.outputs, *model.graph.value_info]
    assert [v.name for v in declared if v.dtype.name == "INT64" and "n" in v.shape] == []
