"""A summary on one screen of a terminal."""

import heapq
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from rich.cells import cell_len

from fastonnx._text import printable, shape_text
from fastonnx.io.scanning.summary import Summary
from fastonnx.render.facts import file_state, headline, interface_rows
from fastonnx.render.tables import (
    Column,
    count_column,
    name_column,
    shorten,
    size_column,
    table_lines,
)
from fastonnx.render.terminal import Line, Span, Styled
from fastonnx.render.units import human_bytes, human_count

_MOST_ROWS = 6
_MOST_LINES = 3
_LARGEST_TENSORS = 3
_LABEL_WIDTH = 10
_WIDEST = 110
_STATES = {"ok": "green", "unchecked": "dim"}


def screen_lines(summary: Summary, title: str, width: int, *, whole: bool) -> Iterator[Line]:
    """Lay out a summary. Long lists are cut short, unless `whole`."""
    most = None if whole else _MOST_ROWS
    room = max(min(width, _WIDEST) - _LABEL_WIDTH, 20)
    yield [Styled(title, "bold"), Styled(f"  {human_bytes(summary.file_size)}", "dim")]
    for label, text in headline(summary).items():
        most_lines = None if whole else _MOST_LINES
        lines = textwrap.wrap(printable(text), room, max_lines=most_lines, placeholder=" ...")
        yield from labelled(label, ([line] for line in lines))
    sections = [
        _interface(summary, width, most),
        _operators(summary.op_counts, room, whole),
        *(limited_table(columns, rows, width, most) for columns, rows in _tables(summary, whole)),
    ]
    for section in filter(None, map(list, sections)):
        yield []
        yield from section


def labelled(label: str, lines: Iterable[Line], width: int = _LABEL_WIDTH) -> Iterator[Line]:
    """Put a label before the first line, and indent the rest."""
    for i, line in enumerate(lines):
        yield [Styled(("" if i else label).ljust(width), "dim"), *line]


def labelled_table(
    columns: list[Column],
    rows: Sequence[Sequence[Any]],
    width: int,
    label_width: int = _LABEL_WIDTH,
) -> Iterator[Line]:
    """Lay out a table with no header. Each row starts with a label, which may be empty."""
    labels = Column(" " * (label_width - 2), style="dim")
    return islice(table_lines([labels, *columns], rows, width), 1, None)


def more(count: int) -> Styled:
    """Say how many rows are left out."""
    return Styled(f"and {count:,} more (--all lists them)", "dim")


def limited_table(
    columns: list[Column], rows: Sequence[Sequence[Any]], width: int, most: int | None
) -> Iterator[Line]:
    """Lay out the first rows of a table."""
    yield from table_lines(columns, rows[:most], width)
    if most is not None and len(rows) > most:
        yield [more(len(rows) - most)]


def _interface(summary: Summary, width: int, most: int | None) -> Iterator[Line]:
    """List inputs and outputs so that their types line up."""
    groups = {"Inputs": summary.inputs, "Outputs": summary.outputs}
    if most is None:
        groups["Optional"] = summary.optional_inputs
    rows: list[tuple[str, Span, str]] = []
    for label, values in groups.items():
        entries = interface_rows(values, most)
        rows += [("" if i else label, *row) for i, row in enumerate(entries[:most])]
        if most is not None and len(entries) > most:
            rows.append(("", more(len(entries) - most), ""))
    shrink = most is not None
    columns = [
        Column("", lambda span: span, shrink=12 * shrink),
        Column("", style="cyan", shrink=24 * shrink),
    ]
    return labelled_table(columns, rows, width)


def _operators(counts: Mapping[str, int], room: int, whole: bool) -> Iterator[Line]:
    """Fill lines with operators and their counts, the most frequent first."""
    lines: list[list[list[Span]]] = []
    used = room
    for name, count in counts.items():
        shown, counted = shorten(printable(name), max(room - 32, 12)), f" {count:,}"
        size = cell_len(f"{shown}{counted}  ")
        last = not whole and len(lines) == _MOST_LINES
        if last and used and used + size + len(f"and {len(counts):,} more") > room:
            break
        if used + size > room:
            lines.append([])
            used = 0
        lines[-1].append([Styled(shown, "cyan"), counted])
        used += size
    rest = len(counts) - sum(map(len, lines))
    if rest:
        lines[-1].append([Styled(f"and {rest:,} more", "dim")])
    spaced = ([span for entry in line for span in ("  ", *entry)][1:] for line in lines)
    return labelled("Operators", spaced)


def _tables(summary: Summary, whole: bool) -> Iterator[tuple[list[Column], list[Sequence[Any]]]]:
    parameters = Column("Parameters", human_count, right=True)
    size = size_column("Size", bar=True)
    yield (
        [Column("Type", style="cyan"), count_column("Tensors"), parameters, size],
        [(dtype, *totals) for dtype, totals in summary.dtypes.items()],
    )
    largest = heapq.nlargest(_LARGEST_TENSORS, summary.tensors, key=lambda entry: entry.nbytes)
    yield (
        [name_column("Largest tensors"), Column("Type", style="cyan", shrink=24), size],
        [(t.name, f"{t.dtype}{shape_text(t.shape)}", t.nbytes) for t in largest],
    )
    state = Column("State", lambda f: Styled(file_state(f), _STATES.get(f.status, "bold red")))
    yield (
        [name_column("Data file"), count_column("Tensors"), size_column("Size"), state],
        [(f.location, f.tensor_count, f.size or f.needed_bytes, f) for f in summary.external_files],
    )
    yield (
        [name_column("Metadata", "dim"), Column("Value", shrink=12 * (not whole))],
        list(summary.metadata.items()),
    )
