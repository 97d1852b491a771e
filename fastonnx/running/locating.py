"""Ranks the nodes of the second model by the error that each adds.

The nodes run one at a time. Each result is paired with one of the first model's, which then
takes its place, so that no node is blamed for an error that it was handed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from fastonnx._text import plural
from fastonnx.diagnostics import OnnxError
from fastonnx.model.model import Model
from fastonnx.running.causes import numeric_cause, structural_causes
from fastonnx.running.emulation import HALVES
from fastonnx.running.measures import inner_error
from fastonnx.running.pairing import Match, Pairer
from fastonnx.running.program import FIRST, SECOND, Program, Session
from fastonnx.running.reference import Content, Reference, data_inputs
from fastonnx.running.results import Culprit
from fastonnx.running.runner import Progress, SlicedRun
from fastonnx.running.samples import Sample
from fastonnx.running.spill import Held, Spill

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
    walk = _Walk(reference, program, free_run.feeds(0), spill)
    units = program.units(
        program.steps_for(program.index.find(program.index.main, n) for n in outputs)
    )
    for done, unit in enumerate(units):
        progress(done, len(units))
        if not walk.run(unit):
            break
    totals = _total_errors(free_run, walk.findings)
    worst: dict[int, _Finding] = {}
    for finding in walk.findings.values():
        if finding.node not in worst or finding.error > worst[finding.node].error:
            worst[finding.node] = finding
    ranked = sorted(worst.values(), key=lambda finding: -finding.error)
    ranked = [finding for finding in ranked if finding.error > _NOISE]
    causes = {finding.node: walk.cause(finding) for finding in ranked[:_EXPLAINED]}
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
    }
    return tuple(trace[finding.node] for finding in ranked), tuple(trace.values())


@dataclass
class _Finding:
    """A value of the second model that has a counterpart, or whose node fails.

    Attributes:
        unpaired: The nodes just before it that have no counterpart, and may share the guilt.
        pardons: The readers to which its error made no difference.
    """

    node: int
    value: int
    match: Match | None
    symptom: str | None
    unpaired: int
    pardons: int = 0

    @property
    def error(self) -> float:
        return self.match.error if self.match else inf


def _total_errors(run: SlicedRun, findings: Mapping[int, _Finding]) -> dict[int, float]:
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


class _Walk:
    """Runs the second model's nodes on the first model's values."""

    def __init__(
        self, reference: Reference, program: Program, feeds: dict[int, Held], spill: Spill
    ) -> None:
        self._reference, self._program, self._spill = reference, program, spill
        self._pairer = Pairer(reference, program)
        self.findings: dict[int, _Finding] = {}
        self._own = feeds  # as computed; kept for values that are unpaired or in doubt
        self._counterparts: dict[int, Content] = {}
        self._sources: dict[int, frozenset[Content]] = {}  # of the unpaired values
        self._unpaired: Counter[int] = Counter()
        for value, info in program.inputs.items():
            if content := reference.named(info.name):
                self._counterparts[value] = content

    def run(self, unit: list[int]) -> bool:
        """Run and pair some nodes that cannot be parted. Return whether the walk can go on."""
        program = self._program
        outputs = [v for node in unit for v in program.made_by(node) if program.is_portable(v)]
        if not outputs:
            return True
        try:
            session = program.session(unit, outputs)
            results = session.run({value: self._fed(value) for value in session.inputs})
        except OnnxError as error:
            return self._fail(unit[-1], outputs, error)
        matches = self._matches(results)
        for doubted in filter(self._is_doubted, session.inputs):
            results, matches = self._retried(session, doubted, results, matches)
        for value, array in results.items():
            self._note(value, array, matches[value])
        return True

    def cause(self, finding: _Finding) -> str | None:
        """Return what is known of why a node adds its error."""
        program, match = self._program, finding.match
        causes = [finding.symptom] if finding.symptom else []
        if match and match.twin is not None:
            causes += structural_causes(
                self._reference, match.twin, program, finding.node, self._counterparts, match.error
            )
        dtype = program.dtype(finding.value)
        if not causes and dtype in HALVES and finding.error <= self._pairer.rounding(finding.value):
            causes.append(f"rounding to {dtype}")
        elif program.index.subgraphs(finding.node) or program.index.operator(finding.node).callee:
            causes.append("it runs whole, so the cause may be in any node inside it")
        elif finding.unpaired:
            before = plural(finding.unpaired, "node")
            causes.append(
                f"this includes the error of {before} before it, which the first model lacks"
            )
        return "; ".join(causes) or None

    def _fed(self, value: int) -> Any:
        if value in self._program.inputs or value not in self._counterparts:
            return self._own[value].get()
        array, dtype = self._counterparts[value].held.get(), self._program.dtype(value)
        with np.errstate(all="ignore"):
            return array.astype(np.float32 if dtype in HALVES else dtype.numpy(), copy=False)

    def _upstream(self, node: int) -> tuple[frozenset[Content], int]:
        """Return the nearest counterparts before a node, and the unpaired nodes on the way."""
        sources, unpaired = set(), 0
        for value in data_inputs(self._program, node):
            if value in self._counterparts:
                sources.add(self._counterparts[value])
            else:
                sources.update(self._sources.get(value, ()))
                unpaired = max(unpaired, self._unpaired[value])
        return frozenset(sources), unpaired

    def _producer(self, value: int) -> int:
        return self._program.index.producer(value) or 0

    def _matches(self, results: Mapping[int, Any]) -> dict[int, Match | None]:
        matches = {}
        for value, array in results.items():
            sources, unpaired = self._upstream(node := self._producer(value))
            matches[value] = self._pairer.match(node, value, array, sources, not unpaired)
        return matches

    def _is_doubted(self, value: int) -> bool:
        return value in self.findings and value in self._own and value not in self._program.results

    def _retried(
        self,
        session: Session,
        doubted: int,
        results: dict[int, Any],
        matches: dict[int, Match | None],
    ) -> tuple[dict[int, Any], dict[int, Match | None]]:
        """Run a node again with the own value of an input that differs from its counterpart.

        If that is much better, the two were no pair, or this node makes up for the difference.
        If it is no worse for any reader, the difference is harmless.
        """
        finding = self.findings[doubted]
        feeds = {v: self._own[v].get() if v == doubted else self._fed(v) for v in session.inputs}
        try:
            retry = session.run(feeds)
        except OnnxError:
            return results, matches
        second_matches = self._matches(retry)
        forced, own = (
            max(match.error if match else inf for match in side.values())
            for side in (matches, second_matches)
        )
        rounding = max(map(self._pairer.rounding, results))
        is_sound = own <= rounding and own < finding.error / 10
        if is_sound and forced > max(10 * own, rounding):
            self._unpair(doubted)
            return retry, second_matches
        finding.pardons += is_sound and own <= 1.5 * forced
        if finding.pardons == len(self._program.readers(doubted)):
            self._unpair(doubted)
        return results, matches

    def _unpair(self, value: int) -> None:
        self._counterparts.pop(value).is_claimed = False
        self._sources[value], unpaired = self._upstream(self.findings.pop(value).node)
        self._unpaired[value] = unpaired + 1

    def _note(self, value: int, array: Any, match: Match | None) -> None:
        sources, unpaired = self._upstream(node := self._producer(value))
        is_different = match is None or match.error > self._pairer.rounding(value)
        if is_different:
            self._own[value] = self._spill.hold(array)
        if match is None:
            self._sources[value], self._unpaired[value] = sources, unpaired + 1
            return
        symptom = None
        if is_different:
            symptom = numeric_cause(match.content.held.get(), array, self._program.dtype(value))
        self.findings[value] = _Finding(node, value, match, symptom, unpaired)
        self._counterparts[value], match.content.is_claimed = match.content, True

    def _fail(self, node: int, outputs: list[int], error: OnnxError) -> bool:
        sources, unpaired = self._upstream(node)
        symptom = f"it fails: {error.diagnostic.message.partition(': ')[2]}"
        for value in outputs:
            match = self._pairer.twin_output(self._producer(value), value, sources)
            self.findings[value] = _Finding(node, value, match, symptom, unpaired)
            if match is None:
                return False
            self._counterparts[value] = match.content
        return True
