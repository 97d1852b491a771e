"""Finds the constants and attributes that a half type cannot hold."""

from __future__ import annotations

from collections.abc import Hashable

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.model.ranges import require_proportion, storage_key
from fastonnx.model.sparse import SparseTensor
from fastonnx.ops.data_types import SMALLEST_NORMAL
from fastonnx.transforms.precision import operators as ops
from fastonnx.transforms.precision.magnitudes import (
    Extent,
    extent_of,
    float_attributes,
    has_tiny_element,
    is_rounded,
)
from fastonnx.transforms.precision.masks import find_masks
from fastonnx.transforms.precision.steps import FloatStep, FloatSteps, setting
from fastonnx.transforms.precision.tensors import OnOverflow


class UnfitConstants:
    """What the constants of one model ask of the steps that read them.

    Attributes:
        masks: The constants that hide scores from a Softmax. They are clamped with room to spare.
        clamped: The masks, and what the caller chose to have clamped or refused.
        too_large: The other constants with a finite element beyond the half's range.
        too_small: The constants that would lose their digits, or an element that is a divisor.
        unstorable: The constants that are not stored as halves, even if they are weights.
        poles: The values that are read where 0 is a pole, as a divisor is.
        near_poles: The values from which elementwise arithmetic leads to a pole.
        guards: The steps whose constant or attribute must keep its digits, as an epsilon must.
        amplifiers: The steps with an attribute that is too large.
        open_bounds: The steps whose bound is so large that it limits no half.
    """

    def __init__(self, steps: FloatSteps, on_overflow: OnOverflow) -> None:
        self._steps, half = steps, steps.target
        self._tensors = self._stored_values()
        self._extents = extents = self._measure()
        self.too_large = {value for value, own in extents.items() if own.is_too_large(half)}
        self.too_small = {value for value, own in extents.items() if own.is_too_small(half)}
        self.poles: set[int] = set()
        self.near_poles: set[int] = set()
        self.guards: set[FloatStep] = set()
        self.amplifiers: set[FloatStep] = set()
        self.open_bounds: set[FloatStep] = set()

        clampable = {value: self._tensors[value] for value in filter(self._can_clamp, extents)}
        self.masks = find_masks(steps, clampable, extents)
        if on_overflow == "error":
            self.masks -= self.too_large
        self.clamped = set(self.masks)
        if on_overflow != "keep":
            self.clamped |= self.too_large & clampable.keys()
        self.too_large -= self.clamped

        self._find_guards()
        self._find_variances()
        self._check_attributes()
        self.unstorable = self.too_large | self.too_small
        for value in list(self.too_large):
            readers = steps.readers[value]
            if all(self._is_open_bound(step, value) for step in readers):
                self.too_large.remove(value)
                self.open_bounds.update(readers)

    def _stored_values(self) -> dict[int, Tensor]:
        """Return the tensor that holds the elements of each value that is known before a run."""
        steps, index = self._steps, self._steps.index
        stored: dict[int, object] = dict(steps.constants)
        for step in steps.of(("input", "Cast", "ConstantOfShape")):
            for value in step.outputs:
                if step.op == "input":
                    stored[value] = index.weight(value)
                elif step.op == "Cast":
                    stored[value] = index.constant(index.inputs(step.node)[0])
                else:
                    stored[value] = getattr(index.attributes(step.node).get("value"), "value", None)
        dense = {v: t.values if isinstance(t, SparseTensor) else t for v, t in stored.items()}
        return {
            value: tensor
            for value, tensor in dense.items()
            if isinstance(tensor, Tensor) and tensor.dtype in (DataType.FLOAT, DataType.DOUBLE)
        }

    def _measure(self) -> dict[int, Extent]:
        require_proportion(self._tensors.values(), distinct=True)
        by_storage: dict[Hashable, Extent] = {}
        extents = {}
        for value, tensor in self._tensors.items():
            key = storage_key(tensor) if value in self._steps.weights else value
            if key not in by_storage:
                by_storage[key] = extent_of(tensor)
            extents[value] = by_storage[key]
        return extents

    def _can_clamp(self, value: int) -> bool:
        """Return False for an input's default or a Cast's result, which the runtime narrows."""
        return self._steps.op_of(value) in ("", "ConstantOfShape")

    def _find_guards(self) -> None:
        """Walk back from each pole, and check the constants on the way.

        A constant that is itself a divisor only has to stay clear of 0. One that is added, or is a
        bound, has to be exact: a half rounds 0.9999 to 1, and then `Log(1 - x)` is infinite.
        """
        steps = self._steps
        pending = [
            (step, value, step.op in ops.TURNS_AT_ONE)
            for step in steps.of(ops.POLE_INPUT)
            for position, value in zip(step.positions, step.inputs, strict=True)
            if position == ops.POLE_INPUT[step.op] and not self._is_plain_power(step)
        ]
        self.poles.update(value for _, value, _ in pending)
        seen = set()
        needs_digits: dict[int, bool] = {}
        for reader, value, must_be_exact in pending:
            if must_be_exact and value in self._tensors and value not in steps.weights:
                if value not in needs_digits:
                    needs_digits[value] = is_rounded(self._tensors[value], steps.target)
                if needs_digits[value]:
                    self.guards.add(reader)
                    self.guards.update(filter(None, [steps.producers.get(value)]))
            self.near_poles.add(value)
            step = steps.producers.get(value)
            if step and step.op in ops.LEADS_TO_POLE and not step.is_square():
                must_be_exact |= step.op in ops.GUARDING
                if (step, must_be_exact) not in seen:
                    seen.add((step, must_be_exact))
                    pending += [(step, operand, must_be_exact) for operand in step.inputs]
        for value in self.near_poles & self._tensors.keys():
            if has_tiny_element(self._tensors[value], SMALLEST_NORMAL[steps.target]):
                self.too_small.add(value)

    def _is_plain_power(self, step: FloatStep) -> bool:
        """Return whether a step is a Pow with a constant exponent of 1 or more, and so no pole."""
        if step.op != "Pow":
            return False
        exponent = self._extents.get(step.inputs[-1]) if 1 in step.positions else Extent(1, 1)
        return exponent is not None and exponent.lowest >= 1

    def _find_variances(self) -> None:
        """Find the stored variances that lose their digits and that no epsilon outweighs."""
        steps = self._steps
        # Above this limit, rounding to a subnormal half changes a variance by less than 2%.
        limit = SMALLEST_NORMAL[steps.target] / 16
        for step in steps.of(ops.VARIANCE_INPUT):
            value = dict(zip(step.positions, step.inputs, strict=True)).get(
                ops.VARIANCE_INPUT[step.op], 0
            )
            is_guarded = setting(steps.index, step.node, "epsilon", 1e-5) >= limit
            tensor = self._tensors.get(value)
            if tensor is not None and not is_guarded and has_tiny_element(tensor, limit):
                self.too_small.add(value)

    def _check_attributes(self) -> None:
        steps, half = self._steps, self._steps.target
        for step in steps.with_float_attributes():
            for name, tensor in float_attributes(steps.index.attributes(step.node)):
                extent = extent_of(tensor)
                if extent.is_too_large(half):
                    is_open = step.op == "Clip" and (name == "min") == (extent.lowest < 0)
                    (self.open_bounds if is_open else self.amplifiers).add(step)
                elif extent.is_too_small(half) or (
                    not self.near_poles.isdisjoint(step.outputs) and is_rounded(tensor, half)
                ):
                    self.guards.add(step)

    def _is_open_bound(self, step: FloatStep, value: int) -> bool:
        """Return whether a value is a lower bound far below 0, or an upper bound far above it."""
        if step.op not in ops.BOUNDING:
            return False
        position, extent = step.positions[step.inputs.index(value)], self._extents[value]
        if step.op == "Max" or (step.op == "Clip" and position == 1):
            return extent.highest < 0
        return extent.lowest > 0 and (step.op == "Min" or position == 2)
