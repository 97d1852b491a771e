from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.wire.cursor cimport Reader


cdef tuple check_tensor(Audit audit, Reader tensor)
cdef int check_sparse(Audit audit, Reader sparse) except -1
