"""The records that are assembled in Python, over the core's."""

from fastonnx.model import model as model  # defines every record class
from fastonnx.model import pickling

pickling.enable()
