"""Places the bytes of tensors in data files. Nothing here reads a weight."""

import os
import re
from contextlib import suppress
from typing import TypeAlias

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.places import ExternalData
from fastonnx._core.records.tensor import Tensor
from fastonnx.diagnostics import OnnxError
from fastonnx.model.prepacked import Blob, blobs_in, blobs_of, prepacked_entries, with_offsets
from fastonnx.model.ranges import Range, range_of, repeat_limit, require_few_repeats, runs_of

Entries: TypeAlias = dict[str, str | int]
"""A tensor's `external_data`."""

_PAGE = 4096
_ALIGNMENT = 64
_ZEROS = Payload.of(bytes(_PAGE + _ALIGNMENT)).source
_SHARD_MARK = r"-\d{5,}-of-\d{5,}"


def default_data_name(model_name: str) -> str:
    """Return the name of a model's data file, where none is chosen."""
    return f"{model_name}.data"


def shard_names(name: str, count: int) -> list[str]:
    """Return the names of a data file that is cut into `count` parts."""
    if count == 1:
        return [name]
    stem, suffix = os.path.splitext(name)
    return [f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(1, count + 1)]


def is_shard_of(location: str, name: str) -> bool:
    """Tell whether `shard_names` gives a location for this name and some count."""
    stem, suffix = map(re.escape, os.path.splitext(name))
    return re.fullmatch(f"{stem}({_SHARD_MARK})?{suffix}", location) is not None


class _Shard:
    """One data file. A run starts on a page, or `skew` bytes into one."""

    def __init__(self, number: int) -> None:
        self.number, self.size = number, 0
        self.pieces: list[Payload] = []
        self.starts: dict[Range, int] = {}

    def size_with(self, skews: dict[Range, int]) -> int:
        size = self.size
        for run, skew in skews.items():
            if run not in self.starts:
                size += -size % _PAGE + skew + run.length
        return size

    def add(self, skews: dict[Range, int]) -> None:
        for run, skew in skews.items():
            if run not in self.starts:
                gap = -self.size % _PAGE + skew
                self.pieces += Payload(_ZEROS, 0, gap), Payload(*run)
                self.starts[run] = self.size + gap
                self.size += gap + run.length


def fill_shards(
    stored: dict[Tensor, Payload], name: str, limit: int | None
) -> tuple[dict[str, list[Payload]], dict[Tensor, Entries]]:
    """Place tensors in order, each with its pre-packed blobs. Shared bytes stay shared."""
    blobs = {tensor: _blob_ranges(tensor) for tensor in stored}
    ranges = {t: [range_of(payload), *blobs[t].values()] for t, payload in stored.items()}
    runs = runs_of((found for own in ranges.values() for found in own), limit)
    # The tensors inside a run keep the alignment that they had.
    skews = {run: run.offset % _ALIGNMENT for found, run in runs.items() if found != run}
    if limit is not None:
        skews = {run: skew for run, skew in skews.items() if not 0 <= limit - run.length < skew}
    shards: list[_Shard] = []
    homes: dict[Range, _Shard] = {}
    placed = {}
    for tensor, own in ranges.items():
        needed = {runs[found]: skews.get(runs[found], 0) for found in own}
        if runs[own[0]] not in homes:
            if not shards or (limit and shards[-1].size and shards[-1].size_with(needed) > limit):
                shards.append(_Shard(len(shards)))
            homes[runs[own[0]]] = shards[-1]
        placed[tensor] = shard = homes[runs[own[0]]]
        shard.add(needed)
    if len(shards) > 1:
        require_few_repeats([run for s in shards for run in s.starts], repeat_limit(stored))
    names = shard_names(name, len(shards))
    places: dict[Tensor, Entries] = {}
    for tensor, shard in placed.items():
        offset, *others = (
            shard.starts[runs[r]] + r.offset - runs[r].offset for r in ranges[tensor]
        )
        length = stored[tensor].length
        places[tensor] = {"location": names[shard.number], "offset": offset, "length": length}
        if others:
            places[tensor] |= _moved_entries(tensor, dict(zip(blobs[tensor], others, strict=True)))
    return {names[shard.number]: shard.pieces for shard in shards}, places


def _blob_ranges(tensor: Tensor) -> dict[Blob, Range]:
    """Return a tensor's blobs, but for those that its file does not hold."""
    ranges, structure = {}, tensor._structure
    if structure is not None and structure.data_files is not None:
        for blob in blobs_of(tensor):
            with suppress(OnnxError):
                where = ExternalData(tensor._location or "", blob.offset, blob.length)
                ranges[blob] = range_of(structure.data_files.payload(where))
    return ranges


def _moved_entries(tensor: Tensor, offsets: dict[Blob, int]) -> Entries:
    return {
        key: with_offsets(value, offsets)
        for key, value in prepacked_entries(tensor).items()
        if (blobs := blobs_in(value)) and all(blob in offsets for blob in blobs)
    }
