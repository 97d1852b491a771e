cimport cython
from libc.stdint cimport int32_t

from fastonnx._core.graph.ints cimport Ints
from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.records.node cimport Node


# What stands for the maker of a value that no node makes.
cdef enum:
    INPUT = -1
    WEIGHT = -2  # an initializer, also if it is listed as an input
    FREE = -3  # nothing in this scope


@cython.final
cdef class Flow:
    cdef readonly tuple nodes
    cdef readonly dict captures
    cdef readonly object duplicate
    cdef Symbols symbols  # numbers the values
    cdef list encoded  # keeps alive the names that lie in no node's structure
    cdef Ints maker  # by value
    # Node n reads the values reads[read_start[n]:read_start[n + 1]]. Likewise the other two.
    cdef Ints reads
    cdef Ints read_start
    cdef Ints writes
    cdef Ints write_start
    cdef Ints readers
    cdef Ints reader_start

    cdef int declare(self, object names, int32_t maker) except -1
    cdef Name encode(self, str name) except *
    cdef int32_t intern(self, Name name) except -1
    cdef int32_t find(self, str name) except -2
    cdef str name(self, int32_t value)
    cdef int add(self, int32_t index, Node node) except -1
    cdef int note(self, int32_t index, unsigned number, Name name) except -1
    cdef int invert(self) except -1


cdef Ints waits_in(Flow flow)
