"""Finds the `string` fields that are not UTF-8, wherever the schema has one."""

cdef struct Enclosing:
    int message
    int64_t end


cdef int check_text(Checker checker) except -1:
    cdef Reader reader = reader_over(checker.structure.data, 0, checker.structure.size)
    cdef Block around = Block()
    cdef Enclosing outer
    cdef Field field
    cdef const Spec* spec
    cdef int message = MODEL
    cdef int64_t high = -1  # a byte above 127, with none between the field in hand and it
    while True:
        while next_field(&reader, &field):
            if high < field.start:
                high = next_high_byte(reader.data, field.start, checker.structure.size)
            if high >= field.end:
                continue
            spec = spec_of(message, &field)
            if spec == NULL or (spec.kind != STRING and spec.kind != MESSAGE):
                continue
            if spec.kind == MESSAGE:
                (<Enclosing*>around.extend(sizeof(Enclosing)))[0] = Enclosing(message, reader.end)
                message, reader.pos, reader.end = spec.child, field.start, field.end
            elif not is_utf8(reader.data + field.start, field.end - field.start):
                text = spelled(name_at(reader.data, &field))
                checker.add_once("bad-text", field.head, {"text": text})
        if around.size == 0:
            return 0
        around.size -= sizeof(Enclosing)
        outer = (<Enclosing*>(around.data + around.size))[0]
        message, reader.end = outer.message, outer.end


cdef inline int64_t next_high_byte(const uint8_t* data, int64_t pos, int64_t end) noexcept:
    cdef uint64_t first, second, highs = 0x8080808080808080ULL
    while pos + 16 <= end:
        memcpy(&first, data + pos, 8)
        memcpy(&second, data + pos + 8, 8)
        if (first | second) & highs:
            if first & highs:
                return pos + low_zero_bytes(first & highs)
            return pos + 8 + low_zero_bytes(second & highs)
        pos += 16
    while pos < end and data[pos] < 0x80:
        pos += 1
    return pos


cdef inline int low_zero_bytes(uint64_t highs) noexcept:
    """Count the bytes below the lowest that has its top bit, and only that, set."""
    cdef uint64_t ones = 0x0101010101010101ULL
    return ((((highs & -highs) >> 7) - 1) & ones) * ones >> 56


cdef int is_utf8(const uint8_t* data, int64_t size) except -1:
    cdef Py_ssize_t valid
    text = PyUnicode_DecodeUTF8(<const char*>data, size, "ignore")
    PyUnicode_AsUTF8AndSize(text, &valid)
    return valid == size
