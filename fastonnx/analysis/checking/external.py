"""The rules for external data. Each data file gets one finding at most."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

from fastonnx import _faults
from fastonnx._core.checker.checker import Checker
from fastonnx._core.memory.buffers import Source
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import quote
from fastonnx.analysis.checking.indexed import IndexedModel
from fastonnx.diagnostics import OnnxError
from fastonnx.io.reading.external import DataFiles
from fastonnx.io.reading.locations import normalised, tidied
from fastonnx.model.prepacked import blobs_in
from fastonnx.model.stored import external_keys_of

_HASHED_AT_ONCE = 16 << 20
_BYTE_COUNT = re.compile(r"0*[0-9]{1,18}")


@dataclass
class _File:
    """What a model's tensors ask of one data file."""

    location: str
    position: int
    ends: list[tuple[int, int]] = field(default_factory=list)
    """Each tensor's position, and the end of its data."""
    checksums: dict[str, int] = field(default_factory=dict)
    """The position of the first tensor that states each."""


def files_of(tensor: Tensor, given: DataFiles | None) -> DataFiles | None:
    """Return where a tensor's data is. Those of an edited model may come from several folders."""
    return given or (tensor._structure.data_files if tensor._structure else None)


def check_external(
    checker: Checker, indexed: IndexedModel, given: DataFiles | None
) -> Iterator[tuple[int, OnnxError]]:
    """Add findings to `checker`, and yield the error of each file that cannot be opened."""
    wanted: dict[tuple[DataFiles | None, str], _File] = {}
    for position, tensor in indexed.records("Tensor", checker.external):
        keys = _sound_keys(checker, position, tensor)
        if keys is None:
            continue
        location = keys.get("location", "")
        place = (files_of(tensor, given), tidied(location))
        file = wanted.get(place) or wanted.setdefault(place, _File(location, position))
        end = int(keys.get("offset", 0)) + tensor.nbytes
        for key, value in keys.items():
            if key and key.startswith("prepacked"):
                end = max([end, *(blob.offset + blob.length for blob in blobs_in(value))])
        file.ends.append((position, end))
        if keys.get("checksum"):
            file.checksums.setdefault(keys["checksum"].strip().lower(), position)
    digest = cache(_sha1)
    for (files, _), file in wanted.items():
        try:
            _check_file(checker, files, file, digest)
        except OnnxError as error:
            yield file.position, error


def _raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _sound_keys(checker: Checker, position: int, tensor: Tensor) -> dict[str, str] | None:
    keys: dict[str, str] = {}
    for key, value in external_keys_of(tensor):
        if key == "location" and keys.get(key, value) != value:
            checker.add("two-locations", position)
            return None
        keys[key] = value
    for key in ("offset", "length"):
        if not _BYTE_COUNT.fullmatch(keys.get(key, "0")):
            checker.add("external-number", position, {"key": key, "text": _raw(keys[key])})
            return None
        if key in keys:
            keys[key] = keys[key][-18:]  # int() refuses thousands of digits, even zeros
    if int(keys.get("length", tensor.nbytes)) != tensor.nbytes:
        facts = {"dtype": tensor.dtype, "shape": list(tensor.shape), "unit": "bytes"}
        sizes = {"needed": tensor.nbytes, "found": int(keys["length"])}
        checker.add("payload-size", position, facts | sizes | {"field": "its external data"})
        return None
    if not _is_portable(keys.get("location", "")):
        checker.add_once("odd-location", position, {"location": _raw(keys["location"])})
        return None
    return keys


def _is_portable(location: str) -> bool:
    """Return whether a location that stays in its folder here names the same file on Windows."""
    path = tidied(location)
    if path == os.curdir or path.split("/")[0] == os.pardir:
        return True  # opening it gives the better message
    if re.search(r"[/\\]\.{0,2}\Z", location):
        return False
    return not any(part and not part.strip(". ") for part in re.split(r"[/\\]", path))


def _check_file(
    checker: Checker, files: DataFiles | None, file: _File, digest: Callable[[Source, int], str]
) -> None:
    normalised(file.location)
    if files is None:
        raise _faults.NO_DATA_DIR.error(location=quote(file.location))
    size = files.verified_size(file.location)
    location = _raw(file.location)
    if beyond := [(position, end) for position, end in file.ends if end > size]:
        needed = max(end for _, end in beyond)
        facts = {"location": location, "size": size, "needed": needed, "count": len(beyond)}
        checker.add("short-file", beyond[0][0], facts)
    elif file.checksums:
        actual = digest(*files.open(file.location))
        if stated := next((text for text in file.checksums if text != actual), None):
            facts = {"location": location, "found": actual, "stated": _raw(stated)}
            checker.add("wrong-checksum", file.checksums[stated], facts)


def _sha1(source: Source, size: int) -> str:
    import hashlib

    digest = hashlib.sha1(usedforsecurity=False)
    for offset in range(0, size, _HASHED_AT_ONCE):
        digest.update(source.read(offset, min(_HASHED_AT_ONCE, size - offset)))
    return digest.hexdigest()
