"""Which tensors are taken out of a structure that is about to pass through protobuf."""

from fastonnx._core.records.tensor import Tensor
from fastonnx.io.writing.load_time import is_index_list

SMALL_BYTES = 1024
_SMALL_INDEX_BYTES = 1 << 20  # a list of sizes, as for Split, can be long


def is_weight(tensor: Tensor) -> bool:
    """Tell whether shape inference, which reads sizes, axes and scales, can do without the data."""
    small = _SMALL_INDEX_BYTES if is_index_list(tensor) else SMALL_BYTES
    return tensor.dtype.bitwidth > 0 and tensor.nbytes > small
