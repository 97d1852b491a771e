# Reads the messages of a structure without making records of them.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp

from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.schema.fields cimport MAX_FIELDS
from fastonnx._core.schema.table cimport spec_of
from fastonnx._core.wire.cursor cimport Field, Reader, next_field
from fastonnx._core.wire.lists cimport Entries, entries_of


cdef enum:
    GRAPH_NAME = 2
    GRAPH_INITIALIZER = 5
    GRAPH_INPUT = 11
    GRAPH_OUTPUT = 12
    GRAPH_VALUE_INFO = 13
    GRAPH_SPARSE_INITIALIZER = 15

    VALUE_INFO_NAME = 1
    SPARSE_VALUES = 1
    KEY = 1  # of a StringStringEntry
    VALUE = 2


cdef class Part:
    cdef Reader reader
    cdef int64_t pos
    cdef Block spans


cdef class Lists:
    cdef Entries of[<int>MAX_FIELDS]


cdef class NameSet:
    cdef Symbols symbols
    cdef Block rounds  # for each symbol, the last round in which it was added
    cdef int64_t round

    cdef int add(self, Name name) except -1
    cdef bint has(self, Name name) noexcept
    cdef void clear(self) noexcept


cdef Part part_of(Reader reader)
cdef Part child(Reader parent, unsigned number)
cdef Lists lists_of(Reader reader)
cdef Name last_string(Entries records) noexcept


cdef inline int64_t position(Reader reader) noexcept:
    """Return the position that stands for a message not yet read: its length's last byte."""
    return reader.pos - 1


cdef inline bint next_known(Reader* reader, int message, Field* field) noexcept:
    while next_field(reader, field):
        if spec_of(message, field) != NULL:
            return True
    return False


cdef inline Name name_at(const uint8_t* data, const Field* field) noexcept:
    return Name(data + field.start, field.end - field.start)


cdef inline Name string_of(Reader reader, unsigned number) noexcept:
    return last_string(entries_of(reader, number))


cdef inline Name as_name(Reader entry) noexcept:
    return Name(entry.data + entry.pos, entry.end - entry.pos)


cdef inline Name name_of(bytes text) noexcept:
    return Name(<const uint8_t*>text, len(text))


cdef inline bytes spelled(Name name):
    return name.data[:name.size]


cdef inline bint same(Name a, Name b) noexcept:
    return a.size == b.size and memcmp(a.data, b.data, a.size) == 0
