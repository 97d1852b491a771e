from numpy.typing import ArrayLike

from fastonnx._core.memory.buffers import Memory
from fastonnx._core.schema.dtypes import DataType

def raw_layout(array: ArrayLike, dtype: DataType) -> Memory: ...
