"""Counts the entries of a tensor's typed field, and checks the range of those that are varints."""

# Where a data type's elements go if they are not raw, and what an entry there may be.
cdef struct TypedField:
    unsigned number
    int64_t low
    int64_t high

cdef enum:
    CHUNK = 1024  # entries that are decoded at a time, on the stack
    MAX_CHECKED_RUN = 512  # the structure pass has looked inside shorter runs that it kept

cdef struct Outlier:
    bint found
    int64_t value


cdef int64_t count_typed(
    Checker checker, Reader tensor, int dtype, const TypedField* typed
) except -2:
    """Return how many entries there are, or -1 after reporting why there is no telling."""
    cdef Structure structure = checker.structure
    cdef const Spec* spec = &SPECS[<int>TENSOR][typed.number]
    cdef Reader reader = tensor
    cdef Field field
    cdef Outlier outlier = Outlier(False, 0)
    cdef int64_t count = 0, entries
    while next_known(&reader, TENSOR, &field):
        if field.number != typed.number:
            continue
        if field.wire_type == spec.wire_type:
            entries = 1
            if spec.wire_type == VARINT:
                find_outlier(&field.value, 1, typed, &outlier)
        elif spec.wire_type == VARINT:
            entries = read_run(checker, &field, typed, &outlier)
            if entries < 0:
                return -1
        else:
            entries = structure.length(field.start, field.end)
            entries //= 4 if spec.wire_type == FIXED32 else 8
        count += entries
    if outlier.found:
        facts = {"dtype": DataType(dtype), "low": typed.low, "high": typed.high}
        checker.add("value-out-of-range", position(tensor), facts | {"value": outlier.value})
        return -1
    return count


cdef int64_t read_run(
    Checker checker, const Field* field, const TypedField* typed, Outlier* outlier
) except -2:
    cdef const uint8_t* data = checker.structure.data + field.start
    cdef int64_t count, size = field.end - field.start
    cdef bint unseen = size >= MAX_CHECKED_RUN, overflows
    cdef Memory memory
    if checker.structure.is_hole(field.start, field.end):
        memory = checker.open(checker.structure.payload(field.start, field.end), field.head)
        if memory is None:
            return -1
        data, size, unseen = memory.data, memory.size, True
    with nogil:
        count = count_varints(data, size)
        # With a byte for each entry, all lie from 0 to 127.
        overflows = unseen and count < size and has_overflow(data, size)
        if count > 0 and typed.high != INT64_MAX and (count < size or typed.high < 0x7F):
            decode_run(data, size, typed, outlier)
    if count < 0:
        checker.add("long-varint", field.head)
        return -1
    if overflows:
        checker.add("overflowing-varint", field.head)
    return count


cdef void decode_run(
    const uint8_t* data, size_t size, const TypedField* typed, Outlier* outlier
) noexcept nogil:
    cdef uint64_t chunk[CHUNK]
    cdef size_t pos = 0, used, count = 1
    while count and pos < size and not outlier.found:
        count = decode_varints(data + pos, size - pos, <uint8_t*>chunk, CHUNK, 8, &used)
        find_outlier(chunk, count, typed, outlier)
        pos += used


cdef inline void find_outlier(
    const uint64_t* values, size_t count, const TypedField* typed, Outlier* outlier
) noexcept nogil:
    cdef bint narrow = SPECS[<int>TENSOR][typed.number].kind == INT32
    cdef int64_t value
    cdef size_t i
    for i in range(count):
        # Some writers give a negative int32 in five bytes, without extending its sign.
        value = <int32_t>values[i] if narrow and values[i] >> 32 == 0 else <int64_t>values[i]
        if not typed.low <= value <= typed.high:
            outlier[0] = Outlier(True, value)
            return


cdef bint has_overflow(const uint8_t* data, int64_t size) noexcept nogil:
    """Tell whether a varint has more than 64 bits."""
    cdef int64_t i, run = 0
    cdef bint found = False
    for i in range(size):
        found |= (run == MAX_VARINT - 1) & (data[i] > 1)
        run = (run + 1) * (data[i] >> 7)
    return found
