# Walks the entries of one list of strings or messages, in bytes that the structure pass checked.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from fastonnx._core.wire.cursor cimport DELIMITED, Field, Reader, next_field


cdef struct Entries:
    Reader reader
    int64_t left
    unsigned number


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


cdef inline bint seek_entry(Entries* entries, Reader* entry) noexcept:
    cdef Field field
    while next_field(&entries.reader, &field):
        if field.number == entries.number and field.wire_type == DELIMITED:
            entries.left -= 1
            point(entry, entries.reader.data, field.start, field.end)
            return True
    return False
