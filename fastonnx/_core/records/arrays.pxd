from libc.stdint cimport int64_t

from fastonnx._core.memory.buffers cimport Memory


# A tensor's type and shape, checked to be fit for reading.
cdef class ArraySpec:
    cdef object dtype
    cdef tuple shape
    cdef int64_t count
    cdef int bits
    cdef str typed_field
    cdef bint typed_as_raw  # that field holds the raw layout, not varints

    cdef int require(self, int64_t needed, int64_t found, str unit, str field) except -1
    cdef int require_bytes(self, int64_t found, str field) except -1
    cdef object view(self, Memory memory)
    cdef object from_raw(self, Memory memory)
    cdef object from_runs(self, tuple runs)
    cdef object from_strings(self, tuple strings)


cdef int64_t packed_size(int64_t count, int bits) noexcept nogil
cdef int64_t element_count(tuple shape) noexcept
cdef ArraySpec array_spec(object dtype, tuple shape)
cpdef Memory raw_layout(object array, object dtype)
