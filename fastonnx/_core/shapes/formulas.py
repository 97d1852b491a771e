"""Sizes as formulas: polynomials with integer coefficients over atoms.

An atom is a symbol, or a floor division, minimum, maximum or broadcast of other sizes. Equal
polynomials of one `Algebra` are one object, and a constant is a plain `int`. Python's integers do
the arithmetic, so nothing overflows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import gcd, inf
from typing import TypeAlias

Dim: TypeAlias = "int | Formula"
Monomial: TypeAlias = tuple[int, ...]
"""The numbers of its atoms, ascending. A power repeats one."""
Terms: TypeAlias = dict[Monomial, int]

SYMBOL, FRESH, QUOTIENT, MIN, MAX, BROADCAST = "symbol", "fresh", "//", "min", "max", "broadcast"

MAX_SIZE = 96
"""A formula with more terms and factors than this, inner ones included, becomes a fresh symbol."""
MAX_INT = (1 << 63) - 1


class Atom:
    """What a polynomial does not look into. Its value lies from `low` to `high`."""

    __slots__ = ("formula", "high", "kind", "low", "name", "operands", "size", "symbols")

    formula: Formula

    def __init__(self, kind: str, operands: tuple[Dim, ...], low: float, high: float) -> None:
        self.kind, self.operands, self.low, self.high = kind, operands, low, high
        self.name, self.size = "", 1
        self.symbols: frozenset[int] = frozenset()


class Formula:
    """A size that is not a constant. `//` and `%` round down, as Python's do.

    Attributes:
        symbols: The numbers of the symbols in it, at any depth.
        atom: The one atom that it is, or None.
    """

    __slots__ = ("algebra", "atom", "high", "low", "size", "symbols", "terms")

    def __init__(self, algebra: Algebra, terms: Terms) -> None:
        self.algebra, self.terms = algebra, terms
        self.atom: Atom | None = None
        atoms = algebra.atoms
        symbols: frozenset[int] = frozenset()
        low: float = 0
        high: float = 0
        size = 0
        for monomial, coefficient in terms.items():
            least: float = coefficient
            most: float = coefficient
            size += 1
            for number in monomial:
                atom = atoms[number]
                size += atom.size
                symbols |= atom.symbols
                least, most = _product_range(least, most, atom.low, atom.high)
            low, high = low + least, high + most
        self.symbols, self.size, self.low, self.high = symbols, size, low, high

    def __add__(self, other: Dim) -> Dim:
        return self.algebra.add(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return self.algebra.add(self, other, -1)

    def __rsub__(self, other: int) -> Dim:
        return self.algebra.add(other, self, -1)

    def __neg__(self) -> Dim:
        return self.algebra.add(0, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return self.algebra.multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return self.algebra.divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return self.algebra.divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self


def bounds(dim: Dim) -> tuple[float, float]:
    """Return a least and a greatest value. They need not be tight."""
    return (dim, dim) if isinstance(dim, int) else (dim.low, dim.high)


def terms_of(dim: Dim) -> Terms:
    """Return the coefficient of each monomial."""
    return dim.terms if isinstance(dim, Formula) else {(): dim} if dim else {}


def _product_range(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    if a > 0 and c >= 0 and b < MAX_INT and d:
        return a * c, b * d
    corners = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
    low, high = min(corners), max(corners)
    return low if abs(low) <= MAX_INT else -inf, high if abs(high) <= MAX_INT else inf


class Algebra:
    """Makes the formulas of one inference. Any symbol may be 0 or 1."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.named: dict[str, Formula] = {}
        self._formulas: dict[frozenset[tuple[Monomial, int]], Formula] = {}
        self._results: dict[tuple[object, Dim, Dim], Dim] = {}
        self._compounds: dict[tuple[str, object], Formula] = {}

    @property
    def formula_count(self) -> int:
        return len(self._formulas)

    def symbol(self, name: str) -> Formula:
        """Return the size that a name stands for."""
        if name not in self.named:
            atom = Atom(SYMBOL, (), 0, inf)
            atom.name, self.named[name] = name, self._with(atom)
        return self.named[name]

    def fresh(self, low: float = 0, high: float = inf) -> Formula:
        """Return a size that is related to no other."""
        return self._with(Atom(FRESH, (), low, high))

    def compound(self, kind: str, operands: tuple[Dim, ...], low: float, high: float) -> Dim:
        """Return an atom over other sizes. Only for a quotient does their order count."""
        if low == high:
            return int(low)
        key = kind, operands if kind == QUOTIENT else frozenset(operands)
        if key not in self._compounds:
            atom = Atom(kind, operands, low, high)
            for operand in operands:
                if isinstance(operand, Formula):
                    atom.size += operand.size
                    atom.symbols |= operand.symbols
            too_large = atom.size > MAX_SIZE or any(
                isinstance(operand, int) and abs(operand) > MAX_INT for operand in operands
            )
            self._compounds[key] = self.fresh(low, high) if too_large else self._with(atom)
        return self._compounds[key]

    def _with(self, atom: Atom) -> Formula:
        number = len(self.atoms)
        self.atoms.append(atom)
        if not atom.operands:
            atom.symbols = frozenset([number])
        formula = atom.formula = Formula(self, {(number,): 1})
        formula.atom = atom
        self._formulas[frozenset(formula.terms.items())] = formula
        return formula

    def of(self, terms: Terms) -> Dim:
        """Return the size with these terms, none of which may be 0."""
        if not terms or (len(terms) == 1 and () in terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        formula = self._formulas.get(key)
        if formula is None:
            if max(map(abs, terms.values())) > MAX_INT:
                formula = self.fresh(-inf)
            elif (formula := Formula(self, terms)).size > MAX_SIZE:
                formula = self.fresh(0 if formula.low >= 0 else -inf)
            self._formulas[key] = formula
        return formula

    def add(self, a: Dim, b: Dim, sign: int) -> Dim:
        """Return `a + sign * b`."""
        if b == 0:
            return a
        result = self._results.get((sign, a, b))
        if result is None:
            terms = dict(terms_of(a))
            for monomial, coefficient in terms_of(b).items():
                _accumulate(terms, monomial, sign * coefficient)
            result = self._results[sign, a, b] = self.of(terms)
        return result

    def multiply(self, a: Formula, b: Dim) -> Dim:
        """Return the product."""
        if b == 1:
            return a
        result = self._results.get(("*", a, b))
        if result is None:
            terms: Terms = {}
            for ours, x in a.terms.items():
                for theirs, y in terms_of(b).items():
                    _accumulate(terms, tuple(sorted(ours + theirs)) if theirs else ours, x * y)
            result = self._results["*", a, b] = self.of(terms)
        return result

    def divide(self, a: Dim, b: Dim) -> Dim:
        """Return `a // b`. The result holds wherever `b` is not 0."""
        if b == 1 or a == 0:
            return a
        result = self._results.get(("//", a, b))
        if result is None:
            if isinstance(b, Formula):
                result = self._by_formula(a, b)
            elif isinstance(a, int) or b == 0:
                result = (a if isinstance(a, int) else 0) // b
            else:
                result = self._by_constant(a, b) if b > 0 else -a // -b
            self._results["//", a, b] = result
        return result

    def _by_constant(self, a: Formula, divisor: int) -> Dim:
        """Take whole multiples out, so that each coefficient left is from 0 up to the divisor."""
        if all(coefficient < 0 for monomial, coefficient in a.terms.items() if monomial):
            return -((divisor - 1 - a) // divisor)
        whole = self.of({m: c // divisor for m, c in a.terms.items() if c // divisor})
        rest = {m: c % divisor for m, c in a.terms.items() if c % divisor}
        common = gcd(divisor, *(c for m, c in rest.items() if m))
        divisor //= common
        left = self.of({m: c // common for m, c in rest.items() if c >= common})
        if isinstance(left, int) or divisor == 1:
            return whole + left // divisor
        for monomial, coefficient in left.terms.items():
            atom = self.atoms[monomial[0]] if len(monomial) == coefficient == 1 else None
            if atom and atom.kind == QUOTIENT and isinstance(inner := atom.operands[1], int):
                # (p//e + r)//d is (p + e*r)//(e*d).
                merged = atom.operands[0] + inner * (left - atom.formula)
                return whole + merged // (inner * divisor)
        low, high = (x if abs(x) == inf else x // divisor for x in (left.low, left.high))
        return whole + self.compound(QUOTIENT, (left, divisor), low, high)

    def _by_formula(self, a: Dim, b: Formula) -> Dim:
        scale = gcd(*b.terms.values())
        exact = _exact_quotient(terms_of(a), {m: c // scale for m, c in b.terms.items()})
        if exact is not None:
            return self.of(exact) // scale
        monomials = [*terms_of(a), *b.terms]
        for number in monomials[0]:
            if all(number in monomial for monomial in monomials):
                factor = self.atoms[number].formula
                return a // factor // (b // factor)
        if (common := gcd(scale, *terms_of(a).values())) > 1:
            return a // common // (b // common)
        low, high = bounds(a)
        signs_known = low >= 0 and b.low >= 0
        return self.compound(QUOTIENT, (a, b), *((0, high) if signs_known else (-inf, inf)))

    def rebuilt(self, formula: Formula, change: Callable[[Atom], Dim]) -> Dim:
        """Return a formula with `change(atom)` in the place of each of its own atoms."""
        new = {n: change(self.atoms[n]) for monomial in formula.terms for n in monomial}
        if all(dim is self.atoms[number].formula for number, dim in new.items()):
            return formula
        total: Dim = 0
        for monomial, coefficient in formula.terms.items():
            total += coefficient * product(new[number] for number in monomial)
        return total


def product(dims: Iterable[Dim]) -> Dim:
    """Multiply sizes."""
    constant = 1
    rest: Dim = 1
    for dim in dims:
        if isinstance(dim, int):
            constant *= dim
        else:
            rest = dim * rest
    return rest * constant


def _accumulate(terms: Terms, monomial: Monomial, coefficient: int) -> None:
    if total := terms.get(monomial, 0) + coefficient:
        terms[monomial] = total
    else:
        terms.pop(monomial, None)


def _graded(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def _exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """Divide polynomials, or return None if that leaves a remainder."""
    rest = dict(dividend)
    found: Terms = {}
    lead = max(divisor, key=_graded)
    for _ in range(MAX_SIZE):
        if not rest:
            return found
        top = max(rest, key=_graded)
        factors = list(top)
        for number in lead:
            if number not in factors:
                return None
            factors.remove(number)
        coefficient, remainder = divmod(rest[top], divisor[lead])
        if remainder:
            return None
        found[tuple(factors)] = coefficient
        for monomial, other in divisor.items():
            _accumulate(rest, tuple(sorted([*factors, *monomial])), -coefficient * other)
    return None
