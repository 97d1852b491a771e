"""Finds the files that the other models of a folder use, so that no output harms one of them."""

import errno
import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path

from fastonnx.diagnostics import Code, OnnxError
from fastonnx.io.compression import is_compressed
from fastonnx.io.reading.loading import outline
from fastonnx.io.reading.locations import tidied
from fastonnx.io.writing.engines import engine_files
from fastonnx.io.writing.names import entries_behind, entry_of, is_temporary
from fastonnx.io.writing.origins import external_in, locations_of
from fastonnx.limits import UNLIMITED

_HEAD_BYTES = 1 << 14
# A model that has neither of these names no other file.
_KEYS = re.compile(rb"location|ep_cache_context")
# A model in JSON, protobuf text or ONNX's own syntax, and a location in one.
_TEXT_START = re.compile(rb'\s*[{<]?\s*"?ir_?[vV]ersion"?\s*:')
_TEXT_LOCATION = re.compile(r'"location"[\s,:]*(?:"?value"?\s*:\s*)?"([^"]*)"')


def files_used_by(path: str) -> set[str] | None:
    """Return the data and compiled files that the model at a path names. None if it is no model."""
    try:
        model = outline(Path(path), limits=UNLIMITED, data_dir={}, strings=False)
        return locations_of(external_in(model)).union(map(tidied, engine_files(model)))
    except FileNotFoundError:
        return None
    except OnnxError as error:
        if error.code is Code.READ_FAILED:  # there may be a model
            raise
        return None


def _files_named_in(path: str) -> set[str]:
    """Do as `files_used_by` for any file, with one short read for most that are no model."""
    with open(path, "rb", buffering=0) as file:
        head = file.read(_HEAD_BYTES)
        if _TEXT_START.match(head):
            return set(_TEXT_LOCATION.findall(os.fsdecode(head + file.readall())))
    if len(head) < _HEAD_BYTES and not _KEYS.search(head) and not is_compressed(path):
        return set()
    return files_used_by(path) or set()


class Neighbours:
    """The models in a folder, under any names, but for the one at a path that is being replaced.

    The folder is looked at anew for each question, but an unchanged file is read only once.
    """

    def __init__(self, path: str) -> None:
        self._path, self._folder = path, os.path.dirname(path) or os.curdir
        self._needs: dict[Hashable, set[Hashable]] = {}

    def users(self, names: Iterable[str]) -> dict[str, str]:
        """Return those files of the folder that exist and that a model uses, with its name."""
        paths = {name: os.path.join(self._folder, name) for name in names}
        wanted = {entry_of(path): name for name, path in paths.items() if os.path.lexists(path)}
        if not wanted:
            return {}
        users = {}
        with os.scandir(self._folder) as files:
            for file in files:
                for entry in self._needs_of(file) & wanted.keys():
                    users[wanted[entry]] = file.name
        return users

    def _needs_of(self, file: os.DirEntry[str]) -> set[Hashable]:
        try:
            if not file.is_file() or is_temporary(file.name):
                return set()
            status = file.stat()
            version = file.name, status.st_ino, status.st_size, status.st_mtime_ns
            if version not in self._needs:
                self._needs[version] = self._read(file.path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EACCES, errno.EPERM, errno.ELOOP):
                return set()  # it has gone, or is not ours to read
            raise
        return self._needs[version]

    def _read(self, path: str) -> set[Hashable]:
        names = _files_named_in(path)
        # A link to the replaced model is no other model: it leads to the new one afterwards.
        if not names or entry_of(self._path) in entries_behind(path):
            return set()
        paths = (os.path.join(self._folder, name) for name in names if "\0" not in name)
        return {entry for path in paths for entry in entries_behind(path)}


def require_unused(path: str) -> None:
    """Raise if a path holds the data of a model in its folder."""
    if os.path.isfile(path) and files_used_by(path) is None:
        for user in Neighbours(path).users([os.path.basename(path)]).values():
            raise in_use(path, user)


def in_use(path: str, user: str) -> FileExistsError:
    """Return the error for an output that would replace a file of the model `user`."""
    cause = f"The model {user!r} needs that file; choose another name"
    return FileExistsError(errno.EEXIST, cause, path)
