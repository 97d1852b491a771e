"""The source of a file that has gone by: the payloads that were kept of it."""

from bisect import bisect_right
from collections.abc import Sequence

from fastonnx._core.memory.buffers import Memory, Source
from fastonnx._faults import Fault
from fastonnx.diagnostics import Code

_SKIPPED = Fault(
    Code.PAYLOAD_SKIPPED,
    "the data was skipped as the model streamed by",
    "stream it with tensors=True, or with a predicate that accepts this tensor",
)


class Pieces(Source):
    """Payloads by their ascending file offsets. None stands for one that was skipped."""

    __slots__ = ("_kept", "_offsets")

    def __init__(self, offsets: Sequence[int] = (), kept: Sequence[Memory | None] = ()) -> None:
        self._offsets, self._kept = offsets, kept

    def read(self, offset: int, length: int) -> Memory:
        index = bisect_right(self._offsets, offset) - 1
        memory = self._kept[index] if index >= 0 else None
        if memory is None:
            raise _SKIPPED.error()
        return memory.read(offset - self._offsets[index], length)
