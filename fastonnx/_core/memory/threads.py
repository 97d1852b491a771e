"""Shares work that needs no GIL among a few threads."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fastonnx._system import usable_cpus

T = TypeVar("T")

_MAX_THREADS = 8  # more would wait for memory


def thread_count() -> int:
    return min(usable_cpus(), _MAX_THREADS)


def spread(job: Callable[[T], None], shares: Sequence[T]) -> None:
    """Call `job`, which must not raise, on each share. The caller's thread works too."""
    from threading import Thread

    waiting = iter(shares)

    def work() -> None:
        for share in waiting:
            job(share)

    helpers = []
    for _ in range(min(thread_count(), len(shares)) - 1):
        helper = Thread(target=work)
        try:
            helper.start()
        except RuntimeError:  # the process may have no more threads, or is ending
            break
        helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
