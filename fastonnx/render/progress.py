"""Progress bars and spinners on standard error, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

from fastonnx._text import printable
from fastonnx.render.terminal import console

if TYPE_CHECKING:
    from rich.progress import ProgressColumn

Advance: TypeAlias = Callable[[int, int | None], None]

_PATIENCE_SECONDS = 0.3


@contextmanager
def progress_bar(label: str, *, in_bytes: bool = True, as_share: bool = False) -> Iterator[Advance]:
    """Yield `advance(done, total)`, where a total of None is unknown.

    The bar appears only on a terminal, after a moment, and leaves no trace. Print results after
    the block. `as_share` shows a percentage, for work whose unit would mean nothing to a user.
    """
    start = time.monotonic()
    draw: Advance | None = None
    shows = sys.stderr.isatty()

    def advance(done: int, total: int | None) -> None:
        nonlocal draw
        if draw is None and shows and time.monotonic() - start > _PATIENCE_SECONDS:
            draw = stack.enter_context(_bar(label, in_bytes, as_share))
        if draw is not None:
            draw(done, total)

    with ExitStack() as stack:
        yield advance


@contextmanager
def spinner(label: str) -> Iterator[None]:
    """Show, as `progress_bar` does, that work goes on which cannot say how far it is."""
    with ExitStack() as shown, ExitStack() as waiting:
        if sys.stderr.isatty():
            from threading import Timer

            timer = Timer(_PATIENCE_SECONDS, lambda: shown.enter_context(_spinning(label)))
            timer.start()
            waiting.callback(timer.join)
            waiting.callback(timer.cancel)
        yield


def _spinning(label: str) -> AbstractContextManager[Advance]:
    from rich import progress

    return _display(label, progress.SpinnerColumn("line"), progress.TimeElapsedColumn())


def _bar(label: str, in_bytes: bool, as_share: bool) -> AbstractContextManager[Advance]:
    from rich import progress

    amount = progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn()
    shown = progress.TaskProgressColumn() if as_share else amount
    return _display(label, progress.BarColumn(), shown, progress.TimeRemainingColumn())


@contextmanager
def _display(label: str, *columns: ProgressColumn) -> Iterator[Advance]:
    from rich.progress import Progress, TextColumn

    named = TextColumn("{task.description}", markup=False)
    screen = console(sys.stderr)
    display = Progress(named, *columns, console=screen, transient=True, redirect_stdout=False)
    task = display.add_task(printable(label), total=None)
    with display:
        yield lambda done, total: display.update(task, completed=done, total=total)
