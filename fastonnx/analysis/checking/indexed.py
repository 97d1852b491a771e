"""Gives the rules one structure to read, whether a model was loaded, edited or built."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, cast

from fastonnx._core.checker.checker import NO_POSITION, position_of
from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.encoder import encode
from fastonnx._core.records.record import root_record
from fastonnx._core.records.walk import find_all
from fastonnx._core.structure.indexer import Indexer
from fastonnx._core.structure.structure import Structure, locate
from fastonnx._faults import Site
from fastonnx.limits import Limits
from fastonnx.model.model import Model


class IndexedModel:
    """A model, and the structure of the file that it is or would be.

    Raises:
        OnnxError: The model passes a limit.
    """

    def __init__(self, model: Model, limits: Limits) -> None:
        # The copy shares the model's records, and stays open if the caller closes the model.
        self._model = model._edit({})
        self.is_file = not model._edited
        own = model._structure
        if own is not None and self.is_file and own.limits == limits:
            self.structure = own
        else:
            self.structure = _indexed(encode(model), limits)

    def records(
        self, message: str, positions: Collection[int] | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Yield the model's own record at each of these positions, or at all, with its position."""
        if positions is not None and not positions:
            return
        own = find_all(self._model, message)
        if self.structure is self._model._structure:
            pairs = ((record, record) for record in own)
        else:
            indexed = find_all(root_record(self.structure), message)
            pairs = (pair for pair in zip(indexed, own, strict=True))
        for placed, record in pairs:
            position = position_of(placed)
            if positions is None or position in positions:
                yield position, record

    def sites(self, positions: Sequence[int]) -> list[Site]:
        """Return where positions lie. An edited model has paths, but no offsets."""
        located = iter(locate(self.structure, [p for p in positions if p != NO_POSITION]))
        sites = [Site() if position == NO_POSITION else next(located) for position in positions]
        return sites if self.is_file else [site._replace(offset=None) for site in sites]


class _Joined(Source):
    """The bytes of a list of payloads, of which only those asked for are read."""

    def __init__(self, pieces: list[Payload], starts: list[int]) -> None:
        self._pieces, self._starts = pieces, starts

    def read(self, offset: int, length: int) -> Any:
        parts = []
        index = bisect_right(self._starts, offset) - 1
        while length:
            piece, skipped = self._pieces[index], offset - self._starts[index]
            taken = min(piece.length - skipped, length)
            parts.append(Payload(piece.source, piece.offset + skipped, taken).open())
            index, offset, length = index + 1, offset + taken, length - taken
        return parts[0] if len(parts) == 1 else b"".join(cast(Any, parts))


def _indexed(pieces: list[Payload], limits: Limits) -> Structure:
    """Index an encoded model. Every payload becomes a hole, so none is read or computed."""
    starts = list(accumulate((piece.length for piece in pieces), initial=0))
    indexer = Indexer("Model", limits, "", 1)
    for piece, start in zip(pieces, starts, strict=False):
        last = start + piece.length - 1
        if indexer.position == last:  # a hole's last byte, which no rule looks at
            indexer.feed(b"\0", last)
        elif indexer.position < last:
            indexer.feed(piece.open(), start)
    structure = indexer.finish(starts[-1])
    structure.source = _Joined(pieces, starts)
    return structure
