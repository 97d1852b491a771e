"""Checks what callers pass."""

import os

from fastonnx.io.reading.sources import absolute
from fastonnx.io.remote import is_url, public_name


def local_target(target: str | os.PathLike[str]) -> str:
    """Return the absolute path of a file to write, or raise for a URL."""
    if is_url(target):
        url = public_name(str(target))
        raise ValueError(f"files are written to local paths, and {url!r} is a URL")
    return absolute(target)
