"""Runs two models on the same samples, and compares their outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice

from fastonnx._extras import require
from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.diagnostics import Code, OnnxError
from fastonnx.model.model import Model, require_model
from fastonnx.running.feeds import seeded_samples
from fastonnx.running.judging import HeldSamples
from fastonnx.running.loading import load_problem
from fastonnx.running.locating import locate_error
from fastonnx.running.measures import ErrorMeter
from fastonnx.running.program import FIRST, SECOND
from fastonnx.running.results import RunDiff
from fastonnx.running.runner import Progress, SlicedRun
from fastonnx.running.samples import Sample, Samples, named_samples

_FIRST_ROUND = 4  # samples
_MOST_IN_A_ROUND = 256
_ROUND_BYTES = 1 << 30  # of the temporary file
_STEPS = 1000  # of progress, for each sample

_UNKNOWN_OUTPUTS = Fault(
    Code.UNKNOWN_NAME, "neither model has the output {names}", "the first has {known}"
)


def diff_runs(
    a: Model,
    b: Model,
    samples: Samples | None = None,
    *,
    outputs: Iterable[str] | None = None,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    locate: bool = False,
) -> RunDiff:
    """Run two models in onnxruntime, a few layers at a time, and compare what they compute.

    Halves are rounded as real hardware does, and random nodes draw the same in both models.

    Args:
        samples: Feeds, from input name to array, read one at a time. A feed may be for one model
            alone. None gives seeded feeds.
        outputs: The names to compare. The default is all of either model.
        atol: With `rtol`, the tolerance for each float, as in `numpy.isclose`.
        locate: Also rank the nodes of `b` by the error that each adds, on the worst sample. If
            `b` fails on a sample, that is then a `problem` of the result, and is not raised.
    """
    return compare_runs(a, b, samples, outputs=outputs, atol=atol, rtol=rtol, locate=locate)


def compare_runs(
    a: Model,
    b: Model,
    samples: Samples | None = None,
    *,
    outputs: Iterable[str] | None = None,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    locate: bool = False,
    progress: Progress | None = None,
) -> RunDiff:
    """Do as `diff_runs`, and call `progress` with the work that is done and its total."""
    require("onnxruntime", "onnxruntime")
    require_model(a)
    require_model(b)
    if not (atol >= 0 and rtol >= 0):
        raise ValueError(f"atol and rtol are numbers from 0 up, not {atol!r} and {rtol!r}")
    meters = {name: ErrorMeter(name, atol, rtol) for name in _output_names(a, b, outputs)}
    samples = seeded_samples(a, b, FIRST) if samples is None else samples
    total = len(samples) if isinstance(samples, Sized) else None
    comparison = _Comparison(a, b, meters, progress, total and total + locate)
    problem = None
    try:
        comparison.run(named_samples(samples))
    except OnnxError as error:
        if not (locate and comparison.second_failed):
            raise
        problem = error.diagnostic.message
    problem = problem or load_problem(a, b)
    measured = () if comparison.second_failed else meters.values()
    results = tuple(meter.result(samples_vary=comparison.samples_vary) for meter in measured)
    if not locate or comparison.worst is None:
        return RunDiff(results, comparison.count, problem)
    advance = comparison.progress(comparison.count, 1)
    culprits, trace = locate_error(a, b, comparison.worst, comparison.shared, advance)
    return RunDiff(results, comparison.count, problem, culprits, trace)


def _output_names(a: Model, b: Model, chosen: Iterable[str] | None) -> list[str]:
    known = dict.fromkeys(info.name for info in (*a.graph.outputs, *b.graph.outputs))
    if chosen is None:
        return list(known)
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    if not names:
        raise ValueError("outputs is empty; pass None to compare all")
    if unknown := [name for name in names if name not in known]:
        own = [info.name for info in a.graph.outputs]
        raise _UNKNOWN_OUTPUTS.error(names=listed(unknown), known=listed(own))
    return names


class _Comparison:
    """Feeds the meters. It takes the samples in rounds, so that the temporary file stays small.

    Attributes:
        count: The samples that have been compared.
        worst: The sample with the largest error, or the one on which the second model failed.
    """

    def __init__(
        self,
        a: Model,
        b: Model,
        meters: dict[str, ErrorMeter],
        progress: Progress | None,
        total: int | None,
    ) -> None:
        self._a, self._b, self._meters = a, b, meters
        self._progress, self._total = progress, total
        self.inputs = {info.name for model in (a, b) for info in model.graph.inputs}
        first, second = ({info.name for info in model.graph.outputs} for model in (a, b))
        self.shared = [name for name in meters if name in first and name in second]
        for name in meters.keys() - self.shared:
            meters[name].fail(f"only {FIRST if name in first else SECOND} has it")
        self.count, self._worst_error = 0, -1.0
        self.worst: Sample | None = None
        self.second_failed = self.samples_vary = False

    def run(self, samples: Iterator[Sample]) -> None:
        size = _FIRST_ROUND
        for first in samples:
            held = HeldSamples(self._a, chain([first], islice(samples, size - 1)))
            self._round(held)
            self.samples_vary |= held.vary
            fitting = _ROUND_BYTES * len(held) // max(held.spill.file_bytes, 1)
            size = max(_FIRST_ROUND, min(fitting, _MOST_IN_A_ROUND))

    def progress(self, start: float, share: float) -> Progress:
        """Return a callback for work that goes from `start` over `share`, both in samples."""

        def advance(done: int, total: int | None) -> None:
            if self._progress and total:
                reached = int((start + share * done / total) * _STEPS)
                self._progress(reached, self._total and self._total * _STEPS)

        return advance

    def _round(self, held: HeldSamples) -> None:
        half = len(held) / 2
        first, second = (
            SlicedRun(
                model,
                held,
                self.shared,
                label=label,
                other_inputs=self.inputs,
                progress=self.progress(self.count + start, half),
                spill=held.spill,
            )
            for model, label, start in ((self._a, FIRST, 0), (self._b, SECOND, half))
        )
        expected, errors = first.collect(), [0.0] * len(held)
        for piece in second:
            number = 0
            try:
                for values in piece.run():
                    for name in list(values):
                        error = self._meters[name].add(
                            expected[number].pop(name).get(), values.pop(name)
                        )
                        errors[number] = max(errors[number], error)
                    number += 1
            except OnnxError:
                self.worst, self.second_failed = held[number], True
                raise
        if max(errors) > self._worst_error:
            self._worst_error = max(errors)
            self.worst = held[errors.index(self._worst_error)]
        self.count += len(held)
