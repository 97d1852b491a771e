# Reads what describes a stored tensor, in one walk that makes no object.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from fastonnx._core.structure.structure cimport FEW_AXES
from fastonnx._core.schema.fields cimport (
    TENSOR, TENSOR_DATA_LOCATION, TENSOR_DATA_TYPE, TENSOR_DIMS, TENSOR_EXTERNAL_DATA, TENSOR_NAME,
    TENSOR_RAW_DATA, TENSOR_SEGMENT, TENSOR_STRING_DATA,
)
from fastonnx._core.schema.table cimport Spec, spec_of
from fastonnx._core.wire.cursor cimport DELIMITED, Field, Reader, Span, next_field, read_varint


cdef struct TensorHead:
    int32_t dtype
    Span name
    Span raw  # its start is -1 if there is no raw_data
    uint32_t typed  # the typed fields that hold data, as bits
    bint external
    bint segmented
    bint has_entries  # in external_data
    int64_t count  # of its elements; -1 if no array could have the shape
    int64_t rank
    int64_t dims[<int>FEW_AXES]  # the first ones


cdef inline int64_t times(int64_t count, int64_t size) noexcept nogil:
    """Multiply a count of elements by a size other than 0. Past what an array can hold it is -1."""
    cdef int64_t most = (<int64_t>1 << 59) - 1  # an element takes up to 16 bytes
    if <uint64_t>(count | size) >> 29 == 0:  # spares the division
        return count * size
    return -1 if count < 0 or size < 0 or size > most // count else count * size


cdef inline void read_head(Reader reader, TensorHead* head) noexcept nogil:
    cdef Field field
    cdef const Spec* spec
    cdef bint empty = False
    head.dtype = head.typed = head.rank = 0
    head.name, head.raw, head.count = Span(0, 0), Span(-1, -1), 1
    head.external = head.segmented = head.has_entries = False
    while next_field(&reader, &field):
        spec = spec_of(TENSOR, &field)
        if spec == NULL:
            continue
        if field.number == TENSOR_DIMS:
            empty |= add_axes(head, reader.data, &field)
        elif field.number == TENSOR_DATA_TYPE:
            head.dtype = <int32_t>field.value
        elif field.number == TENSOR_NAME:
            head.name = Span(field.start, field.end)
        elif field.number == TENSOR_RAW_DATA:
            head.raw = Span(field.start, field.end)
        elif field.number == TENSOR_DATA_LOCATION:
            head.external = <int32_t>field.value
        elif field.number == TENSOR_EXTERNAL_DATA:
            head.has_entries = True
        elif field.number == TENSOR_SEGMENT:
            head.segmented = True
        elif field.number == TENSOR_STRING_DATA:
            head.typed |= 1U << field.number
        elif spec.payload and (field.wire_type != DELIMITED or field.value):
            head.typed |= 1U << field.number  # an empty run is padding
    if empty and head.count > 0:
        head.count = 0


cdef inline bint add_axes(TensorHead* head, const uint8_t* data, const Field* field) noexcept nogil:
    """Take one size or a packed run of them, and tell whether any is 0."""
    cdef int64_t pos = field.start
    cdef uint64_t size = 0
    cdef bint empty = False
    while pos < field.end:
        pos += read_varint(data, pos, field.end, &size)  # the structure pass has checked it
        if head.rank < FEW_AXES:
            head.dims[head.rank] = <int64_t>size
        head.rank += 1
        if size:
            head.count = times(head.count, <int64_t>size)
        else:
            empty = True
    return empty
