"""Finds a way through steps of which some have several outcomes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

from fastonnx.transforms.batch.edits import Edit
from fastonnx.transforms.batch.layouts import Layout, Refusal

_BASE_BUDGET, _BUDGET_PER_STEP = 20_000, 20
_MAX_SUSPECTS = 64  # a deep model's last value depends on every choice, and all would not fit

_Suspects: TypeAlias = tuple[int, ...]
"""The latest choices that something depends on, by their places on the stack, in order."""


class Outcome(NamedTuple):
    """The layouts of the values that a step makes batched, and the edits that make them true."""

    layouts: Mapping[int, Layout] = {}
    edits: Sequence[Edit] = ()


class ProofStep(NamedTuple):
    """A part of the proof. From the layouts of `reads`, it gives outcomes or raises `Refusal`."""

    node: int
    reads: Sequence[int]
    writes: Sequence[int]
    outcomes: Callable[[], list[Outcome]]


class NoWay(Exception):
    """No choice of outcomes gets through. It holds the refusal that came latest in the model."""

    def __init__(self, node: int, reason: str) -> None:
        self.node, self.reason = node, reason


@dataclass
class _Choice:
    """A step with outcomes left to try. `suspects` are the earlier choices to try after those."""

    step: int
    outcomes: list[Outcome]
    suspects: _Suspects


def solve(steps: Sequence[ProofStep], layouts: dict[int, Layout]) -> list[Edit]:
    """Fill in the layouts, and return the edits.

    After a refusal, the search goes back to the latest choice that the refused step depends on
    (conflict-directed backjumping).
    """
    choices: list[_Choice] = []
    causes: dict[int, _Suspects] = {}
    edits: list[Sequence[Edit]] = [()] * len(steps)
    at, furthest, reason = 0, -1, ""
    budget = _BASE_BUDGET + _BUDGET_PER_STEP * len(steps)
    while at < len(steps):
        budget -= 1
        suspects = _causes_of(steps[at], causes)
        try:
            outcome, *others = steps[at].outcomes()
            if others:
                choices.append(_Choice(at, others, suspects))
        except Refusal as refusal:
            if at > furthest:
                furthest, reason = at, str(refusal)
            if budget < 0 or not _back_up(choices, suspects):
                raise NoWay(steps[furthest].node, reason) from None
            at, outcome = choices[-1].step, choices[-1].outcomes.pop(0)
            suspects = _causes_of(steps[at], causes)
        if choices and choices[-1].step == at:
            suspects = (*suspects[1 - _MAX_SUSPECTS :], len(choices) - 1)
        for value in steps[at].writes:
            causes[value] = suspects
            layouts.pop(value, None)
        layouts.update(outcome.layouts)
        edits[at] = outcome.edits
        at += 1
    return [edit for own in edits for edit in own]


def _causes_of(step: ProofStep, causes: Mapping[int, _Suspects]) -> _Suspects:
    return _merged([own for value in step.reads if (own := causes.get(value))])


def _merged(groups: list[_Suspects]) -> _Suspects:
    return groups[0] if len(groups) == 1 else tuple(sorted({*chain(*groups)})[-_MAX_SUSPECTS:])


def _back_up(choices: list[_Choice], suspects: _Suspects) -> bool:
    """Drop choices until the last is a suspect with an outcome left, and tell if there is one."""
    while suspects:
        del choices[suspects[-1] + 1 :]
        choices[-1].suspects = _merged([choices[-1].suspects, suspects[:-1]])
        if choices[-1].outcomes:
            return True
        suspects = choices[-1].suspects
    return False
