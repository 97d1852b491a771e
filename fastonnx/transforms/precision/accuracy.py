"""Decides which steps stay in float32, because a half has too few digits or too small a range.

The rules go by the structure and by scalar constants. No weight is read.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import compress, filterfalse
from math import inf
from struct import unpack

from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType
from fastonnx.diagnostics import OnnxError
from fastonnx.transforms.precision.steps import LINK, FloatStep, FloatSteps
from fastonnx.transforms.precision.tensors import LARGEST, SMALLEST_NORMAL


def _ops(names: str) -> frozenset[str]:
    return frozenset(name.replace("ms:", "com.microsoft::") for name in names.split())


MOVING = {LINK} | _ops("""
    Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape
    ScatterElements ScatterND Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where
""")
_SHRINKING = _ops("Div Log Mod Pow Reciprocal Sqrt")
_ARITHMETIC = _SHRINKING | _ops("""
    Abs Add Clip Exp Max Mean Min Mul Neg ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Resize
    Sub Sum
""")
_PASSING = MOVING | _ARITHMETIC
_COMPARING = _ops("Equal Greater GreaterOrEqual Less LessOrEqual Mod")
_COUNTING = _ops("AffineGrid Ceil CumSum Floor Range Round")
_PERIODIC = _ops("Cos Sin Tan")
# With the position of the first input that holds coordinates.
_SAMPLING = {"GridSample": 1, "MaxRoiPool": 1, "NonMaxSuppression": 0, "OneHot": 0, "RoiAlign": 1}
_PROJECTING = _ops("Conv Einsum Gemm MatMul ms:FusedMatMul ms:MatMulNBits")
_SKIP_RMS = "com.microsoft::SkipSimplifiedLayerNormalization"
_RMS = _ops("RMSNormalization SimplifiedLayerNormalization") | {_SKIP_RMS}
_QUANTIZED = re.compile("Quantize(Linear|LSTM|MatMul)|Dequantize|Integer|(^|::)Q[A-Z]")
_INTEGERS = {DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (16, 32, 64)}
# Their results may be more than data, even if they read nothing else.
_ORIGINS = {LINK} | _COUNTING | _ops("Cast ConstantOfShape Mul Pow ReduceL2 ReduceSumSquare")

# The kinds of values, in rising order.
_DATA = 0
_CONSTANT = 1  # computed from small constants alone, so it can be had in either type
_POSITION = 2  # computed from integers, so it needs float32's digits
_EXTREME = 3  # a sum of squares, or guarded by an epsilon, so it needs float32's range


class Accuracy:
    """The rules, over the steps of one model.

    Attributes:
        masks: The values that are filled with a number below the half's range.
    """

    def __init__(self, steps: FloatSteps) -> None:
        self._steps = steps
        self.producers: dict[int, FloatStep] = {}
        self.readers: defaultdict[int, list[FloatStep]] = defaultdict(list)
        for step in steps.all:
            for value in step.inputs:
                self.readers[value].append(step)
            for value in step.outputs:
                self.producers[value] = step
        self._kinds = bytearray(steps.index.value_count)
        for value in steps.constants.keys() - steps.weights:
            self._kinds[value] = _CONSTANT
        self.masks: set[int] = set()
        self._tiny: set[int] = set()
        self._counts: set[int] = set()  # positions that may be as large as their integers

    def apply(self) -> None:
        """Mark the steps that stay."""
        self._find_scalars()
        self._keep_quantized()
        self._follow_kinds()
        self._keep_coordinates()
        normalized = self._keep_normalizations()
        if self._steps.target is DataType.FLOAT16:
            self._keep_streams(normalized)
        read = [value for step in self._steps.all if step.keeps_dtype for value in step.inputs]
        self._keep_sources([value for value in read if self._kinds[value] == _CONSTANT])

    def has_mask(self, step: FloatStep) -> bool:
        """Tell whether a step reads or makes a value of `masks`."""
        return not (self.masks.isdisjoint(step.inputs) and self.masks.isdisjoint(step.outputs))

    def _op_of(self, value: int) -> str:
        return self.producers[value].op if value in self.producers else ""

    def _find_scalars(self) -> None:
        steps = self._steps
        tensors = dict(steps.constants)
        for step in steps.of(("ConstantOfShape",)):
            if step.outputs:
                self._kinds[step.outputs[0]] = _CONSTANT
                if fill := steps.index.attributes(step.node).get("value"):
                    tensors[step.outputs[0]] = fill.value
        for value, tensor in tensors.items():
            number = _scalar(tensor)
            if -inf < number < -LARGEST[steps.target]:
                self.masks.add(value)
            elif 0 < abs(number) < SMALLEST_NORMAL[steps.target]:
                self._tiny.add(value)
        for step in steps.of(MOVING):
            for found in self.masks, self._tiny:
                if not found.isdisjoint(step.inputs):
                    found.update(step.outputs)

    def _keep_quantized(self) -> None:
        """Keep the operators that have scales, and all that leads to them.

        Where floats are rounded to integers, a tiny change can become a whole step. And a runtime
        fuses the nodes between DQ and Q only if no Cast lies between.
        """
        steps = self._steps
        quantized = {op for op in {step.op for step in steps.all} if _QUANTIZED.search(op)}
        pending = steps.of(quantized)
        seen = set(pending)
        for step in pending:
            if step.op in quantized:
                step.keeps_dtype = step.is_forced = True
            elif not (step.op in MOVING and steps.reads_weight(step)):
                _keep(step)
            for value in *step.inputs, *step.fixed:
                if (producer := self.producers.get(value)) and producer not in seen:
                    seen.add(producer)
                    pending.append(producer)

    def _follow_kinds(self) -> None:
        """Pass kinds from each step to its readers. They only rise, so loops come to rest."""
        kinds, pending = self._kinds, deque(self._steps.all)
        waiting = set(pending)
        special = {*compress(range(len(kinds)), kinds), *self.masks, *self._tiny}
        while pending:
            waiting.remove(step := pending.popleft())
            if step.op not in _ORIGINS and special.isdisjoint(step.inputs):
                continue
            kind = self._kind_after(step)
            for value in step.outputs:
                if kind > kinds[value]:
                    kinds[value] = kind
                    special.add(value)
                    for reader in filterfalse(waiting.__contains__, self.readers[value]):
                        pending.append(reader)
                        waiting.add(reader)

    def _kind_after(self, step: FloatStep) -> int:
        """Return the kind of a step's outputs, and keep the step if its inputs call for that."""
        op, kinds = step.op, bytes(map(self._kinds.__getitem__, step.inputs))
        has_data = _DATA in kinds
        if self._squared(step) or op in ("ReduceL2", "ReduceSumSquare"):
            return _keep(step, _EXTREME)
        if op in _ARITHMETIC and not self._tiny.isdisjoint(step.inputs):
            return _keep(step, _EXTREME)
        if _EXTREME in kinds:
            if op in ("Mul", "Div") and has_data:
                return _keep(step, _DATA)
            if op in _PASSING:
                return _keep(step, _EXTREME)
            if op in _COMPARING or op.endswith("Softmax"):
                return _keep(step, _DATA)
        if self.masks and self.has_mask(step):
            # A constant is clamped, but a Cast would make a mask infinite.
            return _EXTREME if step.keeps_dtype and op != "input" else _DATA
        if op in _COUNTING or step in self._steps.counters or self._casts_integers(step):
            self._counts.update(step.outputs)
            return _keep(step, _POSITION)
        if _POSITION in kinds:
            has_count = not self._counts.isdisjoint(step.inputs)
            if op == LINK or (not has_data and (op in _PASSING or op in ("MatMul", "Einsum"))):
                self._counts.update(step.outputs if has_count and op not in _SHRINKING else ())
                return _keep(step, _POSITION)
            if op in _COMPARING or op in _PERIODIC or (op in ("Mul", "Div") and has_count):
                return _keep(step, _DATA)
        is_constant = op in _PASSING and op != "Gather" and set(kinds) == {_CONSTANT}
        return _CONSTANT if is_constant else _DATA

    def _casts_integers(self, step: FloatStep) -> bool:
        steps = self._steps
        is_cast = step.op == "Cast" and bool(step.outputs)
        return is_cast and steps.dtypes[steps.index.inputs(step.node)[0]] in _INTEGERS

    def _squared(self, step: FloatStep) -> int:
        """Return the value whose squares a step makes for a sum or a mean, or 0."""
        is_square = step.op == "Pow" or (step.op == "Mul" and len(set(step.inputs)) == 1)
        for value in step.outputs if is_square and step.inputs else ():
            if any(reader.op in ("ReduceMean", "ReduceSum") for reader in self.readers[value]):
                return step.inputs[0]
        return 0

    def _keep_coordinates(self) -> None:
        """Keep the arithmetic whose results become sizes, indices, coordinates or angles."""
        steps, needed = self._steps, list[int]()
        for step in steps.of(_SAMPLING):
            _keep(step)
            needed += step.inputs[_SAMPLING[step.op] :]
        for step in steps.of(_COUNTING):
            needed += step.inputs
        for step in steps.of(("Resize", "Upsample")):
            needed += step.fixed
        for step in steps.of(("Cast",)):
            if step.fixed and steps.dtypes[steps.index.outputs(step.node)[0]] in _INTEGERS:
                needed += step.fixed
        periodic = steps.of(_PERIODIC)
        direct = self._direct_values() if periodic else ()
        for step in periodic:
            if any(value in direct and self._op_of(value) in _PASSING for value in step.inputs):
                _keep(step)
                needed += step.inputs
        self._keep_sources(needed)

    def _direct_values(self) -> set[int]:
        """Return what is computed from the model's inputs and constants with no layer between."""
        found = set(self._steps.constants)
        for step in self._steps.all:
            if step.op == "input" or (step.op in _PASSING and found.issuperset(step.inputs)):
                found.update(step.outputs)
        return found

    def _keep_normalizations(self) -> list[int]:
        """Keep the mean, the gain and the bias too. Return what RMS normalisations read."""
        uncentered = []
        for step in self._steps.of(("Mul", "Div", "Pow")):
            if step.op != "Pow" and step.keeps_dtype and self._ends_normalization(step):
                for op in "Mul", "Add":
                    readers = self.readers[step.outputs[0]]
                    kinds = [self._kinds[value] for r in readers for value in r.inputs]
                    if [r.op for r in readers] == [op] and _CONSTANT in kinds:
                        _keep(step := readers[0])
            elif value := self._squared(step):
                mean = self.producers[value].inputs[-1:] if self._op_of(value) == "Sub" else []
                if mean and self._op_of(mean[0]) == "ReduceMean":
                    for own in self.producers[mean[0]], *self.readers[mean[0]]:
                        _keep(own)
                elif any(r.op == "ReduceMean" for r in self.readers[step.outputs[0]]):
                    uncentered.append(value)
        return uncentered

    def _ends_normalization(self, step: FloatStep) -> bool:
        kinds = {self._kinds[value] for value in step.inputs}
        return bool(step.outputs) and kinds == {_EXTREME, _DATA}

    def _keep_streams(self, normalized: list[int]) -> None:
        """Keep each residual sum that an RMS normalisation reads, and the layers that add to it.

        The normalisation hides the sum's scale from the rest of the model, so training puts no
        bound on it. Such models are mostly trained in bfloat16, which has float32's range.
        """
        stream = list(filter(self._is_sum, normalized))
        for step in self._steps.of(_RMS):
            read = step.inputs[: 2 if step.op == _SKIP_RMS else 1]
            if step.op == _SKIP_RMS or any(map(self._is_sum, read)):
                _keep(step)
                stream += read
        self._keep_sources(stream, _PROJECTING)

    def _is_sum(self, value: int) -> bool:
        values = [value]
        for value in values:
            if self._op_of(value) in (LINK, "Clip", "Identity", "Reshape", "Transpose"):
                values += [v for v in self.producers[value].inputs if v not in values]
        return any(self._op_of(value) in ("Add", _SKIP_RMS) for value in values)

    def _keep_sources(self, values: Iterable[int], last: frozenset[str] = frozenset()) -> None:
        """Keep the arithmetic that leads to some values, back to and including the `last` ops."""
        pending, seen = list(values), set()
        for value in pending:
            step = self.producers.get(value)
            if step is None or step in seen or self.has_mask(step):
                continue
            seen.add(step)
            if step.op in last or step.op == "ConstantOfShape":
                _keep(step)
            elif step.op in _ARITHMETIC or self._moves_no_weight(step):
                _keep(step)
                pending += step.inputs

    def _moves_no_weight(self, step: FloatStep) -> bool:
        return step.op in MOVING and not self._steps.reads_weight(step)


def _keep(step: FloatStep, kind: int = _DATA) -> int:
    step.keeps_dtype |= not step.is_forced
    return kind


def _scalar(tensor: object) -> float:
    """Return the number in a tensor of one float32, and 0 for any other."""
    if not isinstance(tensor, Tensor) or tensor.size != 1 or tensor.dtype is not DataType.FLOAT:
        return 0.0
    try:
        return float(unpack("<f", tensor.tobytes())[0])
    except OnnxError:  # reported when the model is saved
        return 0.0
