from numpy.typing import ArrayLike

from fastonnx._core.dtypes import DataType
from fastonnx._core.memory import Memory

def raw_layout(array: ArrayLike, dtype: DataType) -> Memory: ...
