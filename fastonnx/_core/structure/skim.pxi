"""The structure pass's fast path: steps over whole, small records that hold nothing of note.

It only ever accepts. At anything faulty, odd, large, deep or external it stops before that
record, and leaves it to the pass. So it must accept nothing that the pass would note or refuse.
"""

cdef enum:
    MAX_LEVELS = 8  # bounds the C stack, and is far below the pass's limit on nesting
    # A header is read without a look at its record's end, so this much must follow a record.
    SLACK = 16
    REFUSED = -1

# From TEXT on, the value is delimited.
cdef enum Action:
    STOP
    NUMBER
    SMALL_ENUM
    SINGLE_FLOAT
    TEXT
    CHILD
    RAW_RUN
    VARINT_RUN

cdef struct Step:
    uint32_t bit  # of a singular field, to notice a second record
    uint8_t action
    uint8_t detail  # a child's message, an enum's last value, or a raw run's element size - 1
    uint8_t axes

# By message and by a tag's first byte. From field 16 on, the second byte must be 1.
cdef Step STEPS[MAX_MESSAGES][256]


cdef void fill_steps() noexcept:
    cdef int message, number
    cdef const Spec* spec
    cdef Step step
    for message in range(MAX_MESSAGES):
        for number in range(MAX_FIELDS):
            spec = &SPECS[message][number]
            if spec.kind == UNKNOWN or (spec.kind == MESSAGE and spec.child == GRAPH):
                continue
            step = step_for(spec)
            step.bit = 0 if spec.repeated else 1U << number
            if message == TENSOR and number == TENSOR_DATA_LOCATION:
                step.detail = 0
            STEPS[message][first_byte(number, DELIMITED if spec.payload else spec.wire_type)] = step


cdef Step step_for(const Spec* spec) noexcept:
    if spec.payload and spec.wire_type == VARINT:
        return Step(0, VARINT_RUN, 0, 0)
    if spec.payload:
        return Step(0, RAW_RUN, 7 if spec.kind == DOUBLE else 3 if spec.kind == FLOAT else 0, 0)
    if spec.kind == MESSAGE:
        return Step(0, CHILD, spec.child, spec.axes)
    if spec.kind == ENUM:
        return Step(0, SMALL_ENUM, spec.last_value, 0)
    if spec.wire_type == VARINT:
        return Step(0, NUMBER, 0, spec.axes)
    return Step(0, SINGLE_FLOAT if spec.wire_type == FIXED32 else TEXT, 0, 0)


cdef inline int first_byte(int number, int wire_type) noexcept:
    return (number << 3 | wire_type) & 0x7F | (0x80 if number >= 16 else 0)


fill_steps()


cdef int64_t skim_graph(
    const uint8_t* data, int64_t pos, int64_t stop, Allowance* allowance
) noexcept nogil:
    """Step over a graph's records from `pos`, and return where the pass must go on."""
    cdef const Step* step
    cdef const uint8_t* start
    cdef const uint8_t* end
    cdef uint32_t seen
    cdef int64_t records, nodes_left = allowance.nodes, records_left = allowance.records
    while pos + SLACK < stop:
        step = &STEPS[<int>GRAPH][data[pos]]
        if step.action != CHILD or data[pos] >= 0x80:
            break
        start = data + pos + 1
        end = delimited(&start)
        if end == NULL or end - data + SLACK > stop:
            break
        seen = 0
        start = after_short_texts(start, end, STEPS[step.detail], &seen)
        # Most nodes end here.
        records = 1 if start == end else skim(start, end, step.detail, seen, MAX_LEVELS, allowance)
        if records == REFUSED or records > records_left or (step.detail == NODE) > nodes_left:
            break
        nodes_left -= step.detail == NODE
        records_left -= records
        pos = end - data
    allowance.nodes, allowance.records = nodes_left, records_left
    return pos


cdef inline const uint8_t* after_short_texts(
    const uint8_t* at, const uint8_t* end, const Step* steps, uint32_t* seen
) noexcept nogil:
    """Step over texts whose tag and length are a byte each. The result may pass `end`."""
    cdef const Step* step
    while at < end:
        step = steps + at[0]
        if step.action != TEXT or (at[0] | at[1]) >= 0x80 or seen[0] & step.bit:
            break
        seen[0] |= step.bit
        at += 2 + at[1]
    return at


cdef inline const uint8_t* delimited(const uint8_t** at) noexcept nogil:
    """Step over a length of one or two bytes, and return where the value ends, or NULL."""
    cdef const uint8_t* length = at[0]
    if length[0] < 0x80:
        at[0] += 1
        return length + 1 + length[0]
    at[0] += 2
    return length + 2 + (length[0] & 0x7F) + (length[1] << 7) if length[1] < 0x80 else NULL


cdef int64_t skim(
    const uint8_t* at,
    const uint8_t* end,
    int message,
    uint32_t seen,
    int levels,
    const Allowance* allowance,
) noexcept nogil:
    """Return how many records a message is, with those inside it, or REFUSED."""
    cdef const Step* steps = STEPS[message]
    cdef const Step* step
    cdef const uint8_t* after
    cdef int64_t records = 1, axes = 0, inner
    while at < end:
        step = steps + at[0]
        if at[0] >= 0x80:
            at += 1
            if at[0] != 1:
                return REFUSED
        at += 1
        if seen & step.bit:
            return REFUSED
        seen |= step.bit
        axes += step.axes
        after = delimited(&at) if step.action >= TEXT else scalar_end(at, step)
        if after == NULL or after > end:
            return REFUSED
        if step.action == CHILD:
            inner = skim(at, after, step.detail, 0, levels - 1, allowance) if levels else REFUSED
            if inner == REFUSED:
                return REFUSED
            records += inner
        elif step.action > CHILD and not is_plain_run(at, after - at, step, allowance):
            return REFUSED
        at = after
    return records if at == end and axes <= allowance.max_rank else REFUSED


cdef inline const uint8_t* scalar_end(const uint8_t* at, const Step* step) noexcept nogil:
    cdef int size
    if step.action == NUMBER:
        for size in range(1, MAX_VARINT):
            if at[size - 1] < 0x80:
                return at + size
        return at + MAX_VARINT if at[MAX_VARINT - 1] <= 1 else NULL
    if step.action == SMALL_ENUM:
        return at + 1 if at[0] <= step.detail else NULL
    return at + 4 if step.action == SINGLE_FLOAT else NULL


cdef inline bint is_plain_run(
    const uint8_t* at, int64_t size, const Step* step, const Allowance* allowance
) noexcept nogil:
    if size >= allowance.min_payload:
        return False
    if step.action == RAW_RUN:
        return size & step.detail == 0
    # A run this short, with this last byte, has no varint that is cut, too long or overflowing.
    return 0 < size <= MAX_VARINT and at[size - 1] <= (1 if size == MAX_VARINT else 0x7F)
