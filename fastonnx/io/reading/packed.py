"""Counts the parameters that onnxruntime's block-quantized weights stand for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from fastonnx._core.records.attribute import Attributes
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.model import Model

if TYPE_CHECKING:
    from fastonnx._core.graph.index import Index


class _Packing(NamedTuple):
    """One weight of an operator.

    Attributes:
        helpers: The inputs that hold its scales, zero points and the like.
        parameters: Counts them from the node's attributes and the stored tensor.
    """

    weight: int
    helpers: tuple[int, ...]
    parameters: Callable[[Attributes, Tensor], int]


def _matrix(columns: str = "N") -> Callable[[Attributes, Tensor], int]:
    return lambda attributes, _: attributes.get_int("K", 0) * attributes.get_int(columns, 0)


def _bits(*names: str) -> Callable[[Attributes, Tensor], int]:
    """The first attribute that is given has the bits of an element, which are else 4."""

    def count(attributes: Attributes, tensor: Tensor) -> int:
        bits = next(filter(None, map(attributes.get_int, names)), 4)
        return tensor.size * 8 // bits if tensor.dtype == DataType.UINT8 else tensor.size

    return count


def _expert(number: int, weight: int, *helpers: int) -> _Packing:
    return _Packing(weight, helpers, _bits(f"fc{number}_expert_weight_bits", "expert_weight_bits"))


_PACKINGS = {
    f"com.microsoft::{op_type}": packings
    for op_type, packings in {
        "MatMulNBits": [_Packing(1, (2, 3, 4), _matrix())],
        "MatMulNBitsMlp": [_Packing(i, (i + 1,), _matrix()) for i in (3, 6)],
        "MatMulNBitsQkv": [
            _Packing(i, (i + 1,), _matrix("Nq" if i == 3 else "Nkv")) for i in (3, 6, 9)
        ],
        "MatMulBnb4": [_Packing(1, (2,), _matrix())],
        "MatMulPacked": [_Packing(1, (2,), _matrix())],
        "MatMulBlockQuantizedFp4Weight": [_Packing(1, (2, 3, 4), _bits())],
        "GatherBlockQuantized": [_Packing(0, (2, 3), _bits("bits"))],
        "QMoE": [_expert(1, 2, 3, 11, 15), _expert(2, 5, 6, 12, 16), _expert(3, 8, 9, 13)],
    }.items()
}


def logical_parameter_count(model: Model, operators: Iterable[str], stored: int) -> int | None:
    """Return `stored` with packed weights at their own sizes; None if the model has none."""
    if _PACKINGS.keys().isdisjoint(operators):
        return None
    from fastonnx._core.graph.index import Index  # which no other scan needs

    index = Index(model)
    changes: dict[int, int] = {}  # by value, since nodes may share one
    for node in (node for body in index.bodies for node in index.nodes(body)):
        for weight, helpers, count in _PACKINGS.get(index.operator(node).id, ()):
            values = dict(enumerate(index.inputs(node)))
            tensors = {at: _stored(index, values.get(at, 0)) for at in (weight, *helpers)}
            if (packed := tensors[weight]) is None:
                continue
            with suppress(TypeError):  # an attribute of the wrong type
                if (size := count(index.attributes(node), packed)) > 0:
                    changes |= {values[at]: -t.size for at, t in tensors.items() if t is not None}
                    changes[values[weight]] += size
    return stored + sum(changes.values()) if changes else None


def _stored(index: Index, value: int) -> Tensor | None:
    tensor = (index.weight(value) or index.constant(value)) if value else None
    return tensor if isinstance(tensor, Tensor) else None
