"""The constants of a model: as tensors, as arrays, and as the values of a translation."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._faults import Fault
from fastonnx.diagnostics import Code
from fastonnx.model.sparse import SparseTensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

Converter: TypeAlias = Callable[[Tensor | SparseTensor], Any]

_PLAIN_DTYPES = {
    AttributeType.FLOAT: "float32",
    AttributeType.FLOATS: "float32",
    AttributeType.INT: "int64",
    AttributeType.INTS: "int64",
    AttributeType.STRING: "object",
    AttributeType.STRINGS: "object",
}

_NO_VALUE = Fault(
    Code.SCHEMA_MISMATCH,
    "a Constant needs one output, and one attribute that holds a tensor, numbers or strings",
)


def as_array(tensor: Tensor | SparseTensor) -> NDArray[Any]:
    """Return a tensor's elements, as a view where that can be."""
    return tensor.numpy() if isinstance(tensor, Tensor) else tensor.to_dense()


class Constant:
    """A tensor that becomes the caller's kind of value when it is first used."""

    def __init__(self, tensor: Tensor | SparseTensor, convert: Converter) -> None:
        self.tensor, self._convert = tensor, convert

    @cached_property
    def value(self) -> Any:
        """The caller's value for the tensor."""
        return self._convert(self.tensor)


def constant_tensor(node: Node) -> Tensor | SparseTensor:
    """Return what a Constant node holds, in whichever attribute."""
    import numpy as np

    if len(node.attributes) == len(node.outputs) == 1:
        (attribute,) = node.attributes.values()
        if isinstance(attribute.value, Tensor | SparseTensor):
            return attribute.value
        if attribute.type in _PLAIN_DTYPES and attribute.value is not None:
            return Tensor(np.array(attribute.value, _PLAIN_DTYPES[attribute.type]), node.outputs[0])
    raise _NO_VALUE.error(node._site())
