"""Saves a model."""

from __future__ import annotations

import io
import operator
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.memory.disk_file import DiskFile
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.tensor import Tensor
from fastonnx._faults import Fault
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.reading.disk import ClosedFile
from fastonnx.io.writing.arguments import local_target
from fastonnx.io.writing.commit import commit, commit_alone
from fastonnx.io.writing.copying import Copier, Progress, Writable, joined, object_sink
from fastonnx.io.writing.data_names import DataNames
from fastonnx.io.writing.engines import bring_engines, engine_notes, engines_beside
from fastonnx.io.writing.layout import (
    FileLayout,
    Options,
    entries_of,
    fits,
    lay_out,
    model_file,
    require_fit,
    successors,
)
from fastonnx.io.writing.losses import blob_notes
from fastonnx.io.writing.names import name_notes
from fastonnx.io.writing.origins import Origins, external_in, locations_of
from fastonnx.io.writing.staging import Staging, is_stream, require_replaceable
from fastonnx.model.model import Model

_SIZE_THRESHOLD = 1024
_MAX_ALIGN = 1 << 16

_NO_FOLDER = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the model would have external data, and a stream has no folder to put it in",
    "save it to a path, or bring the data inline with external_data=False",
)
_EMPTIED = Fault(
    Code.SOURCE_CHANGED,
    "the target is the model's own file, and has changed since the model was loaded",
    "a file is emptied when it is opened with 'wb', so restore it, and pass its path to save",
)


class Saved(NamedTuple):
    """The files that a save wrote, the model's first, and what it left behind in words."""

    files: list[Path]
    notes: list[str]


def to_bytes(model_or_tensor: Model | Tensor) -> bytes:
    """Return a model or a lone tensor as a file holds it. External tensors stay references.

    Raises:
        ParseError: With `size-limit`, if the result would pass 2 GiB.
    """
    if not isinstance(model_or_tensor, Model | Tensor):
        raise TypeError(f"to_bytes takes a Model or a Tensor, not {_kind(model_or_tensor)}")
    return joined(require_fit(encode(model_or_tensor)))


def save(
    model: Model,
    target: str | os.PathLike[str] | Writable,
    *,
    external_data: bool | Literal["auto"] | str | os.PathLike[str] = "auto",
    size_threshold: int = _SIZE_THRESHOLD,
    max_shard_bytes: int | None = None,
    align: int | None = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Write a model and its data. At every moment the path holds the old model or the new one.

    Args:
        target: A path, or a binary file object for a model with no external data. A file named
            `.gz`, `.bz2` or `.xz` is compressed. One named `.ort` is refused.
        external_data: "auto" keeps each tensor inline or external as it is, and moves weights
            out if the file would pass 2 GiB. What a pass computes from external weights is
            external too. True moves weights to `<target>.data`, and a file name to that file
            beside the model. False puts them inline. If another model in the folder uses that
            file, the name gets a number.
        size_threshold: When weights are moved out, tensors of fewer bytes are kept inline.
            So are the sizes and axes that a runtime reads while it loads the graph.
        max_shard_bytes: Move weights out, into files of at most this size. A larger tensor
            gets a file of its own.
        align: Pad inline data to a multiple of this power of two, so that views are aligned.
        progress: Called with the bytes written so far, and their total.

    Returns:
        The model's file and then its data files; nothing for a file object.

    Raises:
        ParseError: With `size-limit`, before anything is written, if the model file cannot be
            kept within 2 GiB; with `source-changed`, if a file that holds weights has changed.
        ExternalDataError: The data of an external tensor cannot be read.
        FileExistsError: The target holds another model's data, or it or a data file that you
            named is part of the model that was loaded.
        PermissionError: The target is read-only.

    Warns:
        UserWarning: Pre-packed blobs, or the file of an EPContext node, are left behind; the name
            that you chose for the data is taken; or the target's suffix stands for other content.
    """
    if not isinstance(model, Model):
        raise TypeError(f"save takes a Model first, not {_kind(model)}")
    options = checked_options(external_data, size_threshold, max_shard_bytes, align)
    files, notes = save_sparing(model, target, options, progress, Origins())
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return files


def save_sparing(
    model: Model,
    target: str | os.PathLike[str] | Writable,
    options: Options,
    progress: Progress | None,
    origins: Origins,
) -> Saved:
    """Do as `save` does, and spare the files of `origins` as well as the model's own."""
    copier = Copier(progress)
    if not isinstance(target, str | os.PathLike):
        _save_to_object(model, _writable(target), options, copier)
        return Saved([], left_behind(model, None))
    external = _external(model)
    named, path = Path(target), local_target(target)
    misnamed = name_notes(path)
    origins.add([model, model.graph, *external])
    if is_stream(path):
        origins.require_apart(path)
        pieces = _single_file(model, external, options)  # a refusal must not empty the file
        with open(path, "wb") as stream:
            _copy(pieces, stream, copier)
        return Saved([named], misnamed + left_behind(model, None))
    origins.require_free([path], replaced=path)
    require_replaceable(path)
    with Staging(path) as staging:
        names, notes = _save_to_path(model, external, staging, options, copier, origins)
    return Saved([named, *(named.parent / name for name in names)], misnamed + notes)


def left_behind(model: Model, target: str | None) -> list[str]:
    """Word what a model loses as a single file, at a path or in a stream."""
    return blob_notes(_external(model)) + engine_notes(model, target)


def _kind(value: object) -> str:
    hint = "; convert it with fastonnx.interop.from_onnx" if hasattr(value, "DESCRIPTOR") else ""
    return f"{type(value).__name__}{hint}"


def checked_options(
    external_data: object,
    size_threshold: int = _SIZE_THRESHOLD,
    max_shard_bytes: int | None = None,
    align: int | None = None,
) -> Options:
    """Return the arguments of `save` that shape its files, or raise for a wrong one."""
    if isinstance(external_data, os.PathLike):
        external_data = os.fsdecode(external_data)
    if not isinstance(external_data, bool | str):
        raise TypeError(f'external_data takes "auto", a bool or a name, not {external_data!r}')
    if isinstance(external_data, str) and (
        os.path.basename(external_data) != external_data or not external_data.strip(". ")
    ):
        raise ValueError(
            f"external_data takes the name of a file beside the model, not {external_data!r}"
        )
    if size_threshold < 0:
        raise ValueError(f"size_threshold cannot be negative, and is {size_threshold}")
    if max_shard_bytes is not None and max_shard_bytes < 1:
        raise ValueError(f"max_shard_bytes must be positive, not {max_shard_bytes}")
    if max_shard_bytes is not None and external_data is False:
        raise ValueError("max_shard_bytes cuts external data, and external_data=False has none")
    if align is not None and not (
        0 < align <= _MAX_ALIGN and operator.index(align).bit_count() == 1
    ):
        raise ValueError(f"align takes a power of two up to {_MAX_ALIGN}, not {align}")
    return Options(external_data, size_threshold, max_shard_bytes, align)


def _writable(target: Writable) -> Writable:
    if isinstance(target, io.TextIOBase):
        raise TypeError("a model is binary; open the file with mode 'wb'")
    if not hasattr(target, "write"):
        raise TypeError(f"a target is a path or a binary file object, not {type(target).__name__}")
    return target


def _external(model: Model) -> list[Tensor]:
    parts = model.graph, *model.functions, *model.training_info
    return [tensor for part in parts for tensor in external_in(part)]


def _single_file(model: Model, external: list[Tensor], options: Options) -> list[Payload]:
    if options.external_data == "auto" and not external and options.max_shard_bytes is None:
        return require_fit(model_file(model, options.align))
    if options.external_data is False:
        return lay_out(model, external, "", options).model
    raise _NO_FOLDER.error()


def _save_to_object(model: Model, file: Writable, options: Options, copier: Copier) -> None:
    """Write to a file object, which may be open on a file that holds the model's weights."""
    try:
        pieces = _single_file(model, _external(model), options)
        if any(_is_open_on(file, source) for source in {piece.source for piece in pieces}):
            pieces = [Payload.of(joined(pieces))]  # a write would overwrite what is yet to be read
    except OnnxError as error:
        source = model._structure and model._structure.source
        if error.code is Code.SOURCE_CHANGED and _is_open_on(file, source):
            raise _EMPTIED.error() from None
        raise
    _copy(pieces, file, copier)


def _is_open_on(file: Any, source: object) -> bool:
    if not isinstance(source, DiskFile | ClosedFile):
        return False
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(source.path))
    except (AttributeError, OSError):
        return False


def _copy(pieces: list[Payload], file: Writable, copier: Copier) -> None:
    copier.expect([pieces])
    copier.copy(pieces, object_sink(file))


def _save_to_path(
    model: Model,
    external: list[Tensor],
    staging: Staging,
    options: Options,
    copier: Copier,
    origins: Origins,
) -> tuple[list[str], list[str]]:
    """Return the names of the data files, and the notes on what they lack."""
    chosen = options.external_data if options.external_data not in (True, False, "auto") else None
    names = DataNames(staging.path, chosen, origins)
    model, engines = bring_engines(model, staging.path, lambda name: not names.protected([name]))

    def saved(data: Iterable[str], notes: list[str]) -> tuple[list[str], list[str]]:
        files = dict.fromkeys([*data, *engines_beside(model, staging.path)])
        return list(files), notes + engine_notes(model, staging.path, engines)

    may_keep_data = bool(external) and not engines
    is_auto = options.external_data == "auto" and options.max_shard_bytes is None
    if may_keep_data and is_auto and not successors(model, options.size_threshold):
        pieces = model_file(model, options.align)
        if fits(pieces) and commit_alone(staging, pieces, external, copier):
            return saved(sorted(locations_of(external)), [])
    layout = lay_out(model, external, names.wanted, options)
    notes = blob_notes(external, layout.places)

    def keeps_data(layout: FileLayout) -> bool:
        is_unmoved = may_keep_data and _is_unmoved(external, layout)
        return is_unmoved and commit_alone(staging, layout.model, external, copier)

    if keeps_data(layout):
        return saved(layout.data, notes)
    if (free_name := names.free_name(len(layout.data))) != names.wanted:
        layout = lay_out(model, external, free_name, options)
        if chosen:
            notes.append(f"{chosen!r} is in use or read-only, so the data is in {free_name!r}")
        if keeps_data(layout):
            return saved(layout.data, notes)
    commit(staging, layout._replace(data=layout.data | engines), copier, names)
    return saved(layout.data, notes)


def _is_unmoved(external: list[Tensor], layout: FileLayout) -> bool:
    places = layout.places
    return places.keys() == set(external) and all(places[t] == entries_of(t) for t in external)
