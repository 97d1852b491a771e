from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.memory.buffers cimport Memory


cdef class Varints:
    cdef list shares
    cdef bint is_large
    cdef int64_t count

    cdef int decode(self, object array, int64_t size, int bits) except -1


cdef int64_t packed_size(int64_t count, int bits) noexcept nogil
cdef Varints counted(list runs)
cdef int unpack(Memory memory, object array, int64_t size, int bits) except -1
cdef int join_runs(list runs, object array) except -1
cdef Memory packed(Memory elements, int bits)
