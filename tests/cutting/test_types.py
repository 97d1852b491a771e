import numpy as np
import onnx
import pytest

import fastonnx
import fastonnx.interop
from fastonnx import DataType, OnnxError, TensorType, ValueInfo, add_outputs
from fastonnx.operators.type_rules import without_shape
from tests.support.corpus import node_cases, real_model
from tests.support.errors import raises_code
from tests.support.graphs import FUNCTION, loaded, names, parsed, with_graph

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
        assert [value.type for value in found] == expected, case.name
    assert unknown == {"ai.onnx.preview.training"}


@pytest.mark.parametrize("name", ["minilm", "minilm-quantized", "piper", "kokoro"])
def test_types_agree_with_onnx_on_real_models_and_no_rank_is_invented(name):
    model = fastonnx.load(real_model(name))
    made = [output for node in model.graph.nodes for output in node.outputs]
    found = {value.name: value for value in add_outputs(untyped(model), made).graph.outputs}
    inferred = fastonnx.interop.infer_shapes(model).graph.value_info
    expected = {value.name: value.dtype for value in inferred if value.name in found}
    assert len(expected) > 600
    assert {name: found[name].dtype for name in expected} == expected
    assert {value.shape for value in found.values()} == {None}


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
    assert exposed(model, "y") == without_shape(loaded(proto).graph.value_info[0].type)


def test_each_call_of_a_function_gets_the_type_that_its_attributes_imply():
    model = parsed(f"""
    g (float x) => () {{
        given = local.Outer <kind = 7> (x)
        default = local.Outer(x)
    }}
    {FUNCTION} Outer <kind> (a) => (b) {{ b = local.Inner <to: int = @kind> (a) }}
    {FUNCTION} Inner <to: int = 9> (a) => (b) {{ b = Cast <to: int = @to> (a) }}
    """)
    assert [str(exposed(model, name)) for name in ("given", "default")] == ["INT64", "BOOL"]


def test_functions_that_each_call_the_next_twice_take_no_exponential_time():
    call = "{header} F{i} (a) => (c) {{ b = local.F{j}(a)  c = local.F{j}(b) }}"
    functions = "\n".join(call.format(header=FUNCTION, i=i, j=i + 1) for i in range(60))
    last = f"{FUNCTION} F60 (a) => (b) {{ b = Neg(a) }}"
    model = parsed(f"g (int8 x) => () {{ y = local.F0(x) }} {functions} {last}")
    assert exposed(model, "y") == TensorType(DataType.INT8)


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


@pytest.mark.parametrize("given", [np.float16, "float16", DataType.FLOAT16, TensorType(10, [5])])
def test_a_given_type_is_carried_forward_without_its_shape(given):
    assert str(exposed(parsed(CUSTOM), "after", types={"hidden": given})) == "FLOAT16"


def test_a_given_type_overrides_the_declared_one_and_a_data_type_keeps_the_shape():
    model = parsed(CUSTOM)
    assert str(exposed(model, "declared")) == "FLOAT[n]"
    assert str(exposed(model, "declared", types={"declared": np.int8})) == "INT8[n]"
    assert str(exposed(model, "declared", types={"declared": TensorType(1, [2])})) == "FLOAT[2]"


def test_a_type_for_no_value_is_refused():
    with raises_code("unknown-name", '"hiden"'):
        exposed(parsed(CUSTOM), "after", types={"hiden": np.float32})
