from collections.abc import Sequence

from fastonnx._core.index.structure import Structure
from fastonnx._faults import Site

def locate(structure: Structure, positions: Sequence[int]) -> list[Site]: ...
