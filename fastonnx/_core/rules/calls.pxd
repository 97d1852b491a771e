from libc.stdint cimport int64_t

from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.digraph cimport Digraph


cdef class OperatorIds:
    cdef Symbols symbols
    cdef list ids
    cdef Block scratch

    cdef Name join(self, Name domain, Name name, Name overload) except *
    cdef int64_t add(self, bytes id) except -1
    cdef int64_t find(self, Name domain, Name name, Name overload) except -2


cdef class Calls:
    cdef OperatorIds functions
    cdef list positions
    cdef Digraph graph
    cdef set recursive  # the functions that call themselves directly

    cdef int64_t declare(
        self, Audit audit, Name domain, Name name, Name overload, int64_t pos
    ) except -1
    cdef int note(self, int64_t caller, int64_t callee) except -1
    cdef int finish(self, Audit audit) except -1
