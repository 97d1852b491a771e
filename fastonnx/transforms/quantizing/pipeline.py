"""`quantize`: checks the arguments, makes a plan, and calibrates it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from operator import index
from typing import Any

from fastonnx._core.records.node import Node
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, require_model
from fastonnx.running.bounding import require_bound
from fastonnx.running.judging import HeldSamples
from fastonnx.running.runner import Progress
from fastonnx.transforms.keeping import Keep, require_keep
from fastonnx.transforms.quantizing.calibration import calibrate
from fastonnx.transforms.quantizing.choices import BLOCK_SIZES
from fastonnx.transforms.quantizing.dynamic import DynamicPlan
from fastonnx.transforms.quantizing.plan import Plan
from fastonnx.transforms.quantizing.raising import raise_layers
from fastonnx.transforms.quantizing.static import StaticPlan

SCHEMES = "int4", "int8", "dynamic", "static"

Stage = Callable[[str], AbstractContextManager[Progress | None]]
"""Is entered with the title of each long step, and gives what to tell its progress."""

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
    max_error: float | None = None,
) -> Model:
    """Return a model whose weights take 4 or 8 bits, with the same inputs and outputs.

    Without samples, a weight is quantised only when it is read, a piece at a time.

    Args:
        scheme: "int4" or "int8", for the weights of MatMul, Gemm and Gather. Output heads, tied
            tables, convolutions and recurrent layers get at least 8 bits.
            "dynamic" and "static" compute in 8-bit integers, with standard operators. "dynamic"
            scales the inputs of products in each run, and suits encoders. "static" takes the
            scales from `samples`, and suits convolutional models and NPUs.
        block_size: How many weights share a scale: a power of two from 16 to 256.
        keep: The weights of a node for which it returns true stay as they are.
        samples: Feeds like those that the model will get. It is run on them now, in onnxruntime,
            and each layer is rounded so that its outputs change least.
        max_error: The most harmful layers get more bits, or stay floats, until each output's
            relative error is within this, on the samples or else on seeded feeds.

    Raises:
        UnsupportedError: No weight can be quantised, as in a model that is quantised already.
            With `bound-not-met`, only the float model meets `max_error`.
        InvalidModelError: With `value-out-of-range`, when a weight is read that is not finite.
    """
    return planned(model, scheme, block_size, keep, samples, max_error).model()


def planned(
    model: Model,
    scheme: str,
    block_size: int,
    keep: Keep | None,
    samples: Iterable[Mapping[str, Any]] | None,
    max_error: float | None = None,
    stage: Stage = lambda _: nullcontext(),
) -> Plan:
    """Do as `quantize`, but return the plan, which tells what becomes of each weight."""
    require_model(model)
    if (name := str(scheme).strip().lower()) not in SCHEMES:
        raise ValueError(f"there is no scheme {scheme!r}; there are {listed(SCHEMES)}")
    if index(block_size) not in BLOCK_SIZES:
        raise ValueError(f"block_size is a power of two from 16 to 256, not {block_size}")
    require_keep(keep)
    if model.training_info:
        raise _TRAINING.error()
    if name == "static" and samples is None:
        raise ValueError("the scheme static needs samples, from which it takes the scales")
    if max_error is not None:
        require_bound(max_error)
    plan = _first_plan(model, name, index(block_size), keep)
    if samples is not None:
        if name == "static" or max_error is not None:
            samples = HeldSamples(model, samples)
        if isinstance(plan, StaticPlan):
            with stage("Measuring ranges") as progress:
                plan.measure(samples, progress)
        if max_error is not None and isinstance(samples, HeldSamples):
            _raise_for_new_inputs(plan, model, samples, max_error, stage)
        with stage("Calibrating") as progress:
            calibrate(plan, samples, progress)
    if max_error is not None:
        with stage("Raising layers") as progress:
            raise_layers(plan, model, samples, max_error, progress)
    return plan


def _raise_for_new_inputs(
    plan: Plan, source: Model, samples: HeldSamples, max_error: float, stage: Stage
) -> None:
    """Calibrate on half the samples, and meet the bound on the others.

    Layers err far less on the samples that they were rounded for than on new inputs.
    """
    numbers = range(len(samples))
    if fitted := numbers[1::2]:
        with stage("Calibrating") as progress:
            calibrate(plan, map(samples.__getitem__, fitted), progress)
    with stage("Raising layers") as progress:
        raise_layers(plan, source, map(samples.__getitem__, numbers[::2]), max_error, progress)


def _first_plan(model: Model, scheme: str, block_size: int, keep: Keep | None) -> Plan:
    if scheme == "static":
        return StaticPlan(model, block_size, keep)
    if scheme == "dynamic":
        return DynamicPlan(model, block_size, keep)
    return Plan(model, 4 if scheme == "int4" else 8, block_size, keep)
