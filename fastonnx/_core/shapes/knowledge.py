"""What holds of the symbols in every run that has got as far as some node, and proofs from that.

A node that can run only if two sizes are equal, or one is at least another, adds that to the
knowledge of its outputs. It reaches the values that depend on those, and no others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

from fastonnx._core.shapes.formulas import (
    BROADCAST,
    FRESH,
    MAX,
    MIN,
    QUOTIENT,
    SYMBOL,
    Algebra,
    Atom,
    Dim,
    Formula,
    bounds,
)

_Claim: TypeAlias = "tuple[Atom | None, Dim]"
"""An atom and what it equals, or None and a size that is not negative."""

_MAX_CLAIMS = 32  # the oldest are forgotten
_MAX_STEPS = 48  # of one proof
_MANY_FORMULAS = 50_000  # far more than a real model makes; past it, only short proofs are tried


class Knowledge:
    """A set of claims. Equal sets of one algebra are one object.

    Attributes:
        hinted: Something here rests on a declaration, which may be wrong.
        behind_unknown: An operator with no rule came before, so declarations may fill in.
    """

    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.hinted, self.behind_unknown = algebra, False, False
        self.claims: frozenset[_Claim] = frozenset()
        self._all: dict[object, Knowledge] = {(self.claims, False, False): self}
        self._ages: dict[_Claim, int] = {}
        self._equal: dict[Atom, Dim] = {}
        self._nonnegative: list[Formula] = []
        self._symbols: set[int] = set()
        self._memo: dict[object, Dim] = {}
        self._unions: dict[Knowledge, Knowledge] = {}
        self._steps = 0

    def _made(self, claims: frozenset[_Claim], hinted: bool, behind_unknown: bool) -> Knowledge:
        if len(claims) > _MAX_CLAIMS:
            claims = frozenset(sorted(claims, key=self._ages.__getitem__)[-_MAX_CLAIMS:])
        made = self._all.get((claims, hinted, behind_unknown))
        if made is None:
            made = self._all[claims, hinted, behind_unknown] = Knowledge(self.algebra)
            made._all, made._ages, made.claims = self._all, self._ages, claims
            made.hinted, made.behind_unknown = hinted, behind_unknown
            for atom, dim in sorted(claims, key=self._ages.__getitem__):
                if atom is not None:
                    made._equal.setdefault(atom, dim)
                    made._symbols |= atom.symbols
                elif isinstance(dim, Formula):
                    made._nonnegative.append(dim)
                    made._symbols |= dim.symbols
        return made

    def union(self, other: Knowledge) -> Knowledge:
        """Return what holds where both do."""
        if other not in self._unions:
            marks = self.hinted or other.hinted, self.behind_unknown or other.behind_unknown
            self._unions[other] = self._made(self.claims | other.claims, *marks)
        return self._unions[other]

    def marked(self, *, hinted: bool = False, behind_unknown: bool = False) -> Knowledge:
        """Return the same claims with further marks."""
        return self._made(self.claims, self.hinted or hinted, self.behind_unknown or behind_unknown)

    def _with(self, atom: Atom | None, dim: Dim) -> Knowledge:
        self._ages.setdefault((atom, dim), len(self._ages))
        return self._made(self.claims | {(atom, dim)}, self.hinted, self.behind_unknown)

    # Learning.

    def with_at_least(self, a: Dim, b: Dim) -> Knowledge:
        """Add that `a >= b`."""
        return self if isinstance(a - b, int) or self.at_least(a, b) else self._with(None, a - b)

    def with_equal(self, a: Dim, b: Dim) -> Knowledge:
        """Add that two sizes are equal, by having the simpler stand for an atom of the other."""
        difference = self.simplified(a) - self.simplified(b)
        if isinstance(difference, int):
            return self
        atoms = self.algebra.atoms
        choices = []
        for monomial, sign in difference.terms.items():
            if len(monomial) == 1 and abs(sign) == 1:
                atom = atoms[monomial[0]]
                rest = atom.formula - sign * difference
                if atom.kind in (MIN, MAX) and rest in atom.operands:
                    other = atom.operands[atom.operands[0] == rest]
                    return self.with_at_least(
                        *((other, rest) if atom.kind == MIN else (rest, other))
                    )
                if not _contains(rest, atom) and (atom.kind != QUOTIENT or _size(rest) <= 2):
                    is_input = atom.kind == SYMBOL
                    if not is_input or (bounds(rest)[0] >= 0 and self._is_plain(rest)):
                        choices.append((not is_input, atom.size, monomial[0], rest))
        if not choices:
            return self
        *_, number, rest = max(choices, key=lambda choice: choice[:3])
        return self._with(atoms[number], rest)

    def _is_plain(self, dim: Dim, kinds: tuple[str, ...] = (SYMBOL,)) -> bool:
        """Tell a polynomial of symbols alone, by default those of the inputs."""
        atoms = self.algebra.atoms
        terms = dim.terms if isinstance(dim, Formula) else ()
        return all(atoms[number].kind in kinds for monomial in terms for number in monomial)

    # Rewriting.

    def simplified(self, dim: Dim) -> Dim:
        """Return a size in the form that these claims allow."""
        if isinstance(dim, int) or self._symbols.isdisjoint(dim.symbols):
            return dim
        if dim not in self._memo:
            self._memo[dim] = dim  # claims from two sources may define atoms by each other
            self._memo[dim] = self.algebra.rebuilt(dim, self._simplified_atom)
        return self._memo[dim]

    def _simplified_atom(self, atom: Atom) -> Dim:
        if atom in self._equal:
            return self.simplified(self._equal[atom])
        if not atom.operands:
            return atom.formula
        found = self.applied(atom, map(self.simplified, atom.operands))
        return found if found is atom.formula else self.simplified(found)

    def applied(self, atom: Atom, operands: Iterable[Dim]) -> Dim:
        """Do what an atom does, on other operands."""
        a, b, *more = operands
        if atom.kind == QUOTIENT:
            return atom.formula if b == 0 else a // b
        if atom.kind == BROADCAST:
            return reduce(self.broadcast, (b, *more), a)
        return self.minimum(a, b) if atom.kind == MIN else self.maximum(a, b)

    def substituted(self, dim: Dim, change: Callable[[Atom], Dim]) -> Dim:
        """Return a size with `change(symbol)` in the place of each symbol, at any depth."""

        def inner(atom: Atom) -> Dim:
            if not atom.operands:
                return change(atom)
            return self.applied(atom, [self.substituted(each, change) for each in atom.operands])

        return dim if isinstance(dim, int) else self.algebra.rebuilt(dim, inner)

    def minimum(self, a: Dim, b: Dim) -> Dim:
        """Return the smaller size."""
        if self.at_least(b, a):
            return a
        if self.at_least(a, b):
            return b
        for x, y in (a, b), (b, a):
            for kept, other in _operand_pairs(x, MIN):
                if self.at_least(other, y):
                    return self.minimum(kept, y)
        (low, high), (least, most) = bounds(a), bounds(b)
        return self.algebra.compound(MIN, (a, b), min(low, least), min(high, most))

    def maximum(self, a: Dim, b: Dim) -> Dim:
        """Return the larger size."""
        if self.at_least(a, b):
            return a
        if self.at_least(b, a):
            return b
        for x, y in (a, b), (b, a):
            for kept, other in _operand_pairs(x, MAX):
                if self.at_least(y, other):
                    return self.maximum(kept, y)
        (low, high), (least, most) = bounds(a), bounds(b)
        return self.algebra.compound(MAX, (a, b), max(low, least), max(high, most))

    def broadcast(self, a: Dim, b: Dim) -> Dim:
        """Return the size of two axes that broadcast, given that they do."""
        if a == b or b == 1:
            return a
        if a == 1 or isinstance(b, int):
            return b
        if isinstance(a, int):
            return a
        if (BROADCAST, a, b) not in self._memo:
            ours, theirs = _parts(a), _parts(b)
            parts = list(dict.fromkeys([*ours, *theirs]))
            for part in sorted(parts, key=_size, reverse=True):  # of equals, the simplest stays
                # The parts of one side have been held against each other.
                rivals = (x for x in (theirs if part in ours else ours) if x is not part)
                if any(other in parts and self.decides(other, part) for other in rivals):
                    parts.remove(part)
            lows, highs = zip(*map(bounds, parts), strict=True)
            self._memo[BROADCAST, a, b] = (
                self.algebra.compound(BROADCAST, tuple(parts), max(min(lows), 0), max(highs))
                if len(parts) > 1
                else parts[0]
            )
        return self._memo[BROADCAST, a, b]

    def decides(self, a: Dim, b: Dim) -> bool:
        """Tell whether `b` is 1 whenever `a` is, so that they broadcast to `a`."""
        if isinstance(a, int):
            return a != 1 or b == 1
        if b == 1 or self.at_least(a, 2):
            return True
        if isinstance(b, int) or a.symbols.isdisjoint(b.symbols):
            return False
        if any(kept is b and self.at_least(other, 2) for kept, other in _operand_pairs(a, MIN)):
            return True
        if len(a.terms) == 1 and self._is_plain(a, (SYMBOL, FRESH)):
            ones = {self.algebra.atoms[number] for number in a.symbols}
            return self.substituted(b, lambda atom: 1 if atom in ones else atom.formula) == 1
        return self.at_least(a, b) and self.at_least(b, self.minimum(a, 1))

    # Proofs. False means only that none was found.

    def differ(self, a: Dim, b: Dim) -> bool:
        """Tell whether two sizes are never equal."""
        difference = a - b
        return self.at_least(difference, 1) or self.at_least(-1, difference)

    def at_least(self, a: Dim, b: Dim) -> bool:
        """Tell whether `a >= b` in every run."""
        if a is b or (a if isinstance(a, int) else a.low) >= (b if isinstance(b, int) else b.high):
            return True
        difference = a - b
        if isinstance(difference, int):
            return difference >= 0
        if (None, difference) not in self._memo:
            self._steps = _MAX_STEPS if self.algebra.formula_count < _MANY_FORMULAS else 2
            self._memo[None, difference] = self._proves(difference)
        return bool(self._memo[None, difference])

    def _proves(self, dim: Dim) -> bool:
        """Show that a size is not negative, by putting bounds in the place of its atoms."""
        if isinstance(dim, int):
            return dim >= 0
        if dim.low >= 0 or dim.high < 0:
            return dim.low >= 0
        for known in self._nonnegative:
            if not known.symbols.isdisjoint(dim.symbols) and _covers(dim, known):
                return True
        self._steps -= 1
        if self._steps < 0:
            return False
        atoms = self.algebra.atoms
        compounds = sorted({n for m in dim.terms for n in m if atoms[n].operands}, reverse=True)
        if not compounds:
            return self._proves_by_factor(dim)
        # A minimum that adds, say, has to be split into cases, and that loses nothing.
        split = [self._split(dim, number) for number in compounds]
        atom, factor, rest, sign = min(
            split, key=lambda s: s[3] != {MIN: 1, MAX: -1}.get(s[0].kind)
        )
        if atom.kind != QUOTIENT:
            one_is_enough = sign == {MIN: -1, MAX: 1}.get(atom.kind)
            cases = (self._proves(factor * operand + rest) for operand in atom.operands)
            return any(cases) if one_is_enough else all(cases)
        dividend, divisor = atom.operands
        if not sign:
            return False
        if isinstance(divisor, Formula):
            return sign < 0 and atom.low >= 0 and self._proves(factor * dividend + rest)
        least = dividend - (divisor - 1) * (sign > 0)
        return self._proves(factor * least + divisor * rest + divisor - 1)

    def _proves_by_factor(self, dim: Formula) -> bool:
        """`n*rest` is not negative if `rest` is not for any `n` from 1 on."""
        for number in set.intersection(*map(set, dim.terms)):
            if (symbol := self.algebra.atoms[number]).low >= 0:
                shifts = {symbol: symbol.formula + 1}
                rest = dim // symbol.formula
                return self._proves(self.substituted(rest, lambda a: shifts.get(a, a.formula)))  # noqa: B023
        return False

    def _split(self, dim: Formula, number: int) -> tuple[Atom, Dim, Dim, int]:
        """Write a size as `factor * atom + rest`, with the factor's sign if that is known."""
        factor, rest = {}, {}
        for monomial, coefficient in dim.terms.items():
            if number in monomial:
                at = monomial.index(number)
                factor[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        multiplier = self.algebra.of(factor)
        low, high = bounds(multiplier)
        sign = 1 if low >= 0 else -1 if high <= 0 else 0
        return self.algebra.atoms[number], multiplier, self.algebra.of(rest), sign


def _covers(dim: Formula, known: Formula) -> bool:
    """Tell whether a size is at least some multiple of one that is not negative."""
    for monomial, coefficient in known.terms.items():
        ours = dim.terms.get(monomial, 0)
        if monomial and ours * coefficient > 0:
            return bounds(dim * abs(coefficient) - known * abs(ours))[0] > -abs(coefficient)
    return False


def _operand_pairs(dim: Dim, kind: str) -> list[tuple[Dim, Dim]]:
    if isinstance(dim, int) or dim.atom is None or dim.atom.kind != kind:
        return []
    a, b = dim.atom.operands
    return [(a, b), (b, a)]


def _parts(dim: Formula) -> tuple[Dim, ...]:
    return dim.atom.operands if dim.atom and dim.atom.kind == BROADCAST else (dim,)


def _size(dim: Dim) -> int:
    return 0 if isinstance(dim, int) else dim.size


def _contains(dim: Dim, atom: Atom) -> bool:
    if isinstance(dim, int) or dim.symbols.isdisjoint(atom.symbols):
        return False
    own = {dim.algebra.atoms[number] for monomial in dim.terms for number in monomial}
    return atom in own or any(_contains(inner, atom) for each in own for inner in each.operands)


def is_exact(dim: Dim) -> bool:
    """Tell a number, or a formula of the inputs' symbols, from a size with a fresh symbol."""
    return isinstance(dim, int) or all(dim.algebra.atoms[n].kind != FRESH for n in dim.symbols)
