"""Sections and tables that stay short, however much the model holds."""

from collections.abc import Iterable, Sequence

from fastonnx._text import printable
from fastonnx.render.markup import Markup, tag
from fastonnx.render.terminal import json_text

_OPEN_ROWS = 12
_MOST_ROWS = 200  # the script adds the others on request
_LONG_TEXT = 160
_LONGEST_TEXT = 10_000


def section(heading: str, content: Markup, **attributes: str) -> Markup:
    """Return a section, or nothing for no content."""
    return content and tag("section", tag("h2", heading), content, tabindex="-1", **attributes)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], class_: str = "") -> Markup:
    """Return a table, or nothing for no rows. A long one opens on a click."""
    rows = list(rows)
    if not rows:
        return Markup()
    lines = (tag("tr", *(tag("td", clipped(cell)) for cell in row)) for row in rows[:_MOST_ROWS])
    head = tag("thead", tag("tr", *(tag("th", title) for title in titles)))
    rest = [
        ["" if isinstance(cell, Markup) else printable(_cut(cell)) for cell in row]
        for row in rows[_MOST_ROWS:]
    ]
    more = {"data_rest": json_text(rest)} if rest else {}
    return folding(tag("table", head, tag("tbody", *lines), class_=class_, **more), len(rows))


def folding(content: Markup, count: int) -> Markup:
    """Hide all but the first of `count` rows or items, until a click."""
    if count <= _OPEN_ROWS:
        return tag("div", content, class_="scroll")
    words = f"Show all {count:,}" if count <= _MOST_ROWS else f"Show more of {count:,}"
    toggle = tag("details", tag("summary", tag("span", words)))
    return tag("div", content, toggle, class_="scroll folding")


def node_list(name: str, heading: str) -> Markup:
    """Return the place of a list of nodes, which the script takes from the data by its name."""
    return tag("div", tag("h3", heading), id=name, class_="listed")


def clipped(text: str) -> str:
    """Put long text into a box of a few lines, which scrolls."""
    if isinstance(text, Markup) or len(text) <= _LONG_TEXT:
        return text
    return tag("div", _cut(text), class_="clip")


def bar(value: int, largest: int) -> Markup:
    """Return a bar for a cell."""
    return tag("span", class_="bar", style=f"width:{value / max(largest, 1):.1%}")


def _cut(text: str) -> str:
    rest = len(text) - _LONGEST_TEXT
    return text if rest <= 0 else f"{text[:_LONGEST_TEXT]}… and {rest:,} more characters"
