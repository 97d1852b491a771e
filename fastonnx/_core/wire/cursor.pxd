# Protobuf's wire format. Nothing here knows ONNX, and no read passes the `end` it is given.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef enum WireType:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5

cdef enum:
    MAX_VARINT = 10
    MAX_TAG = 5

cdef enum Header:
    HEADER_OK
    HEADER_CUT
    HEADER_BAD_TAG
    HEADER_BAD_TYPE
    HEADER_BAD_VARINT
    HEADER_BAD_LENGTH

cdef struct Span:
    int64_t start
    int64_t end

cdef struct Field:
    uint32_t number
    int wire_type
    int64_t head  # where the tag starts
    int64_t tag_end
    int64_t start  # where the value starts, after any length
    int64_t end
    uint64_t value  # a scalar's bits, or the length

# Walks one message. A message that was written in several records has further spans.
cdef struct Reader:
    const uint8_t* data
    int64_t pos
    int64_t end
    const Span* more
    Py_ssize_t more_count

ctypedef bint (*FieldStep)(Reader*, Field*) noexcept nogil


cdef inline int read_varint(
    const uint8_t* data, int64_t pos, int64_t end, uint64_t* value
) noexcept nogil:
    """Return the bytes used: 0 if the varint is cut by `end`, -1 if it is too long."""
    cdef uint64_t result = 0
    cdef int used
    if pos < end and data[pos] < 0x80:
        value[0] = data[pos]
        return 1
    for used in range(MAX_VARINT):
        if pos + used >= end:
            return 0
        result |= <uint64_t>(data[pos + used] & 0x7F) << (7 * used)
        if data[pos + used] < 0x80:
            value[0] = result
            return used + 1
    return -1


cdef inline int varint_size(uint64_t value) noexcept nogil:
    cdef int size = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


cdef inline void write_varint(uint8_t* out, uint64_t value, int size) noexcept nogil:
    """Write exactly `size` bytes, padding if the value needs fewer."""
    cdef int i
    for i in range(size - 1):
        out[i] = <uint8_t>(value | 0x80)
        value >>= 7
    out[size - 1] = <uint8_t>value


cdef inline Header read_header(
    const uint8_t* data, int64_t pos, int64_t end, Field* field
) noexcept nogil:
    """Read a tag, and the scalar or length after it. A delimited value may pass `end`.

    The number is 0 if there is no whole and valid tag.
    """
    cdef uint64_t tag = 0
    cdef int used = read_varint(data, pos, end, &tag)
    field.head, field.number = pos, 0
    if used == 0 and end - pos < MAX_TAG:
        return HEADER_CUT
    if used <= 0 or used > MAX_TAG or tag >> 32 or tag < 8:
        return HEADER_BAD_TAG
    pos += used
    field.number = <uint32_t>(tag >> 3)
    field.wire_type = tag & 7
    field.tag_end = field.start = field.end = pos
    field.value = 0
    if field.wire_type == DELIMITED:
        used = read_varint(data, pos, end, &field.value)
        if used == 0:
            return HEADER_CUT
        if used < 0 or field.value >> 62:
            return HEADER_BAD_LENGTH
        field.start = pos + used
        field.end = field.start + <int64_t>field.value
    elif field.wire_type == VARINT:
        used = read_varint(data, pos, end, &field.value)
        if used <= 0:
            return HEADER_CUT if used == 0 else HEADER_BAD_VARINT
        field.end = pos + used
    elif field.wire_type == FIXED32:
        if end - pos < 4:
            return HEADER_CUT
        memcpy(&field.value, data + pos, 4)
        field.end = pos + 4
    elif field.wire_type == FIXED64:
        if end - pos < 8:
            return HEADER_CUT
        memcpy(&field.value, data + pos, 8)
        field.end = pos + 8
    elif field.wire_type > FIXED32:
        return HEADER_BAD_TYPE
    return HEADER_OK


cdef inline bint is_padded(const Field* field) noexcept nogil:
    """Protobuf allows a length five bytes. More are taken only from one that needs them."""
    return field.start - field.tag_end > 5 and field.value >> 35 == 0


cdef inline int64_t skip_group(const uint8_t* data, int64_t pos, int64_t end) noexcept nogil:
    """Return the end of the group whose contents start at `pos`; past `end` if it has none."""
    cdef Field field
    cdef int64_t depth = 1
    while depth:
        if read_header(data, pos, end, &field) != HEADER_OK:
            return end + 1
        depth += (field.wire_type == GROUP_START) - (field.wire_type == GROUP_END)
        pos = field.end
    return pos


cdef inline bint is_ascii(const uint8_t* data, int64_t size) noexcept nogil:
    cdef uint64_t bits = 0, word
    cdef int64_t i
    if size < 8:
        for i in range(size):
            bits |= data[i]
    else:
        memcpy(&bits, data + size - 8, 8)
        for i in range(0, size - 8, 8):
            memcpy(&word, data + i, 8)
            bits |= word
    return bits & 0x8080808080808080ULL == 0


cdef inline Reader reader_over(const uint8_t* data, int64_t start, int64_t end) noexcept nogil:
    return Reader(data, start, end, NULL, 0)


cdef inline bint next_field(Reader* reader, Field* field) noexcept nogil:
    """Step to the next field; a group counts as one. Malformed bytes end the message.

    After False, `field` means nothing.
    """
    cdef int64_t size, pos = reader.pos
    cdef const uint8_t* at
    # The usual fields: a length of one or two bytes, or a number of one, after a short tag.
    if pos + 2 <= reader.end:
        at = reader.data + pos
        if (at[0] & 0x87) == DELIMITED:
            if at[1] < 0x80:
                return take_field(reader, field, at[0], 1, at[1], pos + 2, pos + 2 + at[1])
            if pos + 2 < reader.end and at[2] < 0x80:
                size = at[1] & 0x7F | at[2] << 7
                return take_field(reader, field, at[0], 1, size, pos + 3, pos + 3 + size)
        elif (at[0] & 0x87) == VARINT and at[1] < 0x80:
            return take_field(reader, field, at[0], 1, at[1], pos + 1, pos + 2)
        elif (at[0] & 7) == VARINT and at[0] >= 0x80 and at[1] == 1:  # fields 16 to 31
            if pos + 2 < reader.end and at[2] < 0x80:
                return take_field(reader, field, at[0], 2, at[2], pos + 2, pos + 3)
    elif pos >= reader.end and reader.more_count == 0:
        return False
    # With copies for the call, the caller's reader and field can stay in registers.
    cdef Reader moved = reader[0]
    cdef Field rare
    cdef volatile FieldStep step = next_rare_field  # so that no compiler inlines it at each use
    if not step(&moved, &rare):
        reader.pos, reader.more_count = reader.end, 0
        return False
    reader[0], field[0] = moved, rare
    return True


cdef inline bint take_field(
    Reader* reader, Field* field, int tag, int tag_size, uint64_t value, int64_t start, int64_t end
) noexcept nogil:
    field.number, field.wire_type, field.value = tag >> 3, tag & 7, value
    field.head, field.tag_end = reader.pos, reader.pos + tag_size
    field.start, field.end = start, end
    reader.pos = end
    return end <= reader.end


cdef inline bint next_rare_field(Reader* reader, Field* field) noexcept nogil:
    while reader.pos >= reader.end:
        if reader.more_count == 0:
            return False
        reader.pos, reader.end = reader.more.start, reader.more.end
        reader.more += 1
        reader.more_count -= 1
    if read_header(reader.data, reader.pos, reader.end, field) != HEADER_OK:
        return False
    if field.wire_type == GROUP_START:
        field.end = skip_group(reader.data, field.end, reader.end)
    reader.pos = field.end
    return field.end <= reader.end
