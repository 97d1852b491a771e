"""Finds the `string` fields that are not UTF-8, wherever the schema has one."""

cdef enum:
    MAX_SKIMMED = 128  # a shorter message has one-byte lengths, so it is often all ASCII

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
    cdef int64_t size
    while True:
        while next_field(&reader, &field):
            spec = spec_of(message, &field)
            if spec == NULL or (spec.kind != STRING and spec.kind != MESSAGE):
                continue
            size = field.end - field.start
            if size < MAX_SKIMMED or spec.kind == STRING:
                if is_ascii(reader.data + field.start, size):
                    continue
            if spec.kind == MESSAGE:
                (<Enclosing*>around.extend(sizeof(Enclosing)))[0] = Enclosing(message, reader.end)
                message, reader.pos, reader.end = spec.child, field.start, field.end
            elif not is_utf8(reader.data + field.start, size):
                text = spelled(name_at(reader.data, &field))
                checker.add_once("bad-text", field.head, {"text": text})
        if around.size == 0:
            return 0
        around.size -= sizeof(Enclosing)
        outer = (<Enclosing*>(around.data + around.size))[0]
        message, reader.end = outer.message, outer.end


cdef int is_utf8(const uint8_t* data, int64_t size) except -1:
    cdef Py_ssize_t valid
    text = PyUnicode_DecodeUTF8(<const char*>data, size, "ignore")
    PyUnicode_AsUTF8AndSize(text, &valid)
    return valid == size
