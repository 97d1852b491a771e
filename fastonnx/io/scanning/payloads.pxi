"""Decides which payloads of a stream to keep, and gathers each in a buffer of its own."""

cdef enum:
    # A declared length is trusted this far at first, and then for a multiple of the bytes that
    # have come. Room is only address space until it is filled, and few steps mean few copies.
    FIRST_ROOM = 4194304
    GROWTH = 16


@cython.final
cdef class Payloads:
    cdef IndexPass state
    cdef object tensors  # True, False or a predicate
    cdef object limits
    cdef list kept  # for each hole not yet handed over: its Memory, or None
    cdef int64_t kept_bytes

    # The payload that is arriving.
    cdef Block filling  # None if there is none, or if it is skipped
    cdef int64_t missing

    # The tensor that the predicate was last due for.
    cdef int64_t tensor_end  # a file offset; 0 once it has been passed
    cdef int64_t tensor_head  # a position
    cdef bint accepted
    cdef Py_ssize_t undecided  # how many of the last holes wait for the predicate's answer

    def __cinit__(self, IndexPass state not None, tensors, limits):
        self.state, self.tensors, self.limits, self.kept = state, tensors, limits, []

    cdef int open_hole(self, int64_t length) except -1:
        """Begin the payload that the pass has just cut out."""
        self.kept.append(None)
        if self.wants(length):
            self.filling, self.missing = Block(), length
        return 0

    cdef int fill(self, const uint8_t* data, int64_t available) except -1:
        """Take what the arriving payload still lacks from the start of these bytes."""
        if self.filling is None:
            return 0
        cdef int64_t count = min(available, self.missing)
        if count > self.filling.capacity - self.filling.size:
            self.make_room(count)
        cdef uint8_t* out = self.filling.extend(count)
        with nogil:
            memcpy(out, data, count)
        self.missing -= count
        self.kept_bytes += count
        if self.missing == 0:
            self.kept[-1], self.filling = self.filling.seal(), None
        return 0

    cdef int make_room(self, int64_t count) except -1:
        cdef int64_t trusted = max(FIRST_ROOM, GROWTH * (self.filling.size + count))
        # If so much is refused, `extend` asks for no more than it needs.
        if self.filling.reserve(min(self.missing, trusted)) and self.filling.capacity >= FIRST_ROOM:
            fo_prefer_huge_pages(self.filling.data, self.filling.capacity)
        return 0

    cdef bint wants(self, int64_t length) except -1:
        if isinstance(self.tensors, bool):
            return self.tensors
        if self.tensor_end == 0:
            if self.state.top.message != TENSOR:
                return True  # a long attribute string or unknown field: not the predicate's matter
            self.meet_tensor(length)
        elif self.undecided:
            self.undecided += 1
        return self.accepted

    cdef int meet_tensor(self, int64_t length) except -1:
        """Ask the predicate now if the tensor has been described, and else once it is complete.

        Writers go by field number, so most typed data comes before the name.
        """
        cdef IndexPass state = self.state
        cdef unsigned seen = state.top.seen
        cdef Field data
        cdef Tensor tensor
        self.tensor_head, self.tensor_end = state.top.field.head, state.top.end
        self.accepted, self.undecided = True, 1
        read_header(state.block.data, state.pos, state.block.size, &data)
        # An initializer's name is sure to come. The tensor of a Constant node often has none.
        cdef bint lacks_name = state.top[-1].message == GRAPH and not seen >> TENSOR_NAME & 1
        if data.number > TENSOR_NAME and seen >> TENSOR_DATA_TYPE & 1 and not lacks_name:
            tensor = self.tensor_in(state.top.field.start, state.pos)
            if data.number != TENSOR_RAW_DATA or tensor.nbytes == length:
                self.accepted, self.undecided = self.ask(tensor), 0
        return 0

    cdef int settle(self) except -1:
        """If the pass has left the tensor, give a waiting predicate its say."""
        cdef IndexPass state = self.state
        cdef Field field
        field.start = field.end = 0
        if self.tensor_end == 0 or state.pos + state.elided < self.tensor_end:
            return 0
        self.tensor_end = 0
        if self.undecided:
            read_header(state.block.data, self.tensor_head, state.block.size, &field)
            if not self.ask(self.tensor_in(field.start, field.end)):
                self.kept_bytes -= size_of(self.kept[-self.undecided:])
                self.kept[-self.undecided:] = [None] * self.undecided
        return 0

    cdef Tensor tensor_in(self, int64_t start, int64_t end):
        """Return a tensor that is good for its description only."""
        cdef Block copy = Block()
        copy.append(self.state.block.data + start, end - start)
        structure = new_structure(copy.seal(), Block().seal(), TENSOR, "", self.limits)
        return <Tensor>record_at(structure, TENSOR, 0, end - start)

    cdef bint ask(self, Tensor tensor) except -1:
        return bool(self.tensors(tensor.name, tensor.dtype, tensor.shape))

    cdef int forget(self, Py_ssize_t holes, int64_t shift) except -1:
        """Let go of the first payloads, as the structure's later bytes move down by `shift`."""
        self.kept_bytes -= size_of(self.kept[:holes])
        del self.kept[:holes]
        self.tensor_head -= shift
        return 0


cdef int64_t size_of(list kept) except -1:
    cdef Memory memory
    return sum([memory.size for memory in kept if memory is not None])
