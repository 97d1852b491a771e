from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t, uint8_t

from fastonnx._core.memory.buffers cimport Memory, Payload, Source
from fastonnx._core.schema.table cimport Spec
from fastonnx._core.wire.cursor cimport Field, Reader, Span


cdef struct Hole:
    int64_t pos  # of the payload's last byte, which stands in for all of it
    int64_t elided  # bytes left out by this hole and all before it

cdef struct Shared:
    uint64_t key
    PyObject* value

cdef enum:
    FEW_AXES = 6
    SHARED_SHAPES = 64


cdef class Structure:
    cdef const uint8_t* data
    cdef readonly int64_t size
    cdef const Hole* holes
    cdef Py_ssize_t hole_count
    cdef int root
    cdef Memory memory
    cdef Memory hole_memory
    cdef Shared* texts
    cdef size_t text_mask
    cdef Shared* shapes
    # A fragment is one field of a longer file. A first hole at position -1 gives its offset.
    cdef str root_path  # of the message that the field belongs to; None for the model
    cdef int64_t first_index  # of the field in its list

    cdef readonly str name
    cdef readonly object limits
    cdef readonly dict oddities
    cdef readonly int64_t node_count
    cdef readonly bint has_external_data
    cdef public Source source
    cdef public object data_files

    cdef Py_ssize_t holes_before(self, int64_t pos) noexcept nogil
    cdef bint is_hole(self, int64_t start, int64_t end) noexcept nogil
    cpdef int64_t offset(self, int64_t pos) noexcept
    cdef Span extent(self, int64_t start, int64_t end) noexcept nogil
    cdef int64_t length(self, int64_t start, int64_t end) noexcept nogil
    cdef Payload payload(self, int64_t start, int64_t end)
    cdef str text(self, int64_t start, int64_t end)
    cdef str shared_text(self, int64_t start, int64_t end)
    cdef tuple shared_shape(self, const int64_t* dims, int rank)


cdef Structure new_structure(Memory memory, Memory holes, int root, str name, object limits)
cdef bint find_last(Reader reader, int message, unsigned number, Field* found) noexcept nogil
cdef object scalar(Structure structure, const Spec* spec, const Field* field)
cdef tuple scalars(Structure structure, Reader reader, int message, unsigned number)
cdef tuple payload_runs(Structure structure, Reader reader, int message, unsigned number)
cdef tuple nearest_runs(Structure structure, Reader reader, unsigned number)
