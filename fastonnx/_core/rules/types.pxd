from fastonnx._core.rules.audit cimport Audit, Use
from fastonnx._core.rules.parts cimport Part
from fastonnx._core.wire.cursor cimport Reader


cdef int check_type(Audit audit, Part type, bint interface, Use use) except -1
cdef int check_value_type(Audit audit, Reader value_info, bint interface, Use use) except -1
