"""Open, scan, check, cut and write ONNX models of any size, without protobuf.

The names in `__all__`, and `fastonnx.interop`, are the public API. All other modules are private.
"""

from fastonnx._core.attribute import Attribute, Attributes
from fastonnx._core.attribute_types import AttributeType
from fastonnx._core.dtypes import DataType
from fastonnx._core.node import Node
from fastonnx._core.places import ExternalData, Segment
from fastonnx._core.tensor import Tensor
from fastonnx.diagnostics import (
    Category,
    Code,
    Diagnostic,
    ExternalDataError,
    InvalidModelError,
    OnnxError,
    ParseError,
    Severity,
    UnknownVersionError,
    UnsupportedError,
)
from fastonnx.limits import Limits
from fastonnx.model.devices import (
    DeviceConfiguration,
    NodeDeviceConfiguration,
    ShardedDim,
    ShardingSpec,
    SimpleShardedDim,
)
from fastonnx.model.function import Function
from fastonnx.model.graph import Graph, QuantizationAnnotation
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.training import TrainingInfo
from fastonnx.model.types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
)
from fastonnx.model.value_info import ValueInfo
from fastonnx.reading.loading import load, load_tensor

__version__ = "0.1.0"

# These are imported on first use, so that a program which only loads starts quickly.
_PARTS = ("reading", "writing", "validation", "transforms")


def __getattr__(name: str) -> object:
    from importlib import import_module
    from importlib.util import find_spec

    for part in _PARTS:
        if name[0] != "_" and find_spec(f"fastonnx.{part}"):
            package = import_module(f"fastonnx.{part}")
            if module := getattr(package, "EXPORTS", {}).get(name):
                return getattr(import_module(f"fastonnx.{part}.{module}"), name)
    raise AttributeError(f"module 'fastonnx' has no attribute {name!r}")


__all__ = [
    "Attribute",
    "AttributeType",
    "Attributes",
    "Category",
    "Code",
    "DataType",
    "DeviceConfiguration",
    "Diagnostic",
    "ExternalData",
    "ExternalDataError",
    "Function",
    "Graph",
    "InvalidModelError",
    "Limits",
    "MapType",
    "Model",
    "Node",
    "NodeDeviceConfiguration",
    "OnnxError",
    "OpaqueType",
    "OptionalType",
    "ParseError",
    "QuantizationAnnotation",
    "Segment",
    "SequenceType",
    "Severity",
    "ShardedDim",
    "ShardingSpec",
    "SimpleShardedDim",
    "SparseTensor",
    "SparseTensorType",
    "Tensor",
    "TensorType",
    "TrainingInfo",
    "Type",
    "UnknownVersionError",
    "UnsupportedError",
    "ValueInfo",
    "load",
    "load_tensor",
]
