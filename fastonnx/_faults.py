"""The words for each fault that the core can meet, and the means to word others."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from fastonnx._text import quote
from fastonnx.diagnostics import Code, Diagnostic, OnnxError, error_for


class Site(NamedTuple):
    """Where a fault is. `name` is that of the innermost named record there."""

    source: str = ""
    path: str = ""
    offset: int | None = None
    name: str = ""


NOWHERE = Site()


class Fault(NamedTuple):
    """One way to go wrong. `message` and `hint` are format strings over its facts.

    Facts that are text from a model must pass through `quote`.
    """

    code: Code
    message: str
    hint: str | None = None

    def diagnostic(self, site: Site = NOWHERE, /, **facts: object) -> Diagnostic:
        """Word the fault as a finding."""
        hint = self.hint and self.hint.format(**facts)
        return _placed(Diagnostic(self.code, self.message.format(**facts), hint=hint), site)

    def error(self, site: Site = NOWHERE, /, **facts: object) -> OnnxError:
        """Word the fault as an error to raise."""
        return error_for(self.diagnostic(site, **facts), site.source)


def place(error: OnnxError, site: Site) -> OnnxError:
    """Give a site to an error raised by code that did not know which record it served."""
    if error.diagnostic.path:
        return error
    return error_for(_placed(error.diagnostic, site), site.source or error.source)


@contextmanager
def bounded_depth() -> Iterator[None]:
    """Give a code to the end of Python's stack, in work that recurses into subgraphs."""
    try:
        yield
    except RecursionError:
        raise TOO_DEEP_TO_EDIT.error() from None


def _placed(diagnostic: Diagnostic, site: Site) -> Diagnostic:
    message = f"{diagnostic.message} (in {quote(site.name)})" if site.name else diagnostic.message
    return replace(diagnostic, message=message, path=site.path, offset=site.offset)


_DAMAGED = "the file is damaged or was altered as text; fetch or export it again"
UPGRADE = "the model may be newer than this version of fastonnx; upgrade it"
REFETCH_DATA = "the data file was cut short or belongs to another model; fetch it again"
LFS_PULL = "run `git lfs pull`, or download the file itself rather than the repository's copy"
EXPORT_AGAIN = "the program that wrote the model is at fault; export it again"


def _over(limit: str) -> str:
    return f"if you trust the model, pass limits=Limits({limit}=...) with a higher value"


TRUNCATED = Fault(
    Code.TRUNCATED,
    "the file ends early; it needs at least {missing:,} more bytes",
    "the download was probably cut short; fetch the file again",
)
LONG_VARINT = Fault(Code.BAD_VARINT, "a number runs on for more than 10 bytes", _DAMAGED)
CUT_VARINT = Fault(Code.BAD_VARINT, "a packed list ends inside a number", _DAMAGED)
BAD_LENGTH = Fault(Code.BAD_VARINT, "a length takes more bytes than protobuf allows", _DAMAGED)
BAD_TAG = Fault(Code.BAD_TAG, "a field's number is 0 or too large", _DAMAGED)
BAD_WIRE_TYPE = Fault(Code.BAD_WIRE_TYPE, "a field has a wire type that does not exist", _DAMAGED)
BAD_GROUP = Fault(Code.BAD_WIRE_TYPE, "the start and end of a group do not match", _DAMAGED)
OVERRUN = Fault(Code.BAD_LENGTH, "a field runs past the end of the record that holds it", _DAMAGED)
CUT_FLOAT = Fault(Code.BAD_LENGTH, "a packed list ends inside a floating-point value", _DAMAGED)

GRAPH_DEPTH = Fault(Code.DEPTH_LIMIT, "subgraphs nest more than {limit:,} deep", _over("max_depth"))
NESTING = Fault(Code.DEPTH_LIMIT, "types or groups nest more than {limit:,} deep")
TOO_DEEP_TO_EDIT = Fault(
    Code.DEPTH_LIMIT,
    "records nest deeper than Python's recursion limit allows to edit or write",
    "such a model can be read, scanned and checked; export it with fewer levels to change it",
)
NODE_LIMIT = Fault(Code.NODE_LIMIT, "there are more than {limit:,} nodes", _over("max_nodes"))
RECORD_LIMIT = Fault(
    Code.RECORD_LIMIT, "there are more than {limit:,} records", _over("max_records")
)
RANK_LIMIT = Fault(Code.RANK_LIMIT, "a shape has more than {limit:,} axes", _over("max_rank"))
ARRAY_RANK = Fault(Code.RANK_LIMIT, "numpy takes 64 axes, not {rank:,}", "use tobytes() instead")
FILE_SIZE = Fault(
    Code.SIZE_LIMIT, "the file is larger than {limit:,} bytes", _over("max_file_bytes")
)
DENSE_SIZE = Fault(
    Code.SIZE_LIMIT, "{what} expands to more than {limit:,} bytes", _over("max_dense_bytes")
)

SOURCE_CHANGED = Fault(
    Code.SOURCE_CHANGED,
    "{file} has changed since the model was loaded",
    "load the model again; mmap=False makes a copy that later changes cannot reach",
)
_UNREACHABLE = Fault(
    Code.READ_FAILED,
    "{file} cannot be read: {cause}",
    "check the disk or the mount, and the limits of the process; then load the model again",
)
SHORT_READ = Fault(
    Code.SOURCE_CHANGED,
    "the source gave {found:,} bytes where {needed:,} were asked for",
    "load the model again",
)

MISSING_DTYPE = Fault(Code.MISSING_DTYPE, "the tensor has no data type", EXPORT_AGAIN)
UNKNOWN_DTYPE = Fault(Code.UNSUPPORTED_DTYPE, "data type {code} is unknown", UPGRADE)
BAD_SHAPE = Fault(Code.BAD_SHAPE, "shape {shape} has a negative or too large size", EXPORT_AGAIN)
PAYLOAD_SIZE = Fault(
    Code.PAYLOAD_SIZE,
    "{dtype} of shape {shape} needs {needed:,} {unit}, but {field} holds {found:,}",
    EXPORT_AGAIN,
)
SEGMENTED = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the record holds only elements {begin:,} to {end:,} of its tensor",
    "put the segments together with Tensor.join",
)
BAD_SEGMENT = Fault(
    Code.BAD_SHAPE, "segment {begin:,} to {end:,} does not fit {size:,} elements", EXPORT_AGAIN
)
STRING_BYTES = Fault(
    Code.UNSUPPORTED_DTYPE, "a tensor of strings has no raw layout", "use numpy() instead"
)
BAD_SPARSE = Fault(Code.BAD_SPARSE_INDICES, "the sparse tensor {problem}", EXPORT_AGAIN)

EXTERNAL_NUMBER = Fault(
    Code.EXTERNAL_RANGE, "the external data's {key} is {text}, not a count of bytes", EXPORT_AGAIN
)
EXTERNAL_RANGE = Fault(
    Code.EXTERNAL_RANGE,
    "the tensor ends at byte {end:,} of {location}, which has only {size:,} bytes",
    REFETCH_DATA,
)
NO_DATA_DIR = Fault(
    Code.EXTERNAL_MISSING,
    "the tensor's data is in {location}, but the model came from no folder",
    "pass data_dir= to say where its data files are",
)


def unreachable(name: str, number: int) -> OnnxError:
    """Word the failure of a system call on a file that a model relies on."""
    if number == errno.ESTALE:  # another machine has replaced or deleted it
        return SOURCE_CHANGED.error(file=quote(name))
    return _UNREACHABLE.error(file=quote(name), cause=os.strerror(number))
