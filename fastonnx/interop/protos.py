"""Converts between records and onnx's protobuf messages.

Protobuf parses and serialises at most 2 GiB at once, although a message in memory may hold
more. A larger record therefore crosses in parts: its own fields, then each record inside it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.record import Record, root_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import replace_all
from fastonnx._core.schema.messages import MESSAGES, FieldSpec
from fastonnx._core.wire.output import join
from fastonnx._extras import require
from fastonnx._faults import Fault
from fastonnx._text import printable
from fastonnx.diagnostics import Code
from fastonnx.io.reading.external import DataDir, DataFiles, data_files
from fastonnx.io.reading.loading import NO_GRAPH
from fastonnx.io.reading.sources import index
from fastonnx.io.writing.copying import joined
from fastonnx.io.writing.layout import fits
from fastonnx.io.writing.origins import external_in
from fastonnx.limits import DEFAULT_LIMITS
from fastonnx.model.model import Model
from fastonnx.model.ranges import require_proportion
from fastonnx.model.stored import field_of, inlined, with_fields

if TYPE_CHECKING:
    import onnx
    from google.protobuf.message import Message

REFUSED = Fault(
    Code.UNSUPPORTED_FEATURE,
    "onnx refuses the model: {cause}",
    "protobuf takes subgraphs only about 30 deep; else fastonnx.check tells what is at fault",
)

_KINDS = (
    "Model",
    "Graph",
    "Function",
    "Node",
    "Attribute",
    "Tensor",
    "SparseTensor",
    "ValueInfo",
    "Type",
)


@overload
def to_onnx(record: Model, /, *, load_external_data: bool = True) -> onnx.ModelProto: ...
@overload
def to_onnx(record: Tensor, /, *, load_external_data: bool = True) -> onnx.TensorProto: ...
@overload
def to_onnx(record: Record, /, *, load_external_data: bool = True) -> Any: ...
def to_onnx(record: Record, /, *, load_external_data: bool = True) -> Any:
    """Copy a model, or a graph, node, tensor or other part of one, into onnx's message for it.

    Args:
        load_external_data: Put external data into the message, as `onnx.load` does. With False,
            external tensors keep pointing at their files.

    Raises:
        UnsupportedError: Records nest deeper than protobuf reads.
    """
    if not isinstance(record, Record) or record._message not in _KINDS:
        raise TypeError(f"to_onnx takes a Model or a part of one, not {type(record).__name__}")
    proto = getattr(require("onnx", "onnx"), f"{record._message}Proto")()
    from google.protobuf.message import DecodeError

    if load_external_data:
        require_proportion(external_in(record))
    try:
        _fill(proto, replace_all(record, "Tensor", inlined) if load_external_data else record)
    except DecodeError as error:
        raise REFUSED.error(cause=printable(str(error))) from None
    return proto


@overload
def from_onnx(proto: onnx.ModelProto, /, *, data_dir: DataDir = None) -> Model: ...
@overload
def from_onnx(proto: onnx.TensorProto, /, *, data_dir: DataDir = None) -> Tensor: ...
@overload
def from_onnx(proto: Message, /, *, data_dir: DataDir = None) -> Any: ...
def from_onnx(proto: Message, /, *, data_dir: DataDir = None) -> Any:
    """Copy a `ModelProto`, or the message of a part of a model, into the record for it.

    Args:
        data_dir: Where the external data lies that the message still points at, as in `load`.
    """
    kind = type(proto).__name__.removesuffix("Proto")
    if kind not in _KINDS or not hasattr(proto, "SerializeToString"):
        raise TypeError(f"from_onnx takes a ModelProto or a part of one, not {type(proto)}")
    if kind == "Model" and not proto.HasField("graph"):
        raise NO_GRAPH.error()
    return _record(proto, kind, data_files(data_dir, None, ()))


def has_unknown_fields(proto: Message) -> bool:
    """Return whether a message holds, at any depth, a field that the installed onnx lacks."""
    known = type(proto)()
    known.CopyFrom(proto)
    known.DiscardUnknownFields()
    return known != proto


def _divisible(kind: str) -> list[FieldSpec]:
    """Return the fields that can cross apart from the message that holds them."""
    specs = MESSAGES[kind].values()
    return [spec for spec in specs if spec.kind in _KINDS or spec.name == "raw_data"]


def _fill(proto: Any, record: Record) -> None:
    pieces = encode(record)
    if fits(pieces):
        proto.MergeFromString(joined(pieces))
        return
    specs = _divisible(record._message)
    rest = with_fields(record, {spec.name: () if spec.repeated else None for spec in specs})
    proto.MergeFromString(join(encode(rest)))
    for spec in specs:
        value = field_of(record, spec.name)
        if spec.repeated:
            for entry in value:
                _fill(getattr(proto, spec.name).add(), entry)
        elif isinstance(value, Payload):
            setattr(proto, spec.name, join([value]))
        elif value is not None:
            _fill(getattr(proto, spec.name), value)


def _record(proto: Any, kind: str, files: DataFiles | None) -> Record:
    from google.protobuf.message import EncodeError

    try:
        data = proto.SerializeToString()
    except EncodeError:
        return _record_in_parts(proto, kind, files)
    return _parse(data, kind, files)


def _record_in_parts(proto: Any, kind: str, files: DataFiles | None) -> Record:
    specs = _divisible(kind)
    rest = _parse(_serialized_without(proto, specs), kind, files)
    edits: dict[str, object] = {}
    for spec in specs:
        if spec.repeated:
            edits[spec.name] = tuple(
                _record(entry, spec.kind, files) for entry in getattr(proto, spec.name)
            )
        elif proto.HasField(spec.name):
            value = getattr(proto, spec.name)
            edits[spec.name] = (
                Payload.of(value) if spec.payload else _record(value, spec.kind, files)
            )
    return with_fields(rest, edits)


def _serialized_without(proto: Any, specs: list[FieldSpec]) -> bytes:
    rest = type(proto)()
    rest.CopyFrom(proto)  # no lighter way keeps the unknown fields
    for spec in specs:
        rest.ClearField(spec.name)
    data: bytes = rest.SerializeToString()
    return data


def _parse(data: bytes, kind: str, files: DataFiles | None) -> Record:
    structure = index(data, kind, DEFAULT_LIMITS).structure
    structure.data_files = files
    return root_record(structure)
