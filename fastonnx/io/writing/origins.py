"""Knows which files a job has read, and which models need them, so that no output harms one."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastonnx._core.records.record import Record, root_record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx._core.structure.structure import Structure
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.reading.external import Folder
from fastonnx.io.reading.loading import load
from fastonnx.io.reading.locations import tidied
from fastonnx.io.writing.engines import engine_files, path_of
from fastonnx.io.writing.names import entries_behind, entry_of
from fastonnx.limits import UNLIMITED
from fastonnx.model.model import Model
from fastonnx.model.stored import location_of


def model_at(path: str) -> Model:
    """Open a model file of any depth and size, without its data files."""
    return load(Path(path), limits=UNLIMITED, data_dir={})


def external_at(path: str) -> list[Tensor]:
    """Return the external tensors of the model at a path; none if there is no model."""
    try:
        return external_in(model_at(path))
    except FileNotFoundError:
        return []
    except OnnxError as error:
        if error.code in (Code.READ_FAILED, Code.SOURCE_CHANGED):  # there may be one
            raise
        return []


def locations_of(tensors: Iterable[Tensor]) -> set[str]:
    """Return the files that external tensors name, each under one spelling."""
    return set(map(tidied, {location_of(tensor) or "" for tensor in tensors}))


def external_in(root: Record) -> list[Tensor]:
    """Return the external tensors below a record."""
    tensors = [root] if isinstance(root, Tensor) else find_all(root, "Tensor", maybe_external=True)
    return [tensor for tensor in tensors if location_of(tensor) is not None]


def lie_beside(tensors: list[Tensor], path: str) -> bool:
    """Return whether external tensors are exactly those of the model at `path`, bytes included."""
    folder = os.path.dirname(path)
    for structure, location in {(t._structure, location_of(t) or "") for t in tensors}:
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


def _identity(path: str) -> Hashable:
    """Identify the file that a path leads to. One that is missing equals no other."""
    with suppress(OSError):
        status = os.stat(path)
        if status.st_ino and stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return object()


class _Need(NamedTuple):
    """Why a file must stay. The need ends if the job replaces the model at the path `ends_with`."""

    cause: str
    ends_with: str | None = None


_STREAMED = _Need("The model that is read needs that file")


class Origins:
    """The files that a job reads: models, their data files, and any others.

    An output replaces a directory entry. So a link to an input may be replaced, but not a link
    that an input is reached through.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._needs: defaultdict[Hashable, list[_Need]] = defaultdict(list)
        self._files: dict[str, _Need] = {}
        self._users: defaultdict[Hashable, list[tuple[Folder, str]]] = defaultdict(list)
        self._added: set[Structure] = set()
        self.add(records)

    def add(self, records: Iterable[Record]) -> None:
        """Add the models on disk that some records came from."""
        for structure in {record._structure for record in records}:
            if structure is not None and structure not in self._added:
                self._add(structure, path_of(structure), None)

    def add_model(self, model: Model, path: str) -> None:
        """Add a model that was read from a path, or else from a pipe or a URL."""
        if (structure := model._structure) is not None:
            file_path = path if os.path.isfile(path) else path_of(structure)
            self._add(structure, file_path, _STREAMED)

    def add_file(self, path: str) -> None:
        """Add a file that no output may replace."""
        self._keep(path, _Need("That file is an input"))

    def _add(self, structure: Structure, path: str | None, need: _Need | None) -> None:
        self._added.add(structure)
        root = root_record(structure)
        if path is not None:
            itself = "That file is the model itself, and the output would replace it"
            self._keep(path, _Need(itself, path))
            need = _Need(f"The model {path!r} needs that file", path)
            for name in engine_files(root) if isinstance(root, Model) else ():
                self._keep(os.path.join(os.path.dirname(path), name), _Need(need.cause))
        if isinstance(files := structure.data_files, Folder):
            known = set(map(tidied, files.locations))  # an outline lists none
            for location in known or locations_of(external_in(root)):
                for entry in self._keep(os.path.join(files.path, location), need):
                    self._users[entry].append((files, location))

    def _keep(self, path: str, need: _Need | None) -> set[Hashable]:
        if "\0" in path:  # it names no file
            return set()
        entries = entries_behind(path)
        if need is not None:
            self._files[path] = need
            for entry in entries:
                self._needs[entry].append(need)
        return entries

    def needed(self, paths: Iterable[str], *, replaced: str | None = None) -> dict[str, str]:
        """Return those paths that must not be replaced or removed, each with the cause.

        `replaced` is the path of a model that the job writes anew, along with its data.
        """

        @cache
        def ends(need: _Need) -> bool:
            return bool(
                replaced and need.ends_with and entry_of(replaced) in entries_behind(need.ends_with)
            )

        @cache
        def replaced_data(model: str) -> set[Hashable]:
            folder, names = os.path.dirname(model), locations_of(external_at(model))
            return {entry_of(os.path.join(folder, name)) for name in names if "\0" not in name}

        causes = {}
        for path in paths:
            for need in self._needs.get(entry := entry_of(path), ()):
                # A model from a pipe is taken for the replaced one where they share a data file.
                if replaced and need is _STREAMED and entry in replaced_data(replaced):
                    continue
                if not ends(need):
                    causes[path] = need.cause
        return causes

    def require_free(self, paths: Iterable[str], *, replaced: str | None = None) -> None:
        """Raise rather than replace a file that is `needed`."""
        for path, cause in self.needed(paths, replaced=replaced).items():
            raise _taken(path, cause)

    def require_apart(self, path: str) -> None:
        """Raise if a path is an input or any link to one, as for a file that is written through."""
        self.require_free([path])
        identity = _identity(path)
        for file, need in self._files.items():
            if _identity(file) == identity:
                raise _taken(path, need.cause)

    def hold(self, paths: Iterable[str]) -> None:
        """Open data files that are about to go, so that the loaded models keep their bytes."""
        for path in paths:
            for files, location in self._users.get(entry_of(path), ()):
                with suppress(OnnxError):  # it was unreadable before, and stays so
                    files.hold(location)


def _taken(path: str, cause: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, f"{cause}; choose another name", path)
