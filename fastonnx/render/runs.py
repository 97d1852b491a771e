"""Shows how the results of two models differ, and where along the graph the error arises."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil, floor, isfinite, log10
from typing import TYPE_CHECKING

from fastonnx._text import plural
from fastonnx.render.tables import Column, glyphs, name_column, table_lines
from fastonnx.render.terminal import Line, Span, Styled

if TYPE_CHECKING:
    from fastonnx.running.results import Culprit, RunDiff

_MOST_OUTPUTS = 6
_MOST_CULPRITS = 5
_PLOT_ROWS = 8
_AXIS_WIDTH = 8


def verdict_line(result: RunDiff) -> Line:
    """Return the verdict, with its first word in colour."""
    word, colon, rest = result.verdict.partition(":")
    colour = "green" if result.equal else "yellow" if result.showed_nothing else "red"
    return [Styled(word, f"bold {colour}"), colon + rest]


def plain_lines(result: RunDiff) -> Iterator[Line]:
    """Yield a line for each output and for the first culprits, as a pipe gets them."""
    for output in result.outputs:
        yield ["close" if output.close else "different", f" {output}"]
    for culprit in result.culprits[:_MOST_CULPRITS]:
        yield [f"culprit {culprit}"]


def screen_lines(result: RunDiff, width: int) -> Iterator[Line]:
    """Yield the worst outputs, the plot and the culprits, and last the verdict."""
    for section in _outputs(result, width), _plot(result, width), _culprits(result, width):
        if lines := list(section):
            yield from lines
            yield []
    yield verdict_line(result)


def _error_column(title: str) -> Column:
    return Column(title, "{:.3g}".format, right=True)


def _outputs(result: RunDiff, width: int) -> Iterator[Line]:
    outputs = result.worst_first
    shown = outputs if len(outputs) <= _MOST_OUTPUTS + 1 else outputs[:_MOST_OUTPUTS]
    columns = [
        name_column("Output", "cyan"),
        _error_column("Relative error"),
        _error_column("Largest"),
        Column("Cosine", "{:.6f}".format, right=True, spare=True),
        _error_column("KL"),
        Column("Top-1", "{:.1%}".format, right=True),
        Column("", style="yellow"),
    ]
    rows = [
        (o.name, o.relative_error, o.largest, o.cosine, o.kl_divergence, o.top1_agreement, o.remark)
        for o in shown
    ]
    if rows:
        yield from table_lines(columns, rows, width)
    if rest := [output for output in outputs if output not in shown]:
        errors = [o.relative_error for o in rest if o.relative_error is not None]
        bound = f", with relative errors up to {max(errors):.3g}" if errors else ""
        yield [Styled(f"and {len(rest):,} more{bound} (--json lists them)", "dim")]


def _culprits(result: RunDiff, width: int) -> Iterator[Line]:
    culprits = result.culprits[:_MOST_CULPRITS]
    if not culprits:
        return
    columns = [
        Column(" ", style="bold"),
        Column("Node", style="dim"),
        Column("Operator"),
        name_column("Name", "cyan"),
        _error_column("Own error"),
        _error_column("Total error"),
    ]
    rows = [
        (rank, c.path.removeprefix("graph."), c.node.op_type, c.node.name, *_errors(c))
        for rank, c in enumerate(culprits, 1)
    ]
    header, *lines = table_lines(columns, rows, width)
    yield header
    for line, culprit in zip(lines, culprits, strict=True):
        yield line
        if culprit.cause:
            yield ["   ", Styled(culprit.cause, "yellow")]


def _errors(node: Culprit) -> tuple[float, float | None]:
    return node.own_error, node.total_error


def _plot(result: RunDiff, width: int) -> Iterator[Line]:
    """Draw the error on a logarithmic scale. A column shows the worst of its nodes."""
    trace = result.trace
    if not result.culprits or len(trace) < 2:
        return
    count = min(width - _AXIS_WIDTH - 1, len(trace) * 3)
    starts = [column * len(trace) // count for column in range(count + 1)]
    groups = [trace[start : max(end, start + 1)] for start, end in pairwise(starts)]
    own = [max(node.own_error for node in group) for group in groups]
    total = [max(node.total_error or 0 for node in group) for group in groups]
    measured = [error for error in own + total if error > 0 and isfinite(error)] or [1.0]
    top = ceil(log10(max(measured)))
    bottom = min(max(floor(log10(min(measured))), top - _PLOT_ROWS + 1), top - 2)
    levels = [
        (f"1e{power}" if power else "1", 10 ** (power - 0.5)) for power in range(bottom, top + 1)
    ]
    levels = [level for i, level in enumerate(levels) if i < 3 or level[1] <= max(measured)]
    if not all(map(isfinite, own + total)):
        levels.append(("inf", float("inf")))
    own_mark, total_mark = Styled(glyphs("█", "#"), "red"), Styled(glyphs("░", "."), "blue")
    title = Styled("Relative error along the graph", "bold")
    yield [title, "  ", own_mark, " added by the node  ", total_mark, " in total"]
    for label, level in reversed(levels):
        cells: list[Span] = [
            own_mark if added >= level else total_mark if carried >= level else " "
            for added, carried in zip(own, total, strict=True)
        ]
        yield [Styled(f"{label:>{_AXIS_WIDTH - 2}} {glyphs('│', '|')}", "dim"), *cells]
    yield [Styled(" " * (_AXIS_WIDTH - 1) + glyphs("└", "+"), "dim"), *_ranks(result, groups)]
    span = f"{plural(len(trace), 'node')}, from the inputs to the outputs"
    yield [Styled(" " * _AXIS_WIDTH + span, "dim")]


def _ranks(result: RunDiff, groups: Sequence[Sequence[Culprit]]) -> list[Span]:
    """Return the horizontal axis, with each culprit's rank under its column."""
    axis: list[Span] = [Styled(glyphs("─", "-"), "dim")] * len(groups)
    for rank, culprit in reversed(list(enumerate(result.culprits[:_MOST_CULPRITS], 1))):
        column = next(i for i, group in enumerate(groups) if any(n is culprit for n in group))
        axis[column] = Styled(str(rank), "bold")
    return axis
