import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor

import fastonnx
from fastonnx._core.schema.dtypes import STORAGE
from fastonnx._core.schema.messages import MESSAGES, FieldSpec
from fastonnx._core.schema.numbering import constants

KINDS = {v: k[5:].lower() for k, v in vars(FieldDescriptor).items() if k.startswith("TYPE_")}


def _name(descriptor):
    return descriptor.full_name.removeprefix("onnx.").replace("Proto", "")


def _spec(field):
    return FieldSpec(
        field.name,
        _name(field.message_type) if field.message_type else KINDS[field.type],
        repeated=field.is_repeated,
        oneof=field.containing_oneof is not None,
        payload=field.is_packed or field.name == "raw_data",
        last_value=len(field.enum_type.values) - 1 if field.enum_type else 0,
    )


def test_the_table_is_onnxs_schema():
    expected, pending = {}, [onnx.ModelProto.DESCRIPTOR]
    while pending:
        message = pending.pop()
        if _name(message) not in expected:
            expected[_name(message)] = {field.number: _spec(field) for field in message.fields}
            pending += [field.message_type for field in message.fields if field.message_type]
    assert expected == {
        message: {number: field._replace(values=()) for number, field in fields.items()}
        for message, fields in MESSAGES.items()
    }


def test_each_path_to_a_values_name_ends_at_a_string():
    paths = [(f.kind, path) for m in MESSAGES.values() for f in m.values() for path in f.values]
    assert len(paths) == 16
    for kind, path in paths:
        for step in filter(None, path.split(".")):
            (kind,) = (field.kind for field in MESSAGES[kind].values() if field.name == step)
        assert kind == "string"


def test_a_field_that_the_c_tables_cannot_hold_fails_the_build():
    assert "    GRAPH_NODE = 1\n" in constants(MESSAGES)
    with pytest.raises(ValueError, match="Graph has field 32"):
        constants(MESSAGES | {"Graph": {32: FieldSpec("new", "string")}})


def test_the_enums_are_onnxs():
    assert {t.name: t for t in fastonnx.DataType} == dict(onnx.TensorProto.DataType.items())
    attribute_types = dict(onnx.AttributeProto.AttributeType.items())
    assert {t.name: t for t in fastonnx.AttributeType} == attribute_types


def test_each_data_type_is_stored_as_onnx_stores_it():
    for dtype in list(fastonnx.DataType)[1:]:
        assert dtype.numpy() == onnx.helper.tensor_dtype_to_np_dtype(dtype)
        assert fastonnx.DataType.from_numpy(dtype.numpy()) is dtype
        assert STORAGE[dtype].typed_field == onnx.helper.tensor_dtype_to_field(dtype)
