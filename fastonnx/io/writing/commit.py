"""Replaces a model and its data files, so that the path holds a whole model at every moment."""

import errno
import io
import os
import stat
from contextlib import closing, suppress
from typing import BinaryIO

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.tensor import Tensor
from fastonnx.io.compression import compression_suffix
from fastonnx.io.writing.copying import Copier, descriptor_sink, object_sink
from fastonnx.io.writing.data_names import DataNames
from fastonnx.io.writing.engines import with_engine_names
from fastonnx.io.writing.layout import FileLayout, entries_of, model_file
from fastonnx.io.writing.names import is_temporary
from fastonnx.io.writing.neighbours import files_used_by, in_use
from fastonnx.io.writing.origins import Origins, lie_beside, locations_of, model_at
from fastonnx.io.writing.permissions import permissions_of
from fastonnx.io.writing.staging import Staging
from fastonnx.model.stored import pointing_at


def commit(staging: Staging, layout: FileLayout, copier: Copier, names: DataNames) -> None:
    """Write a layout's files. Remove those of the replaced model that are ours and now unused."""
    origins = names.origins
    _require_names(staging, layout, origins)
    copier.expect([layout.model, *layout.data.values()])
    data = {final: staging.new_name() for final in layout.data}
    for final, name in data.items():
        with staging.create(name, names.permissions(final)) as file:
            copier.copy(layout.data[final], descriptor_sink(file.fileno()))
    model = _stage_model(staging, layout.model, copier)
    with staging.exclusive():
        # The old model may have been copied or renamed while the new one was written.
        for name, user in names.neighbours.users(data).items():
            raise in_use(staging.path_of(name), user)
        used = _used(staging)
        stale = set(filter(names.is_ours, used.difference(data)))
        stale -= names.protected(stale)
        if stale:  # a compiled file that the new model has not copied is still its own
            stale -= files_used_by(staging.path_of(model)) or set()
        origins.hold(map(staging.path_of, (*data, *stale)))
        staging.require_closed([staging.name, *data])  # rather than stop half way
        # A name that exists may be in use under another spelling, or through a link.
        taken = any(final in used or os.path.lexists(staging.path_of(final)) for final in data)
        try:
            _switch(staging, model, data, via_interim=taken and bool(used))
        except BaseException:
            _keep_what_is_used(staging, stale | used.intersection(data))
            raise
        staging.disposable |= stale


def commit_alone(
    staging: Staging, pieces: list[Payload], external: list[Tensor], copier: Copier
) -> bool:
    """Replace only the model file, if its `external` tensors are where they belong already."""
    with staging.exclusive():
        # The interim model of a save that was killed should get proper names again.
        if any(map(is_temporary, locations_of(external))) or not lie_beside(external, staging.path):
            return False
        copier.expect([pieces])
        staging.rename(_stage_model(staging, pieces, copier), staging.name)
        staging.sync()
    return True


def _require_names(staging: Staging, layout: FileLayout, origins: Origins) -> None:
    """Refuse, before writing, names that could not be given or must not be taken."""
    if staging.name.casefold() in map(str.casefold, layout.data):
        raise ValueError(f"the model and its data cannot both be named {staging.name!r}")
    paths = [staging.path, *map(staging.path_of, layout.data)]
    origins.require_free(paths, replaced=staging.path)
    for path in paths:
        with suppress(FileNotFoundError):  # a name that is too long raises here too
            if stat.S_ISDIR(os.lstat(path).st_mode):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)


def _stage_model(staging: Staging, pieces: list[Payload], copier: Copier) -> str:
    """Write a model file under a temporary name, compressed if its final name says so."""
    suffix = compression_suffix(staging.name)
    name = staging.new_name(suffix)
    with staging.create(name, permissions_of(staging.path)) as file:
        if suffix:
            with closing(_compressing(file, suffix)) as packed:
                copier.copy(pieces, object_sink(packed))
        else:
            copier.copy(pieces, descriptor_sink(file.fileno()))
    return name


def _compressing(file: BinaryIO, suffix: str) -> io.BufferedIOBase:
    import bz2
    import gzip
    import lzma

    if suffix == ".gz":  # left to itself, gzip would record the time and the temporary name
        return gzip.GzipFile("", "wb", 6, file, mtime=0)
    return bz2.BZ2File(file, "wb") if suffix == ".bz2" else lzma.LZMAFile(file, "wb")


def _used(staging: Staging) -> set[str]:
    return files_used_by(staging.path) or set()


def _switch(staging: Staging, model: str, data: dict[str, str], *, via_interim: bool) -> None:
    """Rename the staged files. Each step is durable before one that relies on it begins."""
    if via_interim:
        # All that can fill the disk comes before the first rename.
        interim = _stage_model(staging, _with_locations(staging.path_of(model), data), Copier())
        data = {final: staging.duplicate(name) for final, name in data.items()}
        staging.sync()
        staging.rename(interim, staging.name)
        staging.sync()
    for final, name in data.items():
        if not os.path.lexists(staging.path_of(final)):
            staging.disposable.add(final)
        staging.rename(name, final)
    if data:
        staging.sync()
    staging.rename(model, staging.name)
    staging.sync()
    staging.disposable.difference_update(data)


def _with_locations(path: str, names: dict[str, str]) -> list[Payload]:
    """Return the model file at a path, with other names for its data files."""
    model = model_at(path)
    changed: dict[Tensor, Tensor] = {}
    for tensor in model.all_tensors():
        if (where := tensor.external) is not None:
            moved = entries_of(tensor) | {"location": names[where.location]}
            changed[tensor] = pointing_at(tensor, **moved)
    model = with_engine_names(model, lambda engine: names.get(engine.value, engine.value))
    return model_file(model, None, changed)


def _keep_what_is_used(staging: Staging, old: set[str]) -> None:
    """After a failure, ask the disk which model won: an interrupt can follow a rename unseen."""
    candidates, staging.disposable = staging.disposable | old, set()
    # If this fails too, nothing is removed: a power cut could bring back an earlier model.
    staging.sync()
    staging.disposable = candidates - _used(staging)
