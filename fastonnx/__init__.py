"""Open, scan, check, cut and write ONNX models of any size, without protobuf.

The names in `__all__`, and `fastonnx.interop`, are the public API. All other modules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from fastonnx import interop as interop
    from fastonnx.reading.batch import ScanResult, scan_many
    from fastonnx.reading.scanning import scan
    from fastonnx.reading.streaming import Event, StreamDecoder, stream
    from fastonnx.reading.summary import DataTypeTotals, ExternalFile, Summary, TensorEntry
    from fastonnx.transforms.assignments import assign_by_device, assign_by_weight
    from fastonnx.transforms.changes import Change, Diff
    from fastonnx.transforms.comparison import diff
    from fastonnx.transforms.dataflow import Dataflow
    from fastonnx.transforms.dims import set_dims
    from fastonnx.transforms.extraction import add_outputs, extract
    from fastonnx.transforms.ordering import sort_nodes
    from fastonnx.transforms.partitioning import Part, partition
    from fastonnx.transforms.renaming import rename_values
    from fastonnx.transforms.rewriting import rewrite
    from fastonnx.transforms.translation import TranslationContext, translate
    from fastonnx.validation.checking import check
    from fastonnx.validation.profile import Profile
    from fastonnx.validation.report import Report, UnsupportedNode
    from fastonnx.writing.builder import FunctionBuilder, GraphBuilder
    from fastonnx.writing.saving import save, to_bytes
    from fastonnx.writing.weight_files import load_weights, save_weights
    from fastonnx.writing.weights import attach_weights, split_weights

__version__ = "0.1.0"

# These are imported on first use, so that a program which only loads starts quickly.
_DEFERRED = {
    "reading.batch": ("ScanResult", "scan_many"),
    "reading.scanning": ("scan",),
    "reading.streaming": ("Event", "StreamDecoder", "stream"),
    "reading.summary": ("DataTypeTotals", "ExternalFile", "Summary", "TensorEntry"),
    "transforms.assignments": ("assign_by_device", "assign_by_weight"),
    "transforms.changes": ("Change", "Diff"),
    "transforms.comparison": ("diff",),
    "transforms.dataflow": ("Dataflow",),
    "transforms.dims": ("set_dims",),
    "transforms.extraction": ("add_outputs", "extract"),
    "transforms.ordering": ("sort_nodes",),
    "transforms.partitioning": ("Part", "partition"),
    "transforms.renaming": ("rename_values",),
    "transforms.rewriting": ("rewrite",),
    "transforms.translation": ("TranslationContext", "translate"),
    "validation.checking": ("check",),
    "validation.profile": ("Profile",),
    "validation.report": ("Report", "UnsupportedNode"),
    "writing.builder": ("FunctionBuilder", "GraphBuilder"),
    "writing.saving": ("save", "to_bytes"),
    "writing.weight_files": ("load_weights", "save_weights"),
    "writing.weights": ("attach_weights", "split_weights"),
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name):
        if name == "interop":
            return import_module("fastonnx.interop")
        for module, names in _DEFERRED.items():
            if name in names:
                return globals().setdefault(
                    name, getattr(import_module(f"fastonnx.{module}"), name)
                )
        raise AttributeError(f"module 'fastonnx' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "interop"]


__all__ = [
    "Attribute",
    "AttributeType",
    "Attributes",
    "Category",
    "Change",
    "Code",
    "DataType",
    "DataTypeTotals",
    "Dataflow",
    "DeviceConfiguration",
    "Diagnostic",
    "Diff",
    "Event",
    "ExternalData",
    "ExternalDataError",
    "ExternalFile",
    "Function",
    "FunctionBuilder",
    "Graph",
    "GraphBuilder",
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
    "Part",
    "Profile",
    "QuantizationAnnotation",
    "Report",
    "ScanResult",
    "Segment",
    "SequenceType",
    "Severity",
    "ShardedDim",
    "ShardingSpec",
    "SimpleShardedDim",
    "SparseTensor",
    "SparseTensorType",
    "StreamDecoder",
    "Summary",
    "Tensor",
    "TensorEntry",
    "TensorType",
    "TrainingInfo",
    "TranslationContext",
    "Type",
    "UnknownVersionError",
    "UnsupportedError",
    "UnsupportedNode",
    "ValueInfo",
    "add_outputs",
    "assign_by_device",
    "assign_by_weight",
    "attach_weights",
    "check",
    "diff",
    "extract",
    "load",
    "load_tensor",
    "load_weights",
    "partition",
    "rename_values",
    "rewrite",
    "save",
    "save_weights",
    "scan",
    "scan_many",
    "set_dims",
    "sort_nodes",
    "split_weights",
    "stream",
    "to_bytes",
    "translate",
]
