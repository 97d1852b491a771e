"""Decides which steps stay in float32, because a half has too few digits or too small a range.

The rules go by the structure and by the constants. Nothing is run.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import compress, filterfalse

from fastonnx._core.schema.dtypes import DataType
from fastonnx.transforms.precision import operators as ops
from fastonnx.transforms.precision.constants import UnfitConstants
from fastonnx.transforms.precision.operators import LINK, MOVING
from fastonnx.transforms.precision.steps import FloatStep, FloatSteps

_PASSING = MOVING | ops.ARITHMETIC
_INTEGERS = {DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (16, 32, 64)}
# Their results may be more than data, even if they read nothing else.
_ORIGINS = ops.COUNTING | ops.SUMS_SQUARES | ops.OVERFLOWING
_ORIGINS |= {LINK, "Cast", "ConstantOfShape", "Mul", "Pow"}

# The kinds of values, in rising order.
_DATA = 0
_CONSTANT = 1  # computed from small constants alone, so it can be had in either type
_POSITION = 2  # computed from integers, so it needs float32's digits
_SENSITIVE = 3  # a norm, or guarded by an epsilon, so it may be very near 0 or another pole
_HUGE = 4  # a sum of squares, or made with a constant that is too large, so it may overflow


class Accuracy:
    """The rules, over the steps of one model."""

    def __init__(self, steps: FloatSteps, unfit: UnfitConstants) -> None:
        self._steps, self._unfit = steps, unfit
        self._kinds = bytearray(steps.index.value_count)
        fills = [value for step in steps.of(("ConstantOfShape",)) for value in step.outputs]
        for value in *(steps.constants.keys() - steps.weights), *fills:
            self._kinds[value] = _CONSTANT
        # Each of these three holds constants, and the copies that nodes make of them.
        self._clamped = set(unfit.clamped)
        self._too_large, self._too_small = set(unfit.too_large), set(unfit.too_small)
        for step in steps.of(MOVING):
            if not self._clamped.isdisjoint(step.inputs):
                self._clamped.update(step.outputs)
            for values in self._too_large, self._too_small:
                if step.inputs and values.issuperset(step.inputs):
                    values.update(step.outputs)
        self._unfit_steps = unfit.guards | unfit.amplifiers | unfit.open_bounds
        for value in self._too_large | self._too_small | unfit.unstorable:
            self._unfit_steps.update(steps.readers[value])
            if value in steps.producers:
                self._unfit_steps.add(steps.producers[value])
        self._summed_squares = self._find_summed_squares()
        self._counts: set[int] = set()  # positions that may be as large as their integers

    def apply(self) -> None:
        """Mark the steps that stay."""
        self._keep_quantized()
        self._keep_unfit()
        self._keep_spectra()
        self._follow_kinds()
        self._keep_coordinates()
        normalized = self._keep_normalizations()
        if self._steps.target is DataType.FLOAT16:
            self._keep_streams(normalized)
        read = [value for step in self._steps.all if step.keeps_dtype for value in step.inputs]
        self._keep_sources([value for value in read if self._kinds[value] == _CONSTANT])

    def has_clamped(self, step: FloatStep) -> bool:
        """Return whether a step reads or makes a constant that is clamped, or a copy of one."""
        clamped = self._clamped
        return not (clamped.isdisjoint(step.inputs) and clamped.isdisjoint(step.outputs))

    def is_unfit(self, step: FloatStep) -> bool:
        """Return whether a step stays for a constant or attribute that a half cannot hold."""
        return step in self._unfit_steps

    def _find_summed_squares(self) -> set[FloatStep]:
        """Return the steps whose squares are added up, as in a norm or in `re * re + im * im`."""
        steps, squares = self._steps, set[int]()
        for step in steps.of(MOVING | {"Mul", "Pow"}):
            if step.is_square() or (step.op in MOVING and squares.intersection(step.inputs)):
                squares.update(step.outputs)
        summed = squares & self._unfit.near_poles
        for step in reversed(steps.of(MOVING | ops.SUMMING | ops.ADDING)) if squares else ():
            if (
                step.op in ops.SUMMING
                or (step.op in ops.ADDING and squares.issuperset(step.inputs))
                or (step.op in MOVING and summed.intersection(step.outputs))
            ):
                summed.update(squares.intersection(step.inputs))
        return set(filter(FloatStep.is_square, map(steps.producers.__getitem__, summed)))

    def _keep_unfit(self) -> None:
        """Keep the steps of unfit constants, and the layer before each that rescales.

        Data that is divided by a million, or has a variance of that size, is itself that large.
        """
        rescaled: list[int] = []
        for step in self._unfit_steps:
            # An input whose default does not fit keeps its type, whatever `keep_io` says.
            step.keeps_dtype |= step.op == "input" or not step.is_forced
            is_scaling = step.op in ops.SCALING or step.op in ops.PROJECTING
            if step.op not in MOVING and (
                self._too_large.intersection(step.inputs)
                or (is_scaling and self._too_small.intersection(step.inputs[:2]))
            ):
                rescaled += step.inputs
        self._keep_sources(rescaled, ops.PROJECTING)

    def _keep_quantized(self) -> None:
        """Keep the operators that have scales, and all that leads to them.

        Where floats are rounded to integers, a tiny change can become a whole step. And a runtime
        fuses the nodes between DQ and Q only if no Cast lies between.
        """
        steps = self._steps
        pending = steps.of(ops.QUANTIZED)
        seen = set(pending)
        for step in pending:
            if step.op in ops.QUANTIZED:
                step.keeps_dtype = step.is_forced = True
            elif not (step.op in MOVING and steps.reads_weight(step)):
                _keep(step)
            for value in *step.inputs, *step.fixed:
                if (producer := self._steps.producers.get(value)) and producer not in seen:
                    seen.add(producer)
                    pending.append(producer)

    def _follow_kinds(self) -> None:
        """Pass kinds from each step to its readers. Kinds only rise, so even a cycle settles."""
        kinds, pending = self._kinds, deque(self._steps.all)
        waiting = set(pending)
        special = {*compress(range(len(kinds)), kinds), *self._clamped}
        while pending:
            waiting.remove(step := pending.popleft())
            is_origin = step.op in _ORIGINS or step in self._unfit_steps
            if not is_origin and special.isdisjoint(step.inputs):
                continue
            kind = self._kind_after(step)
            if step.keeps_dtype and step.op not in ops.BOUNDED and self.has_clamped(step):
                kind = _HUGE  # it reads the constant unclamped, and a Cast would make that infinite
            for value in step.outputs:
                if kind > kinds[value]:
                    kinds[value] = kind
                    special.add(value)
                    for reader in filterfalse(waiting.__contains__, self._steps.readers[value]):
                        pending.append(reader)
                        waiting.add(reader)

    def _kind_after(self, step: FloatStep) -> int:
        """Return the kind of a step's outputs, and keep the step if its inputs call for that."""
        op, kinds = step.op, bytes(map(self._kinds.__getitem__, step.inputs))
        has_data = _DATA in kinds
        if op in ops.OVERFLOWING and has_data:
            return _keep(step, _HUGE)
        unfit_kind = self._kind_of_unfit(step) if step in self._unfit_steps else _DATA
        if unfit_kind or step in self._summed_squares or max(kinds, default=_DATA) >= _SENSITIVE:
            return _keep(step, max(unfit_kind, self._kind_of_extreme(step, kinds)))
        if op in ops.SUMS_SQUARES:
            return _keep(step, _SENSITIVE if op in ops.COMPRESSING else _HUGE)
        if self._clamped and self.has_clamped(step):
            return _DATA
        if op in ops.COUNTING or step in self._steps.counters or self._casts_integers(step):
            self._counts.update(step.outputs)
            return _keep(step, _POSITION)
        if _POSITION in kinds:
            has_count = not self._counts.isdisjoint(step.inputs)
            if op == LINK or (not has_data and (op in _PASSING or op in ("MatMul", "Einsum"))):
                self._counts.update(step.outputs if has_count and op not in ops.SHRINKING else ())
                return _keep(step, _POSITION)
            if op in ops.COMPARING or op in ops.PERIODIC or (op in ops.SCALING and has_count):
                return _keep(step, _DATA)
        is_constant = op in _PASSING and op != "Gather" and set(kinds) == {_CONSTANT}
        return _CONSTANT if is_constant else _DATA

    def _kind_of_unfit(self, step: FloatStep) -> int:
        """Return the kind that an unfit constant or attribute gives to a step's outputs."""
        op, inputs, unfit = step.op, step.inputs, self._unfit
        if op in ops.BOUNDED:
            return _DATA
        if op == "Div" and inputs[-1] in self._too_large:
            return _SENSITIVE
        if step in unfit.amplifiers or self._too_large.intersection([*inputs, *step.outputs]):
            is_copy = self._too_large.issuperset(step.outputs)
            return _DATA if is_copy else _SENSITIVE if op in ops.COMPRESSING else _HUGE
        if op in ("Div", "Reciprocal") and inputs[-1] in self._too_small:
            return _HUGE
        if step in unfit.guards:
            return _SENSITIVE
        if self._too_small.isdisjoint(inputs) or self._too_small.issuperset(step.outputs):
            return _DATA
        readers = [reader for value in step.outputs for reader in self._steps.readers[value]]
        is_bias = (
            op in ops.ADDING
            and unfit.near_poles.isdisjoint(step.outputs)
            and not any(reader.op in ops.COMPARING for reader in readers)
        )
        return _DATA if is_bias else _SENSITIVE

    def _kind_of_extreme(self, step: FloatStep, kinds: bytes) -> int:
        """Return the kind of a step that squares, or that reads a sensitive or huge value."""
        op = step.op
        if step in self._summed_squares or op in ops.SUMS_SQUARES - ops.COMPRESSING:
            return _HUGE
        if op in ops.BOUNDED or max(kinds, default=_DATA) < _SENSITIVE:
            return _DATA
        is_divided_away = op == "Div" and kinds[-1] == _HUGE
        if _HUGE in kinds and not is_divided_away and op not in ops.COMPRESSING:
            return _HUGE
        if op in ops.SCALING and _DATA in kinds:
            return _DATA  # this is the division that the norm or the epsilon was for
        return _SENSITIVE if op in _PASSING or op in ops.COMPRESSING else _DATA

    def _casts_integers(self, step: FloatStep) -> bool:
        is_cast = step.op == "Cast" and bool(step.outputs)
        return is_cast and self._steps.cast_source(step) in _INTEGERS

    def _keep_spectra(self) -> None:
        """Keep the linear filters between the model's inputs and a sum of squares.

        Such a spectrum has the scale of the raw signal, which may be 16-bit samples, times the
        length of the filter. And its logarithm magnifies the rounding errors in the quiet bands.
        """
        steps = self._steps
        linear = self._computed_by(ops.LINEAR) if self._summed_squares else set()
        filtered = [
            step.inputs[0]
            for step in self._summed_squares
            if step.inputs[0] in linear and not self._is_averaged(step)
        ]
        for value in filtered:
            if value in linear and (step := steps.producers.get(value)):
                linear.remove(value)
                if not (step.op in MOVING and steps.reads_weight(step)):
                    _keep(step)
                    filtered += step.inputs

    def _is_averaged(self, square: FloatStep) -> bool:
        """Return whether a square is the start of a variance, rather than of a spectrum."""
        return any(r.op == "ReduceMean" for r in self._steps.readers[square.outputs[0]])

    def _keep_coordinates(self) -> None:
        """Keep the arithmetic whose results become sizes, indices, coordinates or angles."""
        steps, needed = self._steps, list[int]()
        for step in steps.of(ops.FIRST_COORDINATE_INPUT):
            _keep(step)
            needed += step.inputs[ops.FIRST_COORDINATE_INPUT[step.op] :]
        for step in steps.of(ops.COUNTING):
            needed += step.inputs
        for step in steps.of(ops.RESIZING):
            needed += step.fixed
        for step in steps.of(("Cast",)):
            if step.fixed and steps.dtypes[steps.index.outputs(step.node)[0]] in _INTEGERS:
                needed += step.fixed
        periodic = steps.of(ops.PERIODIC)
        direct = self._computed_by(_PASSING) if periodic else ()
        for step in periodic:
            if any(
                value in direct and self._steps.op_of(value) in _PASSING for value in step.inputs
            ):
                _keep(step)
                needed += step.inputs
        self._keep_sources(needed)

    def _computed_by(self, operator_ids: frozenset[str]) -> set[int]:
        """Return what some operators alone compute from the model's inputs and constants."""
        values = set(self._steps.constants)
        for step in self._steps.all:
            if step.op == "input" or (step.op in operator_ids and values.issuperset(step.inputs)):
                values.update(step.outputs)
        return values

    def _keep_normalizations(self) -> list[int]:
        """Keep the mean, the gain and the bias too. Return what RMS normalisations read."""
        uncentered = []
        for step in self._steps.of(("Mul", "Div", "Pow")):
            if step.op != "Pow" and step.keeps_dtype and self._ends_normalization(step):
                for op in "Mul", "Add":
                    readers = self._steps.readers[step.outputs[0]]
                    kinds = [self._kinds[value] for r in readers for value in r.inputs]
                    if [r.op for r in readers] == [op] and _CONSTANT in kinds:
                        _keep(step := readers[0])
            elif step in self._summed_squares:
                value = step.inputs[0]
                mean = (
                    self._steps.producers[value].inputs[-1:]
                    if self._steps.op_of(value) == "Sub"
                    else []
                )
                if mean and self._steps.op_of(mean[0]) == "ReduceMean":
                    for own in self._steps.producers[mean[0]], *self._steps.readers[mean[0]]:
                        _keep(own)
                elif self._is_averaged(step):
                    uncentered.append(value)
        return uncentered

    def _ends_normalization(self, step: FloatStep) -> bool:
        kinds = {self._kinds[value] for value in step.inputs}
        return bool(step.outputs) and kinds in ({_SENSITIVE, _DATA}, {_HUGE, _DATA})

    def _keep_streams(self, normalized: list[int]) -> None:
        """Keep each residual sum that an RMS normalisation reads, and the layers that add to it.

        The normalisation hides the sum's scale from the rest of the model, so training puts no
        bound on it. Such models are mostly trained in bfloat16, which has float32's range.
        """
        steps = self._steps
        sums = [v for step in steps.of({"Add", *ops.SKIP_RMS_NORMALIZING}) for v in step.outputs]
        is_sum, passed = set(sums), set()
        for value in sums:
            for reader in steps.readers[value]:
                if reader.op in ops.ON_RESIDUAL_PATH and reader not in passed:
                    passed.add(reader)
                    is_sum.update(reader.outputs)
                    sums += reader.outputs
        stream = [value for value in normalized if value in is_sum]
        for step in steps.of(ops.RMS_NORMALIZING):
            has_skip = step.op in ops.SKIP_RMS_NORMALIZING
            read = step.inputs[: 2 if has_skip else 1]
            if has_skip or is_sum.intersection(read):
                _keep(step)
                stream += read
        self._keep_sources(stream, ops.PROJECTING)

    def _keep_sources(self, values: Iterable[int], last: frozenset[str] = frozenset()) -> None:
        """Keep the arithmetic that leads to some values, back to and including the `last` ops."""
        pending, seen = list(values), set()
        for value in pending:
            step = self._steps.producers.get(value)
            if step is None or step in seen or self.has_clamped(step):
                continue
            seen.add(step)
            if step.op in last or step.op == "ConstantOfShape":
                _keep(step)
            elif step.op in ops.ARITHMETIC or self._moves_no_weight(step):
                _keep(step)
                pending += step.inputs

    def _moves_no_weight(self, step: FloatStep) -> bool:
        return step.op in MOVING and not self._steps.reads_weight(step)


def _keep(step: FloatStep, kind: int = _DATA) -> int:
    step.keeps_dtype |= not step.is_forced
    return kind
