"""Counts the arithmetic and the memory of a model."""

import sys


def __getattr__(name: str) -> object:
    """Give the classes that pickles of release b2874e7 look for in this module."""
    if name in ("NodeCost", "Uncounted"):
        return getattr(sys.modules["fastonnx"], name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
