"""The IR version that each part of a model needs."""

from collections.abc import Iterator

from fastonnx._core.records.node import Node
from fastonnx._core.records.record import Record
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.records.walk import find_all
from fastonnx.model.graph import Graph
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.types import OptionalType, ShapedType, SparseTensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.versions import DATA_TYPE_IR_VERSIONS, LATEST_IR_VERSION

WITH_OPSETS = 3
WITH_FREE_INITIALIZERS = 4  # before it, every initializer had to be an input too
_WITH_SPARSE_TENSORS = 6
WITH_FUNCTIONS = 8
_WITH_OPTIONAL_AND_SPARSE_TYPES = 8
WITH_ATTRIBUTE_DEFAULTS = 9
_WITH_INNER_METADATA = 10

_MESSAGES = ("Graph", "Node", "ValueInfo", "Tensor", "SparseTensor", "Type")


def ir_version_for(record: Record) -> int:
    """Return the lowest version that can hold a record and all that is inside it."""
    parts = [record, *(part for message in _MESSAGES for part in find_all(record, message))]
    return max((need for part in parts for need in _needs(part)), default=WITH_OPSETS)


def _needs(record: Record) -> Iterator[int]:
    if isinstance(record, Tensor | ShapedType):
        yield DATA_TYPE_IR_VERSIONS.get(record.dtype, LATEST_IR_VERSION)
    if isinstance(record, Graph) and record.initializers:
        yield WITH_FREE_INITIALIZERS
    if isinstance(record, SparseTensor):
        yield _WITH_SPARSE_TENSORS
    if isinstance(record, OptionalType | SparseTensorType):
        yield _WITH_OPTIONAL_AND_SPARSE_TYPES
    if isinstance(record, Graph | Node | ValueInfo | Tensor) and record.metadata:
        yield _WITH_INNER_METADATA
