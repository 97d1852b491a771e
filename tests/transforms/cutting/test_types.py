import numpy as np
import onnx
import pytest

import fastonnx
import fastonnx.interop
from fastonnx import DataType, OnnxError, TensorType, ValueInfo, add_outputs, extract
from fastonnx.transforms.cutting.borders import without_shape
from fastonnx.transforms.cutting.extraction import piece_of
from tests.support.corpus import node_cases, real_model
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, evaluate, loaded, names, parsed, with_graph

CUSTOM = """g (float[2] x) => (float[2] y) <float[n] declared> {
    hidden = other.Mystery(x)
    after = Relu(hidden)
    declared = Neg(after)
    y = Abs(declared)
}"""


def exposed(model, name, **options):
    return add_outputs(model, [name], **options).graph.outputs[-1].type


def untyped(model):
    """Leave only the main graph's inputs typed."""

    def strip(graph):
        return graph.replace(outputs=map(ValueInfo, names(graph.outputs)), value_info=[])

    return with_graph(fastonnx.rewrite(model, graph=strip), outputs=[])


def test_types_agree_with_onnx_on_its_operator_tests():
    unknown = set()
    for case in node_cases():
        model = loaded(case.model)
        try:
            found = add_outputs(untyped(model), names(model.graph.outputs)).graph.outputs
        except OnnxError:
            unknown.update(node.domain or node.op_type for node in model.graph.nodes)
            continue
        expected = [without_shape(value.type) for value in model.graph.outputs]
        assert [without_shape(value.type) for value in found] == expected, case.name
    assert unknown == set()


@pytest.mark.parametrize("name", ["minilm", "minilm-quantized", "piper", "kokoro"])
def test_types_agree_with_onnx_on_real_models_and_no_rank_is_invented(name):
    model = fastonnx.load(real_model(name))
    made = [output for node in model.graph.nodes for output in node.outputs]
    found = {value.name: value for value in add_outputs(untyped(model), made).graph.outputs}
    inferred = fastonnx.interop.infer_shapes(model).graph.value_info
    expected = {value.name: value.dtype for value in inferred if value.name in found}
    assert len(expected) > 600
    assert {name: found[name].dtype for name in expected} == expected
    ranks = {v.name: len(v.shape) for v in inferred if v.name in found and v.shape is not None}
    assert {name: len(found[name].shape) for name in ranks} == ranks
    bare = piece_of(untyped(model), None, made, None, shapes=False)
    assert {value.shape for value in bare.graph.outputs} == {None}


@pytest.mark.parametrize(
    ("given", "node"),
    [
        ("float[1, 2]", "ZipMap <classlabels_int64s = [1, 2]>"),
        ("float[1, 2]", 'ZipMap <classlabels_strings = ["a", "b"]>'),
        ("int64[2]", 'CategoryMapper <cats_int64s = [1], cats_strings = ["a"]>'),
        ("string[2]", 'CategoryMapper <cats_int64s = [1], cats_strings = ["a"]>'),
        ("map(int64, float)", 'CastMap <cast_to = "TO_STRING">'),
        ("map(string, double)", 'DictVectorizer <string_vocabulary = ["a"]>'),
    ],
)
def test_types_of_classical_operators_agree_with_onnx(given, node):
    header = '<ir_version: 10, opset_import: ["ai.onnx.ml": 3]>'
    model = parsed(f"g ({given} x) => () {{ y = ai.onnx.ml.{node} (x) }}", header)
    proto = onnx.shape_inference.infer_shapes(fastonnx.to_bytes(model))
    expected = without_shape(loaded(proto).graph.value_info[0].type)
    assert without_shape(exposed(model, "y")) == expected


def test_each_call_of_a_function_gets_the_type_that_its_attributes_imply():
    model = parsed(f"""
    g (float x) => () {{
        given = local.Outer <kind = 7> (x)
        default = local.Outer(x)
    }}
    {FUNCTION} Outer <kind> (a) => (b) {{ b = local.Inner <to: int = @kind> (a) }}
    {FUNCTION} Inner <to: int = 9> (a) => (b) {{ b = Cast <to: int = @to> (a) }}
    """)
    assert [str(exposed(model, name)) for name in ("given", "default")] == ["INT64[]", "BOOL[]"]


def test_functions_that_each_call_the_next_twice_take_no_exponential_time():
    call = "{header} F{i} (a) => (c) {{ b = local.F{j}(a)  c = local.F{j}(b) }}"
    functions = "\n".join(call.format(header=FUNCTION, i=i, j=i + 1) for i in range(60))
    last = f"{FUNCTION} F60 (a) => (b) {{ b = Neg(a) }}"
    model = parsed(f"g (int8 x) => () {{ y = local.F0(x) }} {functions} {last}")
    assert exposed(model, "y") == TensorType(DataType.INT8, [])


def test_a_function_that_calls_itself_has_no_type():
    body = "{ s = SequenceConstruct(a)  b = local.F(s) }"
    model = parsed(f"g (float x) => () {{ y = local.F(x) }} {FUNCTION} F (a) => (b) {body}")
    with raises_code("missing-type", '"y"'):
        exposed(model, "y")


def test_a_missing_type_names_the_values_and_where_types_were_lost():
    with raises_code(
        "missing-type", r'(?s)for "after".*lost at "hidden", made by "other::Mystery"'
    ):
        add_outputs(parsed(CUSTOM), ["after", "declared"])


@pytest.mark.parametrize("given", [np.float16, "float16", DataType.FLOAT16, TensorType(10)])
def test_a_given_data_type_is_carried_forward_and_no_shape_is_invented(given):
    assert str(exposed(parsed(CUSTOM), "after", types={"hidden": given})) == "FLOAT16"


def test_a_given_shape_is_carried_forward():
    found = exposed(parsed(CUSTOM), "after", types={"hidden": TensorType(10, [5])})
    assert str(found) == "FLOAT16[5]"


def test_a_given_type_overrides_the_declared_one_and_a_data_type_keeps_the_shape():
    model = parsed(CUSTOM)
    assert str(exposed(model, "declared")) == "FLOAT[n]"
    assert str(exposed(model, "declared", types={"declared": np.int8})) == "INT8[n]"
    assert str(exposed(model, "declared", types={"declared": TensorType(1, [2])})) == "FLOAT[2]"


def test_a_type_for_no_value_is_refused():
    with raises_code("unknown-name", '"hiden"'):
        exposed(parsed(CUSTOM), "after", types={"hiden": np.float32})


def types_of(values):
    return [str(value.type) for value in values]


def test_what_is_proved_wins_over_a_declaration_which_fills_in_the_rest():
    model = parsed("""g (float[n, 3] x) => (float[1, 3] y)
    <float[7] stale, int64[rank, 4] found, float[n, 3] kept> {
        stale = Neg(x)
        kept = Abs(stale)
        found = NonZero(kept)
        y = Relu(kept)
    }""")
    piece = extract(model, None, ["stale", "found", "y"])
    assert types_of(piece.graph.outputs) == ["FLOAT[n, 3]", "INT64[2, 4]", "FLOAT[n, 3]"]
    assert names(extract(model, None, None).graph.value_info) == ["kept"]
    (part,) = fastonnx.partition(model, lambda _: 0)
    assert names(part.model.graph.value_info) == ["kept"]
    assert names(add_outputs(model, ["stale", "kept"]).graph.value_info) == ["found", "kept"]


def test_the_models_own_inputs_keep_their_declarations():
    model = parsed("""g (float[?, k] x) => (float[?, 2] y) <float[1, 2] w = {1, 2}> {
        y = MatMul(x, w)
    }""")
    assert extract(model, ["x"], ["y"]).graph.inputs == model.graph.inputs


def test_a_size_that_depends_on_data_has_one_name_on_all_inputs_of_a_cut():
    model = parsed("""g (float[n] x) => (int64[?, ?] y) {
        a = NonZero(x)  b = Neg(a)  y = Concat <axis = 1> (a, b)
    }""")
    graph = extract(model, ["a", "b"], None).graph
    assert types_of(graph.inputs) == ["INT64[1, unk__0]"] * 2
    assert types_of(graph.outputs) == ["INT64[1, 2*unk__0]"]


@pytest.mark.parametrize("start", ["stored", "computed"])
def test_a_shape_that_becomes_an_input_fixes_no_size_after_it(start):
    model = parsed("""g (float[6] x) => (float[2, 3] y, int64[2] size)
    <int64[2] stored = {2, 3}, float[2, 3] a> {
        computed = Identity(stored)
        a = Reshape(x, computed)
        size = Shape(a)
        y = Neg(a)
    }""")
    piece = extract(model, ["x", start], None)
    assert [type(axis) for axis in piece.graph.outputs[0].shape] == [str, str]
    assert piece.graph.value_info == ()
    found = evaluate(piece, {"x": np.zeros(6, "f"), start: np.int64([6, 1])})
    assert found["size"].tolist() == [6, 1]


def test_an_output_keeps_the_rank_that_only_the_whole_model_proves():
    model = parsed("""g (float[1, 3] x, int64[1] unused) => () <int64[1] zero = {0}> {
        axes = Identity(zero)
        y = Squeeze(x, axes)
    }""")
    assert len(extract(model, ["x", "axes"], ["y"]).graph.outputs[0].shape) == 1


def test_a_rank_that_varies_is_not_guessed():
    model = parsed("g (float[6] x, int64[k] s) => () { a = Reshape(x, s)  y = Neg(a) }")
    graph = extract(model, ["a"], ["y"]).graph
    assert types_of([*graph.inputs, *graph.outputs]) == ["FLOAT", "FLOAT"]


def test_declarations_that_a_given_type_makes_false_go_at_any_depth():
    model = parsed("""g (float[2, 3] x, bool c) => (float[6] y) <float[2, 3] a, float[1, 6] b> {
        a = Neg(x)
        b = Flatten <axis = 0> (a)
        y = If(c) <
            then_branch = yes () => (float[6] t) <float[1, 6] u> {
                u = Abs(b)  t = ReduceSum <keepdims = 0> (u, zero)
            },
            else_branch = no () => (float[6] e) { e = Squeeze(b, zero) }
        >
    }""")
    model = with_graph(model, initializers={"zero": np.int64([0])})
    piece = extract(model, ["a", "c"], None, types={"a": TensorType("float64", ["n", 3])})
    assert (types_of(piece.graph.outputs), piece.graph.value_info) == (["DOUBLE[3*n]"], ())
    onnx.checker.check_model(fastonnx.to_bytes(piece), full_check=True)
    assert evaluate(piece, {"a": np.ones((5, 3)), "c": np.array(True)})["y"].shape == (15,)


def test_calls_that_differ_in_attributes_that_reach_no_operator_are_inferred_once():
    count = 24
    parameters = ", ".join(f"p{i}" for i in range(count))

    def call(level, value):
        given = (f"p{i}: int = {value if i == level else f'@p{i}'}" for i in range(count))
        return f"local.F{level + 1} <{', '.join(given)}>"

    bodies = [f"m = {call(i, 0)} (a)  r = {call(i, 1)} (m)" for i in range(count)] + ["r = Neg(a)"]
    functions = (
        f"{FUNCTION} F{i} <{parameters}> (a) => (r) {{ {b} }}" for i, b in enumerate(bodies)
    )
    model = parsed(f"g (float[n] x) => () {{ y = local.F0(x) }} {' '.join(functions)}")
    assert types_of(extract(model, None, ["y"]).graph.outputs) == ["FLOAT[n]"]


def test_a_thousand_equal_calls_of_a_long_function_stay_within_the_budget():
    calls = " ".join(f"v{i + 1} = local.F <k = 1> (v{i})" for i in range(1000))
    body = " ".join(f"a{i + 1} = Elu <alpha = 1.0> (a{i})" for i in range(1000))
    model = parsed(f"""g (float[n] v0) => () {{ {calls} }}
    {FUNCTION} F <k> (a0) => (r) {{ {body} r = Cast <to: int = @k> (a1000) }}""")
    assert types_of(extract(model, None, ["v1000"]).graph.outputs) == ["FLOAT[n]"]


def test_an_opset_that_is_too_new_for_shapes_still_gives_element_types():
    text = "g (float[n] x) => () { a = Neg(x)  y = Shape(a) }"
    graph = extract(parsed(text, '<ir_version: 10, opset_import: ["": 999]>'), ["a"], ["y"]).graph
    assert types_of([*graph.inputs, *graph.outputs]) == ["FLOAT", "INT64"]


def test_a_cut_declares_how_many_sizes_a_resize_gets_since_onnxruntime_must_know():
    model = parsed("""g (float[1, 1, h, w] x) => (float[1, 1, 2, 2] y) {
        [outer] ends = Constant <value_ints = [2]> ()
        zero = Constant <value_ints = [0]> ()
        size = Constant <value_ints = [2, 2]> ()
        shape = Shape(x)
        front = Slice(shape, zero, ends)
        sizes = Concat <axis = 0> (front, size)
        y = Resize(x, "", "", sizes)
    }""")
    feeds = {"x": np.ones((1, 1, 4, 4), "f"), "ends": np.int64([2])}
    last = fastonnx.partition(model, lambda node: node.name)[-1].model
    for piece in extract(model, ["x", "ends"], None), last:
        assert types_of(piece.graph.value_info) == ["INT64[4]"]
        assert evaluate(piece, feeds)["y"].shape == (1, 1, 2, 2)


@pytest.mark.parametrize(
    ("node", "dtype"),
    [
        ("Add(x, n)", DataType.FLOAT),
        ("Concat<axis = 0>(n, x)", DataType.INT64),
        ("Equal(x, n)", DataType.BOOL),
        ("Sin(n)", DataType.INT64),
        ("Where(x, n, x)", DataType.INT64),
    ],
)
def test_a_model_can_be_cut_behind_a_node_with_wrong_element_types(node, dtype):
    model = parsed(f"g (float[2] x, int64[2] n) => (y) {{ a = {node}  y = Identity(a) }}")
    assert extract(model, None, ["y"]).graph.outputs[0].type == TensorType(dtype)
    assert extract(model, ["a"], ["y"]).graph.inputs[0].type == TensorType(dtype)
