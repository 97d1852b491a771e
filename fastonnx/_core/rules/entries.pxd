from libc.stdint cimport int64_t

from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.wire.cursor cimport Reader


# Where a data type's elements go if they are not raw, and what an entry there may be.
cdef struct Typed:
    unsigned number
    int64_t low
    int64_t high


cdef int64_t count_typed(Audit audit, Reader tensor, int dtype, const Typed* typed) except -2
