"""A growing array of indices, for the tables that have an entry per node or value."""

cimport cython
from libc.stdint cimport INT32_MAX


@cython.final
cdef class Ints:
    def __cinit__(self):
        self.block = Block()

    cdef int push(self, int32_t value) except -1:
        if self.count == INT32_MAX:
            raise MemoryError
        self.block.extend(sizeof(int32_t))
        self.at = <int32_t*>self.block.data
        self.at[self.count] = value
        self.count += 1
        return 0


cdef Ints filled(Py_ssize_t count, int32_t value):
    cdef Ints ints = Ints.__new__(Ints)
    cdef int32_t i
    ints.count = <object>count  # checks the range
    ints.at = <int32_t*>ints.block.extend(count * sizeof(int32_t))
    for i in range(ints.count):
        ints.at[i] = value
    return ints
