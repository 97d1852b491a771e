"""Reads weights to measure them: statistics, and which are equal."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.analysis.inventory import PlacedTensor
from fastonnx.model.ranges import covered, require_proportion, storage_key, stored_range
from fastonnx.model.stored import strings_of

_CHUNK_ELEMENTS = 1 << 17
_HEAD_BYTES = 256


class Statistics(NamedTuple):
    """`min`, `max` and `mean` are over the finite elements. What does not apply is None."""

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    zeros: int | None = None
    nans: int | None = None
    infs: int | None = None


class Duplicates(NamedTuple):
    """Tensors of one type and shape with the same bits, and the bytes that one copy would save."""

    members: list[PlacedTensor]
    wasted_bytes: int


def statistics(tensor: Tensor) -> Statistics:
    """Measure a tensor, a piece at a time. Complex numbers count by their magnitudes."""
    import numpy as np

    if not _has_numbers(tensor):
        return Statistics()
    lows, highs, means, counts = [], [], [], []
    zeros = nans = infs = 0
    for values in _chunks(tensor):
        zeros += int(np.count_nonzero(values == 0))
        finite = np.isfinite(values)
        if not finite.all():
            nans += int(np.count_nonzero(np.isnan(values)))
            infs += int(np.count_nonzero(np.isinf(values)))
            values = values[finite]
        if values.size:
            lows.append(values.min().item())
            highs.append(values.max().item())
            means.append(_mean(values))
            counts.append(values.size)
    if not counts:
        return Statistics(zeros=zeros, nans=nans, infs=infs)
    total = sum(counts)
    mean = sum(mean * (count / total) for mean, count in zip(means, counts, strict=True))
    return Statistics(min(lows), max(highs), mean, zeros, nans, infs)


def _has_numbers(tensor: Tensor) -> bool:
    return tensor.dtype.bitwidth > 0 and tensor.segment is None


def _chunks(tensor: Tensor) -> Iterator[Any]:
    """Yield the elements as aligned arrays of numpy's own integers or floats."""
    import numpy as np

    flat = tensor.numpy().reshape(-1)
    if tensor.dtype.bitwidth > 16:
        wide = flat.dtype
    else:
        wide = np.dtype(np.float32 if "FLOAT" in tensor.dtype.name else np.int32)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        with np.errstate(all="ignore"):  # a signalling NaN, or a magnitude beyond the type
            values = flat[start : start + _CHUNK_ELEMENTS].astype(wide)
            values = np.abs(values) if wide.kind == "c" else values
        yield values


def _mean(values: Any) -> float:
    if values.dtype == "float64":  # their sum can overflow
        return float((values / values.size).sum())
    return float(values.mean(dtype="float64"))


def duplicates(
    tensors: Iterable[PlacedTensor], advance: Callable[[int, int], None]
) -> list[Duplicates]:
    """Find equal tensors, the most wasteful first. Only those that begin alike are read whole."""
    comparable = [p for p in tensors if _has_numbers(p.tensor) or p.tensor.dtype is DataType.STRING]
    groups = _split([comparable], lambda tensor: (tensor.dtype, tensor.shape))
    groups = _split(groups, lambda tensor: _digest(tensor, _HEAD_BYTES))
    alike = [placed.tensor for group in groups for placed in group]
    require_proportion(alike, distinct=True)
    done, total = 0, sum(tensor.nbytes for tensor in alike)
    digests: dict[Hashable, Hashable] = {}

    def whole_digest(tensor: Tensor) -> Hashable:
        nonlocal done
        advance(done, total)
        done += tensor.nbytes
        if (key := storage_key(tensor)) not in digests:
            digests[key] = _digest(tensor, tensor.nbytes)
        return digests[key]

    found = [Duplicates(group, _wasted(group)) for group in _split(groups, whole_digest)]
    return sorted(found, key=lambda group: -group.wasted_bytes)


def _split(
    groups: list[list[PlacedTensor]], key: Callable[[Tensor], Hashable]
) -> list[list[PlacedTensor]]:
    """Divide groups by a key, and drop the tensors that are left alone."""
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for placed in group:
            parts[number, key(placed.tensor)].append(placed)
    return [part for part in parts.values() if len(part) > 1]


def _digest(tensor: Tensor, length: int) -> Hashable:
    from hashlib import sha256

    if tensor.dtype is DataType.STRING:
        return strings_of(tensor)
    payload = tensor._payload()
    payload.source.verify()
    return sha256(payload.source.read(payload.offset, min(length, payload.length))).digest()


def _wasted(group: list[PlacedTensor]) -> int:
    """Bytes that tensors share in a data file are stored once."""
    size, ranges = group[0].tensor.nbytes, [stored_range(placed.tensor) for placed in group]
    return covered(span for span in ranges if span) + (ranges.count(None) - 1) * size
