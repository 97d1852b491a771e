"""Reads and writes files that hold only weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module
from typing import cast

from fastonnx._core.memory.buffers import borrow
from fastonnx._core.records.tensor import Tensor
from fastonnx._faults import LFS_PULL, Fault, Site
from fastonnx._text import quote
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.identify import is_lfs_pointer
from fastonnx.io.reading.disk import LocalBytes, file_source
from fastonnx.io.reading.sources import absolute, local
from fastonnx.io.weights.formats import Cut, Format, Malformed, safetensors
from fastonnx.io.weights.splitting import Weights, as_tensors
from fastonnx.io.writing.arguments import local_target
from fastonnx.io.writing.copying import Copier, Progress
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.permissions import Permissions
from fastonnx.io.writing.staging import is_stream, replacing
from fastonnx.model.ranges import require_proportion

FORMATS = ("safetensors", "npz", "records")
"""Each is a module of `formats`, and its own suffix."""

_HEAD_BYTES = 1024
_MAX_LISTED = 10

_MALFORMED = Fault(
    Code.BAD_WEIGHTS_FILE, "the file cannot be read as {format}: {problem}", "{hint}"
)
_POINTER = Fault(
    Code.LFS_POINTER, "the file is a Git LFS pointer, not the weights that it stands for", LFS_PULL
)
_UNFIT = Fault(
    Code.UNSUPPORTED_DTYPE,
    "the {format} format cannot hold {count:,} of the weights: {examples}",
    "choose another format, or leave those weights in the model",
)


def load_weights(
    path: str | os.PathLike[str], *, format: str | None = None, mmap: bool | None = None
) -> Mapping[str, Tensor]:
    """Open a file of weights. A tensor is read only when it is used.

    Args:
        format: "safetensors", "npz" or "records". The default is what the suffix names, and for
            any other suffix what the file's first bytes show.
        mmap: As for `load`.

    Raises:
        ParseError: With `bad-weights-file`, if the file is cut, damaged or of another format.
    """
    name = local(os.fsdecode(path))
    chosen = format_for(name, format)
    file = _opened(name, mmap)
    head = bytes(file.read(0, min(file.size, _HEAD_BYTES)))
    if is_lfs_pointer(head):
        raise _POINTER.error(Site(name))
    chosen = chosen or _shown_by(head) or "records"
    weights: dict[str, Tensor] = {}
    try:
        for tensor in _module(chosen).read(file):
            if weights.setdefault(tensor.name, tensor) is not tensor:
                raise Malformed(f"it holds {quote(tensor.name)} twice")
    except Malformed as error:
        file.verify()
        hint = _hint(error, chosen, _shown_by(head))
        site = Site(name, offset=error.offset)
        raise _MALFORMED.error(site, format=chosen, problem=error.problem, hint=hint) from None
    return weights


def save_weights(
    weights: Weights,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    progress: Progress | None = None,
) -> None:
    """Write tensors or arrays by name, one at a time. The file is replaced only once it is whole.

    Args:
        format: "safetensors", "npz" or "records". The default is what the suffix names.
        progress: Called with the bytes written so far, and their total.

    Raises:
        UnsupportedError: Before anything is written, if the format cannot hold some weight.
    """
    write_weights(weights, path, format, progress)


def write_weights(
    weights: Weights,
    path: str | os.PathLike[str],
    format: str | None,
    progress: Progress | None,
    if_new: Permissions | None = None,
) -> None:
    """Do as `save_weights` does. A file that replaces none gets the permissions `if_new`."""
    tensors = as_tensors(weights)
    chosen = format_for(os.fsdecode(path), format)
    if chosen is None:
        raise ValueError(
            f"the suffix of {os.fsdecode(path)!r} names no format; "
            f"pass format= with one of {', '.join(FORMATS)}"
        )
    if unfit := refusals(tensors, chosen):
        raise _unfit(unfit, chosen)
    target = local_target(path)
    require_proportion(tensors.values())
    origins = Origins(tensors.values())
    if is_stream(target):
        origins.require_apart(target)
    origins.require_free([target])
    with replacing(target, if_new) as file:
        _module(chosen).write(tensors, file, Copier(progress))


def format_for(path: str, format: str | None) -> str | None:
    """Return the format that is asked for, or else the one that a file's suffix names."""
    if format is None:
        suffix = os.path.splitext(path)[1][1:].lower()
        return suffix if suffix in FORMATS else None
    if str(format).lower() not in FORMATS:
        raise ValueError(f"format takes one of {', '.join(FORMATS)}, not {format!r}")
    return format.lower()


def refusals(tensors: Mapping[str, Tensor], format: str) -> dict[str, str]:
    """Return the weights that a format cannot hold, each with the reason."""
    module = _module(format)
    reasons = {
        name: "is a segment" if tensor.segment else module.refusal(name, tensor)
        for name, tensor in tensors.items()
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _module(format: str) -> Format:
    return cast(Format, import_module(f"fastonnx.io.weights.formats.{format}"))


def _opened(path: str, mmap: bool | None) -> LocalBytes:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size == 0:  # empty, or a pipe
            return borrow(file.readall())
        return file_source(file.fileno(), absolute(path), mmap)


def _shown_by(head: bytes) -> str | None:
    """Return the format whose signature a file has. Records have none."""
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    return "safetensors" if safetensors.starts(head) else None


def _hint(error: Malformed, chosen: str, shown: str | None) -> str:
    if shown not in (None, chosen):
        return f'its content looks like {shown}; try format="{shown}"'
    remedy = "cut short; fetch it again" if isinstance(error, Cut) else "damaged; write it again"
    if shown == chosen:
        return f"it may have been {remedy}"
    others = " or ".join(f'format="{name}"' for name in FORMATS if name != chosen)
    return f"it may have been {remedy}, or if it has another format, try {others}"


def _unfit(reasons: dict[str, str], format: str) -> OnnxError:
    listed = [f"{quote(name)} {reason}" for name, reason in reasons.items()][:_MAX_LISTED]
    examples = ", ".join(listed) + (", ..." if len(reasons) > _MAX_LISTED else "")
    return _UNFIT.error(format=format, count=len(reasons), examples=examples)
