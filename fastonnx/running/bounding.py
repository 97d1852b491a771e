"""Chooses how precise each part of a model must be, so that its outputs meet an error bound.

    samples = HeldSamples(source, samples)    # if they are also needed for something else
    units = [Unit(w.name, (w.size // 2, w.size, w.size * 4), (256, 1, 0)) for w in weights]
    levels = levels_within(source, samples, max_error, units, build)
    result = build(levels)

A harm is a squared relative error of the outputs. The harms of independent roundings add up.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from math import inf
from numbers import Real
from typing import NamedTuple

from fastonnx._faults import Fault
from fastonnx._text import listed
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model
from fastonnx.running.judging import HeldSamples, Judge, Verdict
from fastonnx.running.runner import Progress
from fastonnx.running.samples import Samples

_PROBES = 20  # runs that find out where the harm lies
_PROBED_SAMPLES = 4  # the worst ones
_RETURNS = 6  # runs that try to give bytes back
_USUAL_RUNS = _PROBES + _RETURNS + 10
_NEGLIGIBLE = 0.02  # of the bytes that were added; saving less is not worth a run
_BROKEN = 1e3  # stands for an infinite error, so that harms can be added

_OUT_OF_REACH = Fault(
    Code.BOUND_NOT_MET,
    "no result has a relative error within {bound:g}; with every layer precise, {summary}",
    "{hint}",
)
_NOTHING_LEFT = Fault(
    Code.BOUND_NOT_MET,
    "a relative error within {bound:g} needs every layer precise; the most harmful are {names}",
    "allow a larger error; without a bound, {summary}",
)


class Unit(NamedTuple):
    """A part of a model that can have several levels of precision, from 0 up to exact.

    Attributes:
        name: What an error calls it.
        sizes: Its bytes at each level, which never fall. Units may differ in how many they have.
        harms: A guess at its harm at each level, in any unit that all share; 0 at the last level.
            Runs correct the guesses, so it is enough that they tell the levels apart.
    """

    name: str
    sizes: Sequence[int]
    harms: Sequence[float]


class _Move(NamedTuple):
    """Raises a unit from `level` to the next. `worth` is the harm removed for each byte."""

    worth: float
    unit: int
    level: int
    size: int
    harm: float


def require_bound(max_error: object) -> None:
    """Raise unless this can be a `max_error`."""
    if not isinstance(max_error, Real) or isinstance(max_error, bool):
        raise TypeError(f"max_error is a number, not a {type(max_error).__name__}")
    if not 0 < float(max_error) < inf:
        raise ValueError(f"max_error is a relative error above 0, such as 0.01, not {max_error}")


def levels_within(
    source: Model,
    samples: Samples | None,
    max_error: float,
    units: Sequence[Unit],
    build: Callable[[Sequence[int]], Model],
    *,
    hint: str = "allow a larger error",
    progress: Progress | None = None,
) -> list[int]:
    """Return a level for each unit, with few bytes, at which each output meets the bound.

    If level 0 meets it, that takes one run. Otherwise about 20 runs on the worst samples find the
    harmful units, by lowering ever smaller groups of neighbours alone. About 12 runs on all samples
    then raise units, by harm for each byte, until the bound is met, and lower those not needed.
    The levels that are returned have been run on all samples, and met the bound.

    Args:
        samples: Read once. None gives seeded feeds.
        max_error: For each output's relative error over all samples, as `diff_runs` measures it.
        units: In running order.
        build: Returns the model with these levels, and the same one when it is asked again.
        hint: The remedy if even the highest levels miss the bound.
        progress: Called with the runs that are done, and an estimate of their total.

    Raises:
        UnsupportedError: With `bound-not-met`, if the highest levels miss the bound, if nothing
            lower meets it, or if the outputs show nothing on these samples.
    """
    require_bound(max_error)
    held = samples if isinstance(samples, HeldSamples) else HeldSamples(source, samples)
    search = _Search(Judge(source, held), max_error, units, build, progress)
    lowest = search.run([0] * len(units))
    if lowest.error <= max_error:
        return [0] * len(units)
    if (highest := search.run(search.tops)).error > max_error:
        raise _OUT_OF_REACH.error(bound=max_error, summary=highest.summary, hint=hint)
    search.find_harms(lowest)
    levels = search.give_back(search.raise_enough())
    if all(unit.sizes[at] == unit.sizes[-1] for unit, at in zip(units, levels, strict=True)):
        ranked = sorted(range(len(units)), key=lambda unit: -search.harms[unit][0])
        names = listed([units[unit].name for unit in ranked])
        raise _NOTHING_LEFT.error(bound=max_error, names=names, summary=lowest.summary)
    return levels


class _Search:
    """The state of one search.

    Attributes:
        tops: The highest level of each unit.
        harms: By unit and level, the best estimate so far.
    """

    def __init__(
        self,
        judge: Judge,
        bound: float,
        units: Sequence[Unit],
        build: Callable[[Sequence[int]], Model],
        progress: Progress | None,
    ) -> None:
        self._judge, self._bound, self._units = judge, bound, units
        self._build, self._progress = build, progress
        self._verdicts: dict[tuple[tuple[int, ...], tuple[int, ...] | None], Verdict] = {}
        self._worst_samples: tuple[int, ...] | None = None
        self._allowed_harm = bound**2  # on the worst samples
        self.tops = [len(unit.sizes) - 1 for unit in units]
        self.harms = [list(unit.harms) for unit in units]

    def run(self, levels: Sequence[int], samples: tuple[int, ...] | None = None) -> Verdict:
        if (key := (tuple(levels), samples)) not in self._verdicts:
            self._verdicts[key] = self._judge.verdict(self._build(levels), samples)
            if self._progress:
                self._progress(len(self._verdicts), max(_USUAL_RUNS, len(self._verdicts)))
        return self._verdicts[key]

    def find_harms(self, lowest: Verdict) -> None:
        """Measure groups of neighbours, and split the group where the most bytes are at stake."""
        errors, everything = lowest.by_sample, range(len(self._units))
        if len(errors) > _PROBED_SAMPLES:
            ranked = sorted(range(len(errors)), key=lambda number: -errors[number])
            self._worst_samples = tuple(ranked[:_PROBED_SAMPLES])
        last_run = len(self._verdicts) + _PROBES
        groups = {everything: self._probe(everything)}
        self._allowed_harm *= groups[everything] / _harm(lowest)
        for level in range(max(self.tops)):
            self._rescale(everything, self._probe(everything, level), level)
        while len(self._verdicts) < last_run and (group := self._most_at_stake(groups)):
            harm, middle = groups.pop(group), self._middle(group)
            left, right = range(group.start, middle), range(middle, group.stop)
            groups[left] = self._probe(left)
            # A difference of two noisy measures can be trusted only if it is large.
            is_clear = groups[left] < harm / 3 and harm < 1
            groups[right] = harm - groups[left] if is_clear else self._probe(right)
            self._rescale(left, groups[left])
            self._rescale(right, groups[right])

    def raise_enough(self) -> list[_Move]:
        """Return the best moves, as many as meet the bound. Bisect, from the predicted number."""
        moves = self._moves()
        spent = [0, *accumulate(move.size for move in moves)]
        failing, passing, count = 0, len(moves), self._predicted_count(moves)
        while (
            passing - failing > 1 and spent[passing] - spent[failing] > _NEGLIGIBLE * spent[passing]
        ):
            count = min(max(count, failing + 1), passing - 1)
            if self._error(moves[:count]) <= self._bound:
                passing = count
            else:
                failing = count
            count = (failing + passing) // 2
        return moves[:passing]

    def give_back(self, moves: list[_Move]) -> list[int]:
        """Undo the moves of least worth while the bound holds, and return the levels."""
        needed: set[_Move] = set()
        most = len(moves)  # in one attempt
        for _ in range(_RETURNS):
            levels, least = self._levels(moves), _NEGLIGIBLE * sum(move.size for move in moves)
            slack = self._allowed_harm * (1 - (self._error(moves) / self._bound) ** 2)
            free = [m for m in reversed(moves) if levels[m.unit] == m.level + 1 and m not in needed]
            undone: list[_Move] = []
            for move in free:
                if move.harm <= slack and len(undone) < most:
                    undone.append(move)
                    slack -= move.harm
            if sum(move.size for move in undone) <= least:  # the estimates may be wrong
                undone = [move for move in free if move.size > least][:1]
            if not undone:
                break
            rest = [move for move in moves if move not in undone]
            if self._error(rest) <= self._bound:
                moves = rest
            elif len(undone) > 1:
                most = len(undone) // 2
            else:
                needed.update(undone)
        return self._levels(moves)

    def _probe(self, group: range, level: int = 0) -> float:
        """Return the harm of a group at a level, while all other units are exact."""
        levels = [min(level, top) if unit in group else top for unit, top in enumerate(self.tops)]
        return _harm(self.run(levels, self._worst_samples))

    def _rescale(self, group: range, harm: float, level: int = 0) -> None:
        """Share out a group's harm at a level as the estimates do. Higher levels keep in step."""
        rows = [self.harms[unit] for unit in group if level < self.tops[unit]]
        total = sum(row[level] for row in rows)
        for row in rows:
            scaled = [h * harm / total for h in row[level:]] if total else [harm / len(rows)]
            row[level : level + len(scaled)] = scaled
            row[:] = accumulate(row, min)

    def _extra_bytes(self, unit: int) -> int:
        return self._units[unit].sizes[-1] - self._units[unit].sizes[0]

    def _most_at_stake(self, groups: dict[range, float]) -> range | None:
        """A group costs its bytes if it is raised, and otherwise the bytes that offset its harm."""
        moves = self._moves()
        price = moves[max(self._predicted_count(moves), 1) - 1].worth

        def stake(group: range) -> float:
            return min(groups[group], price * sum(map(self._extra_bytes, group)))

        return max((group for group in groups if len(group) > 1), key=stake, default=None)

    def _middle(self, group: range) -> int:
        """Return where to split a group, so that each side has about half its units and bytes."""
        total = sum(map(self._extra_bytes, group)) or 1
        shares = accumulate(1 / len(group) + self._extra_bytes(unit) / total for unit in group)
        return group.start + min(max(bisect_left(list(shares), 1), 1), len(group) - 1)

    def _moves(self) -> list[_Move]:
        """Return all moves, the best first. One that leads to a better one shares its worth."""
        moves = []
        for unit, harms in enumerate(self.harms):
            sizes, worth = self._units[unit].sizes, inf
            for level in range(self.tops[unit]):
                gains = [
                    (harms[level] - harms[higher], sizes[higher] - sizes[level])
                    for higher in range(level + 1, len(sizes))
                ]
                worth = min(worth, max(harm / max(size, 1) for harm, size in gains))
                moves.append(_Move(worth, unit, level, gains[0][1], gains[0][0]))
        return sorted(moves, key=lambda move: -move.worth)

    def _predicted_count(self, moves: list[_Move]) -> int:
        left_out = list(accumulate(move.harm for move in reversed(moves)))
        return len(moves) - bisect_left(left_out, self._allowed_harm)

    def _levels(self, moves: list[_Move]) -> list[int]:
        levels = [0] * len(self._units)
        for move in moves:
            levels[move.unit] += 1
        return levels

    def _error(self, moves: list[_Move]) -> float:
        return self.run(self._levels(moves)).error


def _harm(verdict: Verdict) -> float:
    return min(verdict.error, _BROKEN) ** 2
