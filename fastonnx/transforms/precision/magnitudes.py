"""Measures constants and attributes against a half type. A weight is read a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from fastonnx._core.records.attribute import Attribute
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.data_types import LARGEST, SMALLEST_NORMAL
from fastonnx.ops.evaluation import np
from fastonnx.transforms.precision.operators import FLOAT32_ATTRIBUTES
from fastonnx.transforms.precision.tensors import raw_pieces

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHUNK = 1 << 17  # elements; few enough to stay in the cache for a second pass


class Extent(NamedTuple):
    """The lowest and the highest of some finite numbers. Both are 0 if there are none."""

    lowest: float
    highest: float

    def is_too_large(self, half: DataType) -> bool:
        """Return whether any of the numbers is beyond the half's range."""
        return max(-self.lowest, self.highest) > LARGEST[half]

    def is_too_small(self, half: DataType) -> bool:
        """Return whether even the largest of the numbers loses digits, or becomes 0."""
        return 0 < max(-self.lowest, self.highest) < SMALLEST_NORMAL[half]


def extent_of(tensor: Tensor) -> Extent:
    """Measure the finite elements of a tensor."""
    lowest, highest = inf, -inf
    for chunk in _chunks(tensor):
        low, high = float(chunk.min()), float(chunk.max())
        if not -inf < low <= high < inf:
            finite = chunk[np.isfinite(chunk)]
            low, high = float(finite.min(initial=inf)), float(finite.max(initial=-inf))
        lowest, highest = min(lowest, low), max(highest, high)
    return Extent(lowest, highest) if lowest <= highest else Extent(0, 0)


def has_element_between(tensor: Tensor, low: float, high: float) -> bool:
    """Return whether any element lies strictly between two numbers."""
    return any(((low < chunk) & (chunk < high)).any() for chunk in _chunks(tensor))


def has_tiny_element(tensor: Tensor, limit: float) -> bool:
    """Return whether any element is nearer to 0 than a limit, without being 0."""
    return any(((chunk != 0) & (abs(chunk) < limit)).any() for chunk in _chunks(tensor))


def is_rounded(tensor: Tensor, half: DataType) -> bool:
    """Return whether the half type changes any element."""
    import ml_dtypes

    dtype = np.float16 if half is DataType.FLOAT16 else ml_dtypes.bfloat16
    with np.errstate(all="ignore"):
        return any((c.astype(dtype).astype(c.dtype) != c).any() for c in _chunks(tensor))


def float_attributes(attributes: Mapping[str, Attribute]) -> Iterator[tuple[str, Tensor]]:
    """Yield each attribute whose floats meet a node's tensors, by name and as a tensor."""
    for name, attribute in attributes.items():
        if name in FLOAT32_ATTRIBUTES or attribute.ref_attr_name or attribute.value is None:
            continue
        if attribute.type in (AttributeType.FLOAT, AttributeType.FLOATS):
            yield name, Tensor(np.array(attribute.value, np.float32))
        elif attribute.type is AttributeType.TENSOR and attribute.value.dtype is DataType.FLOAT:
            yield name, attribute.value


def _chunks(tensor: Tensor) -> Iterator[NDArray[Any]]:
    """Yield the elements of a float32 or float64 tensor as flat arrays, none of them empty."""
    dtype = "<f8" if tensor.dtype is DataType.DOUBLE else "<f4"
    try:
        for piece in raw_pieces(tensor):
            elements = np.frombuffer(memoryview(piece), dtype)
            for start in range(0, elements.size, _CHUNK):
                yield elements[start : start + _CHUNK]
    except OnnxError:
        # A model whose data is missing can still be converted. The error comes when the tensor is
        # read, and so does an error for a value that turns out not to fit.
        return
