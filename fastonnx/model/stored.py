"""Records as they are stored, with types, for the packages above this one.

The public attributes show what a field means: the last initializer of each name, or an empty
value for an absent field. These show the fields themselves, and edit them without conversion.
"""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record, plain_record
from fastonnx._core.records.tensor import Computed, Tensor
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.value_info import ValueInfo

_Record = TypeVar("_Record", bound=Record)


def is_set(record: Record, field: str) -> bool:
    """Return whether a field is present, and if it is a list or holds data, not empty."""
    value = record._get(field)
    return isinstance(value, int | Record) or bool(value)


def field_of(record: Record, field: str) -> Any:
    """Return a field as it is stored, for code that treats several fields alike."""
    return record._get(field)


def initializers_of(graph: Graph) -> tuple[Tensor, ...]:
    """Return the dense initializers, also those that share a name."""
    return cast("tuple[Tensor, ...]", graph._get("initializer"))


def sparse_initializers_of(graph: Graph) -> tuple[SparseTensor, ...]:
    """Return the sparse initializers, also those that share a name."""
    return cast("tuple[SparseTensor, ...]", graph._get("sparse_initializer"))


def graphs_of(node: Node) -> list[tuple[str, Graph]]:
    """Return each graph in a node's attributes, after the attribute's name, whatever its type."""
    return [
        (attribute.name, graph)
        for attribute in node._get("attribute")
        for graph in (attribute._get("g"), *attribute._get("graphs"))
        if graph is not None
    ]


def tensor_of(attribute: Attribute) -> Tensor | None:
    """Return an attribute's single tensor, whatever type it states."""
    return cast("Tensor | None", attribute._get("t"))


def raw_data_of(tensor: Tensor) -> Payload | None:
    """Return the bytes that a tensor holds itself, unless it lists its elements."""
    return cast("Payload | None", tensor._get("raw_data"))


def strings_of(tensor: Tensor) -> tuple[Any, ...]:
    """Return a string tensor's entries, however many its shape asks for."""
    return tuple(tensor._get("string_data"))


def external_keys_of(tensor: Tensor) -> list[tuple[str, str]]:
    """Return the keys and values that describe external data, with any repeats."""
    return [(e._get("key") or "", e._get("value") or "") for e in tensor._get("external_data")]


def location_of(tensor: Tensor) -> str | None:
    """Return an external tensor's file. Unlike `Tensor.external`, this never raises."""
    return tensor._location


def inlined(tensor: Tensor) -> Tensor:
    """Return an external tensor with its data as raw_data, by reference; any other as it is."""
    return tensor if tensor._location is None else tensor._with_payload(tensor._payload())


def stored_count(tensor: Tensor) -> int:
    """Return how many elements a tensor stores, which for a segment is fewer than its size."""
    return tensor._stored_count()


def with_fields(record: _Record, fields: dict[str, Any]) -> _Record:
    """Return a record with other stored values in some fields, or itself if none is given."""
    return record._edit(fields) if fields else record


def with_graph(model: Model, graph: Graph) -> Model:
    """Return a model with another main graph."""
    return model._edit({"graph": graph})


def with_parts(
    graph: Graph,
    *,
    nodes: Iterable[Node] | None = None,
    inputs: Iterable[ValueInfo] | None = None,
    outputs: Iterable[ValueInfo] | None = None,
    value_info: Iterable[ValueInfo] | None = None,
    initializers: Iterable[Tensor] | None = None,
    sparse_initializers: Iterable[SparseTensor] | None = None,
    annotations: Iterable[Record] | None = None,
) -> Graph:
    """Return a graph with other entries in some of its lists."""
    fields = "node", "input", "output", "value_info", "initializer", "sparse_initializer"
    given = nodes, inputs, outputs, value_info, initializers, sparse_initializers
    lists = zip((*fields, "quantization_annotation"), (*given, annotations), strict=True)
    return graph._edit({field: tuple(entries) for field, entries in lists if entries is not None})


def with_fields_of(record: _Record, source: Record, fields: Iterable[str]) -> _Record:
    """Return a record with some fields as another has them."""
    return record._edit({field: source._get(field) for field in fields})


def pointing_at(tensor: Tensor, /, **keys: str | int) -> Tensor:
    """Return a tensor whose only data is external, at a `location`, `offset` and `length`."""
    entries = [plain_record("StringStringEntry", key=k, value=str(v)) for k, v in keys.items()]
    return tensor._with_payload(None)._edit({"external_data": (*entries,), "data_location": 1})


def is_lazy(tensor: Tensor) -> bool:
    """Return whether a function computes a tensor's data at each read."""
    return (raw := raw_data_of(tensor)) is not None and isinstance(raw.source, Computed)
