"""The events of a streamed model: one for each field of the model and of its main graph."""

from typing import Any, NamedTuple

from fastonnx._core.records.record import Record


class Event(NamedTuple):
    """One part of a model, complete.

    Attributes:
        kind: What it is, such as `node`, `initializer`, `input` or `opset`.
        value: What `load` gives for it. An opset or a metadata entry is a pair.
        offset: The byte at which its field starts in the file.
    """

    kind: str
    value: Any
    offset: int


# A kind is the field's name in the schema, but for these.
RENAMED = {
    ("Model", "opset_import"): "opset",
    ("Model", "metadata_props"): "metadata",
    ("Model", "functions"): "function",
    ("Graph", "name"): "graph_name",
    ("Graph", "doc_string"): "graph_doc_string",
    ("Graph", "metadata_props"): "graph_metadata",
}


def as_pair(record: Record) -> tuple[str, int | str]:
    """Return an opset or a metadata entry as an item of the mapping that `load` gives."""
    if record._message == "OperatorSetId":
        return record._get("domain") or "", record._get("version") or 0
    return record._get("key") or "", record._get("value") or ""
