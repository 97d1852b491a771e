"""What a scan reports. All of it is plain values, which hold no file open."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import Diagnostic
from fastonnx.io.scanning.entries import TensorEntry as TensorEntry
from fastonnx.model.types import ShapedType, Type
from fastonnx.model.value_info import ValueInfo

FileStatus = Literal["ok", "missing", "short", "unusable", "unchecked"]


class DataTypeTotals(NamedTuple):
    """The tensors of one data type, summed. `nbytes` is in the raw layout."""

    tensor_count: int
    parameter_count: int
    nbytes: int


class ExternalFile(NamedTuple):
    """A data file that the model needs.

    Attributes:
        status: `unusable` is a location that leads out of the folder, a Git LFS pointer, a
            range that is no number or a failed request. `unchecked` means that there was no
            folder to look in, or that the server gives no size.
        tensor_count: How many tensors lie in it.
        needed_bytes: The size that it must have at least.
        size: The size that it has, or None.
        unused_bytes: How many of its bytes no tensor uses, or None.
    """

    location: str
    status: FileStatus
    tensor_count: int
    needed_bytes: int
    size: int | None = None
    unused_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What is in a model.

    Attributes:
        file_size: Of the model's own file, decompressed.
        inputs: Those that a caller must supply.
        optional_inputs: Those that have an initializer as their default.
        node_count: In the main graph.
        total_node_count: In all graphs and functions. A function's body counts once.
        op_counts: Of all those nodes, most frequent first. A key is `domain::op` outside the
            default domain.
        initializer_count: In the main graph, dense and sparse.
        initializer_bytes: Of those initializers.
        tensor_bytes: Of all tensors, wherever they are nested.
        parameter_count: The elements of all tensors, but for the indices of sparse ones.
        logical_parameter_count: The same, with block-quantized weights at the sizes that they
            stand for, and without their scales and zero points. None if there are none.
        dtypes: The stored tensors by data type, largest first.
        diagnostics: Why the model looks incomplete: no opsets, or trouble with a data file.
        tensors: Every tensor, in file order.
    """

    ir_version: int
    opsets: Mapping[str, int]
    producer_name: str
    producer_version: str
    domain: str
    model_version: int
    doc_string: str
    metadata: Mapping[str, str]
    graph_name: str
    file_size: int
    inputs: tuple[ValueInfo, ...]
    optional_inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    node_count: int
    total_node_count: int
    subgraph_count: int
    function_count: int
    op_counts: Mapping[str, int]
    initializer_count: int
    initializer_bytes: int
    tensor_bytes: int
    parameter_count: int
    logical_parameter_count: int | None = None
    dtypes: Mapping[DataType, DataTypeTotals]
    external_files: tuple[ExternalFile, ...]
    diagnostics: tuple[Diagnostic, ...]
    tensors: tuple[TensorEntry, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return everything as JSON-ready values, with `tensor_count` in place of `tensors`."""
        facts = {name: value for name, value in vars(self).items() if name != "tensors"}
        for name in ("opsets", "metadata", "op_counts"):
            facts[name] = dict(facts[name])
        for name in ("inputs", "optional_inputs", "outputs"):
            facts[name] = [_value_dict(value) for value in facts[name]]
        return facts | {
            "dtypes": {str(dtype): totals._asdict() for dtype, totals in self.dtypes.items()},
            "external_files": [file._asdict() for file in self.external_files],
            "diagnostics": [diagnostic.to_dict() for diagnostic in self.diagnostics],
            "tensor_count": len(self.tensors),
        }

    def __repr__(self) -> str:
        return (
            f"Summary({self.graph_name!r}, {self.total_node_count:,} nodes, "
            f"{self.parameter_count:,} parameters, {self.tensor_bytes:,} bytes)"
        )


def _value_dict(value: ValueInfo) -> dict[str, Any]:
    return {"name": value.name, **type_dict(value.type), "flat_size": value.flat_size}


def type_dict(type_: Type | None) -> dict[str, Any]:
    """Return a type as JSON-ready values. Only a tensor's has a `dtype` and a `shape`."""
    tensor = type_ if isinstance(type_, ShapedType) else None
    return {
        "type": None if type_ is None else str(type_),
        "dtype": None if tensor is None else str(tensor.dtype),
        "shape": None if tensor is None or tensor.shape is None else list(tensor.shape),
    }
