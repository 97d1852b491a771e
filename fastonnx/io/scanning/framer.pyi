from collections.abc import Callable
from typing import final

from typing_extensions import Buffer

from fastonnx._core.schema.dtypes import DataType
from fastonnx._core.structure.indexer import Indexer
from fastonnx.io.scanning.events import Event
from fastonnx.limits import Limits

@final
class Framer(Indexer):
    def __init__(
        self,
        limits: Limits,
        name: str,
        tensors: bool | Callable[[str, DataType, tuple[int, ...]], object],
        data_files: object,
    ) -> None: ...
    @property
    def size(self) -> int: ...
    @property
    def has_graph(self) -> bool: ...
    def push(self, chunk: Buffer, events: list[Event]) -> None: ...
