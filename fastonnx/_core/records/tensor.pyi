from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Buffer

from fastonnx._core.memory.buffers import Payload, Source
from fastonnx._core.records.members import Member
from fastonnx._core.records.places import ExternalData, Segment
from fastonnx._core.records.record import Record
from fastonnx._core.schema.dtypes import DataType

class Tensor(Record):
    doc_string: Member[str]
    metadata: Member[Mapping[str, str]]
    def __init__(
        self,
        array: ArrayLike,
        name: str = "",
        *,
        doc_string: str = "",
        metadata: Mapping[str, str] | None = None,
    ) -> None: ...
    @staticmethod
    def from_numpy(array: ArrayLike, name: str = "") -> Tensor: ...
    @staticmethod
    def from_bytes(
        data: Buffer, dtype: int | DTypeLike, shape: Iterable[int], name: str = ""
    ) -> Tensor: ...
    @staticmethod
    def lazy(
        compute: Callable[[], ArrayLike | Tensor],
        dtype: int | DTypeLike,
        shape: Iterable[int],
        name: str = "",
    ) -> Tensor: ...
    def replace(self, **fields: Any) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> DataType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def segment(self) -> Segment | None: ...
    @property
    def external(self) -> ExternalData | None: ...
    def segments(self, max_bytes: int) -> list[Tensor]: ...
    @staticmethod
    def join(segments: Iterable[Tensor]) -> Tensor: ...
    def tobytes(self) -> bytes: ...
    def numpy(self, *, copy: bool | None = None, aligned: bool = False) -> NDArray[Any]: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def _location(self) -> str | None: ...
    def _stored_count(self) -> int: ...
    def _payload(self) -> Payload: ...
    def _with_payload(self, payload: Payload | None) -> Self: ...

class Computed(Source):
    def __init__(
        self,
        compute: Callable[[], ArrayLike | Tensor],
        dtype: DataType,
        shape: tuple[int, ...],
        name: str,
    ) -> None: ...
