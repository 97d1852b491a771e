"""The mapping that immutable objects hand out."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class ReadOnly(Mapping[_K, _V]):
    """A dict that cannot be changed. Unlike a `MappingProxyType` it pickles, as a plain dict."""

    __slots__ = ("_entries",)

    def __init__(self, entries: dict[_K, _V]) -> None:
        self._entries = entries

    def __getitem__(self, key: _K) -> _V:
        return self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[_K]:
        return iter(self._entries)

    def __reversed__(self) -> Iterator[_K]:
        return reversed(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        return self._entries == other

    def __or__(self, other: Any) -> Any:
        return self._entries | other

    def __ror__(self, other: Any) -> Any:
        return other | self._entries

    def __repr__(self) -> str:
        return repr(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._entries,)

    def get(self, key: _K, default: Any = None, /) -> Any:
        return self._entries.get(key, default)

    def keys(self) -> KeysView[_K]:
        return self._entries.keys()

    def values(self) -> ValuesView[_V]:
        return self._entries.values()

    def items(self) -> ItemsView[_K, _V]:
        return self._entries.items()

    def copy(self) -> dict[_K, _V]:
        return self._entries.copy()
