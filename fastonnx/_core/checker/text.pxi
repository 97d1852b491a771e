"""Finds the `string` fields that are not UTF-8, wherever the schema has one."""

cdef extern from "wire/simd/ascii.h":
    int64_t fo_next_high_byte(const uint8_t* data, int64_t pos, int64_t end)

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
        while high < reader.end and next_field(&reader, &field):
            if field.wire_type != DELIMITED:
                continue
            if high < field.start:
                high = fo_next_high_byte(reader.data, field.start, checker.structure.size)
            if high >= field.end:
                continue
            spec = spec_of(message, &field)
            if spec == NULL or (spec.kind != STRING and spec.kind != MESSAGE):
                continue
            if spec.kind == MESSAGE:
                (<Enclosing*>around.extend(sizeof(Enclosing)))[0] = Enclosing(message, reader.end)
                message, reader.end = spec.child, field.end
                reader.pos = after_ascii_fields(reader.data, field.start, high)
            elif not is_utf8(reader.data + field.start, field.end - field.start):
                text = spelled(name_at(reader.data, &field))
                checker.add_once("bad-text", field.head, {"text": text})
        if around.size == 0:
            return 0
        around.size -= sizeof(Enclosing)
        outer = (<Enclosing*>(around.data + around.size))[0]
        message, reader.pos, reader.end = outer.message, reader.end, outer.end


cdef inline int64_t after_ascii_fields(const uint8_t* data, int64_t pos, int64_t high) noexcept:
    """Step over delimited fields that end before a high byte. Each header is then two bytes."""
    while pos + 2 <= high and data[pos] & 7 == DELIMITED and pos + 2 + data[pos + 1] <= high:
        pos += 2 + data[pos + 1]
    return pos


cdef int is_utf8(const uint8_t* data, int64_t size) except -1:
    cdef Py_ssize_t valid
    text = PyUnicode_DecodeUTF8(<const char*>data, size, "ignore")
    PyUnicode_AsUTF8AndSize(text, &valid)
    return valid == size
