"""What the counters of multiply-accumulates and of parameters share.

Multiply-accumulates are those of matrix products and convolutions, whatever operator holds them,
at the logical sizes of packed weights. Work on single elements, as in a softmax, does not count.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import NamedTuple, TypeAlias

from fastonnx._core.records.attribute import Attributes
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.shapes.findings import Unknown
from fastonnx._core.shapes.formulas import Dim
from fastonnx._core.shapes.inferrer import Context, Fact


class Sized:
    """A node whose sizes are numbers. Whatever is not known raises `Unknown`."""

    def __init__(self, c: Context, size: Callable[[Dim | None], int], output: Fact) -> None:
        self.c, self.size, self.attr, self._output = c, size, c.attr, output

    def shape(self, index: int) -> list[int]:
        """Return the shape of an input."""
        return list(map(self.size, self.c.shape(index)))

    def count(self, index: int, axes: slice = slice(None)) -> int:
        """Return the elements of an input, or of some of its axes."""
        return prod(map(self.size, self.c.shape(index)[axes]))

    def rows(self) -> int:
        """Return how many vectors lie along the last axis of the first input."""
        return self.count(0, slice(-1))

    def results(self) -> int:
        """Return the elements of the first output."""
        if self._output.shape is None:
            raise Unknown
        return prod(map(self.size, self._output.shape))

    def either(self, a: Dim, b: Dim) -> int:
        """Return two sizes that must be equal, of which one is enough to know."""
        with suppress(Unknown):
            return self.size(a)
        return self.size(b)


Counter: TypeAlias = Callable[[Sized], int]


def uncountable(n: Sized) -> int:
    """The counter of an operator whose work depends on the data, or is not known."""
    raise Unknown


class PackedWeight(NamedTuple):
    """An input that holds several parameters in each element.

    Attributes:
        helpers: The inputs that hold its scales, zero points and the like.
        parameters: Counts them from the node's attributes and the stored tensor.
    """

    position: int
    helpers: tuple[int, ...]
    parameters: Callable[[Attributes, Tensor], int]


def packed_matrix(position: int, *helpers: int, columns: str = "N") -> PackedWeight:
    """Return a weight whose logical sizes are the attribute `K` and the attribute `columns`."""

    def count(attributes: Attributes, _: Tensor) -> int:
        return attributes.get_int("K", 0) * attributes.get_int(columns, 0)

    return PackedWeight(position, helpers, count)


def packed_bits(position: int, *helpers: int, widths: str = "") -> PackedWeight:
    """Return a weight of 4 bits, or of as many as the first attribute of `widths` that is given."""

    def count(attributes: Attributes, tensor: Tensor) -> int:
        bits = next(filter(None, map(attributes.get_int, widths.split())), 4)
        return tensor.size * 8 // bits if tensor.dtype == DataType.UINT8 else tensor.size

    return PackedWeight(position, helpers, count)
