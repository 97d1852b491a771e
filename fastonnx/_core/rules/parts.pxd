# Reads the messages of a structure without making records of them.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memcmp

from fastonnx._core.memory cimport Block
from fastonnx._core.symbols cimport Name, Symbols
from fastonnx._core.table cimport MAX_FIELDS, spec_of
from fastonnx._core.wire cimport DELIMITED, Field, Reader, next_field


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

# Walks a list of strings or messages.
cdef struct Entries:
    Reader reader
    int64_t left
    unsigned number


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
cdef bint seek_entry(Entries* entries, Reader* entry) noexcept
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


cdef inline Entries entries_of(Reader reader, unsigned number) noexcept:
    return Entries(reader, INT64_MAX, number)


cdef inline void point(Reader* reader, const uint8_t* data, int64_t start, int64_t end) noexcept:
    """Set a reader member by member. Copying one that was just built stalls the processor."""
    reader.data, reader.pos, reader.end = data, start, end
    reader.more, reader.more_count = NULL, 0


cdef inline void count_entry(Entries* entries, const Reader* reader, const Field* field) noexcept:
    """Add the field that `reader` has just read to a list whose `left` began as 0."""
    if entries.left == 0:
        point(&entries.reader, reader.data, field.head, reader.end)
        entries.reader.more, entries.reader.more_count = reader.more, reader.more_count
        entries.number = field.number
    entries.left += 1


cdef inline bint next_entry(Entries* entries, Reader* entry) noexcept:
    cdef const uint8_t* data = entries.reader.data
    cdef int64_t pos = entries.reader.pos
    if entries.left == 0:
        return False
    # The usual entry: the very next field, with a one-byte tag and a one-byte length.
    if pos < entries.reader.end and data[pos] == (entries.number << 3 | DELIMITED):
        if (data[pos] | data[pos + 1]) < 0x80:
            entries.reader.pos = pos + 2 + data[pos + 1]
            entries.left -= 1
            point(entry, data, pos + 2, entries.reader.pos)
            return True
    return seek_entry(entries, entry)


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
