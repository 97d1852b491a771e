"""Ranks the nodes of the second model by the error that each adds."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

from fastonnx.diagnostics import OnnxError
from fastonnx.model.model import Model
from fastonnx.running.measures import inner_error
from fastonnx.running.program import FIRST, SECOND
from fastonnx.running.reference import Reference
from fastonnx.running.replay import Replay, ReplayedValue
from fastonnx.running.results import Culprit
from fastonnx.running.runner import Progress, SlicedRun
from fastonnx.running.samples import Sample
from fastonnx.running.spill import Spill

_NOISE = 1e-6  # float32 rounds this much when a sum is taken in another order
_EXPLAINED = 20  # culprits whose weights are compared, which means reading them


def locate_error(
    a: Model, b: Model, sample: Sample, outputs: Collection[str], progress: Progress
) -> tuple[tuple[Culprit, ...], tuple[Culprit, ...]]:
    """Return the culprits among the nodes that some outputs need, and all paired nodes in order."""
    inputs, spill = [info.name for model in (a, b) for info in model.graph.inputs], Spill()
    reference = Reference(SlicedRun(a, [sample], label=FIRST, other_inputs=inputs, spill=spill))
    free_run = SlicedRun(b, [sample], label=SECOND, other_inputs=inputs, spill=spill)
    program = free_run.program
    replay = Replay(reference, program, free_run.feeds(0), spill)
    units = program.units(
        program.steps_for(program.index.find(program.index.main, n) for n in outputs)
    )
    for done, unit in enumerate(units):
        progress(done, len(units))
        if not replay.run(unit):
            break
    totals = _total_errors(free_run, replay.findings)
    worst: dict[int, ReplayedValue] = {}
    for finding in replay.findings.values():
        if finding.node not in worst or finding.error > worst[finding.node].error:
            worst[finding.node] = finding
    ranked = sorted(worst.values(), key=lambda finding: -finding.error)
    ranked = [finding for finding in ranked if finding.error > _NOISE]
    causes = {finding.node: replay.cause(finding) for finding in ranked[:_EXPLAINED]}
    index = program.index
    trace = {
        node: Culprit(
            index.record(node),
            index.path(index.main, node),
            finding.error,
            totals.get(finding.value),
            causes.get(node, finding.symptom),
        )
        for node, finding in worst.items()
        if finding.error or program.is_float(finding.value)
    }
    return tuple(trace[finding.node] for finding in ranked), tuple(trace.values())


def _total_errors(run: SlicedRun, findings: Mapping[int, ReplayedValue]) -> dict[int, float]:
    index, totals = run.program.index, {}
    with suppress(OnnxError):  # the failure is among the findings
        for piece in run:
            (values,) = piece.run()
            for name, array in values.items():
                finding = findings.get(index.find(index.main, name))
                if finding and finding.match:
                    totals[finding.value] = inner_error(finding.match.content.held.get(), array)
            values.clear()
    return totals
