"""Runs the second model's nodes one at a time, on the first model's values.

Each result is paired with one of the first model's, which then takes its place, so that no node is
blamed for an error that it was handed. If the two differ, the pairing may be wrong. So the second
model's own value is carried along as a *shadow*, and later nodes are run on both, to see which
gives the first model's results. To *acquit* a value is to undo its pairing, and blame it no more.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from fastonnx._text import plural
from fastonnx.diagnostics import OnnxError
from fastonnx.ops.data_types import HALVES
from fastonnx.running.causes import numeric_cause, structural_causes
from fastonnx.running.measures import inner_error
from fastonnx.running.pairing import Counterpart, Pairer
from fastonnx.running.program import Program, Session
from fastonnx.running.reference import Content, Reference, data_inputs
from fastonnx.running.spill import Held, Spill

_LONGEST_SHADOW = 100  # values; more than any lowered operator has


@dataclass
class ReplayedValue:
    """A value of the second model that has a counterpart, or whose node fails.

    Attributes:
        unpaired: The nodes just before it that have no counterpart, and may share the guilt.
        pardons: The readers to which its error made no difference.
    """

    node: int
    value: int
    match: Counterpart | None
    symptom: str | None
    unpaired: int
    pardons: int = 0

    @property
    def error(self) -> float:
        return self.match.error if self.match else inf


class _Shadow(NamedTuple):
    """What a value would be if no counterpart that differs had been fed in its recent past.

    Attributes:
        lineage: The values since the last sure pair, itself included.
    """

    held: Held
    lineage: frozenset[int]


class Replay:
    """Runs the second model's nodes on the first model's values."""

    def __init__(
        self, reference: Reference, program: Program, feeds: dict[int, Held], spill: Spill
    ) -> None:
        self._reference, self._program, self._spill = reference, program, spill
        self._pairer = Pairer(reference, program)
        self.findings: dict[int, ReplayedValue] = {}
        self._own = feeds  # as computed; kept for values that are unpaired or in doubt
        self._unsure: set[int] = set()  # results of fused nodes that match nothing well
        self._shadows: dict[int, _Shadow] = {}
        self._counterparts: dict[int, Content] = {}
        self._sources: dict[int, frozenset[Content]] = {}  # of the unpaired values
        self._unpaired: Counter[int] = Counter()
        for value, info in program.inputs.items():
            if content := reference.named(info.name):
                self._counterparts[value] = content

    def run(self, unit: list[int]) -> bool:
        """Run and pair some nodes that cannot be parted. Return whether the replay can go on."""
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
        if not self._is_sound(matches) and (guessed := self._guessed(session)):
            results, matches = guessed, self._matches(guessed)
        shadowed = [value for value in session.inputs if value in self._shadows]
        retry = self._retried(session) if shadowed else None
        lineage = frozenset[int]().union(*(self._shadows[value].lineage for value in shadowed))
        if retry is not None and self._acquits(shadowed, lineage, matches, retry):
            results, matches, retry, lineage = retry, self._matches(retry), None, frozenset()
        for value, array in results.items():
            self._note(value, array, matches[value])
            if value not in self._own:
                continue
            if retry is not None and len(lineage) < _LONGEST_SHADOW:
                self._shadows[value] = _Shadow(self._spill.hold(retry[value]), lineage | {value})
            elif value in self.findings:
                self._shadows[value] = _Shadow(self._own[value], frozenset([value]))
        return True

    def cause(self, finding: ReplayedValue) -> str | None:
        """Return what is known of why a node adds its error."""
        program, match = self._program, finding.match
        causes = [finding.symptom] if finding.symptom else []
        if match and match.twin is not None:
            causes += structural_causes(
                self._reference, match.twin, program, finding.node, self._counterparts
            )
        dtype = program.dtype(finding.value)
        if not causes and dtype in HALVES and finding.error <= self._pairer.rounding(finding.value):
            causes.append(f"rounding to {dtype}")
        elif program.index.subgraphs(finding.node) or program.index.operator(finding.node).callee:
            causes.append("it runs whole, so the cause may be in any node inside it")
        elif finding.unpaired:
            before = plural(finding.unpaired, "node")
            causes.append(f"this includes the error of {before} before it with no counterpart")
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

    def _matches(self, results: Mapping[int, Any]) -> dict[int, Counterpart | None]:
        matches = {}
        for value, array in results.items():
            sources, unpaired = self._upstream(node := self._producer(value))
            matches[value] = self._pairer.match(node, value, array, sources, unpaired)
        return matches

    def _is_sound(self, matches: Mapping[int, Counterpart | None]) -> bool:
        return all(m and m.error <= self._pairer.rounding(value) for value, m in matches.items())

    def _guessed(self, session: Session) -> dict[int, Any] | None:
        """Pair a faulty fused node's result by trying what makes its reader right."""
        for value in filter(self._unsure.__contains__, session.inputs):
            self._unsure.remove(value)
            array, feeds = self._own[value].get(), {v: self._fed(v) for v in session.inputs}
            sources, _ = self._upstream(self._producer(value))
            for guess in self._pairer.guesses(array, sources):
                expected = guess.held.get()
                with suppress(OnnxError):
                    results = session.run(feeds | {value: expected.astype(array.dtype)})
                    if any(self._pairer.confirms(guess, *result) for result in results.items()):
                        if value in self._counterparts:
                            self._counterparts[value].is_claimed = False
                        self._note(value, array, Counterpart(guess, inner_error(expected, array)))
                        self._shadows[value] = _Shadow(self._own[value], frozenset([value]))
                        self._unsure.discard(value)
                        return results
        return None

    def _retried(self, session: Session) -> dict[int, Any] | None:
        feeds = {
            value: self._shadows[value].held.get() if value in self._shadows else self._fed(value)
            for value in session.inputs
        }
        try:
            return session.run(feeds)
        except OnnxError:
            return None

    def _acquits(
        self,
        shadowed: list[int],
        lineage: frozenset[int],
        matches: Mapping[int, Counterpart | None],
        retry: Mapping[int, Any],
    ) -> bool:
        """Judge doubtful pairs by what a later node makes of the second model's own values.

        If that is much better, they were no pairs, or the node makes up for their difference.
        If it is no worse for any reader, the difference is harmless.
        """
        forced, own = (
            max(match.error if match else inf for match in side.values())
            for side in (matches, self._matches(retry))
        )
        rounding = max(map(self._pairer.rounding, retry))
        if own > rounding:
            return False
        if forced > max(10 * own, rounding):
            for value in sorted(lineage, key=list(self._own).index):
                self._acquit(value)
            return True
        for value in shadowed:
            finding = self.findings.get(value)
            if finding and own <= min(1.5 * forced, finding.error / 10):
                finding.pardons += 1
                if finding.pardons == len(self._program.readers(value)):
                    self._acquit(value)
        return False

    def _acquit(self, value: int) -> None:
        if value in self._program.results or value not in self._shadows:
            return
        self._own[value] = self._shadows.pop(value).held
        if self.findings.pop(value, None):
            self._counterparts.pop(value).is_claimed = False
        self._sources[value], unpaired = self._upstream(self._producer(value))
        self._unpaired[value] = unpaired + 1

    def _note(self, value: int, array: Any, match: Counterpart | None) -> None:
        sources, unpaired = self._upstream(node := self._producer(value))
        is_different = match is None or match.error > self._pairer.rounding(value)
        if is_different:
            self._own[value] = self._spill.hold(array)
            is_fused = self._pairer.is_new(node) and sources and not unpaired
            if is_fused and self._program.is_float(value) and (not match or match.twin is None):
                self._unsure.add(value)
        if match is None:
            self._sources[value], self._unpaired[value] = sources, unpaired + 1
            return
        symptom = None
        if is_different:
            symptom = numeric_cause(match.content.held.get(), array, self._program.dtype(value))
        self.findings[value] = ReplayedValue(node, value, match, symptom, unpaired)
        self._counterparts[value], match.content.is_claimed = match.content, True

    def _fail(self, node: int, outputs: list[int], error: OnnxError) -> bool:
        sources, unpaired = self._upstream(node)
        symptom = f"it fails: {error.diagnostic.message.partition(': ')[2]}"
        for value in outputs:
            match = self._pairer.twin_output(self._producer(value), value, sources)
            self.findings[value] = ReplayedValue(node, value, match, symptom, unpaired)
            if match is None:
                return False
            self._counterparts[value] = match.content
        return True
