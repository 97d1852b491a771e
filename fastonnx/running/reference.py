"""The first model's values on one sample, arranged so that a counterpart can be found for any."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import heappop, heappush
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from fastonnx.running.measures import fingerprint, without_masks
from fastonnx.running.program import Program
from fastonnx.running.runner import SlicedRun
from fastonnx.running.spill import Held

_SKETCH_SIZE = 256
_MOST_DESCENDANTS = 80  # nodes; more than any fusion stands for


@dataclass(eq=False)
class Content:
    """An array that the first model computes, and all the values that hold it.

    Attributes:
        place: Of its first producer among the steps; -1 for an input.
        is_claimed: Whether a value of the second model has been paired with it.
    """

    held: Held
    shape: tuple[int, ...]
    place: int
    values: list[int] = field(default_factory=list)
    is_claimed: bool = False


class Reference:
    """Runs the first model, and keeps each distinct array with a sketch: a few of its elements."""

    def __init__(self, run: SlicedRun) -> None:
        self.program = program = run.program
        self._places = {node: place for place, node in enumerate(program.steps)}
        self.contents: dict[int, Content] = {}  # by value
        known: dict[Hashable, Content] = {}
        alike: defaultdict[Hashable, list[tuple[Content, NDArray[Any]]]] = defaultdict(list)
        for piece in run:
            (values,) = piece.run()
            for name, array in values.items():
                value = program.index.find(program.index.main, name)
                if not isinstance(array, np.ndarray) or value not in program.varying:
                    continue
                sketch = _sketch(array)
                key = fingerprint(array), sketch.tobytes()
                if key not in known:
                    place = self._places.get(program.index.producer(value) or 0, -1)
                    place = -1 if value in program.inputs else place
                    known[key] = Content(run.spill.hold(array), array.shape, place)
                    alike[_form(array)].append((known[key], sketch))
                known[key].values.append(value)
                self.contents[value] = known[key]
            values.clear()
        self._alike = {
            form: ([content for content, _ in group], np.stack([sketch for _, sketch in group]))
            for form, group in alike.items()
        }

    def named(self, name: str) -> Content | None:
        """Return the content of an input or an output."""
        index = self.program.index
        return self.contents.get(index.find(index.main, name))

    def estimates(self, array: NDArray[Any]) -> dict[Content, float]:
        """Estimate an array's relative error against each content of its shape and kind."""
        if _form(array) not in self._alike:
            return {}
        contents, sketches = self._alike[_form(array)]
        with np.errstate(all="ignore"):
            theirs, ours = without_masks(sketches, _sketch(array)[None])
            gaps, norms = (np.linalg.norm(rows, axis=1) for rows in (theirs - ours, theirs))
            errors = np.where(gaps == 0, 0, gaps / np.where(norms == 0, gaps, norms))
        return dict(zip(contents, np.nan_to_num(errors, nan=np.inf).tolist(), strict=True))

    def readers(self, content: Content) -> list[int]:
        """Return the steps that read a content, in running order."""
        nodes = {node for value in content.values for node in self.program.readers(value)}
        return sorted(nodes, key=self._places.__getitem__)

    def made_by(self, node: int) -> list[Content]:
        """Return the contents of a node's outputs."""
        return [self.contents[v] for v in self.program.made_by(node) if v in self.contents]

    def descendants(self, sources: Collection[Content]) -> list[int]:
        """Return the first steps that follow from the latest of some contents, in running order."""
        latest = max(content.place for content in sources)
        seen = {node for c in sources if c.place == latest for node in self.readers(c)}
        pending, nodes = sorted(map(self._places.__getitem__, seen)), list[int]()
        while pending and len(nodes) < _MOST_DESCENDANTS:
            nodes.append(node := self.program.steps[heappop(pending)])
            for reader in (r for v in self.program.made_by(node) for r in self.program.readers(v)):
                if reader not in seen:
                    seen.add(reader)
                    heappush(pending, self._places[reader])
        return nodes


def data_inputs(program: Program, node: int) -> list[int]:
    """Return the varying floats that a node reads, or if there is none, all that varies.

    Sizes and axes are left out because simplifying rewrites them freely.
    """
    varying = [v for v in dict.fromkeys(program.index.reads(node)) if v in program.varying]
    return list(filter(program.is_float, varying)) or varying


def _form(array: NDArray[Any]) -> Hashable:
    return array.shape, array.dtype.kind


def _sketch(array: NDArray[Any]) -> NDArray[Any]:
    picked = array.reshape(-1)[_positions(array.size)]
    if array.dtype.hasobject:
        picked = np.array([crc32(str(text).encode(errors="replace")) for text in picked])
    with np.errstate(all="ignore"):
        return np.asarray(picked, np.float64)


@lru_cache(maxsize=256)
def _positions(size: int) -> NDArray[Any]:
    if size <= _SKETCH_SIZE:
        return np.arange(size)
    return np.random.default_rng(0).integers(0, size, _SKETCH_SIZE)
