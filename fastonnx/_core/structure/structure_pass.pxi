"""The one pass that checks every byte of a model's structure and cuts out its payloads.

It is a resumable machine with a stack of its own: it needs neither the GIL, nor the C stack,
nor more of the file than the next field. A driver appends the bytes from file offset
`block.size + elided` to `block`, and calls `advance`.
"""

cdef enum:
    MIN_BLOB = 65536  # from this size on, other `bytes` and unknown fields are cut out too
    MAX_CHECKED_RUN = 512  # a longer run of tensor varints is checked when the tensor is read


@cython.final
cdef class IndexPass:
    cdef int start(self, int root, object limits, int64_t min_payload) except -1:
        """Begin a message of kind `root`. Payloads from `min_payload` bytes on become holes."""
        self.block, self.holes, self.frames = Block(), Block(), Block()
        self.top = <OpenMessage*>self.frames.extend(sizeof(OpenMessage))
        memset(self.top, 0, sizeof(OpenMessage))
        self.top.message, self.top.end = root, INT64_MAX
        self.top.graphs = root == GRAPH or root == FUNCTION
        self.last_hole = -1
        self.min_blob = max(min_payload, MIN_BLOB)
        self.max_depth = limits.max_depth
        self.allowance = Allowance(
            limits.max_nodes, limits.max_records, limits.max_rank, min_payload
        )
        return 0

    cdef bint at_root(self) noexcept nogil:
        return <uint8_t*>self.top == self.frames.data

    cdef Status advance(self) noexcept nogil:
        """Check fields until bytes run out or one is at fault; `pos` is then at that field."""
        cdef Field field
        cdef Header header
        cdef Status status = RUNNING
        cdef int64_t end, stop
        while status == RUNNING:
            end = self.top.end - self.elided
            stop = min(end, self.block.size)
            if self.top.message == GRAPH:
                self.pos = skim_graph(self.block.data, self.pos, stop, &self.allowance)
            if self.pos == end:
                if self.top.message == GROUP:
                    self.pos = self.top.field.head
                    return BAD_GROUP
                self.close_frame()
                continue
            header = read_header(self.block.data, self.pos, stop, &field)
            if header == HEADER_OK:
                if is_padded(&field) and field.start != self.last_hole:
                    return BAD_LENGTH
                status = OVERRUN if field.end > end else self.check_field(&field)
            elif header == HEADER_CUT:
                status = OVERRUN if stop == end else NEEDS_BYTES
            elif header == HEADER_BAD_TAG:
                status = BAD_TAG
            elif header == HEADER_BAD_TYPE:
                status = BAD_WIRE_TYPE
            else:
                status = BAD_LENGTH if header == HEADER_BAD_LENGTH else LONG_VARINT
        return status

    cdef inline Status check_field(self, const Field* field) noexcept nogil:
        cdef OpenMessage* top = self.top
        cdef const Spec* spec = spec_of(top.message, field)
        cdef Status status
        cdef bint is_message = spec != NULL and spec.kind == MESSAGE

        if field.wire_type == DELIMITED and not is_message:
            if field.start != self.last_hole:
                if spec != NULL and spec.payload:
                    if spec.wire_type != DELIMITED and spec.wire_type != VARINT:
                        if field.value % (4 if spec.wire_type == FIXED32 else 8):
                            return CUT_FLOAT
                    if <int64_t>field.value >= self.allowance.min_payload:
                        return self.cut_payload(field, spec)
                elif <int64_t>field.value >= self.min_blob:
                    if spec.kind == BYTES if spec != NULL else top.message != GROUP:
                        return self.cut_hole(field)
            if field.end > self.block.size:
                return NEEDS_BYTES
        elif field.wire_type == VARINT:
            if field.end - field.start == MAX_VARINT and self.block.data[field.end - 1] > 1:
                self.note(OVERFLOWING_VARINT, field.head)
        elif field.wire_type == GROUP_START:
            self.note(GROUP_FIELD, field.head)
            return self.open_frame(field, GROUP)
        elif field.wire_type == GROUP_END:
            if top.group_number != field.number:
                return BAD_GROUP
            self.close_frame()
            self.pos = field.end
            return RUNNING

        if spec == NULL:
            self.note_unknown(field)
        elif not spec.repeated:
            if top.seen >> field.number & 1:
                self.note(
                    REPEATED_BULK if spec.payload or (is_message and spec.child in (GRAPH, TENSOR))
                    else REPEATED_FIELD,
                    field.head,
                )
            top.seen |= 1U << field.number
            if top.message == TENSOR and field.number == TENSOR_DATA_LOCATION and field.value:
                self.has_external_data = True
        else:
            if field.wire_type == spec.wire_type:
                top.axes += spec.axes
            else:
                status = self.check_packed(field, spec)
                if status != RUNNING:
                    return status
            if top.axes > self.allowance.max_rank:
                return RANK_LIMIT

        if is_message:
            return self.open_frame(field, spec.child)
        self.pos = field.end
        return RUNNING

    cdef Status check_packed(self, const Field* field, const Spec* spec) noexcept nogil:
        cdef const uint8_t* data = self.block.data
        cdef int64_t pos = field.start
        cdef uint64_t value
        cdef int used
        if spec.wire_type != VARINT:
            # A payload's length was checked before it could become a hole.
            return CUT_FLOAT if not spec.payload and field.value % 4 else RUNNING
        if field.value and data[field.end - 1] >= 0x80:
            return CUT_VARINT
        if spec.payload and (field.value >= MAX_CHECKED_RUN or is_ascii(data + pos, field.value)):
            return RUNNING
        while pos < field.end:
            used = read_varint(data, pos, field.end, &value)
            if used <= 0:
                return LONG_VARINT
            pos += used
            if used == MAX_VARINT and data[pos - 1] > 1:
                self.note(OVERFLOWING_VARINT, field.head)
            self.top.axes += spec.axes
        return RUNNING

    cdef inline Status open_frame(self, const Field* field, int message) noexcept nogil:
        cdef OpenMessage* frame
        cdef int64_t graphs = self.top.graphs + (message == GRAPH)
        cdef int nesting = 0 if message == GRAPH else self.top.nesting + 1
        cdef int64_t end = self.top.end if message == GROUP else field.end + self.elided
        if message == NODE:
            if self.allowance.nodes == 0:
                return NODE_LIMIT
            self.allowance.nodes -= 1
        # A function's body stands level with the main graph.
        if graphs == 0 and message == FUNCTION:
            graphs = 1
        if graphs - 1 > self.max_depth:
            return GRAPH_DEPTH
        if nesting > MAX_NESTING:
            return NESTING
        if self.allowance.records == 0:
            return RECORD_LIMIT
        self.allowance.records -= 1
        if self.frames.capacity - self.frames.size < <int64_t>sizeof(OpenMessage):
            if not self.frames.reserve(16 * sizeof(OpenMessage)):
                return OUT_OF_MEMORY
        frame = self.top = <OpenMessage*>(self.frames.data + self.frames.size)
        self.frames.size += sizeof(OpenMessage)
        frame.message, frame.graphs, frame.nesting, frame.end = message, graphs, nesting, end
        frame.group_number = field.number if message == GROUP else 0
        frame.seen = frame.axes = 0
        frame.elided = self.elided
        frame.field = field[0]
        self.pos = field.start
        return RUNNING

    cdef inline void close_frame(self) noexcept nogil:
        cdef const Field* field = &self.top.field
        cdef int64_t elided = self.elided - self.top.elided
        if elided:
            shorten(self.block.data, field, field.value - elided)
        self.top -= 1
        self.frames.size -= sizeof(OpenMessage)

    cdef Status cut_payload(self, const Field* field, const Spec* spec) noexcept nogil:
        """A short run of varints is checked first, so that no fault depends on `min_payload`."""
        cdef Status status = RUNNING
        if spec.wire_type == VARINT and field.value < MAX_CHECKED_RUN:
            status = NEEDS_BYTES if field.end > self.block.size else self.check_packed(field, spec)
        return self.cut_hole(field) if status == RUNNING else status

    cdef Status cut_hole(self, const Field* field) noexcept nogil:
        """Leave out a value, but for its last byte, and meet its field again when that comes.

        The last byte proves that the file is long enough, and that a varint run ends cleanly.
        """
        if not self.holes.reserve(sizeof(Hole)):
            return OUT_OF_MEMORY
        self.elided += field.value - 1
        (<Hole*>(self.holes.data + self.holes.size))[0] = Hole(field.start, self.elided)
        self.holes.size += sizeof(Hole)
        shorten(self.block.data, field, 1)
        self.block.size = self.last_hole = field.start
        return NEEDS_BYTES

    cdef void note_unknown(self, const Field* field) noexcept nogil:
        cdef const Spec* declared
        if field.number < MAX_FIELDS:
            declared = &SPECS[self.top.message][field.number]
            if declared.kind != UNKNOWN:
                self.note(
                    UNKNOWN_ENUM if field.wire_type == declared.wire_type else WRONG_WIRE_TYPE,
                    field.head,
                )

    cdef void note(self, Oddity oddity, int64_t pos) noexcept nogil:
        cdef int kind = oddity
        if self.oddity_counts[kind] < MAX_NOTED:
            self.oddity_positions[kind][self.oddity_counts[kind]] = pos
        self.oddity_counts[kind] += 1


cdef inline void shorten(uint8_t* data, const Field* field, uint64_t length) noexcept nogil:
    write_varint(data + field.tag_end, length, <int>(field.start - field.tag_end))
