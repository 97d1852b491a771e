"""Measures many variants of one model against it, and runs the model itself only once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from fastonnx._faults import Fault
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model
from fastonnx.running.feeds import GIVE_INPUTS, seeded_samples, shows_nothing
from fastonnx.running.measures import ErrorMeter, fingerprint
from fastonnx.running.runner import SlicedRun, run_outputs
from fastonnx.running.samples import Sample, Samples, named_samples
from fastonnx.running.spill import Spill

_BLANK = Fault(
    Code.BOUND_NOT_MET,
    "no error can be measured, since the model's outputs are empty, constant or not finite",
    GIVE_INPUTS,
)


class HeldSamples:
    """Samples that can be read any number of times. Most wait in a temporary file.

    Args:
        samples: They are read once, now. None gives seeded feeds for `model`.

    Attributes:
        vary: Whether any two of them differ.
    """

    def __init__(self, model: Model, samples: Samples | None) -> None:
        self.spill = Spill()
        self._held = [
            (sample.source, {name: self.spill.hold(value) for name, value in sample.items()})
            for sample in named_samples(seeded_samples(model) if samples is None else samples)
        ]
        keys = ({name: fingerprint(value) for name, value in sample.items()} for sample in self)
        first = next(keys)
        self.vary = any(key != first for key in keys)

    def __len__(self) -> int:
        return len(self._held)

    def __getitem__(self, number: int) -> Sample:
        source, feeds = self._held[number]
        return Sample({name: value.get() for name, value in feeds.items()}, source)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))


class Verdict(NamedTuple):
    """The largest relative error among a variant's outputs, as `diff_runs` gives it.

    Attributes:
        error: Infinite if an output is not finite or changes its shape, or if the run fails.
        summary: The worst output and what is wrong with it, in words.
        by_sample: The largest relative error on each sample.
    """

    error: float
    summary: str
    by_sample: list[float]


class Judge:
    """Holds a model's outputs on some samples."""

    def __init__(self, model: Model, samples: HeldSamples) -> None:
        self._samples = samples
        names = [info.name for info in model.graph.outputs]
        self._expected = SlicedRun(model, samples, names).collect()
        if shows_nothing(*self._expected, samples_vary=samples.vary):
            raise _BLANK.error()

    def verdict(self, variant: Model, numbers: Sequence[int] | None = None) -> Verdict:
        """Run a variant on all samples, or on those with these numbers."""
        numbers = range(len(self._samples)) if numbers is None else numbers
        meters = {name: ErrorMeter(name, inf, 0) for name in self._expected[0]}
        wanted = map(self._expected.__getitem__, numbers)
        runs = run_outputs(variant, map(self._samples.__getitem__, numbers))
        try:
            by_sample = [
                max(meters[name].add(x.get(), outputs[name]) for name, x in expected.items())
                for expected, outputs in zip(wanted, runs, strict=True)
            ]
        except OnnxError as error:
            if error.code is not Code.SHAPE_MISMATCH:  # such as an index made from a NaN
                raise
            return Verdict(inf, error.diagnostic.message, [inf] * len(numbers))
        results = [meter.result() for meter in meters.values()]
        errors = [inf if result.problem else result.relative_error or 0 for result in results]
        return Verdict(max(errors), str(results[errors.index(max(errors))]), by_sample)
