"""A growing array of indices, for the tables that have an entry per node or value."""

cimport cython
from libc.stdint cimport INT32_MAX, int64_t
from libc.stdlib cimport free, realloc


@cython.final
cdef class Ints:
    def __dealloc__(self):
        free(self.at)

    cdef int grow(self) except -1:
        return resize(self, 2 * <int64_t>self.capacity + 8)

    cdef list tolist(self):
        return [self.at[i] for i in range(self.count)]


cdef int resize(Ints ints, int64_t capacity) except -1:
    cdef void* moved = NULL
    if capacity < INT32_MAX:
        moved = realloc(ints.at, (capacity + 1) * sizeof(int32_t))
    if moved == NULL:
        raise MemoryError
    ints.at, ints.capacity = <int32_t*>moved, <int32_t>capacity
    return 0


cdef Ints filled(Py_ssize_t count, int32_t value):
    cdef Ints ints = Ints.__new__(Ints)
    cdef int32_t i
    resize(ints, count)
    ints.count = ints.capacity
    for i in range(ints.count):
        ints.at[i] = value
    return ints
