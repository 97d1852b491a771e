"""Graphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from fastonnx._core.records.members import Member, build, define, pairs
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor, by_name
from fastonnx._mappings import ReadOnly
from fastonnx.model.base import Container, SmallRecord
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.value_info import ValueInfo

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class QuantizationAnnotation(SmallRecord):
    """Names the tensors that hold a value's quantization parameters, such as `SCALE_TENSOR`."""

    __slots__ = ()
    _fields = ("tensor_name", "parameters")

    tensor_name: Member[str] = Member("tensor_name", "")
    parameters: Member[Mapping[str, str]] = pairs("quant_parameter_tensor_names")

    def __init__(self, tensor_name: str, parameters: Mapping[str, str]) -> None:
        build(self, "TensorAnnotation", {"tensor_name": tensor_name, "parameters": parameters})


def _by_name(tensors: tuple[Tensor | SparseTensor, ...]) -> Mapping[str, Any]:
    return ReadOnly(by_name(tensors))


def _named_by_key(tensors: Any) -> Any:
    if not isinstance(tensors, Mapping):
        return tensors
    return [_named(tensor, name) for name, tensor in tensors.items()]


def _named(tensor: Any, name: str) -> Any:
    if not isinstance(tensor, Record):
        return Tensor(tensor, name)
    if isinstance(tensor, Tensor | SparseTensor) and tensor.name != name:
        return tensor.replace(name=name)
    return tensor


class Graph(Container):
    """Nodes, the tensors that they start from, and the values that go in and out.

    Initializers are given as tensors, or as a mapping from name to a tensor or an array. Of
    two initializers with one name in a file, the mapping shows the last.
    """

    __slots__ = ()

    name: Member[str] = Member("name", "")
    nodes: Member[tuple[Node, ...]] = Member("node")
    inputs: Member[tuple[ValueInfo, ...]] = Member("input")
    outputs: Member[tuple[ValueInfo, ...]] = Member("output")
    value_info: Member[tuple[ValueInfo, ...]] = Member("value_info")
    initializers: Member[Mapping[str, Tensor]] = Member(
        "initializer", load=_by_name, store=_named_by_key
    )
    sparse_initializers: Member[Mapping[str, SparseTensor]] = Member(
        "sparse_initializer", load=_by_name, store=_named_by_key
    )
    quantization_annotations: Member[tuple[QuantizationAnnotation, ...]] = Member(
        "quantization_annotation"
    )
    doc_string: Member[str] = Member("doc_string", "")
    metadata: Member[Mapping[str, str]] = pairs("metadata_props")

    def __init__(
        self,
        inputs: Iterable[ValueInfo] = (),
        outputs: Iterable[ValueInfo] = (),
        *,
        nodes: Iterable[Node] = (),
        initializers: Iterable[Tensor] | Mapping[str, Tensor | ArrayLike] = (),
        sparse_initializers: Iterable[SparseTensor] | Mapping[str, SparseTensor] = (),
        value_info: Iterable[ValueInfo] = (),
        quantization_annotations: Iterable[QuantizationAnnotation] = (),
        name: str = "graph",
        doc_string: str = "",
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        fields = {
            "inputs": inputs,
            "outputs": outputs,
            "nodes": nodes,
            "initializers": initializers,
            "sparse_initializers": sparse_initializers,
            "value_info": value_info,
            "quantization_annotations": quantization_annotations,
            "name": name,
            "doc_string": doc_string,
            "metadata": metadata,
        }
        build(self, "Graph", fields)

    @property
    def required_inputs(self) -> tuple[ValueInfo, ...]:
        """The inputs that a caller must supply: those with no initializer."""
        dense, sparse = self.initializers, self.sparse_initializers
        return tuple(i for i in self.inputs if i.name not in dense and i.name not in sparse)

    def __repr__(self) -> str:
        return (
            f"Graph({self.name!r}, {len(self.nodes):,} nodes, {len(self.inputs):,} inputs, "
            f"{len(self.outputs):,} outputs, {len(self.initializers):,} initializers)"
        )


define("TensorAnnotation", QuantizationAnnotation)
define("Graph", Graph)
