"""The row of a scan's table of tensors."""

from typing import NamedTuple

from fastonnx._core.schema.dtypes import DataType


class TensorEntry(NamedTuple):
    """What a scan knows of one tensor.

    Attributes:
        file: The location of its data file. None if the data is in the model's own file.
        offset: Of its data in that file. None if it has none, or not in one piece.
        length: The bytes that its data takes in that file.
        nbytes: Its size in the raw layout.
        raw: Whether the bytes at `offset` have the raw layout, rather than being varints or text.
    """

    name: str
    dtype: DataType
    shape: tuple[int, ...]
    file: str | None
    offset: int | None
    length: int
    nbytes: int
    raw: bool
