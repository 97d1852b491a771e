"""Reads and writes the text formats that onnx knows by suffix."""

import json
import os
import warnings

from fastonnx._extras import require
from fastonnx._faults import Fault, Site
from fastonnx._text import abridged, printable
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.interop.protos import has_unknown_fields, to_onnx
from fastonnx.io.reading.disk import ModelFile, stamp_of
from fastonnx.io.reading.external import Folder
from fastonnx.io.reading.loading import load
from fastonnx.io.reading.sources import CHANGING, absolute
from fastonnx.io.writing.names import TEXT_FORMATS
from fastonnx.limits import UNLIMITED, Limits
from fastonnx.model.model import Model

_LONGEST_CAUSE = 300
_DESCRIPTIVE = ("metadata", "model")

_NOT_TEXT = Fault(
    Code.NOT_ONNX,
    "the file is not a model in the {format} format: {cause}",
    "correct the text, or give the file the suffix of the format that it has",
)
_NO_TEXT = Fault(
    Code.UNSUPPORTED_FEATURE,
    "onnx cannot write this model as {format}: {cause}",
    "choose another format; the binary one holds everything",
)
_UNREADABLE = Fault(
    Code.UNSUPPORTED_FEATURE,
    "onnx writes this model as {format} that it cannot read back: {cause}",
    _NO_TEXT.hint,
)


def text_format(name: str) -> str | None:
    """Return the text format that a file's suffix names, or None for a binary one."""
    return TEXT_FORMATS.get(os.path.splitext(name)[1].lower())


def load_text(
    path: str, format: str, *, limits: Limits, data_dir: str | None, mmap: bool | None
) -> Model:
    """Read a model from a text file, in UTF-8 or with a byte order mark."""
    with open(path, "rb") as file:
        owner = ModelFile(absolute(path), stamp_of(os.fstat(file.fileno())))
        data = file.read()
    folder = os.path.dirname(absolute(path)) if data_dir is None else data_dir
    model = load(_parse(data, format, Site(path)), limits=limits, data_dir=folder, mmap=mmap)
    files = model._structure and model._structure.data_files
    if isinstance(files, Folder) and os.path.isfile(path):
        files.owner = owner
        if files.is_orphaned():
            raise CHANGING.error(Site(path))
    return model


def to_text(model: Model, format: str) -> bytes:
    """Return a model as text, with its external data inside. Raise unless it reads back."""
    serializer = require("onnx", "onnx").serialization.registry.get(format)
    proto = to_onnx(model)
    if has_unknown_fields(proto):
        raise _NO_TEXT.error(format=format, cause="it would lose the fields that it does not know")
    try:
        text: bytes = serializer.serialize_proto(proto)
    except _failures() as error:
        raise _NO_TEXT.error(format=format, cause=_cause(error)) from None
    try:
        parsed = _parse(text, format, Site())
    except OnnxError as error:
        raise _UNREADABLE.error(format=format, cause=_cause(error.__context__ or error)) from None
    if format == "onnxtxt":  # the others are protobuf's own, and hold every field
        _require_same(model, load(parsed, limits=UNLIMITED), format)
    return text


def _require_same(model: Model, parsed: Model, format: str) -> None:
    """Raise if text has lost or changed a weight, an attribute or anything else that computes."""
    from fastonnx.analysis.comparing.comparison import diff  # every command imports this module

    try:
        changes = [c for c in diff(model, parsed).changes if c.subject not in _DESCRIPTIVE]
    except OnnxError as error:  # a tensor has lost its data
        raise _UNREADABLE.error(format=format, cause=_cause(error)) from None
    if changes:
        raise _NO_TEXT.error(format=format, cause=f"it would read back as another: {changes[0]}")


def _parse(data: bytes, format: str, site: Site) -> bytes:
    onnx = require("onnx", "onnx")
    serializer = onnx.serialization.registry.get(format)
    try:
        text = data.decode(json.detect_encoding(data))
        with warnings.catch_warnings(action="ignore"):  # onnxtxt calls itself experimental
            proto = serializer.deserialize_proto(text, onnx.ModelProto())
    except _failures() as error:
        raise _NOT_TEXT.error(site, format=format, cause=_cause(error)) from None
    if not proto.HasField("graph"):
        raise _NOT_TEXT.error(site, format=format, cause="it holds no graph")
    binary: bytes = proto.SerializeToString()
    return binary


def _failures() -> tuple[type[Exception], ...]:
    from google.protobuf import json_format, message, text_format
    from onnx import checker, parser, shape_inference

    of_protobuf = json_format.Error, message.Error, text_format.Error
    of_onnx = checker.ValidationError, parser.ParseError, shape_inference.InferenceError
    # Exceptions from onnx's C++ arrive as built-in ones too.
    return *of_protobuf, *of_onnx, IndexError, RuntimeError, TypeError, ValueError


def _cause(error: BaseException) -> str:
    text = error.args[0] if len(error.args) == 1 else error
    words = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    return abridged(printable(" ".join(words.split())), _LONGEST_CAUSE)
