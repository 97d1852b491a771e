"""Singular messages as protobuf merges them, lists found in one walk, and sets of names."""

cimport cython

from fastonnx._core.records.record cimport Record
from fastonnx._core.wire.cursor cimport DELIMITED, Span, reader_over
from fastonnx._core.wire.lists cimport count_entry, next_entry


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Part:
    """A message, which may have been written in several records. It owns their spans."""


cdef Part part_of(Reader reader):
    cdef Part part = Part.__new__(Part)
    part.reader, part.pos = reader, position(reader)
    return part


cdef Part child(Reader parent, unsigned number):
    """Return a singular message field, or None if it is absent."""
    cdef Entries records = entries_of(parent, number)
    cdef Reader record
    cdef Span span
    if not next_entry(&records, &record):
        return None
    cdef Part part = part_of(record)
    while next_entry(&records, &record):
        if part.spans is None:
            part.spans = Block()
        span = Span(record.pos, record.end)
        part.spans.append(&span, sizeof(Span))
        part.reader.more = <const Span*>part.spans.data
        part.reader.more_count += 1
    return part


cdef Name last_string(Entries records) noexcept:
    """Return a singular string field; an empty name if it is absent."""
    cdef Reader last = reader_over(<const uint8_t*>b"", 0, 0)
    while next_entry(&records, &last):
        pass
    return as_name(last)


def position_of(Record record not None):
    """Return the position by which the rules know a record."""
    return position(record.reader())


@cython.final
cdef class Lists:
    """Where the delimited fields of one message begin, by number, and how many there are."""


cdef Lists lists_of(Reader reader):
    cdef Lists lists = Lists.__new__(Lists)
    cdef Field field
    while next_field(&reader, &field):
        if field.number < MAX_FIELDS and field.wire_type == DELIMITED:
            count_entry(&lists.of[field.number], &reader, &field)
    return lists


@cython.final
cdef class NameSet:
    """A set that is emptied in constant time."""

    def __cinit__(self):
        self.symbols, self.rounds = Symbols(), Block()

    cdef int add(self, Name name) except -1:
        """Add a name, and tell whether it was new."""
        cdef int64_t count = self.symbols.count, symbol = self.symbols.intern(name)
        if symbol == count:
            self.rounds.extend(sizeof(int64_t))
        elif (<int64_t*>self.rounds.data)[symbol] == self.round:
            return False
        (<int64_t*>self.rounds.data)[symbol] = self.round
        return True

    cdef bint has(self, Name name) noexcept:
        cdef int64_t symbol = self.symbols.find(name)
        return symbol >= 0 and (<int64_t*>self.rounds.data)[symbol] == self.round

    cdef void clear(self) noexcept:
        self.round += 1
