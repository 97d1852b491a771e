"""Finds the `string` fields that are not UTF-8, wherever the schema has one."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.rules.parts cimport name_at, spelled
from fastonnx._core.schema.fields cimport MODEL
from fastonnx._core.schema.table cimport MESSAGE, STRING, Spec, spec_of
from fastonnx._core.wire.cursor cimport Field, Reader, is_ascii, next_field, reader_over

cdef enum:
    MAX_SKIMMED = 128  # a shorter message has one-byte lengths, so it is often all ASCII

cdef struct Open:
    int message
    int64_t end


cdef int check_text(Audit audit) except -1:
    cdef Reader reader = reader_over(audit.structure.data, 0, audit.structure.size)
    cdef Block around = Block()
    cdef Open outer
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
                (<Open*>around.extend(sizeof(Open)))[0] = Open(message, reader.end)
                message, reader.pos, reader.end = spec.child, field.start, field.end
            elif not is_utf8(reader.data + field.start, size):
                text = spelled(name_at(reader.data, &field))
                audit.add_once("bad-text", field.head, {"text": text})
        if around.size == 0:
            return 0
        around.size -= sizeof(Open)
        outer = (<Open*>(around.data + around.size))[0]
        message, reader.end = outer.message, outer.end


cdef int is_utf8(const uint8_t* data, int64_t size) except -1:
    cdef Py_ssize_t valid
    text = PyUnicode_DecodeUTF8(<const char*>data, size, "ignore")
    PyUnicode_AsUTF8AndSize(text, &valid)
    return valid == size
