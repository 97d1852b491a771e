"""Collects the changes of a comparison."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from fastonnx.analysis.comparing.changes import Change
from fastonnx.analysis.comparing.declarations import tensor_text
from fastonnx.analysis.comparing.distance import Distance, Weight, distance
from fastonnx.model.ranges import storage_key
from fastonnx.model.sparse import SparseTensor

_K = TypeVar("_K")
_V = TypeVar("_V")


class ChangeLog:
    """The changes so far. None stands for what one model lacks."""

    def __init__(self, atol: float, rtol: float) -> None:
        self.changes: list[Change] = []
        self._tolerances = atol, rtol
        self._distances: dict[Hashable, Distance] = {}

    def note(
        self,
        subject: str,
        name: str,
        scope: str,
        before: Any,
        after: Any,
        max_difference: float | None = None,
    ) -> None:
        """Record a change."""
        kind: Literal["added", "removed", "changed"]
        kind = "added" if before is None else "removed" if after is None else "changed"
        self.changes.append(Change(kind, subject, name, scope, before, after, max_difference))

    def mappings(
        self, subject: str, scope: str, a: Mapping[str, Any], b: Mapping[str, Any]
    ) -> None:
        """Record each key whose values differ."""
        for name, before, after in aligned(a, b):
            if before != after:
                self.note(subject, name, scope, before, after)

    def tensors(self, subject: str, name: str, scope: str, a: Weight, b: Weight) -> None:
        """Record two tensors if they differ by more than the tolerances."""
        close, largest = self.distance(a, b)
        if not close:
            self.note(subject, name, scope, tensor_text(a), tensor_text(b), largest)

    def distance(self, a: Weight, b: Weight) -> Distance:
        """Compare two tensors, once for all that share their bytes."""
        if a is b:
            return Distance(True)
        if (key := (_key(a), _key(b))) not in self._distances:
            self._distances[key] = distance(a, b, *self._tolerances)
        return self._distances[key]


def _key(weight: Weight | None) -> Hashable:
    if isinstance(weight, SparseTensor):
        return _key(weight.values), _key(weight.indices), weight.shape
    return None if weight is None else storage_key(weight)


def aligned(a: Mapping[_K, _V], b: Mapping[_K, _V]) -> Iterator[tuple[_K, _V | None, _V | None]]:
    """Yield each key of either mapping, with its two values."""
    return ((key, a.get(key), b.get(key)) for key in {**a, **b})
