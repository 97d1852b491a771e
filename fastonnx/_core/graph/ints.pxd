cimport cython
from libc.stdint cimport int32_t

from fastonnx._core.memory.buffers cimport Block


@cython.final
cdef class Ints:
    cdef int32_t* at  # moves when the array grows
    cdef int32_t count
    cdef Block block

    cdef int push(self, int32_t value) except -1


cdef Ints filled(Py_ssize_t count, int32_t value)
