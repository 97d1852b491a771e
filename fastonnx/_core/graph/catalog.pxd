from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from fastonnx._core.graph.symbols cimport Name, Symbols, same


cdef enum:
    MAX_SLOTS = 64  # so a set of slots or attributes fits a uint64_t
    RECENT = 256

# The inputs or the outputs of an operator.
cdef struct Arity:
    int64_t low
    int64_t high
    uint64_t refused_counts
    uint64_t mandatory  # the slots that may not be left empty

cdef struct Lookup:
    Name op_type
    int64_t opset
    PyObject* signature  # lent by the domain's `signatures`


cdef class OpSchema:
    cdef object schema
    cdef bint deprecated, open_attributes
    cdef Arity inputs, outputs
    cdef list attribute_names
    cdef int attribute_count
    cdef Name attribute_keys[<int>MAX_SLOTS]  # they point into `attribute_names`
    cdef int attribute_types[<int>MAX_SLOTS]
    cdef uint64_t required

    cdef inline int attribute(self, Name name) noexcept:
        """Return the index of a declared attribute, or -1."""
        cdef int i
        for i in range(self.attribute_count):
            if same(name, self.attribute_keys[i]):
                return i
        return -1


cdef class Domain:
    cdef str name
    cdef int64_t latest
    cdef bint closed
    cdef list op_types
    cdef Symbols symbols
    cdef Lookup recent[<int>RECENT]  # by a cheap hash; a collision only evicts
    cdef list signatures  # by operator and opset; False until first asked for
    cdef object find_schema

    cdef OpSchema look_up(self, Name op_type, int64_t opset, Lookup* recent)

    cdef inline OpSchema find(self, Name op_type, int64_t opset):
        """Return the version of a named operator at an opset of 1 or more, or None."""
        cdef size_t cheap = op_type.size * 67 + op_type.data[0] * 5 + op_type.data[op_type.size - 1]
        cdef Lookup* recent = &self.recent[cheap % <size_t>RECENT]
        if recent.opset == opset and same(op_type, recent.op_type):
            return <OpSchema>recent.signature
        return self.look_up(op_type, opset, recent)


cdef class Catalog:
    cdef dict domains
    cdef int64_t latest_ir_version
