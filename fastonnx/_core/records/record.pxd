from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

from fastonnx._core.structure.structure cimport Structure
from fastonnx._core.wire.cursor cimport Reader, Span


cdef class Record:
    cdef Structure structure  # None if the record was made in memory
    cdef Span span
    cdef bytes more_spans  # if it was written in several records
    cdef dict edits  # field name -> value, over what the spans hold; None if unchanged
    # The records made from the spans: those of field `only_child`, or if that is 0 a dict by
    # field number, which edited copies share. Most records have one such field at the most.
    cdef object children
    cdef dict cache  # Member -> its public value
    cdef int message
    cdef unsigned only_child

    cdef Reader reader(self) noexcept
    cdef object field(self, unsigned number)
    cdef uint32_t edited(self, PyObject** values) except? 1
    cdef object child_records(self, unsigned number)
    cdef dict child_table(self)
    cdef object read_children(self, unsigned number)
    cdef uint32_t present(self) noexcept
    cdef Record copy_as(self, type cls)
    cpdef object _get(self, str name)
    cpdef Record _edit(self, dict edits)
    cpdef object _site(self, str name=*)


# The `edits` of a new node or attribute that keeps its fields itself, which spares it a dict.
cdef dict HELD

cdef Record record_at(Structure structure, int message, int64_t start, int64_t end)
