"""Chooses names for a model's data files that harm no other model."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import count

from fastonnx.io.writing.engines import is_engine_of
from fastonnx.io.writing.names import is_temporary
from fastonnx.io.writing.neighbours import Neighbours, files_used_by
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.permissions import Permissions, is_read_only, permissions_of
from fastonnx.io.writing.shards import default_data_name, is_shard_of, numbered, shard_names


class DataNames:
    """The names beside a model that is about to be written at `path`.

    Attributes:
        wanted: The name that the caller chose for the data file, or else the default.
    """

    def __init__(self, path: str, chosen: str | None, origins: Origins) -> None:
        self._path, self.origins, self.neighbours = path, origins, Neighbours(path)
        self._folder, self._name = os.path.split(path)
        self._default = default_data_name(self._name)
        self.wanted = chosen or self._default

    @cached_property
    def _replaced(self) -> set[str]:
        """The files of the model that is at the path now."""
        return files_used_by(self._path) or set()

    def _path_of(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def protected(self, names: Iterable[str]) -> set[str]:
        """Return the names whose files must stay: inputs, read-only ones, and other models'."""
        paths = {self._path_of(name): name for name in names}
        needed = self.origins.needed(paths, replaced=self._path)
        kept = {name for path, name in paths.items() if path in needed or is_read_only(path)}
        return kept.union(self.neighbours.users(set(paths.values()) - kept))

    def free_name(self, shards: int) -> str:
        """Return the wanted name, or else the first numbered one, that is free for all shards."""
        names = shard_names(self.wanted, shards)
        if self.wanted != self._default:  # to name an input is a mistake worth an error
            self.origins.require_free(map(self._path_of, names), replaced=self._path)
        if not self.protected(names):
            return self.wanted
        candidates = (numbered(self.wanted, number) for number in count(2))
        return next(name for name in candidates if self._are_spare(shard_names(name, shards)))

    def _are_spare(self, names: list[str]) -> bool:
        # `model.onnx.2.data` can only be a leftover of ours, but `weights.2.bin` may be anything.
        unknown = set(names) - self._replaced if self.wanted != self._default else ()
        is_foreign = any(os.path.lexists(self._path_of(name)) for name in unknown)
        return not is_foreign and not self.protected(names)

    def is_ours(self, name: str) -> bool:
        """Return whether a save to this path could have given a name."""
        is_data = is_shard_of(name, self._default) or is_shard_of(name, self.wanted)
        return is_data or is_temporary(name) or is_engine_of(name, self._name)

    def permissions(self, name: str) -> Permissions | None:
        """Return a data file's own permissions, or for a new one those of the replaced model."""
        own = permissions_of(self._path_of(name))
        if own and (name in self._replaced or self._inherited is None):
            return own
        return self._inherited

    @cached_property
    def _inherited(self) -> Permissions | None:
        """Those of the replaced model, less what any of its data files withholds."""
        if (model := permissions_of(self._path)) is None:
            return None
        mode = model.mode
        for name in self._replaced:
            if "\0" not in name and (data := permissions_of(self._path_of(name))):
                mode &= data.mode
        return model if mode == model.mode else model._replace(mode=mode, access_list=None)
