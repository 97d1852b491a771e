"""Finds the first model's counterpart of a value of the second, without the help of names.

A sound node that is fed the first model's values gives one of them again, so its content tells.
A faulty node gives something new, and then the structure must tell: what the node reads, its
operator, and what reads its result. A value may have no counterpart, as inside a lowered operator.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from math import inf
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fastonnx.ops.definitions import traits_of
from fastonnx.ops.traits import MOVES, READS_SHAPE
from fastonnx.running.measures import ROUNDING, inner_error
from fastonnx.running.program import Program
from fastonnx.running.reference import Content, Reference, data_inputs

_FLOAT_ROUNDING = 1e-4
_RELATED = 0.5  # arrays with less error than this are not alike by chance
_CLOSELY_RELATED = 0.1
_UNRELATED = 0.9  # and beyond this, more error says nothing more
_LONGEST_FOLD = 4  # nodes that may have been folded into the one before them
_MOST_TRIED = 3

_Role = tuple[str, int]  # a reader's operator, and the number of its data inputs


class Counterpart(NamedTuple):
    """A counterpart.

    Attributes:
        twin: The first model's node that does the same job, if one node does.
    """

    content: Content
    error: float
    twin: int | None = None


class _Candidate(NamedTuple):
    content: Content
    twin: int | None


class Pairer:
    """Pairs values of `program` with the contents of `reference`."""

    def __init__(self, reference: Reference, program: Program) -> None:
        self._reference, self._ours, self._theirs = reference, program, reference.program
        self._their_operators = {self._theirs.index.operator(n).id for n in self._theirs.steps}
        self._known_twins: dict[tuple[str, int, frozenset[Content]], list[_Candidate]] = {}
        self._their_rounding = max(
            (ROUNDING.get(self._theirs.dtype(value), 0) for value in self._theirs.varying),
            default=0,
        )

    def rounding(self, value: int) -> float:
        """Return the relative error that rounding alone may give a value."""
        if not self._ours.is_float(value):
            return 0.0
        return max(ROUNDING.get(self._ours.dtype(value), _FLOAT_ROUNDING), self._their_rounding)

    def match(
        self,
        node: int,
        value: int,
        array: NDArray[Any],
        sources: Collection[Content],
        unpaired: int,
    ) -> Counterpart | None:
        """Return the counterpart of a node's output.

        Args:
            sources: The counterparts of the nearest values upstream that have one.
            unpaired: How many nodes lie between those and this node.
        """
        estimates = self._reference.estimates(array)
        twins = self._twins(node, value, sources) if not unpaired else []
        name = self._ours.index.name(value)
        if value in self._ours.results and (output := self._reference.named(name)):
            twin = next((twin for content, twin in twins if content is output), None)
            return _measured([_Candidate(output, twin)], array)
        near = [candidate for candidate in twins if candidate.content in estimates]
        misshapen = [c for c in twins if c.twin is not None and c.content.shape != array.shape]
        rounding = self.rounding(value)
        # A node that has become a no-op gives its input, but that is not its counterpart.
        excluded = sources if near or misshapen else ()
        others = (c for c in estimates if estimates[c] <= rounding and c not in excluded)
        candidates = near + [_Candidate(content, None) for content in others]
        best = min((estimates[c.content] for c in candidates), default=inf)
        if best <= rounding:
            tied = [c for c in candidates if estimates[c.content] <= 2 * best]
            tied.sort(key=lambda c: (c not in near, estimates[c.content]))
            closest = _measured(tied, array)
            if closest.error <= rounding or any(c.content is closest.content for c in near):
                return closest
        roles = _roles(self._ours, value)
        chosen = min(near, key=lambda c: self._doubt(c, roles, estimates), default=None)
        if chosen and (
            roles & self._roles_of(chosen.content) or estimates[chosen.content] < _CLOSELY_RELATED
        ):
            return _measured([chosen], array)
        for content, twin in () if chosen else misshapen:
            if not content.is_claimed and roles & self._roles_of(content):
                return Counterpart(content, inf, twin)
        match = None
        if sources and self._ours.is_float(value):
            match = self._by_readers(node, array, sources, unpaired, roles, estimates)
        return match or (chosen and _measured([chosen], array))

    def is_new(self, node: int) -> bool:
        """Tell whether the first model lacks a node's operator, as it does a fused one."""
        return self._ours.index.operator(node).id not in self._their_operators

    def guesses(self, array: NDArray[Any], sources: Collection[Content]) -> list[Content]:
        """Return all that a fused node may have been meant to give, the closest first."""
        estimates, reference = self._reference.estimates(array), self._reference
        contents = {c: None for n in reference.descendants(sources) for c in reference.made_by(n)}
        return sorted((c for c in contents if c in estimates), key=estimates.__getitem__)

    def confirms(self, guess: Content, value: int, array: NDArray[Any]) -> bool:
        """Tell whether a node that was fed a guess has given something that follows from it."""
        estimates = self._reference.estimates(array).items()
        return any(
            error <= self.rounding(value) and content.place > guess.place and not content.is_claimed
            for content, error in estimates
        )

    def twin_output(
        self, node: int, value: int, sources: Collection[Content]
    ) -> Counterpart | None:
        """Return the counterpart of a value that could not be computed."""
        twins = (c for c in self._twins(node, value, sources) if c.twin is not None)
        chosen = min(twins, key=lambda candidate: candidate.content.is_claimed, default=None)
        return chosen and Counterpart(chosen.content, inf, chosen.twin)

    def _doubt(
        self, candidate: _Candidate, roles: set[_Role], estimates: dict[Content, float]
    ) -> tuple[bool, bool, float, bool, int]:
        content, theirs = candidate.content, self._roles_of(candidate.content)
        error = min(estimates[content], _UNRELATED)
        return not roles & theirs, content.is_claimed, error, roles != theirs, content.place

    def _twins(self, node: int, value: int, sources: Collection[Content]) -> list[_Candidate]:
        """Return what the same operator makes of the same data, and what may be folded into it."""
        index = self._ours.index
        key = index.operator(node).id, index.outputs(node).index(value), frozenset(sources)
        if key not in self._known_twins:  # every layer asks the same of the same sizes
            distinct: dict[tuple[Content, bool], _Candidate] = {}
            for candidate in self._find_twins(*key) if sources else ():
                distinct.setdefault((candidate.content, candidate.twin is None), candidate)
            self._known_twins[key] = list(distinct.values())
        return self._known_twins[key]

    def _find_twins(
        self, operator: str, position: int, sources: frozenset[Content]
    ) -> Iterator[_Candidate]:
        reference, index = self._reference, self._theirs.index
        for twin in reference.readers(max(sources, key=lambda content: content.place)):
            outputs = index.outputs(twin)
            if index.operator(twin).id != operator or position >= len(outputs):
                continue
            content = reference.contents.get(outputs[position])
            if content and sources <= set(map(reference.contents.get, index.reads(twin))):
                yield _Candidate(content, twin)
                if len(data_inputs(self._theirs, twin)) <= len(sources):
                    yield from self._folded(outputs[position])

    def _folded(self, value: int) -> Iterator[_Candidate]:
        for _ in range(_LONGEST_FOLD):
            readers = self._theirs.readers(value)
            if len(readers) != 1 or data_inputs(self._theirs, readers[0]) != [value]:
                return
            value = self._theirs.made_by(readers[0])[0]
            if content := self._reference.contents.get(value):
                yield _Candidate(content, None)

    def _by_readers(
        self,
        node: int,
        array: NDArray[Any],
        sources: Collection[Content],
        unpaired: int,
        roles: set[_Role],
        estimates: dict[Content, float],
    ) -> Counterpart | None:
        """Pair a value whose node has no twin: it is fused, quantised, or of another operator."""
        reference, index = self._reference, self._theirs.index
        latest = max(content.place for content in sources)
        next_steps = sorted({step for content in sources for step in reference.readers(content)})
        next_contents = {c: step for step in next_steps for c in reference.made_by(step)}
        has_new_readers = any(operator not in self._their_operators for operator, _ in roles)
        # A node with the same inputs and readers does the same job, whatever its operator.
        peers = [
            _Candidate(content, step)
            for content, step in next_contents.items()
            if not unpaired
            and content in estimates
            and not content.is_claimed
            and set(map(reference.contents.get, data_inputs(self._theirs, step))) == set(sources)
            and roles & self._roles_of(content)
        ]
        limit = _CLOSELY_RELATED if peers else _RELATED
        related = (c for c in estimates if estimates[c] < limit and c.place >= latest)
        for content in sorted(related, key=estimates.__getitem__)[:_MOST_TRIED]:
            is_fused = content not in sources and content not in next_contents
            if roles & self._roles_of(content) or (has_new_readers and is_fused):
                twin = None if unpaired else next_contents.get(content)
                return _measured([_Candidate(content, twin)], array)
        if peers:
            return _measured([min(peers, key=lambda c: self._doubt(c, roles, estimates))], array)
        operator = self._ours.index.operator(node).id
        for other in reference.descendants(sources)[unpaired:]:
            if not unpaired or index.operator(other).id == operator:
                for content in reference.made_by(other):
                    is_free = content in estimates and not content.is_claimed
                    if is_free and roles == self._roles_of(content):
                        return _measured([_Candidate(content, None)], array)
        return None

    def _roles_of(self, content: Content) -> set[_Role]:
        return {r for value in content.values for r in _roles(self._theirs, value, content.values)}


def _measured(candidates: list[_Candidate], array: NDArray[Any]) -> Counterpart:
    """Return the closest of the first few, by all of their elements."""
    matches: dict[Content, Counterpart] = {}
    for content, twin in candidates:
        if content not in matches:
            matches[content] = Counterpart(content, inner_error(content.held.get(), array), twin)
            if matches[content].error == 0 or len(matches) == _MOST_TRIED:
                break
    return min(matches.values(), key=lambda match: match.error)


def _roles(program: Program, value: int, copies: Collection[int] = ()) -> set[_Role]:
    """Return how a value is read, past the nodes that only copy it or change its type."""
    roles, values = set(), [value]
    for value in values:
        if value in program.results:
            roles.add(("", 0))
        for reader in program.readers(value):
            made, inputs = program.made_by(reader), data_inputs(program, reader)
            operator = program.index.operator(reader).id
            is_copy = made[0] in copies and (operator == "Cast" or traits_of(operator) & MOVES)
            if is_copy or (program.is_float(value) and traits_of(operator) & READS_SHAPE):
                continue
            if inputs == [value] and _is_retyping(program, value, made[0]):
                values.append(made[0])
            else:
                roles.add((operator, len(inputs)))
    return roles


def _is_retyping(program: Program, source: int, result: int) -> bool:
    shapes = program.facts.fact(source).shape, program.facts.fact(result).shape
    return program.dtype(source) != program.dtype(result) and shapes[0] == shapes[1]
