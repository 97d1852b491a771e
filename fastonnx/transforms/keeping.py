"""The `keep` argument, with which a lossy change is told to leave some nodes alone."""

from __future__ import annotations

from collections.abc import Callable

from fastonnx._core.records.node import Node

Keep = Callable[[Node], object]


def require_keep(keep: object) -> None:
    """Raise unless this can be a `keep`."""
    if keep is not None and not callable(keep):
        raise TypeError(f"keep is a function of a node, not a {type(keep).__name__}")
