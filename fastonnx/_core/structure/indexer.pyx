"""Feeds the structure pass from a file or from chunks, and words its faults."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrnoWithFilenameObject
from libc.stdint cimport INT64_MAX, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from fastonnx._core.structure.structure cimport Hole, new_structure
from fastonnx._core.memory.buffers cimport borrow
from fastonnx._core.memory.system cimport fo_nanoseconds, fo_read_ahead, fo_read_at, fo_will_read
from fastonnx._core.schema.fields cimport (
    FUNCTION, GRAPH, GROUP, MAX_FIELDS, MAX_MESSAGES, NODE, TENSOR, TENSOR_DATA_LOCATION,
)
from fastonnx._core.schema.table cimport (
    BYTES, DOUBLE, ENUM, FLOAT, MESSAGE, MESSAGE_IDS, SPECS, UNKNOWN, spec_of,
)
from fastonnx._core.wire.cursor cimport (
    DELIMITED, FIXED32, GROUP_END, GROUP_START, HEADER_BAD_LENGTH, HEADER_BAD_TAG, HEADER_BAD_TYPE,
    HEADER_CUT, HEADER_OK, MAX_VARINT, VARINT, Header, Span, is_ascii, is_padded, read_header,
    read_varint, write_varint,
)

from fastonnx import _faults
from fastonnx._core.structure.structure import locate

include "skim.pxi"
include "structure_pass.pxi"
include "forecast.pxi"

cdef enum:
    MIN_WINDOW = 512
    MIN_READ = 2048
    MAX_READ = 65536
    MAX_WINDOW = 262144  # small enough to be checked while it is still in the cache

HEAD_BYTES = MIN_WINDOW
KEEP_PAYLOADS = INT64_MAX

# In the order of Oddity.
cdef tuple ODDITIES = (
    "overflowing-varint",
    "wrong-wire-type",
    "unknown-enum",
    "group",
    "repeated-field",
    "repeated-bulk",
)
# For each status, its words and the limit that they quote.
cdef dict FAULTS = {
    BAD_TAG: (_faults.BAD_TAG, ""),
    BAD_WIRE_TYPE: (_faults.BAD_WIRE_TYPE, ""),
    BAD_GROUP: (_faults.BAD_GROUP, ""),
    BAD_LENGTH: (_faults.BAD_LENGTH, ""),
    LONG_VARINT: (_faults.LONG_VARINT, ""),
    CUT_VARINT: (_faults.CUT_VARINT, ""),
    CUT_FLOAT: (_faults.CUT_FLOAT, ""),
    OVERRUN: (_faults.OVERRUN, ""),
    NESTING: (_faults.NESTING, ""),
    GRAPH_DEPTH: (_faults.GRAPH_DEPTH, "max_depth"),
    NODE_LIMIT: (_faults.NODE_LIMIT, "max_nodes"),
    RECORD_LIMIT: (_faults.RECORD_LIMIT, "max_records"),
    RANK_LIMIT: (_faults.RANK_LIMIT, "max_rank"),
}


cdef class Indexer:
    """Turns the bytes of one `root` message into a `Structure`.

    Payloads of `min_payload` bytes or more stay in the source. With `KEEP_PAYLOADS` the
    structure is the whole file, and its own source.
    """

    def __init__(self, str root, limits, str name="", int64_t min_payload=MIN_WINDOW):
        self.root = MESSAGE_IDS[root]
        self.name = name
        self.limits = limits
        self.first_bytes = Block()
        self.first_bytes.extend(0)
        self.state = IndexPass()
        self.state.start(self.root, limits, max(min_payload, 1))

    @property
    def position(self):
        """The file offset of the next byte wanted. It jumps over payloads."""
        return self.wanted()

    @property
    def held(self):
        """How many of the file's bytes are in memory."""
        return self.state.block.size

    @property
    def head(self):
        """The file's first bytes, for naming a file that is no model."""
        return self.first_bytes.data[:self.first_bytes.size]

    def keep_strings(self):
        """From now on, leave out nothing but the numbers of tensors."""
        self.state.min_blob = INT64_MAX

    def feed(self, chunk, int64_t offset):
        """Take what is wanted of `chunk`, the bytes from `offset` on. It must not start later."""
        cdef Memory memory = borrow(chunk)
        cdef Status status = NEEDS_BYTES
        self.begin(memory, offset)
        with nogil:
            while status == NEEDS_BYTES and self.wanted() < offset + memory.size:
                status = self.take(memory, offset)
        self.raise_for(status)

    def read_file(self, int fd, int64_t size):
        """Take what is wanted of an open file.

        A read costs less than the page fault that it saves, and cannot end in SIGBUS.
        """
        cdef Block scratch = Block(), block = self.state.block
        cdef Memory chunk = Memory.__new__(Memory)
        cdef Status status = NEEDS_BYTES
        cdef int64_t offset = 0, length = 0, count = 1, run_position = 0, started
        cdef uint8_t* out
        cdef bint is_direct
        cdef Forecast forecast
        memset(&forecast, 0, sizeof(Forecast))
        forecast.fd = fd
        self.check_size(size)
        self.claim()
        chunk.data = scratch.extend(MAX_READ)
        self.first_bytes.extend(MIN_WINDOW)
        self.first_bytes.size = 0
        with nogil:
            fo_read_ahead(fd, self.state.allowance.min_payload == INT64_MAX)
            while count > 0 and status == NEEDS_BYTES and self.wanted() < size:
                # Reading through a small payload is cheaper than another call after it.
                if self.wanted() - (offset + length) < MIN_READ:
                    length = min(max(2 * length, MIN_READ), MAX_READ)
                else:  # the records after this payload are probably as short as those before it
                    length = MIN_WINDOW if block.size - run_position < MIN_WINDOW else MIN_READ
                    forecast.run_start, run_position = self.wanted(), block.size
                offset = self.wanted()
                # Far from any payload, the bytes go straight to their place.
                is_direct = length == MAX_READ and self.window() >= MAX_READ
                if is_direct and not block.reserve(length):
                    status = OUT_OF_MEMORY
                    break
                out = block.data + block.size if is_direct else scratch.data
                if forecast.eager:
                    read_ahead(&forecast, self.state, offset)
                started = fo_nanoseconds()
                count = fo_read_at(fd, out, min(length, size - offset), offset)
                note_wait(&forecast, count, fo_nanoseconds() - started)
                chunk.size = max(count, 0)
                if offset == 0:
                    self.first_bytes.size = min(chunk.size, MIN_WINDOW)
                    memcpy(self.first_bytes.data, out, self.first_bytes.size)
                if is_direct and count > 0:
                    block.size += chunk.size
                    status, chunk.size = self.state.advance(), 0
                while status == NEEDS_BYTES and self.wanted() < offset + chunk.size:
                    status = self.take(chunk, offset)
            fo_read_ahead(fd, True)
        if count < 0:
            PyErr_SetFromErrnoWithFilenameObject(OSError, self.name)
        self.raise_for(status)

    def finish(self, int64_t size):
        """Return the structure of a file that has ended after `size` bytes."""
        cdef IndexPass state = self.state
        cdef Field field
        cdef int64_t needed = size + 1, pos = state.pos
        self.claim()
        if state.at_root() and pos == state.block.size and self.wanted() == size:
            return self.seal()
        if read_header(state.block.data, pos, state.block.size, &field) == HEADER_OK:
            needed = field.end + state.elided
        if not state.at_root() and (<OpenMessage*>state.frames.data)[1].end != INT64_MAX:
            needed = (<OpenMessage*>state.frames.data)[1].end
        site = self.site(pos)._replace(offset=size)
        raise _faults.TRUNCATED.error(site, missing=max(needed - size, 1))

    cdef int begin(self, Memory chunk, int64_t offset) except -1:
        if not 0 <= offset <= self.wanted():
            raise ValueError(f"the bytes from {self.wanted()} on are wanted, not from {offset}")
        self.check_size(offset + chunk.size)
        self.claim()
        if offset == self.first_bytes.size:
            self.first_bytes.append(chunk.data, min(chunk.size, MIN_WINDOW - offset))
        return 0

    cdef Status take(self, Memory chunk, int64_t offset) noexcept nogil:
        """Run the pass over the next window of a chunk that reaches past `wanted`."""
        cdef int64_t start = self.wanted() - offset
        cdef int64_t count = min(self.window(), chunk.size - start)
        if not self.state.block.reserve(count):
            return OUT_OF_MEMORY
        memcpy(self.state.block.data + self.state.block.size, chunk.data + start, count)
        self.state.block.size += count
        return self.state.advance()

    cdef int64_t wanted(self) noexcept nogil:
        return self.state.block.size + self.state.elided

    cdef int64_t window(self) noexcept nogil:
        """How much to take next: little after a payload, as another tends to follow."""
        return min(max(self.state.block.size - self.state.last_hole, MIN_WINDOW), MAX_WINDOW)

    cdef int claim(self) except -1:
        """Keep other threads out while the GIL is released, and all calls after the last."""
        if self.busy:
            raise ValueError("the reader is finished, has failed, or is in use by another thread")
        self.busy = True
        return 0

    cpdef int check_size(self, int64_t size) except -1:
        """Raise if a file of `size` bytes passes the limit."""
        limit = self.limits.max_file_bytes
        if limit is not None and size > limit:
            raise _faults.FILE_SIZE.error(_faults.Site(self.name, offset=limit), limit=limit)
        return 0

    cdef int raise_for(self, Status status) except -1:
        if status == NEEDS_BYTES:
            self.busy = False
            return 0
        if status == OUT_OF_MEMORY:
            raise MemoryError
        fault, limit = FAULTS[status]
        raise fault.error(self.site(self.state.pos), limit=getattr(self.limits, limit, MAX_NESTING))

    cdef object site(self, int64_t pos):
        while not self.state.at_root():
            self.state.close_frame()
        return locate(self.seal(), [pos])[0]

    cdef Structure seal(self):
        cdef IndexPass state = self.state
        cdef Structure structure = new_structure(
            state.block.seal(), state.holes.seal(), self.root, self.name, self.limits
        )
        cdef int kind
        cdef int64_t count
        structure.node_count = self.limits.max_nodes - state.allowance.nodes
        structure.has_external_data = state.has_external_data
        structure.oddities = {}
        for kind, name in enumerate(ODDITIES):
            count = state.oddity_counts[kind]
            if count:
                positions = [state.oddity_positions[kind][i] for i in range(min(count, MAX_NOTED))]
                structure.oddities[name] = (count, positions)
        return structure
