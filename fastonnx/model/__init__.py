"""The records that are assembled in Python, over the core's."""

from fastonnx.model import model, pickling

__all__ = ["model"]

pickling.enable()
