"""What a graph declares, as a comparison reads and words it."""

from collections.abc import Callable

from fastonnx.analysis.comparing.distance import Weight
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import MapType, ShapedType, TensorType, Type, WrapperType
from fastonnx.model.value_info import ValueInfo


def declared_type(value: ValueInfo) -> Type | None:
    """Return a value's type, with each size of -1 as the unknown size that it stands for."""
    if isinstance(value.type, ShapedType) and -1 in (shape := value.shape or ()):
        return value.type.replace(shape=[None if size == -1 else size for size in shape])
    return value.type


def declaration_text(value: ValueInfo) -> str:
    """Return `name: type`."""
    return f"{value.name}: {full_type_text(value.type)}"


def annotations_of(graph: Graph, renamed: Callable[[str], str] = str) -> dict[str, object]:
    """Return a graph's quantization annotations, each under the name that a change gives it."""
    annotations: dict[str, object] = {}
    for each in graph.quantization_annotations:
        key = f"quantization of {renamed(each.tensor_name)}"
        key += f" ({len(annotations)})" if key in annotations else ""
        annotations[key] = {role: renamed(name) for role, name in each.parameters.items()}
    return annotations


def tensor_text(tensor: Weight) -> str:
    """Return the type and shape."""
    segment = None if isinstance(tensor, SparseTensor) else tensor.segment
    part = f", elements {segment.begin} to {segment.end}" if segment else ""
    return f"{TensorType(tensor.dtype, tensor.shape)}{part}"


def full_type_text(type_: Type | None) -> str:
    """Return a type, with the denotations that `str` leaves out."""
    text, notes = str(type_ or "?"), []
    while type_ is not None:
        notes += [
            type_.denotation,
            *(type_.dim_denotations if isinstance(type_, ShapedType) else ()),
        ]
        inner = type_.elem_type if isinstance(type_, WrapperType) else None
        type_ = type_.value_type if isinstance(type_, MapType) else inner
    return f"{text} denoting {notes}" if any(notes) else text
