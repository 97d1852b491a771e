"""Writes lines and JSON: styled on a terminal, plain in a pipe.

All text passes through `printable`, and none is read as markup, so a model's names stay text.
rich is imported only for a terminal.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, TextIO, TypeAlias

from fastonnx._text import finite, printable

if TYPE_CHECKING:
    from rich.console import Console


class Styled(NamedTuple):
    """Text with a rich style, such as `bold red`."""

    text: str
    style: str = ""


Span: TypeAlias = str | Styled
Line: TypeAlias = Iterable[Span]


def on_terminal() -> bool:
    """Return whether standard output is a terminal."""
    return sys.stdout.isatty()


def console(file: TextIO) -> Console:
    """Return rich's console for a terminal. It honours NO_COLOR, TERM and COLUMNS."""
    from rich.console import Console

    return Console(file=file, markup=False, emoji=False, highlight=False)


def print_line(*spans: Span) -> None:
    """Write one line of a result."""
    print_lines([spans])


def print_lines(lines: Iterable[Line], file: TextIO | None = None) -> None:
    """Write lines, to standard output by default. Long ones are left for the terminal to wrap."""
    file = file or sys.stdout
    if not file.isatty():
        file.writelines("".join(printable(styled(s).text) for s in line) + "\n" for line in lines)
        return
    from rich.segment import Segment, Segments

    screen = console(file)
    for line in lines:
        spans = map(styled, line)
        parts = [Segment(printable(t), screen.get_style(s) if s else None) for t, s in spans]
        screen.print(Segments([*parts, Segment.line()]), crop=False)


def print_note(*spans: Span) -> None:
    """Write one line that is no part of the result, to standard error."""
    print_lines([spans], sys.stderr)


def print_error(message: str) -> None:
    """Write an error of one or more lines to standard error."""
    first, *rest = message.split("\n")
    print_lines([[Styled("error: ", "bold red"), first], *([line] for line in rest)], sys.stderr)


def print_json(value: object) -> None:
    """Write one indented JSON document."""
    print(json_text(value, indent=2))


def print_json_lines(values: Iterable[object]) -> None:
    """Write a JSON document on each line."""
    sys.stdout.writelines(json_text(value) + "\n" for value in values)


def json_text(value: object, indent: int | None = None) -> str:
    """Return strict JSON in ASCII. A float that JSON lacks is "NaN", "Infinity" or "-Infinity"."""
    import json

    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:
        return json.dumps(finite(value), indent=indent)


def styled(span: Span) -> Styled:
    """Give plain text the empty style."""
    return Styled(span) if isinstance(span, str) else span
