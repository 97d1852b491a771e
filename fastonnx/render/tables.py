"""Tables: fitted to the width of a terminal, and a line of tab-separated values a row in a pipe.

rich's own Table takes seconds for the nodes of one large model, and cuts names at the end, where
they differ. So the layout is made here, and rich measures and styles the text.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fastonnx._text import printable
from fastonnx.render.terminal import Line, Span, Styled, console, on_terminal, print_lines, styled
from fastonnx.render.units import human_bytes

_GAP = "  "
_BAR_WIDTH = 12


class Column(NamedTuple):
    """One column. A pipe gets `str` of each value, and None is an empty cell.

    Attributes:
        show: Words a value for a terminal.
        right: Whether cells align to the right.
        shrink: The least width that cells may be cut to, in their middle. 0 never cuts them.
        bar: Whether a terminal gets a bar after each number, where there is room.
    """

    title: str
    show: Callable[[Any], Span] = str
    right: bool = False
    style: str = ""
    shrink: int = 0
    bar: bool = False


def name_column(title: str, style: str = "") -> Column:
    """Return a column of text that gives way in a narrow terminal."""
    return Column(title, style=style, shrink=12)


def count_column(title: str, *, bar: bool = False) -> Column:
    """Return a column of whole numbers."""
    return Column(title, "{:,}".format, right=True, bar=bar)


def size_column(title: str, *, bar: bool = False) -> Column:
    """Return a column of byte counts."""
    return Column(title, human_bytes, right=True, bar=bar)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. A pipe gets no header, and whole values."""
    if on_terminal():
        print_lines(table_lines(columns, list(rows), terminal_width()))
    else:
        sys.stdout.writelines(map(_plain, rows))


def terminal_width() -> int:
    """Return the columns of the terminal on standard output."""
    return console(sys.stdout).width


def table_lines(
    columns: Sequence[Column], rows: Sequence[Sequence[Any]], width: int
) -> Iterator[Line]:
    """Lay out a header and rows in `width` cells, as far as the columns can shrink."""
    from rich.cells import cell_len

    if not rows:
        return
    header = [Styled(column.title, "bold") for column in columns]
    cells = [[_cell(*pair) for pair in zip(columns, row, strict=True)] for row in rows]
    wanted = [max(cell_len(cell.text) for cell in c) for c in zip(header, *cells, strict=True)]
    room = width - len(_GAP) * (len(columns) - 1)
    bars = {i: max(row[i] or 0 for row in rows) for i, c in enumerate(columns) if c.bar}
    bar_width = _bar_width(room - sum(wanted), len(bars), width)
    widths = _fit(columns, wanted, room - len(bars) * (bar_width + 1) * bool(bar_width))
    for values, row in zip([None, *rows], [header, *cells], strict=True):
        line: list[Span] = []
        for i, (column, (text, style)) in enumerate(zip(columns, row, strict=True)):
            text = shorten(text, widths[i])
            pad = " " * (widths[i] - cell_len(text))
            line += [pad, Styled(text, style)] if column.right else [Styled(text, style), pad]
            if bar_width and i in bars:
                share = (values[i] or 0) / bars[i] if values and bars[i] else 0
                drawn = _bar(share, bar_width)
                line += [" ", Styled(drawn, "blue"), " " * (bar_width - len(drawn))]
            line.append(_GAP)
        while line and not styled(line[-1]).text.strip():
            line.pop()
        yield line


def shorten(text: str, width: int) -> str:
    """Cut the middle out of text that is wider than `width`. Names differ most at their ends."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) <= width:
        return text
    mark = _glyphs("…", "~")
    head = (width - 1) // 3
    return set_cell_size(text, head) + mark + set_cell_size(text[::-1], width - 1 - head)[::-1]


def _plain(row: Sequence[Any]) -> str:
    return "\t".join("" if value is None else printable(str(value)) for value in row) + "\n"


def _cell(column: Column, value: Any) -> Styled:
    text, style = styled("" if value is None else column.show(value))
    return Styled(printable(text), style or column.style)


def _bar_width(spare: int, count: int, width: int) -> int:
    """Give bars the room that text leaves. In a wide terminal, text gives up a little for them."""
    least = _BAR_WIDTH // 2
    fits = min(spare // count - 1, _BAR_WIDTH) if count else 0
    return fits if fits >= least else least if width >= 100 else 0


def _fit(columns: Sequence[Column], wanted: list[int], room: int) -> list[int]:
    """Narrow the widest of the columns that may shrink, until all fit or none can."""
    widths = [
        min(w, max(room, c.shrink)) if c.shrink else w for c, w in zip(columns, wanted, strict=True)
    ]
    for _ in range(sum(widths) - room):
        giving = [i for i, c in enumerate(columns) if widths[i] > c.shrink > 0]
        if not giving:
            break
        widths[max(giving, key=widths.__getitem__)] -= 1
    return widths


def _bar(share: float, width: int) -> str:
    whole, half = divmod(round(share * width * 2), 2)
    return _glyphs("━", "#") * whole + _glyphs("╸", "") * half


def _glyphs(unicode: str, plain: str) -> str:
    return unicode if sys.stdout.encoding.lower().startswith("utf") else plain
