import numpy as np
import pytest
from onnx import defs, helper

from fastonnx import DataType
from fastonnx.ops import versions
from fastonnx.ops.schemas import find_runtime_schema, find_schema, operators
from scripts import generate_operators


@pytest.mark.parametrize("name", generate_operators.FILES)
def test_the_table_is_not_stale(name):
    stored = (generate_operators.FOLDER / name).read_text(encoding="utf-8")
    fresh = stored == generate_operators.FILES[name]()
    assert fresh, "run python scripts/generate_operators.py"


def test_each_opset_picks_the_schema_that_onnx_picks():
    for domain, name in operators():
        for opset in range(versions.LATEST_OPSETS[domain] + 2):
            ours = find_schema(domain, name, opset)
            assert (ours is not None) == defs.has(name, opset, domain)
            if ours:
                assert ours.since_version == defs.get_schema(name, opset, domain).since_version


def test_facts_that_only_the_checker_knows_are_in_the_table():
    assert find_schema("", "BatchNormalization", 15).refused_output_counts == (2,)
    assert find_schema("", "BatchNormalization", 9).refused_output_counts == (2, 3, 4)
    schemas = (find_schema(*key, v) for key, history in operators().items() for v in history)
    assert [(s.name, s.since_version) for s in schemas if s.open_attributes] == [
        ("LayerNormalization", 17)
    ]
    assert versions.DATA_TYPE_IR_VERSIONS[DataType.INT4] == 10


def test_an_opset_needs_the_ir_version_of_its_release():
    for opset in (1, 9, 17, 21, 29):
        wanted = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        assert versions.opset_ir_version("ai.onnx", opset) == wanted
    assert versions.opset_ir_version("", 3) == 3
    assert versions.opset_ir_version("", 999) is None
    assert versions.opset_ir_version("com.example", 1) is None


def test_each_signature_reads_back_as_onnx_defines_it():
    for theirs in defs.get_all_schemas_with_history():
        ours = find_schema(theirs.domain, theirs.name, theirs.since_version)
        assert [*ours.inputs, *ours.outputs] == [
            (slot.name, slot.type_str, slot.option.name.lower(), slot.is_homogeneous)
            for slot in [*theirs.inputs, *theirs.outputs]
        ]
        assert ours.type_constraints == {
            c.type_param_str: tuple(sorted(c.allowed_type_strs)) for c in theirs.type_constraints
        }


@pytest.mark.parametrize(
    ("operator", "attribute", "default"),
    [
        ("Softmax", "axis", -1),
        ("Gemm", "alpha", 1.0),
        ("LeakyRelu", "alpha", float(np.float32(0.01))),
        ("Conv", "auto_pad", "NOTSET"),
        ("Conv", "strides", None),
        ("MeanVarianceNormalization", "axes", (0, 2, 3)),
        ("RNN", "activations", ("Tanh", "Tanh")),
    ],
)
def test_an_attribute_has_its_default(operator, attribute, default):
    found = find_schema("", operator, 21).attributes[attribute].default
    assert (found, type(found)) == (default, type(default))


def test_the_operators_of_onnxruntime_stand_apart_from_the_standard():
    for key in [
        ("com.microsoft", "GroupQueryAttention", 1),
        ("com.microsoft.nchwc", "ReorderInput", 1),
        ("ai.onnx", "SimplifiedLayerNormalization", 21),
        ("", "LayerNormalization", 16),
        ("", "MemcpyToHost", 13),
    ]:
        assert find_schema(*key) is None
        assert find_runtime_schema(*key).name == key[1]
    assert find_runtime_schema("", "LayerNormalization", 17) is None
    assert find_runtime_schema("", "Relu", 17) is None
    matmul = find_runtime_schema("com.microsoft", "MatMulNBits", 1)
    assert (matmul.attributes["bits"].default, matmul.attributes["K"].required) == (4, True)
    assert "tensor(float16)" in matmul.allowed(matmul.outputs[0].type)
