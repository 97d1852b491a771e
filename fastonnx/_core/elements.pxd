from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.memory cimport Memory


cdef int64_t packed_size(int64_t count, int bits) noexcept nogil
cdef int64_t count_entries(list runs) except -1
cdef int decode_entries(list runs, uint8_t* out, int64_t count, int bits) except -1
cdef int join_runs(list runs, uint8_t* out) except -1
cdef Memory packed(Memory elements, int bits)
