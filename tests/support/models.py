"""Models made with onnx, for tests and benchmarks."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 21
DATA_TYPES = [code for code in TensorProto.DataType.values() if code != TensorProto.UNDEFINED]
_SUB_BYTE = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}


def float_value(name, shape=(1,)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def model_of(nodes=(), inputs=(), outputs=(), initializers=(), **model_fields):
    """Return a model that onnxruntime's versions allow."""
    graph = helper.make_graph(list(nodes), "main", list(inputs), list(outputs), list(initializers))
    model_fields = {
        "ir_version": 10,
        "opset_imports": [helper.make_opsetid("", OPSET)],
    } | model_fields
    return helper.make_model(graph, **model_fields)


def chain(length):
    """Return a valid model of `length` Relu nodes in a row."""
    nodes = [helper.make_node("Relu", [f"v{i}"], [f"v{i + 1}"], f"n{i}") for i in range(length)]
    return model_of(nodes, [float_value("v0")], [float_value(f"v{length}")])


def random_array(data_type, shape, seed=0):
    """Return an array of any ONNX type whose elements take all bit patterns, NaNs too."""
    rng = np.random.default_rng(seed)
    dtype, count = helper.tensor_dtype_to_np_dtype(data_type), int(np.prod(shape))
    if data_type == TensorProto.STRING:
        words = ["", "word", "größe", "名前", "a\0b", "x" * 200]
        return np.array([words[i] for i in rng.integers(0, 6, count)], object).reshape(shape)
    bits = 1 if data_type == TensorProto.BOOL else _SUB_BYTE.get(data_type, 8)
    return rng.integers(0, 1 << bits, count * dtype.itemsize, np.uint8).view(dtype).reshape(shape)


def typed_tensor(array, name="t"):
    """Return a TensorProto that holds an array's very bits in its typed field."""
    tensor = numpy_helper.from_array(array, name)
    if tensor.data_type == TensorProto.STRING:
        return tensor
    field = helper.tensor_dtype_to_field(tensor.data_type)
    raw, flat = tensor.raw_data, array.reshape(-1)
    tensor.ClearField("raw_data")
    if field in ("float_data", "double_data"):
        # A Python float would quiet a signalling NaN, so the bytes are parsed in.
        carrier = TensorProto(raw_data=raw).SerializeToString()
        number = TensorProto.DESCRIPTOR.fields_by_name[field].number
        tensor.MergeFromString(bytes([number << 3 | 2]) + carrier[1:])
    elif _SUB_BYTE.get(tensor.data_type) in (2, 4):
        tensor.int32_data.extend(raw)
    else:
        entries = flat if flat.dtype.kind in "iu" else flat.view(f"u{flat.itemsize}")
        getattr(tensor, field).extend(entries.tolist())
    return tensor


def external_tensor(array, name, location, **keys):
    """Return a TensorProto that points at a data file. `keys` are further entries."""
    tensor = numpy_helper.from_array(array, name)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write(path, model):
    """Write a ModelProto as it is, leaving its external data alone, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def all_fields():
    """Return a model that sets each of the schema's fields. It parses, but is not valid.

    Its one external tensor is four floats in the file `weights.bin`.
    """
    model = onnx.ModelProto(
        ir_version=14,
        producer_name="producer",
        producer_version="1.2",
        domain="org.example",
        model_version=-7,
        doc_string="model doc ✓",
        metadata_props=_metadata("model"),
        opset_import=[{"domain": "", "version": OPSET}, {"domain": "local", "version": 1}],
        configuration=[{"name": "pair", "num_devices": 2, "device": ["cpu", "gpu"]}],
    )
    model.graph.CopyFrom(_full_graph())
    model.training_info.add(
        initialization=_small_graph("start"),
        algorithm=_small_graph("step"),
        initialization_binding=[{"key": "raw", "value": "start_out"}],
        update_binding=[{"key": "raw", "value": "step_out"}],
    )
    scale = onnx.AttributeProto(name="value_float", ref_attr_name="alpha", type=1)
    model.functions.add(
        name="Scale",
        domain="local",
        overload="v2",
        doc_string="function doc",
        input=["a"],
        output=["b"],
        attribute=["alpha"],
        attribute_proto=[helper.make_attribute("bias", _small_tensor("default"))],
        node=[{"op_type": "Constant", "output": ["b"], "attribute": [scale]}],
        opset_import=[{"domain": "", "version": OPSET}],
        value_info=[float_value("b", [])],
        metadata_props=_metadata("function"),
    )
    return model


def _metadata(owner):
    return [{"key": "owner", "value": owner}, {"key": "empty", "value": ""}]


def _small_tensor(name):
    return numpy_helper.from_array(np.array([1.5, -2.0], np.float32), name)


def _small_graph(name):
    node = helper.make_node("Identity", [f"{name}_w"], [f"{name}_out"])
    return helper.make_graph(
        [node], name, [], [float_value(f"{name}_out", [2])], [_small_tensor(f"{name}_w")]
    )


def _sparse(name):
    indices = numpy_helper.from_array(np.array([1, 4], np.int64))
    return helper.make_sparse_tensor(_small_tensor(name), indices, [2, 3])


def _types():
    dims = [{"dim_value": 3, "denotation": "DATA_BATCH"}, {"dim_param": "n"}, {}]
    tensor = {"tensor_type": {"elem_type": 1, "shape": {"dim": dims}}, "denotation": "IMAGE"}
    cases = [
        tensor,
        {"sequence_type": {"elem_type": tensor}},
        {"map_type": {"key_type": 8, "value_type": tensor}},
        {"optional_type": {"elem_type": {"sequence_type": {"elem_type": tensor}}}},
        {"sparse_tensor_type": {"elem_type": 7, "shape": {"dim": dims}}},
        {"opaque_type": {"domain": "org.example", "name": "Handle"}},
    ]
    return [onnx.TypeProto(**case) for case in cases]


def _full_node():
    values = {
        "f": 0.1,
        "i": -5,
        "s": b"bytes \xff",
        "t": _small_tensor("t"),
        "g": _small_graph("g"),
        "sparse_tensor": _sparse("s"),
        "tp": _types()[0],
        "floats": [0.5, -0.0],
        "ints": [1, -1, 1 << 40],
        "strings": ["a", ""],
        "tensors": [_small_tensor("t0"), _small_tensor("t1")],
        "graphs": [_small_graph("g0"), _small_graph("g1")],
        "sparse_tensors": [_sparse("s0")],
        "type_protos": _types()[4:],
    }
    shards = [{"dim_value": 8, "num_shards": 2}, {"dim_param": "n", "num_shards": 4}]
    sharding = {
        "tensor_name": "in0",
        "device": [0, -1],
        "index_to_device_group_map": [{"key": -1, "value": [0, 1]}],
        "sharded_dim": [{"axis": 1, "simple_sharding": shards}],
    }
    return onnx.NodeProto(
        op_type="Scale",
        name="node",
        domain="local",
        overload="v2",
        doc_string="node doc",
        input=["in0", "", "raw"],
        output=["out"],
        attribute=[helper.make_attribute(k, v, doc_string=k) for k, v in values.items()],
        metadata_props=_metadata("node"),
        device_configurations=[
            {"configuration_id": "pair", "sharding_spec": [sharding], "pipeline_stage": 1}
        ],
    )


def _full_graph():
    raw = numpy_helper.from_array(random_array(TensorProto.FLOAT, (3, 50)), "raw")
    raw.MergeFrom(TensorProto(doc_string="tensor doc", metadata_props=_metadata("tensor")))
    segment = _small_tensor("segment")
    segment.MergeFrom(TensorProto(dims=[2], segment={"begin": 1, "end": 3}))
    kinds = ["FLOAT", "INT8", "STRING", "INT64", "DOUBLE", "UINT64", "INT4"]
    typed = [typed_tensor(random_array(getattr(TensorProto, kind), (3,)), kind) for kind in kinds]
    external = external_tensor(np.zeros(4, np.float32), "external", "weights.bin", offset=0)
    out = float_value("out", [])
    out.MergeFrom(onnx.ValueInfoProto(doc_string="value doc", metadata_props=_metadata("value")))
    return onnx.GraphProto(
        name="main",
        doc_string="graph doc",
        node=[_full_node(), helper.make_node("Relu", ["out"], ["rectified"])],
        initializer=[raw, segment, external, *typed],
        sparse_initializer=[_sparse("sparse")],
        input=[helper.make_value_info(f"in{i}", case) for i, case in enumerate(_types())],
        output=[out],
        value_info=[float_value("rectified", None)],
        quantization_annotation=[
            {"tensor_name": "raw", "quant_parameter_tensor_names": _metadata("SCALE_TENSOR")}
        ],
        metadata_props=_metadata("graph"),
    )


def random_weights(sizes, seed=0):
    """The bytes of a model whose weights `w0`, `w1` and so on have these many random bytes."""
    random = np.random.default_rng(seed)
    arrays = (random.integers(0, 256, size, np.uint8) for size in sizes)
    weights = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(arrays)]
    return model_of(initializers=weights).SerializeToString()
