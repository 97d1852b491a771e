"""Counts the entries of a tensor's typed field, and checks the range of those that are varints."""

from libc.stdint cimport INT64_MAX, int32_t, uint8_t, uint64_t

from fastonnx._core.index.structure cimport Structure
from fastonnx._core.memory.buffers cimport Memory
from fastonnx._core.rules.parts cimport next_known, position
from fastonnx._core.schema.fields cimport TENSOR
from fastonnx._core.schema.table cimport INT32, SPECS, Spec
from fastonnx._core.wire.cursor cimport FIXED32, MAX_VARINT, VARINT, Field
from fastonnx._core.wire.kernels cimport count_varints, decode_varints

from fastonnx._core.schema.dtypes import DataType

cdef enum:
    CHUNK = 1024  # entries that are decoded at a time, on the stack
    MAX_CHECKED_RUN = 512  # the index pass has looked inside shorter runs that it kept

cdef struct Stray:
    bint found
    int64_t value


cdef int64_t count_typed(Audit audit, Reader tensor, int dtype, const Typed* typed) except -2:
    """Return how many entries there are, or -1 after reporting why there is no telling."""
    cdef Structure structure = audit.structure
    cdef const Spec* spec = &SPECS[<int>TENSOR][typed.number]
    cdef Reader reader = tensor
    cdef Field field
    cdef Stray stray = Stray(False, 0)
    cdef int64_t count = 0, entries
    while next_known(&reader, TENSOR, &field):
        if field.number != typed.number:
            continue
        if field.wire_type == spec.wire_type:
            entries = 1
            if spec.wire_type == VARINT:
                find_stray(&field.value, 1, typed, &stray)
        elif spec.wire_type == VARINT:
            entries = read_run(audit, &field, typed, &stray)
            if entries < 0:
                return -1
        else:
            entries = structure.length(field.start, field.end)
            entries //= 4 if spec.wire_type == FIXED32 else 8
        count += entries
    if stray.found:
        facts = {"dtype": DataType(dtype), "low": typed.low, "high": typed.high}
        audit.add("value-out-of-range", position(tensor), facts | {"value": stray.value})
        return -1
    return count


cdef int64_t read_run(Audit audit, const Field* field, const Typed* typed, Stray* stray) except -2:
    cdef const uint8_t* data = audit.structure.data + field.start
    cdef int64_t count, size = field.end - field.start
    cdef bint unseen = size >= MAX_CHECKED_RUN, overflows
    cdef Memory memory
    if audit.structure.is_hole(field.start, field.end):
        memory = audit.open(audit.structure.payload(field.start, field.end), field.head)
        if memory is None:
            return -1
        data, size, unseen = memory.data, memory.size, True
    with nogil:
        count = count_varints(data, size)
        overflows = unseen and has_overflow(data, size)
        if count > 0 and typed.high != INT64_MAX:
            decode_run(data, size, typed, stray)
    if count < 0:
        audit.add("long-varint", field.head)
        return -1
    if overflows:
        audit.add("overflowing-varint", field.head)
    return count


cdef void decode_run(
    const uint8_t* data, size_t size, const Typed* typed, Stray* stray
) noexcept nogil:
    cdef uint64_t chunk[CHUNK]
    cdef size_t pos = 0, used, count = 1
    while count and pos < size and not stray.found:
        count = decode_varints(data + pos, size - pos, <uint8_t*>chunk, CHUNK, 8, &used)
        find_stray(chunk, count, typed, stray)
        pos += used


cdef inline void find_stray(
    const uint64_t* values, size_t count, const Typed* typed, Stray* stray
) noexcept nogil:
    cdef bint narrow = SPECS[<int>TENSOR][typed.number].kind == INT32
    cdef int64_t value
    cdef size_t i
    for i in range(count):
        # Some writers give a negative int32 in five bytes, without extending its sign.
        value = <int32_t>values[i] if narrow and values[i] >> 32 == 0 else <int64_t>values[i]
        if not typed.low <= value <= typed.high:
            stray[0] = Stray(True, value)
            return


cdef bint has_overflow(const uint8_t* data, int64_t size) noexcept nogil:
    """Tell whether a varint has more than 64 bits."""
    cdef int64_t i, run = 0
    cdef bint found = False
    for i in range(size):
        found |= (run == MAX_VARINT - 1) & (data[i] > 1)
        run = (run + 1) * (data[i] >> 7)
    return found
