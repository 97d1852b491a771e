"""Sizes as formulas: polynomials with integer coefficients over atoms.

An atom is a symbol, or a floor division, minimum, maximum or broadcast of other sizes. Equal
polynomials of one `Algebra` are one object, and a constant is a plain `int`. Python's integers do
the arithmetic, so nothing overflows. A monomial is a tuple of the numbers of its atoms, ascending,
in which a power repeats one.
"""

cimport cython

from math import gcd

SYMBOL, FRESH, QUOTIENT, MIN, MAX, BROADCAST = "symbol", "fresh", "//", "min", "max", "broadcast"

# A formula with more terms and factors than this, inner ones included, becomes a fresh symbol.
MAX_SIZE = 96
MAX_INT = (1 << 63) - 1

cdef Py_ssize_t max_size = MAX_SIZE
cdef size_t MIXER = <size_t>0x9E3779B97F4A7C15ULL
cdef object max_int = MAX_INT, INF = float("inf"), MINUS_INF = -INF


@cython.final
cdef class Atom:
    """What a polynomial does not look into. Its value lies from `low` to `high`."""


cdef Atom new_atom(str kind, tuple operands, low, high):
    cdef Atom atom = Atom.__new__(Atom)
    atom.kind, atom.operands, atom.low, atom.high = kind, operands, low, high
    atom.name, atom.size, atom.has_min_or_max = "", 1, kind == MIN or kind == MAX
    for operand in operands:
        if type(operand) is Formula:
            atom.size += (<Formula>operand).size
            atom.mask |= (<Formula>operand).mask
            atom.has_min_or_max |= (<Formula>operand).has_min_or_max
            atom.symbols = united(atom.symbols, (<Formula>operand).symbols)
    return atom


@cython.final
cdef class Formula:
    """A size that is not a constant. `//` and `%` round down, as Python's do.

    Attributes:
        terms: The coefficient of each monomial.
        symbols: The numbers of the symbols in it, at any depth.
        atom: The one atom that it is, or None.
        has_min_or_max: At any depth.
    """

    def __add__(self, other):
        return self.algebra.add(self, other, False)

    def __radd__(self, other):
        return self.algebra.add(self, other, False)

    def __sub__(self, other):
        return self.algebra.add(self, other, True)

    def __rsub__(self, other):
        return self.algebra.add(other, self, True)

    def __neg__(self):
        return self.algebra.add(0, self, True)

    def __mul__(self, other):
        return self.algebra.multiply(self, other)

    def __rmul__(self, other):
        return self.algebra.multiply(self, other)

    def __floordiv__(self, other):
        return self.algebra.divide(self, other)

    def __rfloordiv__(self, other):
        return self.algebra.divide(other, self)

    def __mod__(self, other):
        return self - self // other * other

    def __rmod__(self, other):
        return other - other // self * self


Dim = int | Formula


cdef Formula new_formula(Algebra algebra, dict terms):
    cdef Formula formula = Formula.__new__(Formula)
    cdef Atom atom
    formula.algebra, formula.terms = algebra, terms
    low = high = <object>0
    for monomial, coefficient in terms.items():
        least = most = coefficient
        formula.size += 1
        for number in <tuple>monomial:
            atom = algebra.atoms[number]
            formula.size += atom.size
            formula.mask |= atom.mask
            formula.has_min_or_max |= atom.has_min_or_max
            formula.symbols = united(formula.symbols, atom.symbols)
            least, most = product_range(least, most, atom.low, atom.high)
        low, high = low + least, high + most
    formula.low, formula.high = low, high
    return formula


cdef Formula shifted(Formula like, dict terms):
    """Do as `new_formula`, for terms that differ from those of `like` only in the constant."""
    cdef Formula formula = Formula.__new__(Formula)
    formula.algebra, formula.terms, formula.symbols = like.algebra, terms, like.symbols
    formula.mask, formula.has_min_or_max = like.mask, like.has_min_or_max
    formula.size = like.size + len(terms) - len(like.terms)
    shift = terms.get((), 0) - like.terms.get((), 0)
    formula.low, formula.high = like.low + shift, like.high + shift
    return formula


cdef inline frozenset united(frozenset a, frozenset b):
    return b if a is None or a is b else a if b <= a else a | b


def bounds(dim):
    """Return a least and a greatest value. They need not be tight."""
    return low_of(dim), high_of(dim)


cdef inline dict terms_of(dim):
    return (<Formula>dim).terms if type(dim) is Formula else {(): dim} if dim else {}


cdef inline tuple product_range(a, b, c, d):
    if a > 0 and c >= 0 and b < max_int and d:
        return a * c, b * d
    if a is b and a < 0:
        low, high = times(a, d), times(a, c)
    else:
        w, x, y, z = times(a, c), times(a, d), times(b, c), times(b, d)
        low, high = min(w, x, y, z), max(w, x, y, z)
    return low if abs(low) <= max_int else MINUS_INF, high if abs(high) <= max_int else INF


cdef inline object times(a, b):
    return a * b if a and b else 0


@cython.final
cdef class Algebra:
    """Makes the formulas of one inference. Any symbol may be 0 or 1."""

    def __cinit__(self):
        self.atoms, self.named, self.formulas, self.compounds = [], {}, {}, {}
        self.sums, self.differences, self.products, self.quotients = {}, {}, {}, {}

    def symbol(self, str name):
        """Return the size that a name stands for."""
        cdef Formula formula = self.named.get(name)
        if formula is None:
            formula = self.named[name] = self.with_atom(new_atom(SYMBOL, (), 0, INF))
            formula.atom.name = name
        return formula

    cpdef Formula fresh(self, low=0, high=INF):
        """Return a size that is related to no other."""
        return self.with_atom(new_atom(FRESH, (), low, high))

    cdef object compound(self, str kind, tuple operands, low, high):
        """Return an atom over other sizes. Only for a quotient does their order count."""
        if low == high:
            return int(low)
        key = operands if kind is QUOTIENT else (kind, frozenset(operands))
        found = self.compounds.get(key)
        if found is None:
            atom = new_atom(kind, operands, low, high)
            too_large = atom.size > max_size or atom.symbols is None
            for operand in operands:
                too_large = too_large or (isinstance(operand, int) and abs(operand) > max_int)
            found = self.fresh(low, high) if too_large else self.with_atom(atom)
            self.compounds[key] = found
        return found

    cdef Formula with_atom(self, Atom atom):
        cdef tuple monomial = (len(self.atoms),)
        self.atoms.append(atom)
        if not atom.operands:
            atom.symbols, atom.mask = frozenset(monomial), 1ULL << (len(self.atoms) - 1) % 64
        cdef Formula formula = new_formula(self, {monomial: 1})
        atom.formula, formula.atom = formula, atom
        self.formulas[self.slot_of(formula.terms)] = formula
        return formula

    cdef object slot_of(self, dict terms):
        """Return the key in `formulas` that these terms have, or else a free one.

        It is a hash that ignores their order. Terms that are too large are kept beside the fresh
        symbol that stands for them.
        """
        cdef size_t word, total = 0
        for monomial, coefficient in terms.items():
            word = <size_t>hash(monomial) * MIXER + <size_t>hash(coefficient)
            word *= MIXER
            total += (word ^ word >> 29) * MIXER
        while True:
            slot = <object>(total >> 4)
            found = self.formulas.get(slot)
            if found is None or terms == (
                (<Formula>found).terms if type(found) is Formula else (<tuple>found)[0]
            ):
                return slot
            total += 16

    cdef object of(self, dict terms, Formula like=None):
        """Return the size with these terms, none of which may be 0.

        `like` differs from it only in the constant term, and so saves some work.
        """
        if not terms or (len(terms) == 1 and () in terms):
            return terms.get((), 0)
        slot = self.slot_of(terms)
        found = self.formulas.get(slot)
        if found is not None:
            return found if type(found) is Formula else (<tuple>found)[1]
        low = MINUS_INF
        for coefficient in terms.values():
            if abs(coefficient) > max_int:
                break
        else:
            formula = new_formula(self, terms) if like is None else shifted(like, terms)
            if formula.size <= max_size:
                self.formulas[slot] = formula
                return formula
            low = 0 if formula.low >= 0 else MINUS_INF
        found = self.fresh(low)
        self.formulas[self.slot_of(terms)] = terms, found
        return found

    cdef object add(self, a, b, bint subtracts):
        if equals(b, 0):
            return a
        cdef dict terms, results = self.differences if subtracts else self.sums
        key = a, b
        result = results.get(key)
        if result is None:
            terms = terms_of(a).copy()
            if type(b) is Formula:
                for monomial, coefficient in (<Formula>b).terms.items():
                    accumulate(terms, monomial, -coefficient if subtracts else coefficient)
            elif b:
                accumulate(terms, (), -b if subtracts else b)
            result = results[key] = self.of(terms, None if type(b) is Formula else a)
        return result

    cdef object multiply(self, Formula a, b):
        if equals(b, 1):
            return a
        cdef dict terms, factor
        key = a, b
        result = self.products.get(key)
        if result is None:
            terms, factor = {}, terms_of(b)
            for ours, x in a.terms.items():
                for theirs, y in factor.items():
                    accumulate(terms, joined(ours, theirs), x * y)
            result = self.products[key] = self.of(terms)
        return result

    cdef object divide(self, a, b):
        """Return `a // b`. The result holds wherever `b` is not 0."""
        if equals(b, 1) or equals(a, 0):
            return a
        key = a, b
        result = self.quotients.get(key)
        if result is not None:
            return result
        Py_EnterRecursiveCall("")
        try:
            if type(b) is Formula:
                result = self.by_formula(a, b)
            elif b == 0:
                raise ZeroDivisionError
            else:
                result = self.by_constant(a, b) if b > 0 else -a // -b
        finally:
            Py_LeaveRecursiveCall()
        self.quotients[key] = result
        return result

    cdef object by_constant(self, Formula a, divisor):
        """Take whole multiples out, so that each coefficient left is from 0 up to the divisor."""
        cdef Atom atom
        cdef dict multiples = {}, rest = {}
        for monomial, coefficient in a.terms.items():
            if monomial and coefficient >= 0:
                break
        else:
            return -((divisor - 1 - a) // divisor)
        common = divisor
        for monomial, coefficient in a.terms.items():
            multiple, remainder = coefficient // divisor, coefficient % divisor
            if multiple:
                multiples[monomial] = multiple
            if remainder:
                rest[monomial] = remainder
                common = gcd(common, remainder) if monomial else common
        whole = self.of(multiples)
        if common != 1:
            divisor //= common
            rest = {m: c // common for m, c in rest.items() if c >= common}
        left = self.of(rest)
        if isinstance(left, int) or divisor == 1:
            return whole + left // divisor
        for monomial, coefficient in (<Formula?>left).terms.items():
            if len(<tuple>monomial) == 1 and coefficient == 1:
                atom = self.atoms[(<tuple>monomial)[0]]
                if atom.kind is QUOTIENT and isinstance(inner := atom.operands[1], int):
                    # (p//e + r)//d is (p + e*r)//(e*d).
                    merged = atom.operands[0] + inner * (left - atom.formula)
                    return whole + merged // (inner * divisor)
        low, high = [x if abs(x) == INF else x // divisor for x in (low_of(left), high_of(left))]
        return whole + self.compound(QUOTIENT, (left, divisor), low, high)

    cdef object by_formula(self, a, Formula b):
        scale = gcd(*b.terms.values())
        exact = exact_quotient(terms_of(a), {m: c // scale for m, c in b.terms.items()})
        if exact is not None:
            return self.of(exact) // scale
        monomials = [*terms_of(a), *b.terms]
        for number in monomials[0]:
            if all([number in monomial for monomial in monomials]):
                factor = (<Atom>self.atoms[number]).formula
                return a // factor // (b // factor)
        common = gcd(scale, *terms_of(a).values())
        if common > 1:
            return a // common // (b // common)
        if low_of(a) >= 0 and b.low >= 0:
            return self.compound(QUOTIENT, (a, b), 0, high_of(a))
        return self.compound(QUOTIENT, (a, b), MINUS_INF, INF)

    cdef object rebuilt(self, Formula formula, dict new):
        """Return a formula with other sizes in the place of its own atoms, by their numbers."""
        for number, dim in new.items():
            if dim is not (<Atom>self.atoms[number]).formula:
                break
        else:
            return formula
        total = <object>0
        for monomial, coefficient in formula.terms.items():
            total += coefficient * product([new[number] for number in <tuple>monomial])
        return total


cpdef object product(dims):
    """Multiply sizes."""
    constant = rest = <object>1
    for dim in dims:
        if isinstance(dim, int):
            constant *= dim
        else:
            rest = dim * rest
    return rest * constant


cdef inline tuple joined(tuple a, tuple b):
    return tuple(sorted(a + b)) if a and b else a or b


cdef int accumulate(dict terms, monomial, coefficient) except -1:
    total = terms.get(monomial)
    total = coefficient if total is None else total + coefficient
    if total:
        terms[monomial] = total
    else:
        terms.pop(monomial, None)
    return 0


def _graded(tuple monomial):
    return len(monomial), monomial[::-1]


cdef dict exact_quotient(dict dividend, dict divisor):
    """Divide polynomials, or return None if that leaves a remainder."""
    cdef dict rest = dividend.copy(), found = {}
    lead = max(divisor, key=_graded)
    for _ in range(max_size):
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
            accumulate(rest, joined(tuple(factors), monomial), -coefficient * other)
    return None
