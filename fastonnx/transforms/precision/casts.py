"""Saves Casts, by choosing the type of the steps that compute nothing."""

from fastonnx.transforms.precision.accuracy import Accuracy
from fastonnx.transforms.precision.operators import GATHERING, MOVING
from fastonnx.transforms.precision.steps import FloatStep, FloatSteps


def spare_casts(steps: FloatSteps, rules: Accuracy) -> None:
    """Keep each connected group of such steps in float32, if that takes fewer Casts."""
    producers, readers = steps.producers, steps.readers
    fixed = {v for step in steps.all if step.fixed and step.op != "Cast" for v in step.fixed}
    forced = (step for step in steps.all if step.is_forced and step.keeps_dtype)
    float32_tables = {
        value
        for step in forced
        for value in (*step.outputs, *steps.weights.intersection(step.inputs))
    }
    for step in steps.of(("Cast",)):
        if not step.is_forced and not rules.is_unfit(step):  # it can give a half at once
            step.keeps_dtype = any(r.keeps_dtype for value in step.outputs for r in readers[value])

    for step in steps.of(GATHERING):
        # A table that is in float32 anyway is not narrowed whole, only the rows picked from it.
        if step.inputs and not step.is_forced and not rules.has_clamped(step):
            step.keeps_dtype |= step.inputs[0] in float32_tables

    def is_free(step: FloatStep) -> bool:
        is_bound = step.keeps_dtype or step.is_forced
        return not (is_bound or rules.has_clamped(step) or steps.reads_weight(step))

    def casts(values: set[int]) -> int:
        count = 0
        for value in values:
            keeps_dtype = producers[value].keeps_dtype if value in producers else False
            count += any(r.keeps_dtype != keeps_dtype for r in readers[value]) or (
                value in fixed and not keeps_dtype
            )
        return count

    free = dict.fromkeys(filter(is_free, steps.of(MOVING | {"Cast", "ConstantOfShape"})))
    while free:
        group, values = [free.popitem()[0]], set()
        for step in group:
            for value in *step.inputs, *step.outputs:
                if value not in values and value not in steps.constants:
                    values.add(value)
                    for neighbor in producers.get(value), *readers[value]:
                        if neighbor in free:
                            del free[neighbor]
                            group.append(neighbor)
        if as_halves := casts(values):
            _set(group, keeps_dtype=True)
            _set(group, keeps_dtype=casts(values) < as_halves)


def _set(group: list[FloatStep], *, keeps_dtype: bool) -> None:
    for step in group:
        step.keeps_dtype = keeps_dtype
