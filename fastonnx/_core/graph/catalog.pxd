from libc.stdint cimport int64_t, uint64_t

from fastonnx._core.graph.symbols cimport Name, Symbols


cdef enum:
    MAX_SLOTS = 64  # so a set of slots or attributes fits a uint64_t
    RECENT = 256

# The inputs or the outputs of an operator.
cdef struct Arity:
    int64_t low
    int64_t high
    uint64_t refused_counts
    uint64_t mandatory  # the slots that may not be left empty


cdef class OpSchema:
    cdef object schema
    cdef bint deprecated, open_attributes
    cdef Arity inputs, outputs
    cdef list attribute_names
    cdef int attribute_types[<int>MAX_SLOTS]
    cdef uint64_t required

    cdef int attribute(self, Name name) noexcept


cdef class Domain:
    cdef str name
    cdef int64_t latest
    cdef bint closed
    cdef list op_types
    cdef Symbols symbols
    cdef int recent[<int>RECENT]  # symbols by a cheap hash; a collision only evicts
    cdef list signatures  # by operator and opset; False until first asked for
    cdef object find_schema

    cdef OpSchema find(self, Name op_type, int64_t opset)


cdef class Catalog:
    cdef dict domains
    cdef int64_t latest_ir_version
