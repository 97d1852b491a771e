"""A progress bar on standard error, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from fastonnx._text import printable
from fastonnx.render.terminal import console

Advance: TypeAlias = Callable[[int, int | None], None]

_PATIENCE_SECONDS = 0.3


@contextmanager
def progress_bar(label: str, *, in_bytes: bool = True) -> Iterator[Advance]:
    """Yield `advance(done, total)`, where a total of None is unknown.

    The bar appears only on a terminal, after a moment, and leaves no trace. Print results after
    the block.
    """
    start = time.monotonic()
    draw: Advance | None = None
    shows = sys.stderr.isatty()

    def advance(done: int, total: int | None) -> None:
        nonlocal draw
        if draw is None and shows and time.monotonic() - start > _PATIENCE_SECONDS:
            draw = stack.enter_context(_bar(label, in_bytes))
        if draw is not None:
            draw(done, total)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _bar(label: str, in_bytes: bool) -> Iterator[Advance]:
    from rich import progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console(sys.stderr),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(printable(label), total=None)
    with bar:
        yield lambda done, total: bar.update(task, completed=done, total=total)
