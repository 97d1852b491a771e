from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastonnx._core.graph.symbols cimport Name
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.wire.lists cimport Entries


# The hash table of one graph or function.
cdef struct Table:
    Entries nodes
    int64_t start  # in `slots`
    uint64_t index  # where the latest name goes, once its memory has been fetched
    uint32_t mark  # what goes there; 0 before the first name
    bint may_repeat


cdef class NodeNames:
    cdef Block slots  # of each open graph that has named nodes, the innermost graph's last
    cdef Table table

    cdef Table enter(self, Entries nodes) noexcept
    cdef int note(self, Name name) except -1
    cdef void insert(self) noexcept
    cdef int leave(self, Audit audit, Table outer) except -1
