"""`quantize`: checks the arguments, makes a plan, and calibrates it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import index
from typing import Any

from fastonnx._core.records.node import Node
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, require_model
from fastonnx.transforms.quantizing.choices import BLOCK_SIZES
from fastonnx.transforms.quantizing.layers import Keep
from fastonnx.transforms.quantizing.plan import Plan

SCHEMES = {"int4": 4, "int8": 8}

_TRAINING = Fault(
    Code.UNSUPPORTED_FEATURE,
    "a model with training graphs cannot be quantised",
    "drop them with model.replace(training_info=())",
)


def quantize(
    model: Model,
    scheme: str,
    *,
    block_size: int = 32,
    keep: Callable[[Node], object] | None = None,
    samples: Iterable[Mapping[str, Any]] | None = None,
) -> Model:
    """Return a model whose weights take 4 or 8 bits, with the same inputs and outputs.

    Without samples, a weight is quantised only when it is read, a piece at a time.

    Args:
        scheme: "int4" or "int8", for the weights of MatMul, Gemm and Gather. Output heads, tied
            tables, convolutions and recurrent layers get at least 8 bits.
        block_size: How many weights share a scale: a power of two from 16 to 256.
        keep: The weights of a node for which it returns true stay as they are.
        samples: Feeds like those that the model will get. It is run on them now, in onnxruntime,
            and each layer is rounded so that its outputs change least.

    Raises:
        UnsupportedError: No weight can be quantised, as in a model that is quantised already.
        InvalidModelError: With `value-out-of-range`, when a weight is read that is not finite.
    """
    return planned(model, scheme, block_size, keep, samples).model()


def planned(
    model: Model,
    scheme: str,
    block_size: int,
    keep: Keep | None,
    samples: Iterable[Mapping[str, Any]] | None,
    progress: Callable[[int, int | None], None] | None = None,
) -> Plan:
    """Do as `quantize`, but return the plan, which tells what becomes of each weight."""
    require_model(model)
    if (bits := SCHEMES.get(str(scheme).strip().lower())) is None:
        raise ValueError(f"there is no scheme {scheme!r}; there are {listed(SCHEMES)}")
    if index(block_size) not in BLOCK_SIZES:
        raise ValueError(f"block_size is a power of two from 16 to 256, not {block_size}")
    if keep is not None and not callable(keep):
        raise TypeError(f"keep is a function of a node, not a {type(keep).__name__}")
    if model.training_info:
        raise _TRAINING.error()
    plan = Plan(model, bits, index(block_size), keep)
    if samples is not None:
        from fastonnx.transforms.quantizing.calibration import calibrate

        calibrate(plan, samples, progress)
    return plan
