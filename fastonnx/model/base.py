"""What the Python record classes share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fastonnx._core.records.members import replaced
from fastonnx._core.records.onnx_name_hints import missing
from fastonnx._core.records.record import Record
from fastonnx._core.records.walk import find_all

if TYPE_CHECKING:
    from fastonnx._core.records.node import Node
    from fastonnx._core.records.tensor import Tensor


class Editable(Record):
    """A record whose `Member`s can be replaced."""

    __slots__ = ()

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields. It shares all the rest."""
        return replaced(self, fields)

    if not TYPE_CHECKING:  # a type checker would take any misspelt name for an attribute

        def __getattr__(self, name):
            raise missing(self, self._message, name)


class Container(Editable):
    """A record that holds nodes."""

    __slots__ = ()

    def all_nodes(self) -> Iterator[Node]:
        """Yield every node at any depth, in file order, each before those of its subgraphs."""
        return find_all(self, "Node")

    def all_tensors(self) -> Iterator[Tensor]:
        """Yield every tensor at any depth: initializers, attributes and sparse tensors' parts."""
        return find_all(self, "Tensor")


class SmallRecord(Editable):
    """A small record that compares by the attributes named in `_fields`."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    def _key(self) -> tuple[object, ...]:
        values = (getattr(self, name) for name in self._fields)
        return tuple(frozenset(v.items()) if isinstance(v, Mapping) else v for v in values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SmallRecord):
            return NotImplemented
        return type(self) is type(other) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = []
        for name in self._fields:
            value = getattr(self, name)
            if isinstance(value, Mapping):
                value = dict(value)
            if value not in (None, "", (), {}):
                shown.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"
