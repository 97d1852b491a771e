from libc.stdint cimport int64_t

from fastonnx._core.index.index_pass cimport IndexPass, Status
from fastonnx._core.index.structure cimport Structure
from fastonnx._core.memory.buffers cimport Block, Memory


cdef class Indexer:
    cdef IndexPass state
    cdef Block first_bytes
    cdef int root
    cdef str name
    cdef object limits
    cdef bint busy

    cdef int begin(self, Memory chunk, int64_t offset) except -1
    cdef Status take(self, Memory chunk, int64_t offset) noexcept nogil
    cdef int64_t wanted(self) noexcept nogil
    cdef int64_t window(self) noexcept nogil
    cdef int claim(self) except -1
    cpdef int check_size(self, int64_t size) except -1
    cdef int raise_for(self, Status status) except -1
    cdef object site(self, int64_t pos)
    cdef Structure seal(self)
