"""What the kernels share that compute operators on constants.

A kernel gives what onnxruntime would, or declines. It takes a `Computation` and the inputs as
arrays, with None for an omitted one. Inference has checked the node, and typed its results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.definitions import definition_of, traits_of
from fastonnx.ops.signatures import Signature

if TYPE_CHECKING:
    import numpy

    np = numpy
else:

    class _Numpy:
        """Imports numpy when it is first used. Most jobs on a model's structure never use it."""

        def __getattr__(self, name):
            value = self.__dict__[name] = getattr(import_module("numpy"), name)
            return value

    np = _Numpy()

Kernel: TypeAlias = Callable[..., Any]
ExtraWork: TypeAlias = Callable[[Sequence[int], Sequence[int]], int]

EXACT_IN_DOUBLE = 1 << 53


class NotComputable(Exception):
    """The result is undefined, or the specification and onnxruntime differ on it."""


class Computation(NamedTuple):
    """A node to compute.

    Attributes:
        operator: Its id.
        attributes: With their defaults.
        results: The type and the shape of each output.
        arrays: The inputs, while the kernel runs.
    """

    operator: str
    signature: Signature
    attributes: Mapping[str, Any]
    results: list[tuple[DataType, tuple[int, ...] | None]]
    arrays: Sequence[Any] = ()

    @property
    def traits(self) -> int:
        """Those of the operator."""
        return traits_of(self.operator)

    @property
    def dtype(self) -> Any:
        """Numpy's type for the first result."""
        return self.results[0][0].numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first result."""
        return self.results[0][1] or ()

    def evaluate(self, arrays: Sequence[Any]) -> Any:
        """Return what the operator's kernel makes of some inputs, or raise `NotComputable`."""
        if (kernel := definition_of(self.operator).evaluate) is None:
            raise NotComputable
        with np.errstate(all="ignore"):
            return kernel(self._replace(arrays=arrays), *arrays)

    def operand(self, name: str, default: Any = None) -> Any:
        """Return an input or an attribute by name, whichever this version has, as an array."""
        position = self.signature.positions.get(name, len(self.arrays))
        given = self.arrays[position] if position < len(self.arrays) else None
        if given is None:
            given = self.attributes.get(self.signature.attribute_name(name) or "", default)
        return None if given is None else np.asarray(given)


def require(condition: object) -> None:
    """Decline the node unless this holds."""
    if not condition:
        raise NotComputable


def require_native(*arrays: Any) -> None:
    """Decline strings, and the types that numpy has only through ml_dtypes."""
    require(all(x.dtype.kind in "biuf" and x.dtype.isbuiltin == 1 for x in arrays))


def require_ordered(*arrays: Any) -> None:
    """Decline -0.0 and NaN, whose place in the order is up to the processor."""
    require_native(*arrays)
    require(not any(has_negative_zero(x) or np.isnan(x).any() for x in arrays))


def require_fit(bound: Any, dtype: Any) -> None:
    """Decline integers that a runtime may work out in doubles, or saturate."""
    require(np.all(np.abs(bound) < min(np.iinfo(dtype).max, EXACT_IN_DOUBLE)))


def has_negative_zero(x: Any) -> bool:
    """Return whether an array holds a -0.0."""
    return x.dtype.kind not in "biu" and bool((np.signbit(x) & (x == 0)).any())


def as_double(x: Any) -> Any:
    """Return an array of a native type as float64."""
    require_native(x)
    return x.astype(np.float64)


def widened(x: Any) -> Any:
    """Return float16 as float32, in which onnxruntime adds it up."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def exactly(function: Kernel | str) -> Kernel:
    """Return the kernel of an elementwise function that every runtime computes to the same bits.

    A string names a function of numpy. Integers wrap around, as they do in a runtime.
    """

    def kernel(call: Computation, *arrays: Any) -> Any:
        require_native(*arrays)
        require(not call.attributes.get("broadcast"))  # broadcasting had other rules before opset 7
        result = _resolved(function)(*arrays)
        # onnxruntime works float16 out in float32, where it does not overflow.
        require(result.dtype != np.float16 or np.isfinite(result).all())
        return result

    return kernel


def in_double(function: Kernel | str) -> Kernel:
    """Return the kernel of a function of one float that runtimes only approximate.

    It declines infinities and NaNs, since runtimes part ways at the ends of the range.
    """

    def kernel(_: Computation, x: Any) -> Any:
        result = _resolved(function)(as_double(x)).astype(x.dtype)
        require(x.dtype.kind == "f" and np.isfinite(x).all() and np.isfinite(result).all())
        return result

    return kernel


def _resolved(function: Kernel | str) -> Any:
    return getattr(np, function) if isinstance(function, str) else function
