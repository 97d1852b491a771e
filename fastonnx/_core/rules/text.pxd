from fastonnx._core.rules.audit cimport Audit


cdef int check_text(Audit audit) except -1
