"""Compares what fastonnx reads, through its public API alone, with what onnx reads."""

import struct
from functools import cache

import onnx
from onnx import TensorProto, helper, numpy_helper

import fastonnx


def assert_same(ours, proto, base_dir=None):
    """Assert that a record shows every field of a proto of any kind, and every tensor's bits."""
    Comparison(base_dir).same(ours, proto)


def text(value):
    """protobuf gives bytes for a string that is not UTF-8."""
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def _pairs(entries):
    return {text(entry.key): text(entry.value) for entry in entries}


def _opsets(entries):
    return {text(entry.domain): entry.version for entry in entries}


def _size(dim):
    case = dim.WhichOneof(dim.DESCRIPTOR.oneofs[0].name)
    return case and text(getattr(dim, case))


class Comparison:
    def __init__(self, base_dir):
        self.base_dir = base_dir and str(base_dir)

    def same(self, ours, proto):
        if isinstance(proto, float):
            assert struct.pack("d", ours) == struct.pack("d", proto)
        elif isinstance(proto, int | str | bytes):
            assert ours == text(proto)
        elif hasattr(proto, "DESCRIPTOR"):
            getattr(self, proto.DESCRIPTOR.name)(ours, proto)
        else:
            assert isinstance(ours, tuple)
            for pair in zip(ours, proto, strict=True):
                self.same(*pair)

    def fields(self, ours, proto, same_names, **renamed):
        for name, proto_name in ({name: name for name in same_names.split()} | renamed).items():
            self.same(getattr(ours, name), getattr(proto, proto_name))
        if "metadata_props" in proto.DESCRIPTOR.fields_by_name:
            assert ours.metadata == _pairs(proto.metadata_props)

    def optional(self, ours, proto, name):
        if proto.HasField(name):
            self.same(ours, getattr(proto, name))
        else:
            assert ours is None

    def by_name(self, ours, protos, name_of=lambda proto: proto.name):
        expected = {text(name_of(proto)): proto for proto in protos}
        assert list(ours) == list(expected)
        self.same(tuple(ours.values()), list(expected.values()))

    def ModelProto(self, ours, proto):
        names = "ir_version producer_name producer_version domain model_version doc_string"
        self.fields(ours, proto, f"{names} graph functions training_info")
        self.same(ours.configurations, proto.configuration)
        assert ours.opsets == _opsets(proto.opset_import)

    def GraphProto(self, ours, proto):
        self.fields(ours, proto, "name doc_string value_info", inputs="input", outputs="output")
        self.same(ours.nodes, proto.node)
        self.same(ours.quantization_annotations, proto.quantization_annotation)
        self.by_name(ours.initializers, proto.initializer)
        self.by_name(ours.sparse_initializers, proto.sparse_initializer, lambda s: s.values.name)

    def FunctionProto(self, ours, proto):
        names = "name domain overload doc_string value_info"
        self.fields(ours, proto, names, inputs="input", outputs="output", nodes="node")
        self.same(ours.attribute_names, proto.attribute)
        self.by_name(ours.attribute_defaults, proto.attribute_proto)
        assert ours.opsets == _opsets(proto.opset_import)

    def NodeProto(self, ours, proto):
        names = "op_type name domain overload doc_string device_configurations"
        self.fields(ours, proto, names, inputs="input", outputs="output")
        self.by_name(ours.attributes, proto.attribute)

    def AttributeProto(self, ours, proto):
        self.fields(ours, proto, "name type ref_attr_name doc_string")
        if proto.ref_attr_name:
            assert ours.value is None
        elif proto.type:
            expected = helper.get_attribute_value(proto)
            if ours.value is None:  # onnx makes an empty message up for an absent one
                assert expected.ByteSize() == 0
            else:
                self.same(ours.value, expected)

    def TensorProto(self, ours, proto):
        self.fields(ours, proto, "name doc_string", dtype="data_type", shape="dims")
        segment = (proto.segment.begin, proto.segment.end) if proto.HasField("segment") else None
        assert ours.segment == segment
        if proto.data_location == TensorProto.EXTERNAL:
            assert ours._location == _pairs(proto.external_data).get("location", "")
            if self.base_dir is None:
                return
        else:
            assert ours.external is None
        self.data(ours, proto)

    def data(self, ours, proto):
        try:
            array = ours.numpy()
        except fastonnx.OnnxError:
            assert not _readable(proto, self.base_dir)
            return
        assert array.shape == tuple(proto.dims)
        assert not array.flags.writeable
        if proto.data_type == TensorProto.STRING:
            assert array.dtype == object
            self.same(tuple(array.flat), proto.string_data)
            return
        expected = numpy_helper.to_array(proto, self.base_dir)
        assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
        assert array.tobytes() == expected.tobytes()
        assert ours.size == expected.size
        if ours.dtype.bitwidth < 8:
            assert ours.nbytes == len(ours.tobytes())
            assert ours.nbytes == len(numpy_helper.from_array(expected).raw_data)
        else:
            assert ours.nbytes == expected.nbytes

    def SparseTensorProto(self, ours, proto):
        self.fields(ours, proto, "", shape="dims")
        self.optional(ours.values, proto, "values")
        self.optional(ours.indices, proto, "indices")

    def ValueInfoProto(self, ours, proto):
        self.fields(ours, proto, "name doc_string")
        self.same(ours.type, proto.type)

    def TypeProto(self, ours, proto):
        case = proto.WhichOneof("value")
        assert (ours.denotation if ours else "") == text(proto.denotation)
        if case is None:
            assert ours is None or type(ours) is fastonnx.Type
            return
        assert type(ours).__name__ == case.title().replace("_", "")
        details = getattr(proto, case)
        if case.endswith("tensor_type"):
            assert ours.dtype == details.elem_type
            dims = details.shape.dim
            assert ours.shape == (tuple(map(_size, dims)) if details.HasField("shape") else None)
            denotations = tuple(text(dim.denotation) for dim in dims)
            assert ours.dim_denotations == (denotations if any(denotations) else ())
        else:
            self.fields(ours, details, " ".join(details.DESCRIPTOR.fields_by_name))

    def TensorAnnotation(self, ours, proto):
        self.fields(ours, proto, "tensor_name")
        assert ours.parameters == _pairs(proto.quant_parameter_tensor_names)

    def TrainingInfoProto(self, ours, proto):
        self.optional(ours.initialization, proto, "initialization")
        self.optional(ours.algorithm, proto, "algorithm")
        assert ours.initialization_binding == _pairs(proto.initialization_binding)
        assert ours.update_binding == _pairs(proto.update_binding)

    def DeviceConfigurationProto(self, ours, proto):
        self.fields(ours, proto, "name num_devices", devices="device")

    def NodeDeviceConfigurationProto(self, ours, proto):
        self.fields(ours, proto, "configuration_id", sharding_specs="sharding_spec")
        self.optional(ours.pipeline_stage, proto, "pipeline_stage")

    def ShardingSpecProto(self, ours, proto):
        self.fields(ours, proto, "tensor_name", devices="device", sharded_dims="sharded_dim")
        groups = {entry.key: tuple(entry.value) for entry in proto.index_to_device_group_map}
        assert ours.device_groups == groups

    def ShardedDimProto(self, ours, proto):
        self.fields(ours, proto, "axis", simple_shardings="simple_sharding")

    def SimpleShardedDimProto(self, ours, proto):
        self.fields(ours, proto, "num_shards")
        assert ours.dim == _size(proto)


def _readable(proto, base_dir):
    """Tell whether onnx reads a tensor without guessing a size or dropping surplus data."""
    try:
        array = numpy_helper.to_array(proto, base_dir)
    except (
        ValueError,
        TypeError,
        KeyError,
        OverflowError,
        MemoryError,
        onnx.checker.ValidationError,
    ):
        return False
    if array.shape != tuple(proto.dims):
        return False
    bits = fastonnx.DataType(proto.data_type).bitwidth
    if bits in (2, 4, 6):
        needed = len(numpy_helper.from_array(array).raw_data)
        if proto.HasField("raw_data"):
            return len(proto.raw_data) == needed
        return len(proto.int32_data) == (array.size if bits == 6 else needed)
    return True


def touch_all(record):
    """Read every lazy part of a record. Return the errors that reading data raised."""
    errors, pending = [], [record]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending.extend(item)
        elif hasattr(item, "values") and hasattr(item, "keys"):
            pending.extend(item.values())
        elif hasattr(item, "_get"):
            for name in _members(type(item)):
                try:
                    value = getattr(item, name)
                    if name in _READERS:
                        value()
                    elif name != "required_inputs":
                        pending.append(value)
                except fastonnx.OnnxError as error:
                    errors.append(error)
    return errors


_READERS = {"__repr__", "numpy", "tobytes", "to_dense", "external_files"}


@cache
def _members(cls):
    values = [name for name in dir(cls) if name[0] != "_" and not callable(getattr(cls, name))]
    return values + sorted(_READERS.intersection(dir(cls)))
