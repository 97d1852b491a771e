from collections.abc import Callable, Mapping
from typing import Any, Generic, NoReturn, Self, TypeVar, final, overload

from fastonnx._core.records.record import Record

_T = TypeVar("_T")
_R = TypeVar("_R", bound=Record)

@final
class Member(Generic[_T]):
    def __init__(
        self,
        wire_name: str,
        default: object = None,
        *,
        explicit: bool = False,
        load: Callable[[Any], _T] | None = None,
        store: Callable[[Any], object] | None = None,
    ) -> None: ...
    @property
    def wire_name(self) -> str: ...
    @overload
    def __get__(self, record: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(self, record: Record, owner: type | None = None, /) -> _T: ...
    def __set__(self, record: Record, value: NoReturn, /) -> None: ...

def define(message: str, cls: type[Record], **members: Member[Any]) -> None: ...
def build(record: Record, message: str, fields: Mapping[str, object]) -> None: ...
def replaced(record: _R, fields: Mapping[str, object]) -> _R: ...
def checked(message: str, wire_name: str, value: object) -> Any: ...
def pairs(
    wire_name: str, message: str = "StringStringEntry", key: str = "key", value: str = "value"
) -> Member[Mapping[str, Any]]: ...
