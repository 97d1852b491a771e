"""The IR version that each part of a model needs."""

from collections.abc import Iterator, Mapping

from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx.model.devices import DeviceConfiguration
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.training import TrainingInfo
from fastonnx.model.types import OptionalType, ShapedType, SparseTensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.ops.versions import DATA_TYPE_IR_VERSIONS, LATEST_IR_VERSION, opset_ir_version

WITH_OPSETS = 3
WITH_FREE_INITIALIZERS = 4  # before it, every initializer had to be an input too
_WITH_QUANTIZATION_ANNOTATIONS = 5
_WITH_SPARSE_TENSORS = 6
_WITH_TRAINING = 7
WITH_FUNCTIONS = 8
_WITH_OPTIONAL_AND_SPARSE_TYPES = 8
WITH_ATTRIBUTE_DEFAULTS = 9
_WITH_INNER_METADATA = 10
_WITH_OVERLOADS = 10
_WITH_FUNCTION_VALUE_INFO = 10
_WITH_DEVICES = 11

_MESSAGES = (
    "Graph",
    "Node",
    "ValueInfo",
    "Tensor",
    "SparseTensor",
    "Type",
    "Function",
    "TrainingInfo",
)
_WITH_METADATA = Graph | Function | Node | ValueInfo | Tensor
_TYPED = Tensor | ShapedType
_BY_CLASS: dict[type, int] = {
    SparseTensor: _WITH_SPARSE_TENSORS,
    TrainingInfo: _WITH_TRAINING,
    OptionalType: _WITH_OPTIONAL_AND_SPARSE_TYPES,
    DeviceConfiguration: _WITH_DEVICES,
}


def ir_version_for(record: Record, *, with_metadata: bool = True) -> int:
    """Return the lowest version that can hold a record and all that is inside it.

    Args:
        with_metadata: Count the metadata of inner records too, which an older reader passes over.
    """
    parts = [record, *(part for message in _MESSAGES for part in find_all(record, message))]
    needs = [need for part in parts for need in _needs(part)]
    if with_metadata and any(isinstance(part, _WITH_METADATA) and part.metadata for part in parts):
        needs.append(_WITH_INNER_METADATA)
    return max(needs, default=WITH_OPSETS)


def ir_version_for_opsets(opsets: Mapping[str, int]) -> int:
    """Return the latest version that any of these opsets was released with."""
    released = (opset_ir_version(domain, version) for domain, version in opsets.items())
    return max(filter(None, released), default=WITH_OPSETS)


def _needs(record: Record) -> Iterator[int]:
    if isinstance(record, Node):
        if record.overload:
            yield _WITH_OVERLOADS
        if record.device_configurations:
            yield _WITH_DEVICES
    elif isinstance(record, _TYPED):
        yield DATA_TYPE_IR_VERSIONS.get(record.dtype, LATEST_IR_VERSION)
        if isinstance(record, SparseTensorType):
            yield _WITH_OPTIONAL_AND_SPARSE_TYPES
    elif isinstance(record, Graph):
        if record.initializers:
            yield WITH_FREE_INITIALIZERS
        if record.quantization_annotations:
            yield _WITH_QUANTIZATION_ANNOTATIONS
    elif isinstance(record, Function):
        yield WITH_ATTRIBUTE_DEFAULTS if record.attribute_defaults else WITH_FUNCTIONS
        yield ir_version_for_opsets(record.opsets)
        if record.overload:
            yield _WITH_OVERLOADS
        if record.value_info:
            yield _WITH_FUNCTION_VALUE_INFO
    else:
        yield _BY_CLASS.get(type(record), WITH_OPSETS)
