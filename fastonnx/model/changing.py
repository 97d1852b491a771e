"""Copies a record with changes to some fields, or to the names of values wherever they stand."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from operator import is_not
from typing import Any, TypeVar

from fastonnx._core.records.record import Record
from fastonnx._core.schema.messages import MESSAGES

_R = TypeVar("_R", bound=Record)

NAMING_FIELDS = {
    message: {field.name: field.values for field in fields.values() if field.values}
    for message, fields in MESSAGES.items()
}
"""By message, the fields whose entries name values, each with the paths to those names."""


def renamed(record: _R, new: Callable[[str], str], skip: Collection[str] = ()) -> _R:
    """Apply `new` to each name of a value in a record's own fields, but for those in `skip`."""
    fields = NAMING_FIELDS[record._message].items()
    return changed(record, **{f: partial(_at, p, new) for f, p in fields if f not in skip})


def _at(paths: Collection[str], new: Callable[[str], str], entry: Any) -> Any:
    if isinstance(entry, str):
        return entry if (name := new(entry)) == entry else name
    for path in paths:
        field, _, rest = path.partition(".")
        entry = changed(entry, **{field: partial(_at, [rest], new)})
    return entry


def changed(record: _R, /, **changes: Callable[[Any], Any]) -> _R:
    """Apply a function to each of some fields, or to each entry. Edit only those that change."""
    edits = {}
    for field, change in changes.items():
        old = record._get(field)
        entries = old if isinstance(old, tuple) else () if old is None else (old,)
        new = tuple(map(change, entries))
        if differs(new, entries):
            edits[field] = new if isinstance(old, tuple) else new[0]
    return record._edit(edits) if edits else record


def with_graphs(node: _R, graphs: Iterable[Any]) -> _R:
    """Return a node with other subgraphs, which are given in the order of its own."""
    remaining = iter(graphs)

    def following(_: object) -> Any:
        return next(remaining)

    return changed(node, attribute=partial(changed, g=following, graphs=following))


def differs(new: Collection[Any], old: Collection[Any]) -> bool:
    """Compare by identity: some records compare by value, which leaves out unknown fields."""
    return len(new) != len(old) or any(map(is_not, new, old))
