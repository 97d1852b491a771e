"""Small values that say where a tensor's data lies."""

from collections.abc import Mapping
from typing import NamedTuple

from fastonnx import _faults
from fastonnx._text import quote


class ExternalData(NamedTuple):
    """A range of bytes in another file. `location` is relative to the data folder."""

    location: str
    offset: int
    length: int


class Segment(NamedTuple):
    """A range of elements of a flattened tensor, `end` excluded."""

    begin: int
    end: int


def parse_byte_count(keys: Mapping[str, str], key: str) -> int:
    """Read an offset or a length as `onnx` does, with Python's `int`. An absent one is 0."""
    text = keys.get(key, "0")
    try:
        count = int(text)
    except ValueError:
        count = -1
    if not 0 <= count < 1 << 63:
        raise _faults.EXTERNAL_NUMBER.error(key=key, text=quote(text))
    return count
