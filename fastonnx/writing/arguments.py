"""Checks what callers pass."""

import os

from fastonnx.model.model import Model
from fastonnx.reading.remote import is_url
from fastonnx.reading.sources import absolute


def require_model(model: object) -> None:
    """Raise for a path or an onnx message, which the tools of other libraries take."""
    if not isinstance(model, Model):
        raise TypeError(
            f"this takes a fastonnx.Model, not a {type(model).__name__}; "
            "get one from fastonnx.load or fastonnx.interop.from_onnx"
        )


def local_target(target: str | os.PathLike[str]) -> str:
    """Return the absolute path of a file to write, or raise for a URL."""
    if is_url(target):
        raise ValueError(f"files are written to local paths, and {target!r} is a URL")
    return absolute(target)
