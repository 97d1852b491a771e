"""Knows which data files on disk belong to which models, so that a save harms none of them."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fastonnx._core.index.structure import Structure
from fastonnx._core.records.record import Record, root_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx.diagnostics import OnnxError
from fastonnx.limits import UNLIMITED
from fastonnx.model.model import Model
from fastonnx.reading.external import Folder
from fastonnx.reading.loading import load


def model_at(path: str) -> Model:
    """Open a model file of any depth and size, without its data files."""
    return load(Path(path), limits=UNLIMITED, data_dir={})


def external_at(path: str) -> list[Tensor]:
    """Return the external tensors of the model at a path; none if there is no model."""
    try:
        return external_in(model_at(path))
    except (FileNotFoundError, OnnxError):
        return []


def locations_of(tensors: Iterable[Tensor]) -> set[str]:
    """Return the files that external tensors name, each under one spelling."""
    return {os.path.normpath(tensor._location or "") for tensor in tensors}


def external_in(root: Record) -> list[Tensor]:
    """Return the external tensors below a record. The index spares most records the search."""
    if root._structure and not root._structure.has_external_data and not root._edited:
        return []
    tensors = [root] if isinstance(root, Tensor) else find_all(root, "Tensor")
    return [tensor for tensor in tensors if tensor._location is not None]


def _entry(path: str) -> str:
    """Return one spelling of a directory entry, which may itself be a link."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _entries(path: str) -> set[str]:
    """Return the entries whose replacement changes what a path gives: itself, and its target."""
    return {_entry(path), os.path.realpath(path)}


def lie_beside(tensors: list[Tensor], path: str) -> bool:
    """Tell whether external tensors are exactly those of the model at `path`, bytes included."""
    folder = os.path.dirname(path)
    for structure, location in {(t._structure, t._location or "") for t in tensors}:
        files = structure and structure.data_files
        if not isinstance(files, Folder) or not files.is_current(location):
            return False
        if os.path.realpath(files.path) != os.path.realpath(folder):
            return False
        # onnxruntime follows a link to data only from a model that is a link as well.
        if os.path.islink(path) and os.path.islink(os.path.join(folder, location)):
            return False
    return set(map(_range, tensors)) == set(map(_range, external_at(path)))


def _range(tensor: Tensor) -> object:
    try:
        return tensor.external
    except OnnxError:
        return tensor  # equal to no other


class Origins:
    """The loaded models that some records came from, and their data files on disk."""

    def __init__(self, records: Iterable[Record], target: str) -> None:
        self._users: dict[str, list[tuple[Folder, str]]] = {}
        self._owners: dict[str, str] = {}
        for structure in {record._structure for record in records}:
            if structure is not None and isinstance(structure.data_files, Folder):
                self._add(structure, target)

    def _add(self, structure: Structure, target: str) -> None:
        files: Folder = structure.data_files
        file = files.text_model or getattr(structure.source, "path", structure.name)
        lives_on = os.path.isfile(file) and _entry(target) not in _entries(file)
        if lives_on:
            self._owners |= dict.fromkeys(_entries(file), file)
        for location in locations_of(external_in(root_record(structure))):
            path = os.path.join(files.path, location)
            with suppress(ValueError):  # a location with a NUL names no file
                for entry in _entries(path):
                    self._users.setdefault(entry, []).append((files, location))
                    if lives_on:
                        self._owners[entry] = file

    def is_needed(self, path: str) -> bool:
        """Tell whether a file is part of a source model that this save leaves in place."""
        return _entry(path) in self._owners

    def require_free(self, paths: Iterable[str]) -> None:
        """Raise rather than overwrite a file of a source model that stays."""
        for path in paths:
            if self.is_needed(path):
                owner = self._owners[_entry(path)]
                cause = f"The model {owner!r} needs that file; choose another name"
                raise FileExistsError(errno.EEXIST, cause, path)

    def hold(self, paths: Iterable[str]) -> None:
        """Open data files that are about to go, so that the loaded models keep their bytes."""
        for path in paths:
            for files, location in self._users.get(_entry(path), ()):
                with suppress(OnnxError):  # it was unreadable before, and stays so
                    files.open(location)
