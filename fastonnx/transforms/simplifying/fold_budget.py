"""Limits what all the folds of one `simplify` may cost together, in size and in time."""

from functools import cached_property

from fastonnx.model.model import Model

_LARGEST_RESULTS = 4  # how many results of `max_constant_bytes` the model may grow by
_GROWTH_PER_NODE = 1024
_BASE_WORK, _WORK_PER_WEIGHT_BYTE = 1 << 29, 64
# A fold this small costs about as much as its node does, so it is always allowed.
_FREE_GROWTH, _FREE_WORK = 128, 1 << 14


class FoldBudget:
    """Counts the bytes that folds add to a model, and their work, in bytes and multiplications."""

    def __init__(self, model: Model, node_count: int, max_constant_bytes: int) -> None:
        self._model = model
        self._growth_left = _LARGEST_RESULTS * max_constant_bytes + _GROWTH_PER_NODE * node_count
        self._work_done = 0

    def can_grow(self, growth: int) -> bool:
        """Return whether the model may grow by this many more bytes."""
        return growth <= max(_FREE_GROWTH, self._growth_left)

    def grow(self, growth: int) -> None:
        """Count the bytes that a fold has added. They are negative if it has freed more."""
        self._growth_left -= growth

    def spend(self, work: int) -> bool:
        """Count some work that is about to be done, or return False if it is too much."""
        if work <= _FREE_WORK:
            return True
        total = self._work_done + work
        if total > _BASE_WORK and total > _BASE_WORK + _WORK_PER_WEIGHT_BYTE * self._weight_bytes:
            return False
        self._work_done = total
        return True

    @cached_property
    def _weight_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._model.all_tensors() if tensor.dtype.bitwidth)
