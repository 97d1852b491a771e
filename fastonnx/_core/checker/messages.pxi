"""Singular messages as protobuf merges them, lists found in one walk, and sets of names."""


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Message:
    """A message, which may have been written in several records. It owns their spans."""

    cdef Reader reader
    cdef int64_t pos
    cdef Block spans


cdef Message message_of(Reader reader):
    cdef Message message = Message.__new__(Message)
    message.reader, message.pos = reader, position(reader)
    return message


cdef Message child(Reader parent, unsigned number):
    """Return a singular message field, or None if it is absent."""
    cdef Entries records = entries_of(parent, number)
    cdef Reader record
    cdef Span span
    if not next_entry(&records, &record):
        return None
    cdef Message message = message_of(record)
    while next_entry(&records, &record):
        if message.spans is None:
            message.spans = Block()
        span = Span(record.pos, record.end)
        message.spans.append(&span, sizeof(Span))
        message.reader.more = <const Span*>message.spans.data
        message.reader.more_count += 1
    return message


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

    cdef Entries of[<int>MAX_FIELDS]


cdef Lists lists_of(Reader reader):
    cdef Lists lists = Lists.__new__(Lists)
    cdef Field field
    while next_field(&reader, &field):
        fo_prefetch(reader.data + min(reader.pos + 1024, reader.end))  # a coming header
        if field.number < MAX_FIELDS and field.wire_type == DELIMITED:
            count_entry(&lists.of[field.number], &reader, &field)
    return lists


@cython.final
cdef class NameSet:
    """A set that is emptied in constant time."""

    cdef Symbols symbols
    cdef Block rounds  # for each symbol, the last round in which it was added
    cdef int64_t round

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


cdef inline int64_t position(Reader reader) noexcept:
    """Return the position that stands for a message not yet read: its length's last byte."""
    return reader.pos - 1


cdef inline bint next_known(Reader* reader, int message, Field* field) noexcept:
    while next_field(reader, field):
        if spec_of(message, field) != NULL:
            return True
    return False


cdef inline bint next_is(Reader* reader, unsigned number, Name* value) noexcept:
    """Take the next field only if it is this delimited one, is not empty and has a short header."""
    cdef const uint8_t* at = reader.data + reader.pos
    cdef int64_t size, start = reader.pos + 2
    if start >= reader.end or at[0] != (number << 3 | DELIMITED):
        return False
    size = at[1]
    if size >= 0x80:
        size, start = size & 0x7F | at[2] << 7, start + 1
        if size >> 14:
            return False
    if size == 0 or start + size > reader.end:
        return False
    value.data, value.size, reader.pos = reader.data + start, size, start + size
    return True


cdef inline Name name_at(const uint8_t* data, const Field* field) noexcept:
    return Name(data + field.start, field.end - field.start)


cdef Name string_of(Reader reader, unsigned number) noexcept:
    return last_string(entries_of(reader, number))


cdef inline Name as_name(Reader entry) noexcept:
    return Name(entry.data + entry.pos, entry.end - entry.pos)
