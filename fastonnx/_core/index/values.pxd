from fastonnx._core.index.structure cimport Structure
from fastonnx._core.schema.table cimport Spec
from fastonnx._core.wire.cursor cimport Field, Reader


cdef bint find_last(Reader reader, int message, unsigned number, Field* found) noexcept nogil
cdef object scalar(Structure structure, const Spec* spec, const Field* field)
cdef tuple scalars(Structure structure, Reader reader, int message, unsigned number)
cdef tuple payload_runs(Structure structure, Reader reader, int message, unsigned number)
cdef tuple nearest_runs(Structure structure, Reader reader, unsigned number)
