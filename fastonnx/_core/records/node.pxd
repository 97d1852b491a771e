from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from fastonnx._core.records.attribute cimport Attributes
from fastonnx._core.records.record cimport Record


cdef class Node(Record):
    cdef tuple kept  # None until a field is read twice; a new node's also has the attributes
    cdef Attributes _attributes  # None until they are read
    cdef unsigned read_once  # field numbers, as bits

    cdef uint32_t edited(self, PyObject** values) except? 1


cdef Node new_node(
    str op_type, tuple inputs, tuple outputs, tuple attributes, str name, str domain
)
