"""Decides by running a model which steps stay in float32: for their range, and for a bound."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod

from fastonnx._text import listed, plural
from fastonnx.model.model import Model
from fastonnx.ops.data_types import LARGEST, SMALLEST_NORMAL
from fastonnx.running.bounding import Unit, levels_within
from fastonnx.running.judging import HeldSamples
from fastonnx.running.samples import Samples
from fastonnx.transforms.precision import operators as ops
from fastonnx.transforms.precision.constants import UnfitConstants
from fastonnx.transforms.precision.ranges import ValueRange, measure_ranges
from fastonnx.transforms.precision.steps import FloatStep, FloatSteps

HEADROOM = 4
"""Other inputs may give values this many times as large, or as small, as the samples do."""

_LONGEST_LAYER = 16  # steps that compute
_SAVED_BYTES = 2  # for each element of a half
_COMPUTED_IN_FLOAT32, _STORED_IN_FLOAT32 = 1, 2  # the levels of a layer; at 0 it is all halves


def keep_measured(
    model: Model,
    steps: FloatSteps,
    unfit: UnfitConstants,
    samples: Samples | None,
    max_error: float | None,
    convert: Callable[[], Model],
) -> None:
    """Mark the steps that stay. The rules of accuracy are still to be applied afterwards.

    Args:
        convert: Applies those rules to the steps as they are marked, and returns the result.
    """
    if samples is None or max_error is not None:
        samples = HeldSamples(model, samples)
    values = [v for step in steps.all for v in step.outputs if v not in steps.weights]
    ranges = measure_ranges(model, steps.index, values, samples, unfit.poles)
    _keep_out_of_range(steps, unfit, ranges)
    _keep_unreached(steps, [value for value in values if value not in ranges])
    if max_error is None:
        return
    layers, marks = _layers(steps), [(step.keeps_dtype, step.is_forced) for step in steps.all]

    def mark(levels: Sequence[int]) -> None:
        for step, own in zip(steps.all, marks, strict=True):
            step.keeps_dtype, step.is_forced = own
        for layer, level in zip(layers, levels, strict=True):
            for step in layer:
                step.keeps_dtype |= level >= _COMPUTED_IN_FLOAT32
                step.is_forced |= level == _STORED_IN_FLOAT32

    def build(levels: Sequence[int]) -> Model:
        mark(levels)
        return convert()

    convert()  # what the rules keep in any case costs nothing more
    units = [_unit(steps, layer, ranges) for layer in layers]
    hint = "allow a larger error"
    if not all(step.keeps_dtype for step in steps.of(("input", "output"))):
        hint = "halves as inputs and outputs cost this much; leave out keep_io=False"
    mark(levels_within(model, samples, max_error, units, build, hint=hint))


def _keep_out_of_range(
    steps: FloatSteps, unfit: UnfitConstants, ranges: Mapping[int, ValueRange]
) -> None:
    """Keep each value that would overflow or vanish."""
    highest, lowest = LARGEST[steps.target] / HEADROOM, SMALLEST_NORMAL[steps.target] * HEADROOM
    masked = _masked_values(steps, unfit)
    large = {value for value, own in ranges.items() if own.largest > highest} - masked
    if any(large.intersection(step.inputs) for value in masked for step in steps.readers[value]):
        large |= masked  # a clamped mask would not hide such scores
        for step in (step for value in masked & steps.weights for step in steps.readers[value]):
            step.keeps_dtype = step.is_forced = True
    small = {value for value, own in ranges.items() if own.lowest_peak < lowest}
    small |= _leading_to(
        steps, [v for v in unfit.poles if ranges.get(v, ValueRange()).smallest < lowest]
    )
    _keep_around(steps, large | small)
    # An input or output defies `keep_io` only if it does not fit on the samples as a whole.
    misfits = large | {value for value, own in ranges.items() if 0 < own.largest < lowest}
    names: dict[str, None] = {}
    for step in steps.of(("input", "output")):
        (value,) = *step.inputs, *step.outputs
        if not step.keeps_dtype and value in misfits:
            step.keeps_dtype, names[steps.index.name(value)] = True, None
    if names:
        warnings.warn(
            f"among the inputs and outputs, float32 stays for {listed(names)}, whose values on the "
            "samples do not fit a half with room to spare",
            stacklevel=4,
        )


def _keep_around(steps: FloatSteps, values: Iterable[int]) -> None:
    """Keep the producers and the readers of some values, so that none of those is ever a half."""
    for value in values:
        for step in filter(None, [steps.producers.get(value), *steps.readers[value]]):
            step.keeps_dtype |= not step.is_forced


def _masked_values(steps: FloatSteps, unfit: UnfitConstants) -> set[int]:
    """Return the masks and the scores that they are added to. Clamping will make them fit."""
    masked = set(unfit.masks)
    for step in steps.of(ops.CARRIES_MASK):
        if not masked.isdisjoint(step.inputs):
            masked.update(step.outputs)
    return masked


def _leading_to(steps: FloatSteps, poles: list[int]) -> set[int]:
    """Return these values and their terms and factors: `1 - p` is 0 once `p` is rounded to 1."""
    values = set(poles)
    for value in poles:
        if steps.op_of(value) in ops.LEADS_TO_POLE:
            operands = set(steps.producers[value].inputs) - values - steps.constants.keys()
            values |= operands
            poles += operands
    return values


def _keep_unreached(steps: FloatSteps, values: list[int]) -> None:
    """Nothing is known of the values in a branch that no sample takes."""
    index = steps.index
    inner = [value for value in values if index.owner(value) is not index.main]
    _keep_around(steps, inner)
    if inner:
        warnings.warn(
            f"float32 stays for {plural(len(inner), 'value')} that no sample was seen to reach, "
            f"as in {index.path(index.owner(inner[0]))}; add samples that do",
            stacklevel=4,
        )


def _layers(steps: FloatSteps) -> list[list[FloatStep]]:
    """Group the steps, each product with what follows it.

    A step that stays alone gains nothing, since the Casts around it round as much as it would.
    """
    layers: list[list[FloatStep]] = []
    rearranging: list[FloatStep] = []
    length = _LONGEST_LAYER
    for step in steps.all:
        if step.is_forced:
            continue
        if step.outputs and steps.weights.issuperset(step.outputs):
            rearranging.append(step)
            continue
        if step.op in ops.PROJECTING or steps.reads_weight(step) or length == _LONGEST_LAYER:
            layers.append([])
            length = 0
        layers[-1].append(step)
        length += step.op not in ops.MOVING
    layer_of = {step: layer for layer in layers for step in layer}
    for step in reversed(rearranging):  # these belong to the layers that use their weights
        readers = [r for value in step.outputs for r in steps.readers[value] if r in layer_of]
        if readers:
            layer_of[step] = layer_of[readers[0]]
            layer_of[step].append(step)
    return layers


def _unit(steps: FloatSteps, layer: list[FloatStep], ranges: Mapping[int, ValueRange]) -> Unit:
    """Count the bytes that float32 adds to a layer's weights and to its results in one run."""

    def stored_size(values: Iterable[int]) -> int:
        return sum(prod(steps.constants[v].shape) for v in values if v in steps.constants)

    halved = [step for step in layer if not step.keeps_dtype]
    results = [value for step in halved if step.op not in ops.MOVING for value in step.outputs]
    weights = {value for step in layer for value in step.inputs} & steps.weights
    size = sum(ranges[value].size for value in results if value in ranges)
    size += stored_size({value for step in halved for value in step.inputs} - weights)
    sizes = [0, size * _SAVED_BYTES, (size + stored_size(weights)) * _SAVED_BYTES]
    roundings = [len(halved) + len(weights), len(weights), 0]
    first, levels = layer[0], 3 if weights else 2
    name = steps.index.record(first.node).name if first.node >= 0 else ""
    name = name or "".join(steps.index.names([*first.outputs, *first.inputs][:1]))
    return Unit(name, sizes[:levels], roundings[:levels])
