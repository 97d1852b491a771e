cimport cython
from libc.stdint cimport int32_t

from fastonnx._core.ints cimport Ints
from fastonnx._core.node cimport Node


# What stands for the maker of a value that no node makes.
cdef enum:
    GIVEN = -1  # an input or an initializer
    FREE = -2  # nothing in this scope


@cython.final
cdef class Flow:
    cdef readonly tuple nodes
    cdef readonly dict captures
    cdef readonly object duplicate
    cdef dict ids
    cdef list names
    cdef Ints maker  # by value
    # Node n reads the values reads[read_start[n]:read_start[n + 1]]. Likewise the other way.
    cdef Ints reads
    cdef Ints read_start
    cdef Ints readers
    cdef Ints reader_start
    cdef Ints writes
    cdef Ints write_start

    cdef int32_t intern(self, str name) except -1
    cdef int32_t find(self, str name) except -2
    cdef int add(self, int32_t index, Node node) except -1
    cdef int invert(self) except -1
    cdef Ints waits(self)
