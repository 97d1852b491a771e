from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fastonnx._core.records.record import Record

_R = TypeVar("_R", bound=Record)

def find_all(root: Record, message: str, *, maybe_external: bool = ...) -> Iterator[Any]: ...
def children(record: Record, message: str) -> list[tuple[str, Record]]: ...
def replace_all(
    root: _R, message: str, change: Callable[[Any], Record | tuple[Record, ...]]
) -> _R: ...
