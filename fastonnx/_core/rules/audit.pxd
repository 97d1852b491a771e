from libc.stdint cimport int64_t

from fastonnx._core.index.structure cimport Structure
from fastonnx._core.memory.buffers cimport Block, Memory, Payload


cdef enum:
    MAX_DATA_TYPES = 64

# How far a profile takes a data type.
cdef enum Use:
    REFUSED
    AS_INDEX
    ANYWHERE

cdef struct TypeRule:
    int ir_version  # the first that has the type; 0 for an unknown type
    Use use


cdef class Tally:
    cdef readonly list kept
    cdef readonly int64_t more


cdef class Audit:
    cdef Structure structure
    cdef object profile
    cdef int64_t ir_version
    cdef int64_t max_inner_rank
    cdef bint reads_whole_types  # the profile has rules for inner shapes or for denotations
    cdef TypeRule types[<int>MAX_DATA_TYPES]
    cdef set told
    cdef Block outside
    cdef readonly dict findings
    cdef readonly set external, padded, sparse

    cpdef int add(self, str rule, int64_t pos, dict facts=*) except -1
    cpdef int add_once(self, str rule, int64_t pos, dict facts=*) except -1
    cpdef Memory open(self, Payload payload, int64_t pos)
    cdef int refuses(self, str feature, int64_t pos) except -1
    cdef int accepts_rank(self, int64_t rank, int64_t pos) except -1
    cdef int accepts_type(self, int code, Use use, int64_t pos) except -1
