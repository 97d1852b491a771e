"""Saves a model."""

import os
from pathlib import Path

from fastonnx._core.encoder import encode
from fastonnx._core.output import join
from fastonnx._core.tensor import Tensor
from fastonnx.model.model import Model


def to_bytes(model_or_tensor: Model | Tensor) -> bytes:
    """Return a model or a lone tensor as a file would hold it."""
    return join(encode(model_or_tensor))


def save(model: Model, target: str | os.PathLike[str]) -> list[Path]:
    """Write a model to a file."""
    temporary = f"{os.fspath(target)}.tmp"
    with open(temporary, "wb") as file:
        for piece in encode(model):
            file.write(piece.open())
    os.replace(temporary, target)
    return [Path(target)]
