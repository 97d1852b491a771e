from libc.stdint cimport int64_t

from fastonnx._core.memory.buffers cimport Payload
from fastonnx._core.records.arrays cimport ArraySpec
from fastonnx._core.records.record cimport Record


cdef class Tensor(Record):
    cdef str _name  # None until the fields below are decoded
    cdef object _dtype
    cdef tuple _shape
    cdef Payload raw  # None if there is no raw_data
    cdef bint is_external
    cdef bint is_segment

    cdef int decode(self) except -1
    cdef ArraySpec spec(self)
    cdef Payload stored(self, ArraySpec spec)
    cdef object array(self, ArraySpec spec)
    cdef object placed(self, object error)
    cdef dict external_keys(self)
    cpdef object _stored_count(self)
