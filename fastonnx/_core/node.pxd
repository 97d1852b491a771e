from fastonnx._core.attribute cimport Attributes
from fastonnx._core.record cimport Record


cdef class Node(Record):
    cdef str _op_type  # None until the fields below are decoded
    cdef str _name
    cdef str _domain
    cdef tuple _inputs
    cdef tuple _outputs
    cdef Attributes _attributes  # None until they are read
    cdef unsigned read_once  # field numbers, as bits

    cdef int decode(self) except -1


cdef Node new_node(
    str op_type, tuple inputs, tuple outputs, tuple attributes, str name, str domain
)
