"""Diagnostic codes, and the errors that carry them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from fastonnx._text import printable


class Category(StrEnum):
    """The kind of trouble. Each has its own error class."""

    PARSE_ERROR = "parse-error"
    INVALID_MODEL = "invalid-model"
    UNSUPPORTED = "unsupported"
    UNKNOWN_VERSION = "unknown-version"
    EXTERNAL_DATA = "external-data"


class Severity(StrEnum):
    """Whether a finding makes the model unusable."""

    ERROR = "error"
    WARNING = "warning"


_PARSE, _INVALID, _UNSUPPORTED, _VERSION, _EXTERNAL = Category


class Code(StrEnum):
    """The stable name of one cause."""

    category: Category

    def __new__(cls, value: str, category: Category = _PARSE) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.category = category
        return member

    EMPTY_FILE = "empty-file", _PARSE
    LFS_POINTER = "lfs-pointer", _PARSE
    NOT_ONNX = "not-onnx", _PARSE
    TRUNCATED = "truncated", _PARSE
    BAD_VARINT = "bad-varint", _PARSE
    BAD_TAG = "bad-tag", _PARSE
    BAD_WIRE_TYPE = "bad-wire-type", _PARSE
    BAD_LENGTH = "bad-length", _PARSE
    BAD_ENUM = "bad-enum", _PARSE
    BAD_TEXT = "bad-text", _PARSE
    BAD_COMPRESSION = "bad-compression", _PARSE
    DUPLICATE_FIELD = "duplicate-field", _PARSE
    REPEATED_FIELD = "repeated-field", _PARSE
    MISSING_GRAPH = "missing-graph", _PARSE
    SOURCE_CHANGED = "source-changed", _PARSE
    READ_FAILED = "read-failed", _PARSE
    BAD_WEIGHTS_FILE = "bad-weights-file", _PARSE

    DEPTH_LIMIT = "depth-limit", _PARSE
    NODE_LIMIT = "node-limit", _PARSE
    RECORD_LIMIT = "record-limit", _PARSE
    RANK_LIMIT = "rank-limit", _PARSE
    FUNCTION_LIMIT = "function-limit", _PARSE
    SIZE_LIMIT = "size-limit", _PARSE

    MISSING_DTYPE = "missing-dtype", _INVALID
    BAD_SHAPE = "bad-shape", _INVALID
    PAYLOAD_SIZE = "payload-size", _INVALID
    AMBIGUOUS_PAYLOAD = "ambiguous-payload", _INVALID
    VALUE_OUT_OF_RANGE = "value-out-of-range", _INVALID
    BAD_SPARSE_INDICES = "bad-sparse-indices", _INVALID

    INCOMPLETE_NODE = "incomplete-node", _INVALID
    INCOMPLETE_ATTRIBUTE = "incomplete-attribute", _INVALID
    AMBIGUOUS_ATTRIBUTE = "ambiguous-attribute", _INVALID
    BAD_REFERENCE = "bad-reference", _INVALID
    EMPTY_NAME = "empty-name", _INVALID
    DUPLICATE_ATTRIBUTE = "duplicate-attribute", _INVALID
    DUPLICATE_INITIALIZER = "duplicate-initializer", _INVALID
    DUPLICATE_INPUT = "duplicate-input", _INVALID
    DUPLICATE_OUTPUT = "duplicate-output", _INVALID
    DUPLICATE_FUNCTION = "duplicate-function", _INVALID
    DUPLICATE_METADATA = "duplicate-metadata", _INVALID
    DUPLICATE_NODE_NAME = "duplicate-node-name", _INVALID
    DUPLICATE_OPSET = "duplicate-opset", _INVALID
    DUPLICATE_VALUE = "duplicate-value", _INVALID
    MISSING_OPSET = "missing-opset", _INVALID
    OPSET_MISMATCH = "opset-mismatch", _INVALID
    IR_MISMATCH = "ir-mismatch", _INVALID
    UNSORTED_NODES = "unsorted-nodes", _INVALID
    CYCLE = "cycle", _INVALID
    UNDEFINED_VALUE = "undefined-value", _INVALID
    UNDEFINED_OUTPUT = "undefined-output", _INVALID
    FUNCTION_CYCLE = "function-cycle", _INVALID
    INCOMPLETE_FUNCTION = "incomplete-function", _INVALID
    UNKNOWN_OP = "unknown-op", _INVALID
    DEPRECATED_OP = "deprecated-op", _INVALID
    SCHEMA_MISMATCH = "schema-mismatch", _INVALID
    MISSING_SHAPE = "missing-shape", _INVALID
    MISSING_TYPE = "missing-type", _INVALID
    UNKNOWN_NAME = "unknown-name", _INVALID
    WEIGHT_MISMATCH = "weight-mismatch", _INVALID
    SHAPE_MISMATCH = "shape-mismatch", _INVALID
    TYPE_MISMATCH = "type-mismatch", _INVALID
    STALE_SHAPE = "stale-shape", _INVALID

    UNSUPPORTED_OP = "unsupported-op", _UNSUPPORTED
    UNSUPPORTED_DTYPE = "unsupported-dtype", _UNSUPPORTED
    UNSUPPORTED_FEATURE = "unsupported-feature", _UNSUPPORTED
    PAYLOAD_SKIPPED = "payload-skipped", _UNSUPPORTED
    BOUND_NOT_MET = "bound-not-met", _UNSUPPORTED

    UNKNOWN_IR_VERSION = "unknown-ir-version", _VERSION
    UNKNOWN_OPSET = "unknown-opset", _VERSION

    EXTERNAL_MISSING = "external-missing", _EXTERNAL
    EXTERNAL_ESCAPE = "external-escape", _EXTERNAL
    EXTERNAL_RANGE = "external-range", _EXTERNAL
    EXTERNAL_LFS_POINTER = "external-lfs-pointer", _EXTERNAL
    EXTERNAL_ENTRY = "external-entry", _EXTERNAL
    EXTERNAL_CHECKSUM = "external-checksum", _EXTERNAL


@dataclass(frozen=True)
class Diagnostic:
    """One finding: its cause, its place and its remedy.

    Attributes:
        path: The field, such as `graph.node[12].attribute[0].t`. Empty for the file as a whole.
        offset: The byte of the model file. None for a record that was made in memory.
    """

    code: Code
    message: str
    path: str = ""
    offset: int | None = None
    hint: str | None = None
    severity: Severity = Severity.ERROR

    @property
    def category(self) -> Category:
        """The category of the code."""
        return self.code.category

    def to_dict(self) -> dict[str, Any]:
        """Return the finding as JSON-ready values."""
        return {
            "code": str(self.code),
            "category": str(self.category),
            "severity": str(self.severity),
            "message": self.message,
            "path": self.path,
            "offset": self.offset,
            "hint": self.hint,
        }

    def __str__(self) -> str:
        lines = [f"{self.message} [{self.code}]"]
        path = self.path if len(self.path) <= 200 else f"{self.path[:90]} ... {self.path[-90:]}"
        place = [path] if path else []
        if self.offset is not None:
            place.append(f"byte {self.offset:,}")
        if place:
            lines.append(f"  at {', '.join(place)}")
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


class OnnxError(ValueError):
    """A model that cannot be read, written or used as asked.

    Attributes:
        diagnostic: The cause, the place and the remedy.
        source: The name of the file, or an empty string if it has none.
    """

    def __init__(self, diagnostic: Diagnostic, source: str = "") -> None:
        super().__init__(diagnostic, source)
        self.diagnostic = diagnostic
        self.source = source

    @property
    def code(self) -> Code:
        """The code of the diagnostic."""
        return self.diagnostic.code

    def __str__(self) -> str:
        prefix = f"{printable(self.source)}: " if self.source else ""
        return f"{prefix}{self.diagnostic}"


class ParseError(OnnxError):
    """The bytes are not a readable model, or pass a limit."""


class InvalidModelError(ParseError):
    """The model parses, but breaks a rule of ONNX."""


class UnsupportedError(OnnxError):
    """The model uses something that fastonnx or a profile does not take."""


class UnknownVersionError(OnnxError):
    """The IR version or an opset is outside the known range."""


class ExternalDataError(OnnxError):
    """A data file is missing, too short or out of bounds."""


_ERRORS = {
    Category.PARSE_ERROR: ParseError,
    Category.INVALID_MODEL: InvalidModelError,
    Category.UNSUPPORTED: UnsupportedError,
    Category.UNKNOWN_VERSION: UnknownVersionError,
    Category.EXTERNAL_DATA: ExternalDataError,
}


def error_for(diagnostic: Diagnostic, source: str = "") -> OnnxError:
    """Return the error of the diagnostic's category."""
    return _ERRORS[diagnostic.category](diagnostic, source)
