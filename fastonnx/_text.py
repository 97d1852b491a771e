"""Words names, counts and shapes for messages. Text from a model is made safe to print."""

import math
from collections.abc import Collection, Iterable, Mapping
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


def abridged(text: str, length: int) -> str:
    """Cut the middle out of text that has more than `length` characters."""
    head = length // 3
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def loose(word: str) -> str:
    """Return a word in a form that ignores letter case, outer spaces, and `-` against `_`."""
    return word.strip().casefold().replace("-", "_")


def similar(word: str, known: Iterable[str], most: int = 3, cutoff: float = 0.8) -> list[str]:
    """Return the known words that a mistyped one may mean, the likeliest first."""
    from difflib import get_close_matches  # which is slow to import, and on long names

    spellings = {loose(name): name for name in known if len(name) <= _LONGEST_QUOTE}
    return [spellings[name] for name in get_close_matches(loose(word), spellings, most, cutoff)]


def shape_text(shape: Iterable[int | str | None]) -> str:
    """Return `[batch, 3, ?]`. A symbol is in quotes if it could be read as something else."""
    return f"[{', '.join(map(_size_text, shape))}]"


def _size_text(size: int | str | None) -> str:
    if not isinstance(size, str):
        return "?" if size is None else str(size)
    like_a_size = size.lstrip("+-").isdigit() or size in ("", "?")
    if like_a_size or size != size.strip() or any(mark in size for mark in ',[]"\\'):
        size = '"{}"'.format(size.replace("\\", "\\\\").replace('"', '\\"'))
    return printable(size)


def finite(value: object) -> object:
    """Spell the floats that JSON lacks as "NaN", "Infinity" and "-Infinity", at any depth."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Mapping):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return value


def plural(count: int, noun: str) -> str:
    """Return a count with its noun: `1 node`, `1,200 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Collection[str]) -> str:
    """Return the first names in quotes, and a count of the rest."""
    shown = ", ".join(map(quote, islice(names, _MOST_LISTED))) or "none"
    rest = len(names) - _MOST_LISTED
    return f"{shown} and {rest:,} more" if rest > 0 else shown
