"""Puts names from a model into messages."""

from collections.abc import Collection
from itertools import islice

from fastonnx._text import quote

_MOST_LISTED = 20


def listed(names: Collection[str]) -> str:
    """Return the first names in quotes, and a count of the rest."""
    shown = ", ".join(map(quote, islice(names, _MOST_LISTED))) or "none"
    rest = len(names) - _MOST_LISTED
    return f"{shown} and {rest:,} more" if rest > 0 else shown
