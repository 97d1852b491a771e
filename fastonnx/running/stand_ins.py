"""Takes the weights out of a structure that is about to pass through protobuf."""

from fastonnx._core.records.tensor import Tensor
from fastonnx.io.writing.load_time import is_index_list
from fastonnx.model.stored import pointing_at

SMALL_BYTES = 1024
_SMALL_INDEX_BYTES = 1 << 20  # a list of sizes, as for Split, can be long


def is_weight(tensor: Tensor) -> bool:
    """Tell whether shape inference, which reads sizes, axes and scales, can do without the data."""
    small = _SMALL_INDEX_BYTES if is_index_list(tensor) else SMALL_BYTES
    return tensor.dtype.bitwidth > 0 and tensor.nbytes > small


def stand_in(tensor: Tensor, location: str) -> Tensor:
    """Return a tensor of the same name, type and shape that claims to fill a data file."""
    return pointing_at(tensor, location=location)


class Withheld:
    """Tensors that wait outside a structure. The location of each one's stand-in is its number."""

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []

    def add(self, tensor: Tensor) -> str:
        """Keep a tensor, and return the location that stands for it."""
        self._tensors.append(tensor)
        return str(len(self._tensors) - 1)

    def at(self, location: str) -> Tensor:
        """Return the tensor that a location stands for."""
        return self._tensors[int(location)]
