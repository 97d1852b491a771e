"""Tables: fitted to the width of a terminal, and a line of tab-separated values a row in a pipe.

rich's own Table takes seconds for the nodes of one large model, and cuts names at the end, where
they differ. So the layout is made here, and rich measures and styles the text.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fastonnx._text import printable
from fastonnx.render.terminal import Line, Span, Styled, console, on_terminal, print_lines, styled
from fastonnx.render.units import human_bytes

_FORMULA = re.compile(r' *[=+@"-]')  # a spreadsheet takes quotes off before it looks
_NUMBER = r"[+-]([0-9.]+(e[+-]?[0-9]+)?|inf)?"
_GAP = "  "
_BAR_WIDTH = 12
_READABLE_WIDTH = 34
_READABLE_SPARE_WIDTH = 24


class Column(NamedTuple):
    """One column. A pipe gets `str` of each value, and None is an empty cell.

    Attributes:
        show: Words a value for a terminal.
        right: Whether cells align to the right.
        shrink: The least width that cells may be cut to, in their middle. 0 never cuts them.
        bar: Whether a terminal gets a bar after each number, where there is room.
        spare: Whether a terminal leaves the column out, rather than cut names very short.
    """

    title: str
    show: Callable[[Any], Span] = str
    right: bool = False
    style: str = ""
    shrink: int = 0
    bar: bool = False
    spare: bool = False


def name_column(title: str, style: str = "", *, spare: bool = False) -> Column:
    """Return a column of text that gives way in a narrow terminal."""
    return Column(title, style=style, shrink=12, spare=spare)


def count_column(title: str) -> Column:
    """Return a column of whole numbers."""
    return Column(title, "{:,}".format, right=True)


def size_column(title: str, *, bar: bool = False) -> Column:
    """Return a column of byte counts."""
    return Column(title, human_bytes, right=True, bar=bar)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. A pipe gets no header, and whole values."""
    if on_terminal():
        print_lines(table_lines(columns, list(rows), terminal_width()))
    else:
        print_records(rows)


def print_records(rows: Iterable[Sequence[Any]]) -> None:
    """Write each row as a line, with tabs between its values."""
    sys.stdout.writelines(map(_plain, rows))


def terminal_width() -> int:
    """Return the columns of the terminal on standard output."""
    return console(sys.stdout).width


def table_lines(
    columns: Sequence[Column], rows: Sequence[Sequence[Any]], width: int
) -> Iterator[Line]:
    """Lay out a header and rows in `width` cells, as far as they can, without empty columns."""
    filled = [_Filled(column, [row[i] for row in rows]) for i, column in enumerate(columns)]
    filled = [f for f in filled if any(cell.text for cell in f.cells[1:])]
    for spare in [f for f in filled if f.column.spare]:
        if sum(f.readable_width + len(_GAP) for f in filled) - len(_GAP) > width:
            filled.remove(spare)
    room = width - len(_GAP) * (len(filled) - 1)
    _narrow(filled, room - _add_bars(filled, room))
    for cells in zip(*(f.spans() for f in filled), strict=True):
        line = [span for spans in cells for span in (*spans, _GAP)]
        while line and not styled(line[-1]).text.strip():
            line.pop()
        yield line


def shorten(text: str, width: int) -> str:
    """Cut the middle out of text that is wider than `width`. Names differ most at their ends."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) <= width:
        return text
    mark = glyphs("…", "~")
    head = (width - 1) // 3
    return set_cell_size(text, head) + mark + set_cell_size(text[::-1], width - 1 - head)[::-1]


def _plain(row: Sequence[Any]) -> str:
    return "\t".join("" if value is None else _field(value) for value in row) + "\n"


def _field(value: Any) -> str:
    """Escape the first character of text that a spreadsheet would run as a formula."""
    text = printable(str(value))
    if isinstance(value, str) and _FORMULA.match(text) and not re.fullmatch(_NUMBER, text):
        return f"\\x{ord(text[0]):02x}{text[1:]}"
    return text


def _cell(column: Column, value: Any) -> Styled:
    text, style = styled("" if value is None else column.show(value))
    return Styled(printable(text), style or column.style)


class _Filled:
    """A column with its cells, the header first, and the widths that it is given."""

    def __init__(self, column: Column, values: list[Any]) -> None:
        from rich.cells import cell_len

        self.column, self.values = column, values
        self.cells = [Styled(column.title, "bold"), *(_cell(column, value) for value in values)]
        self.width = max(cell_len(cell.text) for cell in self.cells)
        enough = _READABLE_SPARE_WIDTH if column.spare else _READABLE_WIDTH
        self.readable_width = min(self.width, enough) if column.shrink else self.width
        self.bar_width = 0

    def spans(self) -> Iterator[list[Span]]:
        from rich.cells import cell_len

        largest = max(value or 0 for value in self.values) if self.bar_width else 0
        for value, (text, style) in zip([None, *self.values], self.cells, strict=True):
            cut = Styled(shorten(text, self.width), style)
            pad = " " * (self.width - cell_len(cut.text))
            spans: list[Span] = [pad, cut] if self.column.right else [cut, pad]
            if self.bar_width:
                bar = _bar(value / largest if value else 0, self.bar_width)
                spans += [" ", Styled(bar, "blue"), " " * (self.bar_width - len(bar))]
            yield spans


def _add_bars(filled: list[_Filled], room: int) -> int:
    """Give bars the room that text leaves, or a little of the text's. Return what they take."""
    barred = [f for f in filled if f.column.bar]
    least = _BAR_WIDTH // 2
    if not barred or sum(f.readable_width for f in filled) + (least + 1) * len(barred) > room:
        return 0
    left = (room - sum(f.width for f in filled)) // len(barred) - 1
    for f in barred:
        f.bar_width = max(least, min(left, _BAR_WIDTH))
    return sum(f.bar_width + 1 for f in barred)


def _narrow(filled: list[_Filled], room: int) -> None:
    """Take from the widest of the columns that may shrink, until all fit or none can."""
    for f in filled:
        if f.column.shrink:
            f.width = min(f.width, max(room, f.column.shrink))
    for _ in range(sum(f.width for f in filled) - room):
        if giving := [f for f in filled if f.width > f.column.shrink > 0]:
            max(giving, key=lambda f: f.width).width -= 1


def _bar(share: float, width: int) -> str:
    whole, half = divmod(round(share * width * 2), 2)
    return glyphs("━", "#") * whole + glyphs("╸", "") * half


def glyphs(unicode: str, plain: str) -> str:
    """Return the first text if standard output can show it, and else the second."""
    return unicode if sys.stdout.encoding.lower().startswith("utf") else plain
