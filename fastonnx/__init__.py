"""Open, check, understand, edit and shrink ONNX models of any size, without protobuf.

The names in `__all__`, and `fastonnx.interop`, are the public API. All other modules are private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from fastonnx import _pickles as _pickles
from fastonnx._core.records.attribute import Attribute, Attributes
from fastonnx._core.records.attribute import attribute_map as _restore_attributes  # noqa: F401
from fastonnx._core.records.node import Node
from fastonnx._core.records.places import ExternalData, Segment
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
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
from fastonnx.io.reading.loading import load, load_tensor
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
from fastonnx.model.pickling import _restore, _restore_shared  # noqa: F401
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

if TYPE_CHECKING:
    from fastonnx import interop as interop
    from fastonnx.analysis.checking.checking import check
    from fastonnx.analysis.checking.profile import Profile
    from fastonnx.analysis.checking.report import Report, UnsupportedNode
    from fastonnx.analysis.comparing.changes import Change, Diff
    from fastonnx.analysis.comparing.comparison import diff
    from fastonnx.analysis.cost import Cost, estimate_cost
    from fastonnx.analysis.dataflow import Dataflow
    from fastonnx.analysis.shapes import Shapes
    from fastonnx.io.scanning.batch import ScanResult, scan_many
    from fastonnx.io.scanning.streaming import Event, StreamDecoder, stream
    from fastonnx.io.scanning.summarising import scan
    from fastonnx.io.scanning.summary import DataTypeTotals, ExternalFile, Summary, TensorEntry
    from fastonnx.io.weights.files import load_weights, save_weights
    from fastonnx.io.weights.splitting import attach_weights, split_weights
    from fastonnx.io.writing.saving import save, to_bytes
    from fastonnx.rewriting.builder import FunctionBuilder, GraphBuilder
    from fastonnx.rewriting.callbacks import rewrite
    from fastonnx.rewriting.declaring import infer_shapes
    from fastonnx.rewriting.dims import set_dims
    from fastonnx.rewriting.merging import merge
    from fastonnx.rewriting.renaming import rename_values
    from fastonnx.rewriting.sorting import sort_nodes
    from fastonnx.rewriting.substitution import substitute
    from fastonnx.transforms.cutting.assignments import assign_by_device, assign_by_weight
    from fastonnx.transforms.cutting.extraction import add_outputs, extract
    from fastonnx.transforms.cutting.partitioning import Part, partition
    from fastonnx.transforms.cutting.staging import assign_by_stage
    from fastonnx.transforms.precision.conversion import set_precision
    from fastonnx.transforms.simplifying.pipeline import simplify
    from fastonnx.transforms.translating.translation import TranslationContext, translate

__version__ = "0.1.0"

# These are imported on first use, so that a program which only loads starts quickly.
_DEFERRED = {
    "analysis.cost": ("Cost", "estimate_cost"),
    "analysis.dataflow": ("Dataflow",),
    "analysis.shapes": ("Shapes",),
    "comparing.changes": ("Change", "Diff"),
    "comparing.comparison": ("diff",),
    "cutting.assignments": ("assign_by_device", "assign_by_weight"),
    "cutting.extraction": ("add_outputs", "extract"),
    "cutting.partitioning": ("Part", "partition"),
    "cutting.staging": ("assign_by_stage",),
    "editing.builder": ("FunctionBuilder", "GraphBuilder"),
    "editing.declaring": ("infer_shapes",),
    "editing.dims": ("set_dims",),
    "editing.merging": ("merge",),
    "editing.renaming": ("rename_values",),
    "editing.rewriting": ("rewrite",),
    "editing.sorting": ("sort_nodes",),
    "editing.substitution": ("substitute",),
    "passes.precision.conversion": ("set_precision",),
    "passes.simplifying": ("simplify",),
    "reading.batch": ("ScanResult", "scan_many"),
    "reading.scanning": ("scan",),
    "reading.streaming": ("Event", "StreamDecoder", "stream"),
    "reading.summary": ("DataTypeTotals", "ExternalFile", "Summary", "TensorEntry"),
    "translating.translation": ("TranslationContext", "translate"),
    "validation.checking": ("check",),
    "validation.profile": ("Profile",),
    "validation.report": ("Report", "UnsupportedNode"),
    "weights.files": ("load_weights", "save_weights"),
    "weights.splitting": ("attach_weights", "split_weights"),
    "writing.saving": ("save", "to_bytes"),
}


def _publish() -> None:
    """Publish all that has been imported: a function returns classes that nobody has asked for."""
    for module, names in _DEFERRED.items():
        found = getattr(sys.modules.get(f"fastonnx.{module}"), "__dict__", {})
        globals().update({name: found[name] for name in names if name in found})
    for name in [*__all__, "_restore", "_restore_attributes", "_restore_shared"]:
        if name in globals():
            _pickles.publish(globals()[name], name)


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name):
        if name == "interop":
            return import_module("fastonnx.interop")
        for module, names in _DEFERRED.items():
            if name in names:
                value = getattr(import_module(f"fastonnx.{module}"), name)
                _publish()
                return value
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
    "Cost",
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
    "Shapes",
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
    "assign_by_stage",
    "assign_by_weight",
    "attach_weights",
    "check",
    "diff",
    "estimate_cost",
    "extract",
    "infer_shapes",
    "load",
    "load_tensor",
    "load_weights",
    "merge",
    "partition",
    "rename_values",
    "rewrite",
    "save",
    "save_weights",
    "scan",
    "scan_many",
    "set_dims",
    "set_precision",
    "simplify",
    "sort_nodes",
    "split_weights",
    "stream",
    "substitute",
    "to_bytes",
    "translate",
]

_publish()
