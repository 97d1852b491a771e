"""Computes operators on constants as onnxruntime does, or declines to.

A kernel takes a `Computation` and the inputs as arrays, with None for an omitted one. Inference has
checked the node, and gives the types of its results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from fastonnx._core.schema.dtypes import DataType

Kernel = Callable[..., Any]
_Kernel = TypeVar("_Kernel", bound=Kernel)

_KERNELS: dict[str, Kernel] = {}
ROUNDED: set[str] = set()
"""The operators whose floats may differ from a runtime's in their last bits."""


class Declined(Exception):
    """The result is undefined, or the specification and onnxruntime differ on it."""


class Computation(NamedTuple):
    """A node, without its inputs. `results` has the type and the shape of each output."""

    kind: str
    version: int
    attributes: Mapping[str, Any]
    results: list[tuple[DataType, tuple[int, ...] | None]]

    @property
    def dtype(self) -> Any:
        """Numpy's type for the first result."""
        return self.results[0][0].numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first result."""
        return self.results[0][1] or ()


def kernel(kinds: str, *, rounded: bool = False) -> Callable[[_Kernel], _Kernel]:
    """Register a function as the kernel of some operators."""

    def register(function: _Kernel) -> _Kernel:
        _KERNELS.update(dict.fromkeys(kinds.split(), function))
        ROUNDED.update(kinds.split() if rounded else ())
        return function

    return register


def require(condition: object) -> None:
    """Decline the node unless this holds."""
    if not condition:
        raise Declined


@cache
def kernels() -> Mapping[str, Kernel]:
    """Return the kernels by operator. They import numpy, which many models never need."""
    for module in "arithmetic", "movement":
        import_module(f"{__name__}.{module}")
    return _KERNELS
