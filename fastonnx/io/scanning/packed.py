"""Counts the parameters that block-quantized weights stand for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.model import Model

if TYPE_CHECKING:
    from fastonnx._core.graph.index import Index

_CODES = DataType.INT8, DataType.INT16


def logical_parameter_count(
    model: Model, operators: Collection[str], dtypes: Collection[DataType], stored: int
) -> int | None:
    """Return `stored` with packed weights at their own sizes; None if the model has none."""
    # Only onnxruntime's own operators pack weights. Other scans need no definitions.
    own = [operator for operator in operators if operator.startswith("com.microsoft::")]
    may_rescale = "DequantizeLinear" in operators or ("Cast" in operators and "Mul" in operators)
    # Dynamic quantisation adds only a scale for each channel, which is not worth a slower scan.
    may_rescale &= "DynamicQuantizeLinear" not in operators
    may_rescale &= any(dtype in dtypes for dtype in _CODES)
    if not may_rescale and not own:
        return None
    from fastonnx.ops.definitions import packed_weights_of

    if not may_rescale and not any(map(packed_weights_of, own)):
        return None
    from fastonnx._core.graph.index import Index

    index, packed_in = Index(model), cache(packed_weights_of)
    changes = dict(_scales(index) if may_rescale else ())  # by value, since nodes may share one
    for node in (node for body in index.bodies for node in index.nodes(body)):
        for weight, helpers, count in packed_in(index.operator(node).id):
            values = dict(enumerate(index.inputs(node)))
            tensors = {at: _stored(index, values.get(at, 0)) for at in (weight, *helpers)}
            if (packed := tensors[weight]) is None:
                continue
            with suppress(TypeError):  # an attribute of the wrong type
                if (size := count(index.attributes(node), packed)) > 0:
                    changes |= {values[at]: -t.size for at, t in tensors.items() if t is not None}
                    changes[values[weight]] += size
    return stored + sum(changes.values()) if changes else None


def _scales(index: Index) -> Iterator[tuple[int, int]]:
    """Yield each constant that scales integers or is their zero point, with its size negated."""
    for body in index.bodies:
        for node in index.nodes_of_type(body, "DequantizeLinear"):
            helpers = ((value, _stored(index, value)) for value in index.inputs(node)[1:])
            yield from ((value, -tensor.size) for value, tensor in helpers if tensor)
    for node in (node for body in index.bodies for node in index.nodes_of_type(body, "Mul")):
        factors = index.inputs(node)
        cast = index.producer(factors[0]) if len(factors) == 2 else None
        if cast is not None and index.operator(cast).id == "Cast" and index.inputs(cast):
            codes, scales = _stored(index, index.inputs(cast)[0]), _stored(index, factors[1])
            if codes and scales and codes.dtype in _CODES:
                yield factors[1], -scales.size


def _stored(index: Index, value: int) -> Tensor | None:
    tensor = (index.weight(value) or index.constant(value)) if value else None
    return tensor if isinstance(tensor, Tensor) else None
