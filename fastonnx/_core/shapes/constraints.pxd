cimport cython
from libc.stdint cimport uint64_t

from fastonnx._core.shapes.formulas cimport Algebra, Atom, Formula


@cython.final
cdef class Constraints:
    cdef readonly Algebra algebra
    cdef readonly bint hinted, behind_unknown
    cdef readonly frozenset claims
    cdef dict family, ages, splits  # shared by all of one algebra
    cdef dict equal
    cdef list nonnegative
    cdef set symbols
    cdef uint64_t mask
    cdef dict simplest, proved, broadcasts, unions  # what has been worked out
    cdef int steps

    cdef int start(self, frozenset claims) except -1
    cdef Constraints made(self, frozenset claims, bint hinted, bint behind_unknown)
    cpdef Constraints union(self, Constraints other)
    cdef Constraints with_claim(self, Atom atom, dim)
    cpdef Constraints with_at_least(self, a, b)
    cpdef Constraints with_equal(self, a, b)
    cpdef object simplified(self, dim)
    cdef object simplified_atom(self, Atom atom)
    cdef object applied(self, Atom atom, list operands)
    cpdef object substituted(self, dim, change)
    cpdef object minimum(self, a, b)
    cpdef object maximum(self, a, b)
    cpdef object broadcast(self, a, b)
    cpdef bint decides(self, a, b) except -1
    cpdef bint differ(self, a, b) except -1
    cpdef bint at_least(self, a, b) except -1
    cdef bint proves(self, size) except -1
    cdef bint proves_by_factor(self, Formula dim) except -1
    cdef tuple best_split(self, Formula dim)
    cdef tuple split(self, Formula dim, number)
