"""Cuts a tensor into records that each hold a range of its elements, and joins them again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import lcm
from typing import TYPE_CHECKING

from fastonnx._core.memory.buffers import Payload
from fastonnx._core.records.arrays import raw_layout
from fastonnx._core.records.places import Segment
from fastonnx._core.records.record import plain_record
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.wire.output import join as join_payloads
from fastonnx._faults import BAD_SEGMENT, Fault, Site
from fastonnx._text import quote
from fastonnx.diagnostics import Code

if TYPE_CHECKING:
    from fastonnx._core.records.tensor import Tensor

_HINT = "pass each segment of one tensor exactly once"
_STRANGER = Fault(Code.BAD_SHAPE, "a segment of {other} is among those of {first}", _HINT)
_GAP = Fault(Code.PAYLOAD_SIZE, "no segment holds elements {begin:,} to {end:,}", _HINT)
_OVERLAP = Fault(Code.PAYLOAD_SIZE, "two segments hold elements {begin:,} to {end:,}", _HINT)


def cut_strings(tensor: Tensor, strings: tuple[str, ...], max_bytes: int) -> list[Tensor]:
    """Cut a tensor of strings. A string longer than `max_bytes` gets a segment of its own."""
    starts, size = [0], 0
    for position, string in enumerate(strings):
        length = len(string.encode("utf-8", "surrogateescape"))
        if size + length > max_bytes and position > starts[-1]:
            starts.append(position)
            size = 0
        size += length
    return [
        _marked(tensor._with_payload(None)._edit({"string_data": strings[begin:end]}), begin, end)
        for begin, end in zip(starts, [*starts[1:], len(strings)], strict=True)
    ]


def cut_payload(tensor: Tensor, payload: Payload, max_bytes: int) -> list[Tensor]:
    """Cut a tensor's raw layout between whole bytes. The segments share its source."""
    bits = tensor.dtype.bitwidth
    unit = lcm(bits, 8)
    step = max_bytes * 8 // unit * (unit // bits)
    if step < 1:
        raise ValueError(f"a segment of {tensor.dtype} takes at least {unit // 8} bytes")
    held = _range_of(tensor)
    count = held.end - held.begin
    segments = []
    for begin in range(0, max(count, 1), step):
        end = min(begin + step, count)
        offset, length = payload.offset + begin * bits // 8, -(-(end - begin) * bits // 8)
        part = tensor._with_payload(Payload(payload.source, offset, length))
        segments.append(_marked(part, begin, end))
    return segments


def join(segments: Iterable[Tensor]) -> Tensor:
    """Put a tensor together in memory, from segments in any order."""
    parts = list(_in_order(sorted(segments, key=_range_of)))
    whole = parts[0]._with_payload(None)._edit({"segment": None})
    if whole.dtype is DataType.STRING:
        strings = tuple(string for part in parts for string in _alone(part).numpy())
        return whole._edit({"string_data": strings})
    if whole.dtype.bitwidth >= 8:
        return whole._with_payload(Payload.of(join_payloads([part._payload() for part in parts])))
    import numpy as np

    # A segment that someone else cut may end inside a byte.
    elements = np.concatenate([_alone(part).numpy() for part in parts])
    return whole._with_payload(Payload.of(raw_layout(elements, whole.dtype)))


def _in_order(parts: list[Tensor]) -> Iterator[Tensor]:
    """Yield sorted segments, as long as they tile one tensor."""
    if not parts:
        raise ValueError("there are no segments to join")
    first, position = parts[0], 0
    site = Site(name=first.name)
    for part in parts:
        if (part.name, part.dtype, part.shape) != (first.name, first.dtype, first.shape):
            raise _STRANGER.error(other=_label(part), first=_label(first))
        begin, end = _range_of(part)
        if begin > position:
            raise _GAP.error(site, begin=position, end=begin)
        if begin < position:
            raise _OVERLAP.error(site, begin=begin, end=min(end, position))
        position = end
        yield part
    if position > first.size:
        raise BAD_SEGMENT.error(site, begin=begin, end=end, size=first.size)
    if position < first.size:
        raise _GAP.error(site, begin=position, end=first.size)


def _range_of(tensor: Tensor) -> Segment:
    return tensor.segment or Segment(0, tensor.size)


def _marked(part: Tensor, begin: int, end: int) -> Tensor:
    """Set the segment, given as a range within the elements that `part` was cut from."""
    base = _range_of(part).begin
    segment = plain_record("Tensor.Segment", begin=base + begin, end=base + end)
    return part._edit({"segment": segment})


def _alone(part: Tensor) -> Tensor:
    """Return a segment's elements as a flat tensor of their own."""
    begin, end = _range_of(part)
    return part._edit({"segment": None, "dims": (end - begin,)})


def _label(tensor: Tensor) -> str:
    return f"{quote(tensor.name)} ({tensor.dtype} {list(tensor.shape)})"
