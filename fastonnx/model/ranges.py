"""Finds the tensors that share stored bytes, so that a job handles those bytes once."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from itertools import pairwise
from typing import NamedTuple

from fastonnx import _faults
from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.tensor import Tensor
from fastonnx.diagnostics import OnnxError
from fastonnx.limits import DEFAULT_LIMITS


class Range(NamedTuple):
    """A payload as a value that compares and hashes."""

    source: Source
    offset: int
    length: int


def range_of(payload: Payload) -> Range:
    """Return where a payload lies."""
    return Range(payload.source, payload.offset, payload.length)


def stored_range(tensor: Tensor) -> Range | None:
    """Return where a tensor's raw layout lies; None for typed fields and for unreadable data."""
    if tensor._location is None and tensor._get("raw_data") is None:
        return None
    try:
        return range_of(tensor._payload())
    except OnnxError:  # the job reports it when it reads the tensor
        return None


def storage_key(tensor: Tensor) -> Hashable:
    """Return a key that two tensors share only if they read the same bytes in the same way."""
    stored = stored_range(tensor)
    return tensor if stored is None else (stored, tensor.dtype, tensor.shape, tensor.segment)


def runs_of(ranges: Iterable[Range], longest: int | None = None) -> dict[Range, Range]:
    """Map each range to its run: the span of all that overlap it, directly or through others.

    A range that fits in `longest` starts a new run rather than make one longer than that.
    """
    runs = {span: span for span in ranges}
    by_source = defaultdict(list)
    for span in runs:
        by_source[span.source].append(span)
    for source, own in by_source.items():
        if all(a.offset + a.length <= b.offset for a, b in pairwise(own)):
            continue
        groups: list[list[Range]] = []
        ends: list[int] = []
        for span in sorted(own, key=lambda span: (span.offset, -span.length)):
            end = span.offset + span.length
            joins = bool(groups) and span.offset < ends[-1]
            if joins and longest is not None and end > ends[-1]:
                joins = not span.length <= longest < end - groups[-1][0].offset
            if joins:
                groups[-1].append(span)
                ends[-1] = max(ends[-1], end)
            else:
                groups.append([span])
                ends.append(end)
        for group, end in zip(groups, ends, strict=True):
            runs |= dict.fromkeys(group, Range(source, group[0].offset, end - group[0].offset))
    return runs


def covered(ranges: Iterable[Range]) -> int:
    """Count the bytes that lie in at least one range."""
    return sum(run.length for run in set(runs_of(ranges).values()))


def require_proportion(tensors: Collection[Tensor], *, distinct: bool = False) -> None:
    """Refuse a job that would read more than `max_dense_bytes` of shared bytes again.

    With `distinct`, the job reads those with one `storage_key` once.
    """
    limit = repeat_limit(tensors)
    if sum([tensor.nbytes for tensor in tensors]) > limit:
        read = {storage_key(tensor): tensor for tensor in tensors}.values() if distinct else tensors
        require_few_repeats([span for span in map(stored_range, read) if span], limit)


def repeat_limit(tensors: Iterable[Tensor]) -> int:
    """Return how many shared bytes a job on these tensors may handle again."""
    structures = {tensor._structure for tensor in tensors}
    limits = (structure.limits.max_dense_bytes for structure in structures if structure)
    return max(limits, default=DEFAULT_LIMITS.max_dense_bytes)


def require_few_repeats(ranges: list[Range], limit: int) -> None:
    """Raise if ranges are together more than `limit` longer than the bytes that they cover."""
    if sum(span.length for span in ranges) - covered(ranges) > limit:
        raise _faults.DENSE_SIZE.error(what="the data that tensors share", limit=limit)
