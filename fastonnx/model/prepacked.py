"""The blobs that onnxruntime stores beside a weight: the same numbers, laid out for a kernel.

An entry of `external_data` such as `prepacked_0` has the value `kernel|offset;length;checksum`,
with a further `|...` for each further blob. They lie in the tensor's own data file.
"""

import re
from typing import NamedTuple

from fastonnx._core.records.tensor import Tensor

_BLOB = r"([0-9]{1,18});([0-9]{1,18});([^;]*)"


class Blob(NamedTuple):
    """A range of a data file."""

    offset: int
    length: int
    checksum: str


def prepacked_entries(tensor: Tensor) -> dict[str, str]:
    """Return the entries that name blobs, by key."""
    return tensor._external_keys("prepacked")


def blobs_in(value: str) -> list[Blob]:
    """Return the blobs that an entry's value names; none if it is malformed."""
    matches = [re.fullmatch(_BLOB, part) for part in value.split("|")[1:] if part]
    blobs = [Blob(int(match[1]), int(match[2]), match[3]) for match in matches if match]
    return blobs if len(blobs) == len(matches) else []


def blobs_of(tensor: Tensor) -> list[Blob]:
    """Return all the blobs of a tensor."""
    return [blob for value in prepacked_entries(tensor).values() for blob in blobs_in(value)]


def with_offsets(value: str, offsets: dict[Blob, int]) -> str:
    """Return an entry's value for blobs that have moved."""
    parts = (f"{offsets[blob]};{blob.length};{blob.checksum}" for blob in blobs_in(value))
    return "|".join([value.partition("|")[0], *parts])
