"""Where operators take the weights that a model has learnt, and how they use them."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeAlias


class Role(Enum):
    """What an operator does with a weight."""

    PRODUCT = "product"
    """If it is a matrix, the last axis of the first input is multiplied with each channel."""
    TABLE = "table"
    """The second input picks channels."""
    FILTER = "filter"
    """It slides over the first input. Axis 1 of both is summed over."""
    OTHER = "other"


class WeightInput(NamedTuple):
    """An input that may be a weight. Along `channel_axis` lie its outputs, or a table's rows."""

    position: int
    channel_axis: int
    role: Role = Role.OTHER


WeightInputs: TypeAlias = Callable[[Mapping[str, Any]], Sequence[WeightInput]]
"""Gives them for a node's attributes, which include the defaults."""


def weights_at(*positions: int, channel_axis: int) -> WeightInputs:
    """Return weights of no special role, whose layout depends on no attribute."""
    return lambda _: [WeightInput(position, channel_axis) for position in positions]


def matmul_weights(_: Mapping[str, Any]) -> list[WeightInput]:
    """Either factor may be the weight."""
    return [WeightInput(0, -2), WeightInput(1, -1, Role.PRODUCT)]


def gemm_weights(attributes: Mapping[str, Any]) -> list[WeightInput]:
    """The same, for factors that may be transposed."""
    role = Role.OTHER if attributes["transA"] else Role.PRODUCT
    return [
        WeightInput(0, -1 if attributes["transA"] else -2),
        WeightInput(1, -2 if attributes["transB"] else -1, role),
    ]


def gather_weights(attributes: Mapping[str, Any]) -> list[WeightInput]:
    """Only a lookup of rows counts as a table."""
    return [WeightInput(0, attributes["axis"], Role.OTHER if attributes["axis"] else Role.TABLE)]


def conv_weights(attributes: Mapping[str, Any]) -> list[WeightInput]:
    """A filter with groups sums over only a part of its input."""
    return [WeightInput(1, 0, Role.FILTER if attributes["group"] == 1 else Role.OTHER)]
