"""Gives a forked process connections of its own, and keeps it from breaking its parent's."""

import copy
import os
import sys
from functools import cache
from typing import Any


@cache
def remade(fs: Any, pid: int) -> Any:
    """Build a file system anew from its arguments, once for a process. A cache keeps its folder."""
    folder = {"cache_storage": fs.storage} if hasattr(fs, "pop_from_cache") else {}
    arguments, options = copy.deepcopy((fs.storage_args, {**fs.storage_options, **folder}))
    return type(fs)(*arguments, **options)


@cache
def guard_event_loop() -> None:
    """Have each child mark its copy of fsspec's event loop as closed.

    Parent and child share the loop's epoll. A child that closed an inherited session, as it does
    on exit, would take the parent's sockets out of it, and the parent's next read would hang.
    """
    loops: list[Any] = []

    def note() -> None:  # in the child, fsspec has forgotten the loop
        loops[:] = getattr(sys.modules.get("fsspec.asyn"), "loop", ())

    def disown() -> None:
        for loop in loops:
            if hasattr(loop, "_selector"):  # `close` itself would change the epoll
                loop._closed, loop._thread_id = True, None

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=note, after_in_child=disown)
