"""Makes text from a model safe to print."""

from collections.abc import Collection
from itertools import islice

_LONGEST_QUOTE = 200
_MOST_LISTED = 20


def printable(text: str) -> str:
    """Spell out control characters, line ends and undecodable bytes as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(text: str) -> str:
    """Return a name as it stands in a message: printable, short and in quotes."""
    cut = "..." if len(text) > _LONGEST_QUOTE else ""
    return f'"{printable(text[:_LONGEST_QUOTE])}{cut}"'


def listed(names: Collection[str]) -> str:
    """Return the first names in quotes, and a count of the rest."""
    shown = ", ".join(map(quote, islice(names, _MOST_LISTED))) or "none"
    rest = len(names) - _MOST_LISTED
    return f"{shown} and {rest:,} more" if rest > 0 else shown
