from libc.stdint cimport int64_t, uint32_t

from fastonnx._core.structure.structure cimport Structure
from fastonnx._core.memory.buffers cimport Block, Memory
from fastonnx._core.schema.table cimport Spec
from fastonnx._core.wire.cursor cimport Field


# What is left to spend, and the sizes from which the structure pass must look closer.
cdef struct Allowance:
    int64_t nodes
    int64_t records
    int64_t max_rank
    int64_t min_payload


# Why the pass stopped. All from OUT_OF_MEMORY on are final.
cdef enum Status:
    RUNNING
    NEEDS_BYTES
    OUT_OF_MEMORY
    BAD_TAG
    BAD_WIRE_TYPE
    BAD_GROUP
    BAD_LENGTH
    LONG_VARINT
    CUT_VARINT
    CUT_FLOAT
    OVERRUN
    GRAPH_DEPTH
    NESTING
    NODE_LIMIT
    RECORD_LIMIT
    RANK_LIMIT

# Wire data that protobuf reads, but no ordinary writer makes.
cdef enum Oddity:
    OVERFLOWING_VARINT
    WRONG_WIRE_TYPE
    UNKNOWN_ENUM
    GROUP_FIELD
    REPEATED_FIELD
    REPEATED_BULK  # the main graph, or raw_data
    ODDITY_KINDS

cdef enum:
    MAX_NESTING = 100  # what protobuf allows below the root, here below each graph
    MAX_NOTED = 100

# A message or group that is open.
cdef struct OpenMessage:
    int message
    uint32_t group_number
    uint32_t seen  # the singular fields met so far
    int nesting
    int64_t graphs  # how many graphs are around it, itself included
    int64_t axes
    int64_t end  # a file offset
    int64_t elided  # when it was opened
    Field field  # in its parent


cdef class IndexPass:
    cdef Block block  # the structure so far, then bytes still to be checked
    cdef Block holes
    cdef Block frames
    cdef OpenMessage* top
    cdef int64_t pos  # of the next field in `block`
    cdef int64_t elided
    cdef int64_t last_hole
    cdef int64_t min_blob, max_depth
    cdef Allowance allowance
    cdef bint has_external_data
    cdef int64_t oddity_counts[<int>ODDITY_KINDS]
    cdef int64_t oddity_positions[<int>ODDITY_KINDS][<int>MAX_NOTED]

    cdef int start(self, int root, object limits, int64_t min_payload) except -1
    cdef Status advance(self) noexcept nogil
    cdef Status check_field(self, const Field* field) noexcept nogil
    cdef Status check_packed(self, const Field* field, const Spec* spec) noexcept nogil
    cdef Status open_frame(self, const Field* field, int message) noexcept nogil
    cdef void close_frame(self) noexcept nogil
    cdef Status cut_payload(self, const Field* field, const Spec* spec) noexcept nogil
    cdef Status cut_hole(self, const Field* field) noexcept nogil
    cdef void note(self, Oddity oddity, int64_t pos) noexcept nogil
    cdef void note_unknown(self, const Field* field) noexcept nogil
    cdef bint at_root(self) noexcept nogil


cdef class Indexer:
    cdef IndexPass state
    cdef Block first_bytes
    cdef int root
    cdef str name
    cdef object limits
    cdef bint busy

    cdef int begin(self, Memory chunk, int64_t offset) except -1
    cdef Status take(self, Memory chunk, int64_t offset) noexcept nogil
    cdef int64_t wanted(self) noexcept nogil
    cdef int64_t window(self) noexcept nogil
    cdef int claim(self) except -1
    cpdef int check_size(self, int64_t size) except -1
    cdef int raise_for(self, Status status) except -1
    cdef object site(self, int64_t pos)
    cdef Structure seal(self)
