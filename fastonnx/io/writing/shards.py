"""Places the bytes of tensors in data files. Nothing here reads a weight."""

import os
import re
from contextlib import suppress
from itertools import chain
from typing import TypeAlias

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.places import ExternalData
from fastonnx._core.records.tensor import Tensor
from fastonnx.diagnostics import OnnxError
from fastonnx.model.prepacked import Blob, blobs_in, blobs_of, prepacked_entries, with_offsets
from fastonnx.model.ranges import Range, range_of, repeat_limit, require_few_repeats, runs_of
from fastonnx.model.stored import location_of

Entries: TypeAlias = dict[str, str | int]
"""A tensor's `external_data`."""

_PAGE = 4096
_ALIGNMENT = 64
_ZEROS = Payload.of(bytes(_PAGE + _ALIGNMENT)).source
_SHARD_MARK = r"-\d{5,}-of-\d{5,}"


def default_data_name(model_name: str) -> str:
    """Return the name of a model's data file, where none is chosen."""
    return f"{model_name}.data"


def numbered(name: str, number: int) -> str:
    """Return a name for a data file whose own name is taken."""
    stem, suffix = os.path.splitext(name)
    return f"{stem}.{number}{suffix}"


def shard_names(name: str, count: int) -> list[str]:
    """Return the names of a data file that is cut into `count` parts."""
    if count == 1:
        return [name]
    stem, suffix = os.path.splitext(name)
    return [f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(1, count + 1)]


def is_shard_of(location: str, name: str) -> bool:
    """Return whether `shard_names` gives a location for this name, or for a numbered one."""
    stem, suffix = map(re.escape, os.path.splitext(name))
    # In a name with no suffix, the number becomes one, and so follows the mark of a shard.
    pattern = rf"{stem}(\.\d+)?({_SHARD_MARK})?" + (suffix or r"(\.\d+)?")
    return re.fullmatch(pattern, location) is not None


class _Shard:
    """One data file. A run starts on a page, or as many bytes into one as `skews` says."""

    def __init__(self, number: int, skews: dict[Range, int]) -> None:
        self.number, self.size, self._skews = number, 0, skews
        self.pieces: list[Payload] = []
        self.starts: dict[Range, int] = {}

    def size_with(self, runs: list[Range]) -> int:
        size = self.size
        for run in dict.fromkeys(runs):
            if run not in self.starts:
                size += -size % _PAGE + self._skews.get(run, 0) + run.length
        return size

    def place(self, span: Range, run: Range) -> int:
        """Return where a range lies in the file, to which its run is added if need be."""
        if (start := self.starts.get(run)) is None:
            gap = -self.size % _PAGE + self._skews.get(run, 0)
            self.pieces += Payload(_ZEROS, 0, gap), Payload(*run)
            self.starts[run] = start = self.size + gap
            self.size = start + run.length
        return start + span.offset - run.offset


def fill_shards(
    stored: dict[Tensor, Payload], name: str, limit: int | None
) -> tuple[dict[str, list[Payload]], dict[Tensor, Entries]]:
    """Place tensors in order, each with its pre-packed blobs. Shared bytes stay shared."""
    ranges = list(map(range_of, stored.values()))
    blobs = {tensor: _blob_ranges(tensor) for tensor in filter(prepacked_entries, stored)}
    runs = runs_of(chain(ranges, *map(dict.values, blobs.values())), limit)
    # The tensors inside a run keep the alignment that they had.
    skews = {run: run.offset % _ALIGNMENT for span, run in runs.items() if span != run}
    if limit is not None:
        skews = {run: skew for run, skew in skews.items() if not 0 <= limit - run.length < skew}
    shards: list[_Shard] = []
    homes: dict[Range, _Shard] = {}
    places: dict[Tensor, Entries] = {}
    for tensor, span in zip(stored, ranges, strict=True):
        run, own = runs[span], blobs.get(tensor, {})
        if (shard := homes.get(run)) is None:
            if not shards or (
                limit
                and shards[-1].size
                and shards[-1].size_with([run, *(runs[r] for r in own.values())]) > limit
            ):
                shards.append(_Shard(len(shards), skews))
            homes[run] = shard = shards[-1]
        offset = shard.place(span, run)
        places[tensor] = {"location": name, "offset": offset, "length": span.length}
        if own:
            offsets = {blob: shard.place(r, runs[r]) for blob, r in own.items()}
            places[tensor] |= _moved_entries(tensor, offsets)
    names = shard_names(name, len(shards))
    if len(shards) > 1:
        require_few_repeats([run for s in shards for run in s.starts], repeat_limit(stored))
        for entries, span in zip(places.values(), ranges, strict=True):
            entries["location"] = names[homes[runs[span]].number]
    return {names[shard.number]: shard.pieces for shard in shards}, places


def _blob_ranges(tensor: Tensor) -> dict[Blob, Range]:
    """Return a tensor's blobs, but for those that its file does not hold."""
    ranges, structure = {}, tensor._structure
    if structure is not None and structure.data_files is not None:
        for blob in blobs_of(tensor):
            with suppress(OnnxError):
                where = ExternalData(location_of(tensor) or "", blob.offset, blob.length)
                ranges[blob] = range_of(structure.data_files.payload(where))
    return ranges


def _moved_entries(tensor: Tensor, offsets: dict[Blob, int]) -> Entries:
    return {
        key: with_offsets(value, offsets)
        for key, value in prepacked_entries(tensor).items()
        if (blobs := blobs_in(value)) and all(blob in offsets for blob in blobs)
    }
