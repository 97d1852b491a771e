from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from fastonnx._core.records.record cimport Record


cdef class Attribute(Record):
    cdef str _name  # None until the fields below are decoded
    cdef int code
    cdef bint is_reference
    cdef object _value  # None until it is read

    cdef uint32_t edited(self, PyObject** values) except? 1
    cdef int decode(self) except -1
    cdef object read_value(self)


cdef class Attributes:
    cdef tuple entries  # with distinct names
    cdef dict by_name  # None until it is needed

    cdef dict table(self)
    cdef Attribute find(self, object name)
    cdef object typed(self, object name, int code, object default)


cpdef Attributes attribute_map(tuple attributes)
cpdef tuple attribute_list(object attributes)
cdef Attribute new_attribute(name, value, kind)
