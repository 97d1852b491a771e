cimport cython
from libc.stdint cimport uint64_t


cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()


cdef class Algebra
cdef class Formula


@cython.final
cdef class Atom:
    cdef readonly str kind
    cdef public str name
    cdef readonly tuple operands
    cdef readonly object low, high
    cdef readonly Py_ssize_t size
    cdef readonly frozenset symbols
    cdef uint64_t mask  # a bit for each of those, by its number modulo 64
    cdef bint has_min_or_max
    cdef readonly Formula formula


@cython.final
cdef class Formula:
    cdef readonly Algebra algebra
    cdef readonly dict terms
    cdef readonly Atom atom
    cdef readonly object low, high
    cdef readonly Py_ssize_t size
    cdef readonly frozenset symbols
    cdef uint64_t mask
    cdef readonly bint has_min_or_max


@cython.final
cdef class Algebra:
    cdef readonly list atoms
    cdef readonly dict named
    cdef dict formulas  # see `slot_of`
    cdef dict compounds
    cdef dict sums, differences, products, quotients  # by their operands

    cpdef Formula fresh(self, low=*, high=*)
    cdef Formula with_atom(self, Atom atom)
    cdef object compound(self, str kind, tuple operands, low, high)
    cdef object slot_of(self, dict terms)
    cdef object of(self, dict terms, Formula like=*)
    cdef object add(self, a, b, bint subtracts)
    cdef object multiply(self, Formula a, b)
    cdef object divide(self, a, b)
    cdef object by_constant(self, Formula a, divisor)
    cdef object by_formula(self, a, Formula b)
    cdef object rebuilt(self, Formula formula, dict new)


cpdef object product(dims)


cdef inline bint equals(a, b) except -1:
    """Do as `a == b`. A formula equals only itself."""
    return a is b or (type(a) is not Formula and type(b) is not Formula and a == b)


cdef inline object low_of(dim):
    return (<Formula>dim).low if type(dim) is Formula else dim if isinstance(dim, int) else dim.low


cdef inline object high_of(dim):
    if type(dim) is Formula:
        return (<Formula>dim).high
    return dim if isinstance(dim, int) else dim.high
