cimport cython
from libc.stdint cimport int32_t


@cython.final
cdef class Ints:
    cdef int32_t* at  # moves when the array grows
    cdef int32_t count, capacity

    cdef int grow(self) except -1
    cdef list tolist(self)

    cdef inline int push(self, int32_t value) except -1:
        if self.count == self.capacity:
            self.grow()
        self.at[self.count] = value
        self.count += 1
        return 0

    cdef inline int32_t pop(self) noexcept:
        self.count -= 1
        return self.at[self.count]

    cdef inline void clear(self) noexcept:
        self.count = 0


cdef Ints filled(Py_ssize_t count, int32_t value)
