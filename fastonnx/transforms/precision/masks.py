"""Finds the attention masks: very negative constants whose exact size makes no difference."""

from collections.abc import Mapping

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.ops.data_types import LARGEST
from fastonnx.transforms.precision import operators as ops
from fastonnx.transforms.precision.magnitudes import Extent, has_element_between
from fastonnx.transforms.precision.steps import FloatStep, FloatSteps
from fastonnx.transforms.precision.tensors import MASK_FILL

_MOST_FILLS = 3  # a sum of so many clamped masks still leaves room for the scores
_INDICATOR_TYPES = {t for t in DataType if t is DataType.BOOL or "INT" in t.name}


def find_masks(
    steps: FloatSteps, constants: Mapping[int, Tensor], extents: Mapping[int, Extent]
) -> set[int]:
    """Return those of some constants that can be clamped to `MASK_FILL`.

    Such a constant has one very negative number, its fill. On every path, the fill is put in place
    of some scores or added to them, and ends in a Softmax.
    """
    clamped_fill = MASK_FILL[steps.target]
    candidates = {
        value
        for value, tensor in constants.items()
        if (fill := extents[value].lowest) < clamped_fill
        and steps.readers[value]
        and extents[value].highest <= LARGEST[steps.target]
        and not has_element_between(tensor, fill, clamped_fill)
    }
    if not candidates:
        return candidates
    fill_counts = dict.fromkeys(candidates, 1)  # by value, how many fills an element may sum
    all_fill = {value for value in candidates if extents[value].highest < clamped_fill}
    for step in steps.of(ops.CARRIES_MASK):
        counts = [fill_counts.get(value, 0) for value in step.inputs]
        if any(counts):
            count = sum(counts) if step.op in ops.ADDING else max(counts)
            fill_counts.update(dict.fromkeys(step.outputs, min(count, _MOST_FILLS + 1)))
            if step.op not in ("Pad", "Trilu") and all_fill.issuperset(step.inputs):
                all_fill.update(step.outputs)

    indicators = _indicators(steps, extents)

    def is_masking(step: FloatStep, value: int) -> bool:
        if step.op == "Mul":
            return value not in indicators and not indicators.isdisjoint(step.inputs)
        if step.op in ops.ADDING and value in all_fill:
            return False  # this shifts all scores, and a half would round their differences away
        return step.op in ops.CARRIES_MASK or step.op in ops.TAKES_MASK

    misused = [
        value
        for value, count in fill_counts.items()
        if count > _MOST_FILLS or not all(is_masking(s, value) for s in steps.readers[value])
    ]
    for step in steps.all:
        if step.fixed and not _is_cast_to_bool(steps, step):
            misused += filter(fill_counts.__contains__, step.fixed)
    # These reads belong to no step: an output of an unchanged subgraph, and a Cast to a half.
    index = steps.index
    misused += [v for v in fill_counts if any(index.is_output(node) for node, _ in index.uses(v))]
    for cast, root in steps.roots.items():
        if steps.dtypes[cast] != steps.source:
            misused.append(root)
    for value in misused:
        if fill_counts.pop(value, 0) and value in steps.producers:
            misused += steps.producers[value].inputs
    return candidates & fill_counts.keys()


def _indicators(steps: FloatSteps, extents: Mapping[int, Extent]) -> set[int]:
    """Return the values that say with 0 and 1 which scores to hide."""
    indicators = {value for value, extent in extents.items() if set(extent) <= {0, 1}}
    for step in steps.of(ops.MOVING | {"Cast", "Mul", "Sub"}):
        if step.op == "Cast":
            if steps.cast_source(step) in _INDICATOR_TYPES:
                indicators.update(step.outputs)
        elif step.op != ops.LINK and indicators.issuperset(step.inputs):
            indicators.update(step.outputs)
    return indicators


def _is_cast_to_bool(steps: FloatSteps, step: FloatStep) -> bool:
    return step.op == "Cast" and steps.dtypes[steps.index.outputs(step.node)[0]] == DataType.BOOL
