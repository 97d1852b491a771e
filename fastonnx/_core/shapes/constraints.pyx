"""What holds of the symbols in every run that has got as far as some node, and proofs from that.

A node that can run only if two sizes are equal, or one is at least another, adds that to the
knowledge of its outputs. It reaches the values that depend on those, and no others. A claim is an
atom and what it equals, or None and a size that is not negative.
"""

cimport cython

from fastonnx._core.shapes.formulas cimport (
    Py_EnterRecursiveCall, Py_LeaveRecursiveCall, equals, high_of, low_of,
)

from fastonnx._core.shapes import formulas

cdef str SYMBOL = formulas.SYMBOL, FRESH = formulas.FRESH, QUOTIENT = formulas.QUOTIENT
cdef str MIN = formulas.MIN, MAX = formulas.MAX, BROADCAST = formulas.BROADCAST

cdef enum:
    MAX_CLAIMS = 32  # the oldest are forgotten
    MAX_STEPS = 48  # of one proof
    MANY_FORMULAS = 50000  # far more than a real model makes; past it, only short proofs are tried


@cython.final
cdef class Constraints:
    """A set of claims. Equal sets of one algebra are one object.

    Attributes:
        hinted: Something here rests on a declaration, which may be wrong.
        behind_unknown: An operator with no rule came before, so declarations may fill in.
    """

    def __init__(self, Algebra algebra not None):
        self.algebra, self.ages, self.splits = algebra, {}, {}
        self.start(frozenset())
        self.family = {(self.claims, False, False): self}

    cdef int start(self, frozenset claims) except -1:
        self.claims, self.equal, self.nonnegative, self.symbols = claims, {}, [], set()
        self.simplest, self.proved, self.broadcasts, self.unions = {}, {}, {}, {}
        for atom, dim in sorted(claims, key=self.ages.__getitem__):
            if atom is not None:
                self.equal.setdefault(atom, dim)
                self.symbols |= (<Atom>atom).symbols
                self.mask |= (<Atom>atom).mask
            elif type(dim) is Formula:
                self.nonnegative.append(dim)
                self.symbols |= (<Formula>dim).symbols
                self.mask |= (<Formula>dim).mask
        return 0

    cdef Constraints made(self, frozenset claims, bint hinted, bint behind_unknown):
        if len(claims) > MAX_CLAIMS:
            claims = frozenset(sorted(claims, key=self.ages.__getitem__)[-<int>MAX_CLAIMS:])
        key = claims, hinted, behind_unknown
        cdef Constraints made = self.family.get(key)
        if made is None:
            made = Constraints.__new__(Constraints)
            made.algebra, made.family, made.ages = self.algebra, self.family, self.ages
            made.hinted, made.behind_unknown, made.splits = hinted, behind_unknown, self.splits
            made.start(claims)
            self.family[key] = made
        return made

    cpdef Constraints union(self, Constraints other):
        """Return what holds where both do."""
        found = self.unions.get(other)
        if found is None:
            found = self.unions[other] = self.made(
                self.claims | other.claims,
                self.hinted or other.hinted,
                self.behind_unknown or other.behind_unknown,
            )
        return found

    def marked(self, *, bint hinted=False, bint behind_unknown=False):
        """Return the same claims with further marks."""
        return self.made(self.claims, self.hinted or hinted, self.behind_unknown or behind_unknown)

    cdef Constraints with_claim(self, Atom atom, dim):
        self.ages.setdefault((atom, dim), len(self.ages))
        return self.made(self.claims | {(atom, dim)}, self.hinted, self.behind_unknown)

    # Learning.

    cpdef Constraints with_at_least(self, a, b):
        """Add that `a >= b`."""
        if isinstance(a - b, int) or self.at_least(a, b):
            return self
        return self.with_claim(None, a - b)

    cpdef Constraints with_equal(self, a, b):
        """Add that two sizes are equal, by having the simpler stand for an atom of the other."""
        cdef Atom atom
        difference = self.simplified(a) - self.simplified(b)
        if isinstance(difference, int):
            return self
        choices = []
        for monomial, sign in difference.terms.items():
            if len(monomial) == 1 and abs(sign) == 1:
                atom = self.algebra.atoms[monomial[0]]
                rest = atom.formula - sign * difference
                if (atom.kind is MIN or atom.kind is MAX) and rest in atom.operands:
                    other = atom.operands[equals(atom.operands[0], rest)]
                    if atom.kind is MIN:
                        return self.with_at_least(other, rest)
                    return self.with_at_least(rest, other)
                if not contains(rest, atom) and (atom.kind is not QUOTIENT or size_of(rest) <= 2):
                    if atom.kind is not SYMBOL or (low_of(rest) >= 0 and is_plain(rest, False)):
                        choices.append((atom.kind is not SYMBOL, atom.size, monomial[0], rest))
        if not choices:
            return self
        _, _, number, rest = max(choices)  # no two have one number
        return self.with_claim(self.algebra.atoms[number], rest)

    # Rewriting.

    cpdef object simplified(self, dim):
        """Return a size in the form that these claims allow."""
        if isinstance(dim, int) or not as_formula(dim).mask & self.mask:
            return dim
        found = self.simplest.get(dim)
        if found is not None:
            return found
        self.simplest[dim] = dim  # claims from two sources may define atoms by each other
        cdef Formula formula = <Formula>dim
        if self.symbols.isdisjoint(formula.symbols):
            return dim
        Py_EnterRecursiveCall("")
        try:
            new = {
                number: self.simplified_atom(self.algebra.atoms[number])
                for monomial in formula.terms for number in <tuple>monomial
            }
        finally:
            Py_LeaveRecursiveCall()
        found = self.simplest[dim] = self.algebra.rebuilt(formula, new)
        return found

    cdef object simplified_atom(self, Atom atom):
        found = self.equal.get(atom)
        if found is not None:
            return self.simplified(found)
        if not atom.operands:
            return atom.formula
        found = self.applied(atom, [self.simplified(operand) for operand in atom.operands])
        return found if found is atom.formula else self.simplified(found)

    cdef object applied(self, Atom atom, list operands):
        """Do what an atom does, on other operands."""
        a, b = operands[0], operands[1]
        if atom.kind is QUOTIENT:
            return atom.formula if equals(b, 0) else a // b
        if atom.kind is not BROADCAST:
            return self.minimum(a, b) if atom.kind is MIN else self.maximum(a, b)
        for b in operands[1:]:
            a = self.broadcast(a, b)
        return a

    cpdef object substituted(self, dim, change):
        """Return a size with `change(symbol)` in the place of each symbol, at any depth."""
        if isinstance(dim, int):
            return dim
        cdef Atom atom
        cdef dict new = {}
        for monomial in as_formula(dim).terms:
            for number in <tuple>monomial:
                atom = self.algebra.atoms[number]
                operands = [self.substituted(operand, change) for operand in atom.operands]
                new[number] = self.applied(atom, operands) if operands else change(atom)
        return self.algebra.rebuilt(dim, new)

    cpdef object minimum(self, a, b):
        """Return the smaller size."""
        if self.at_least(b, a):
            return a
        if self.at_least(a, b):
            return b
        for x, y in (a, b), (b, a):
            for kept, other in operand_pairs(x, MIN):
                if self.at_least(other, y):
                    return self.minimum(kept, y)
        low, high = min(low_of(a), low_of(b)), min(high_of(a), high_of(b))
        return self.algebra.compound(MIN, (a, b), low, high)

    cpdef object maximum(self, a, b):
        """Return the larger size."""
        if self.at_least(a, b):
            return a
        if self.at_least(b, a):
            return b
        for x, y in (a, b), (b, a):
            for kept, other in operand_pairs(x, MAX):
                if self.at_least(y, other):
                    return self.maximum(kept, y)
        low, high = max(low_of(a), low_of(b)), max(high_of(a), high_of(b))
        return self.algebra.compound(MAX, (a, b), low, high)

    cpdef object broadcast(self, a, b):
        """Return the size of two axes that broadcast, given that they do."""
        if equals(a, b) or equals(b, 1):
            return a
        if equals(a, 1) or isinstance(b, int):
            return b
        if isinstance(a, int):
            return a
        found = self.broadcasts.get((a, b))
        if found is not None:
            return found
        cdef tuple ours = parts_of(as_formula(a)), theirs = parts_of(as_formula(b))
        cdef list parts = list(dict.fromkeys(ours + theirs))
        for part in sorted(parts, key=size_of, reverse=True):  # of equals, the simplest stays
            # The parts of one side have been held against each other.
            for other in theirs if part in ours else ours:
                if other is not part and other in parts and self.decides(other, part):
                    parts.remove(part)
                    break
        found = parts[0]
        if len(parts) > 1:
            low, high = min([low_of(x) for x in parts]), max([high_of(x) for x in parts])
            found = self.algebra.compound(BROADCAST, tuple(parts), max(low, 0), high)
        self.broadcasts[a, b] = found
        return found

    cpdef bint decides(self, a, b) except -1:
        """Tell whether `b` is 1 whenever `a` is, so that they broadcast to `a`."""
        if isinstance(a, int):
            return a != 1 or equals(b, 1)
        if equals(b, 1) or self.at_least(a, 2):
            return True
        cdef Formula formula = as_formula(a)
        if isinstance(b, int) or formula.symbols.isdisjoint(as_formula(b).symbols):
            return False
        for kept, other in operand_pairs(a, MIN):
            if kept is b and self.at_least(other, 2):
                return True
        if len(formula.terms) == 1 and is_plain(a, True):
            ones = {self.algebra.atoms[number]: 1 for number in formula.symbols}
            return equals(self.substituted(b, replacing(ones)), 1)
        return self.at_least(a, b) and self.at_least(b, self.minimum(a, 1))

    # Proofs. False means only that none was found.

    cpdef bint differ(self, a, b) except -1:
        """Tell whether two sizes are never equal."""
        difference = a - b
        return self.at_least(difference, 1) or self.at_least(-1, difference)

    cpdef bint at_least(self, a, b) except -1:
        """Tell whether `a >= b` in every run."""
        if a is b or low_of(a) >= high_of(b):
            return True
        if type(b) is int and is_symbol(a) and not (<Formula>a).mask & self.mask:
            return False  # its bounds are all that is known of it
        difference = a - b
        if isinstance(difference, int):
            return difference >= 0
        found = self.proved.get(difference)
        if found is None:
            self.steps = MAX_STEPS if len(self.algebra.formulas) < MANY_FORMULAS else 2
            Py_EnterRecursiveCall("")
            try:
                found = self.proved[difference] = self.proves(difference)
            finally:
                Py_LeaveRecursiveCall()
        return found

    cdef bint proves(self, size) except -1:
        """Show that a size is not negative, by putting bounds in the place of its atoms."""
        if isinstance(size, int):
            return size >= 0
        cdef Formula known, dim = as_formula(size)
        cdef Atom atom
        cdef int sign
        if dim.low >= 0 or dim.high < 0:
            return dim.low >= 0
        for known in self.nonnegative:
            if dim.mask & known.mask and covers(dim, known):
                return True
        self.steps -= 1
        if self.steps < 0:
            return False
        cdef tuple split = self.splits.get(dim)
        if split is None:
            split = self.splits[dim] = self.best_split(dim)
        if not split:
            return self.proves_by_factor(dim)
        atom, factor, rest, sign = split
        if atom.kind is not QUOTIENT:
            one_is_enough = sign != 0 and sign == -leaning(atom)
            for operand in atom.operands:
                if self.proves(factor * operand + rest) == one_is_enough:
                    return one_is_enough
            return not one_is_enough
        dividend, divisor = atom.operands
        if not sign:
            return False
        if type(divisor) is Formula:
            return sign < 0 and atom.low >= 0 and self.proves(factor * dividend + rest)
        least = dividend - (divisor - 1) if sign > 0 else dividend
        return self.proves(factor * least + (divisor * rest + (divisor - 1)))

    cdef bint proves_by_factor(self, Formula dim) except -1:
        """`n*rest` is not negative if `rest` is not for any `n` from 1 on."""
        cdef Atom symbol
        for number in () if () in dim.terms else set.intersection(*map(set, dim.terms)):
            symbol = self.algebra.atoms[number]
            if symbol.low >= 0:
                shifted = replacing({symbol: symbol.formula + 1})
                return self.proves(self.substituted(dim // symbol.formula, shifted))
        return False

    cdef tuple best_split(self, Formula dim):
        """Return the split by which to go on with a proof, or () if no atom has operands."""
        cdef list atoms = self.algebra.atoms
        compounds = {n for m in dim.terms for n in <tuple>m if (<Atom>atoms[n]).operands}
        splits = [self.split(dim, number) for number in sorted(compounds, reverse=True)]
        # A minimum that adds, say, has to be split into cases, and that loses nothing.
        for split in splits:
            atom, _, _, sign = <tuple>split
            if sign and sign == leaning(atom):
                return split
        return splits[0] if splits else ()

    cdef tuple split(self, Formula dim, number):
        """Write a size as `factor * atom + rest`, with the factor's sign if that is known."""
        cdef dict factor = {}, rest = {}
        cdef tuple monomial
        cdef Py_ssize_t at
        for monomial, coefficient in dim.terms.items():
            if number in monomial:
                at = monomial.index(number)
                factor[monomial[:at] + monomial[at + 1:]] = coefficient
            else:
                rest[monomial] = coefficient
        multiplier = self.algebra.of(factor)
        sign = 1 if low_of(multiplier) >= 0 else -1 if high_of(multiplier) <= 0 else 0
        return self.algebra.atoms[number], multiplier, self.algebra.of(rest), sign


cdef inline Formula as_formula(dim):
    if type(dim) is not Formula:
        raise AttributeError  # as `low_of` does for what is no size
    return <Formula>dim


cdef inline bint is_symbol(dim) noexcept:
    cdef Atom atom = (<Formula>dim).atom if type(dim) is Formula else None
    return atom is not None and not atom.operands


cdef inline int leaning(Atom atom) noexcept:
    return 1 if atom.kind is MIN else -1 if atom.kind is MAX else 0


cdef object replacing(dict sizes):
    return lambda atom: sizes.get(atom, atom.formula)


cdef bint covers(Formula dim, Formula known) except -1:
    """Tell whether a size is at least some multiple of one that is not negative."""
    for monomial, coefficient in known.terms.items():
        ours = dim.terms.get(monomial)
        if monomial and ours is not None and (ours > 0) == (coefficient > 0):
            return low_of(dim * abs(coefficient) - known * abs(ours)) > -abs(coefficient)
    return False


cdef tuple operand_pairs(dim, str kind):
    cdef Atom atom = None if isinstance(dim, int) else as_formula(dim).atom
    if atom is None or atom.kind is not kind:
        return ()
    return atom.operands, atom.operands[::-1]


cdef tuple parts_of(Formula dim):
    return dim.atom.operands if dim.atom is not None and dim.atom.kind is BROADCAST else (dim,)


def size_of(dim):
    return 0 if isinstance(dim, int) else dim.size


cdef list atoms_of(Formula dim):
    return [dim.algebra.atoms[number] for monomial in dim.terms for number in <tuple>monomial]


cdef bint is_plain(dim, bint with_fresh) except -1:
    """Tell a polynomial of the inputs' symbols alone, or of those and fresh ones."""
    cdef Atom atom
    for atom in atoms_of(dim) if type(dim) is Formula else ():
        if atom.kind is not SYMBOL and not (with_fresh and atom.kind is FRESH):
            return False
    return True


cdef bint contains(dim, Atom atom) except -1:
    cdef Atom own
    if isinstance(dim, int) or as_formula(dim).symbols.isdisjoint(atom.symbols):
        return False
    for own in atoms_of(dim):
        if own is atom or any([contains(inner, atom) for inner in own.operands]):
            return True
    return False


def is_exact(dim):
    """Tell a number, or a formula of the inputs' symbols, from a size with a fresh symbol."""
    if isinstance(dim, int):
        return True
    return all([dim.algebra.atoms[number].kind is not FRESH for number in dim.symbols])
