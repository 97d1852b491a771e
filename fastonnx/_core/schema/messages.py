"""The ONNX schema (IR 14) as data. It drives the structure pass, decoding, encoding and paths."""

from typing import NamedTuple


class FieldSpec(NamedTuple):
    """One field. `kind` is a protobuf scalar type, or the name of a message below."""

    name: str
    kind: str
    repeated: bool = False
    oneof: bool = False
    """A member of the message's oneof. No ONNX message has two."""
    payload: bool = False
    """Holds a tensor's numbers. Such a list is written packed, and all others are not."""
    last_value: int = 0
    """Of an enum, whose values run from 0 to this."""
    values: tuple[str, ...] = ()
    """Where an entry names values: paths of fields inside it, or "" for the entry itself."""


_one = FieldSpec


def _many(name: str, kind: str) -> FieldSpec:
    return FieldSpec(name, kind, repeated=True)


def _naming(name: str, kind: str, *paths: str) -> FieldSpec:
    return FieldSpec(name, kind, repeated=True, values=paths or ("",))


def _case(name: str, kind: str) -> FieldSpec:
    return FieldSpec(name, kind, oneof=True)


def _data(name: str, kind: str) -> FieldSpec:
    return FieldSpec(name, kind, repeated=kind != "bytes", payload=True)


_DOC = _one("doc_string", "string")
_NAME = _one("name", "string")
_METADATA = _many("metadata_props", "StringStringEntry")
_TENSOR_TYPE = {1: _one("elem_type", "int32"), 2: _one("shape", "TensorShape")}

# The build turns these into the constants of `fields.pxd`. Code relies on the first seven's order.
MESSAGES: dict[str, dict[int, FieldSpec]] = {
    "Model": {
        1: _one("ir_version", "int64"),
        2: _one("producer_name", "string"),
        3: _one("producer_version", "string"),
        4: _one("domain", "string"),
        5: _one("model_version", "int64"),
        6: _DOC,
        7: _one("graph", "Graph"),
        8: _many("opset_import", "OperatorSetId"),
        14: _METADATA,
        20: _many("training_info", "TrainingInfo"),
        25: _many("functions", "Function"),
        26: _many("configuration", "DeviceConfiguration"),
    },
    "Graph": {
        1: _many("node", "Node"),
        2: _NAME,
        5: _naming("initializer", "Tensor", "name"),
        10: _DOC,
        11: _naming("input", "ValueInfo", "name"),
        12: _naming("output", "ValueInfo", "name"),
        13: _naming("value_info", "ValueInfo", "name"),
        14: _naming(
            "quantization_annotation",
            "TensorAnnotation",
            "tensor_name",
            "quant_parameter_tensor_names.value",
        ),
        15: _naming("sparse_initializer", "SparseTensor", "values.name"),
        16: _METADATA,
    },
    "Function": {
        1: _NAME,
        4: _naming("input", "string"),
        5: _naming("output", "string"),
        6: _many("attribute", "string"),
        7: _many("node", "Node"),
        8: _DOC,
        9: _many("opset_import", "OperatorSetId"),
        10: _one("domain", "string"),
        11: _many("attribute_proto", "Attribute"),
        12: _naming("value_info", "ValueInfo", "name"),
        13: _one("overload", "string"),
        14: _METADATA,
    },
    "Node": {
        1: _naming("input", "string"),
        2: _naming("output", "string"),
        3: _NAME,
        4: _one("op_type", "string"),
        5: _many("attribute", "Attribute"),
        6: _DOC,
        7: _one("domain", "string"),
        8: _one("overload", "string"),
        9: _METADATA,
        10: _naming(
            "device_configurations", "NodeDeviceConfiguration", "sharding_spec.tensor_name"
        ),
    },
    "Attribute": {
        1: _NAME,
        2: _one("f", "float"),
        3: _one("i", "int64"),
        4: _one("s", "bytes"),
        5: _one("t", "Tensor"),
        6: _one("g", "Graph"),
        7: _many("floats", "float"),
        8: _many("ints", "int64"),
        9: _many("strings", "bytes"),
        10: _many("tensors", "Tensor"),
        11: _many("graphs", "Graph"),
        13: _DOC,
        14: _one("tp", "Type"),
        15: _many("type_protos", "Type"),
        20: _one("type", "enum", last_value=14),
        21: _one("ref_attr_name", "string"),
        22: _one("sparse_tensor", "SparseTensor"),
        23: _many("sparse_tensors", "SparseTensor"),
    },
    "Tensor": {
        1: _many("dims", "int64"),
        2: _one("data_type", "int32"),
        3: _one("segment", "Tensor.Segment"),
        4: _data("float_data", "float"),
        5: _data("int32_data", "int32"),
        6: _many("string_data", "bytes"),
        7: _data("int64_data", "int64"),
        8: _NAME,
        9: _data("raw_data", "bytes"),
        10: _data("double_data", "double"),
        11: _data("uint64_data", "uint64"),
        12: _DOC,
        13: _many("external_data", "StringStringEntry"),
        14: _one("data_location", "enum", last_value=1),
        16: _METADATA,
    },
    "SparseTensor": {
        1: _one("values", "Tensor"),
        2: _one("indices", "Tensor"),
        3: _many("dims", "int64"),
    },
    "ValueInfo": {1: _NAME, 2: _one("type", "Type"), 3: _DOC, 4: _METADATA},
    "Type": {
        1: _case("tensor_type", "Type.Tensor"),
        4: _case("sequence_type", "Type.Sequence"),
        5: _case("map_type", "Type.Map"),
        6: _one("denotation", "string"),
        7: _case("opaque_type", "Type.Opaque"),
        8: _case("sparse_tensor_type", "Type.SparseTensor"),
        9: _case("optional_type", "Type.Optional"),
    },
    "TensorShape": {1: _many("dim", "TensorShape.Dimension")},
    "TensorShape.Dimension": {
        1: _case("dim_value", "int64"),
        2: _case("dim_param", "string"),
        3: _one("denotation", "string"),
    },
    "Type.Tensor": _TENSOR_TYPE,
    "Type.SparseTensor": _TENSOR_TYPE,
    "Type.Sequence": {1: _one("elem_type", "Type")},
    "Type.Optional": {1: _one("elem_type", "Type")},
    "Type.Map": {1: _one("key_type", "int32"), 2: _one("value_type", "Type")},
    "Type.Opaque": {1: _one("domain", "string"), 2: _NAME},
    "Tensor.Segment": {1: _one("begin", "int64"), 2: _one("end", "int64")},
    "StringStringEntry": {1: _one("key", "string"), 2: _one("value", "string")},
    "OperatorSetId": {1: _one("domain", "string"), 2: _one("version", "int64")},
    "TensorAnnotation": {
        1: _one("tensor_name", "string"),
        2: _many("quant_parameter_tensor_names", "StringStringEntry"),
    },
    "TrainingInfo": {
        1: _one("initialization", "Graph"),
        2: _one("algorithm", "Graph"),
        3: _naming("initialization_binding", "StringStringEntry", "key"),
        4: _naming("update_binding", "StringStringEntry", "key", "value"),
    },
    "DeviceConfiguration": {
        1: _NAME,
        2: _one("num_devices", "int32"),
        3: _many("device", "string"),
    },
    "NodeDeviceConfiguration": {
        1: _one("configuration_id", "string"),
        2: _many("sharding_spec", "ShardingSpec"),
        3: _one("pipeline_stage", "int32"),
    },
    "ShardingSpec": {
        1: _one("tensor_name", "string"),
        2: _many("device", "int64"),
        3: _many("index_to_device_group_map", "IntIntListEntry"),
        4: _many("sharded_dim", "ShardedDim"),
    },
    "IntIntListEntry": {1: _one("key", "int64"), 2: _many("value", "int64")},
    "ShardedDim": {1: _one("axis", "int64"), 2: _many("simple_sharding", "SimpleShardedDim")},
    "SimpleShardedDim": {
        1: _case("dim_value", "int64"),
        2: _case("dim_param", "string"),
        3: _one("num_shards", "int64"),
    },
}
