cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastonnx._core.graph.ints cimport Ints
from fastonnx._core.graph.scopes cimport Scopes
from fastonnx._core.graph.symbols cimport Name
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.records.attribute cimport Attributes
from fastonnx._core.records.node cimport Node
from fastonnx._core.records.record cimport Record


# What stands for the producer of a value that no node makes.
cdef enum:
    INPUT = -1
    WEIGHT = -2  # an initializer, also if it is listed as an input
    UNDEFINED = -3

cdef enum:
    REMOVED = 1
    IS_OUTPUT = 2  # no node, but a graph's reading of one of its outputs
    HOLDS_GRAPHS = 4
    HAS_REFERENCES = 8  # to the attributes of a function's caller
    MENTIONS_VALUES = 16  # in fields other than its inputs and outputs
    ON_WIRE = 32  # it needs no record: its attributes lie in the structure of its body
    KEYED = 64  # the bytes at `attributes` say all that its attributes do
    REWIRED = 128  # its record names other inputs than it has

cdef struct ValueEntry:
    int32_t symbol
    int32_t body
    int32_t producer

cdef struct NodeEntry:
    const uint8_t* attributes
    int32_t attribute_size
    int32_t body
    int32_t position  # in its body's `members`
    int32_t operator
    int32_t first_slot  # its inputs, and then its outputs
    int32_t input_count
    int32_t output_count
    uint32_t flags

# An input slot, as an entry in the list of its value's uses. Slot 0 ends a list.
cdef struct Use:
    int32_t node
    int32_t previous
    int32_t next

# Some values. They hold until the index next changes.
cdef struct Values:
    const int32_t* at
    int32_t count


@cython.final
cdef class Body:
    cdef readonly int32_t id
    cdef readonly Record record
    cdef readonly Body parent
    cdef readonly int32_t control_flow_node
    cdef readonly str step
    cdef readonly dict opsets
    cdef readonly bint is_function, is_draft, is_edited
    cdef readonly dict inputs, outputs, weights
    cdef readonly tuple duplicate
    cdef readonly int32_t depth, first_node
    cdef Ints members
    cdef list node_records  # by position; None until one is needed


@cython.final
cdef class Operator:
    cdef readonly str domain, op_type, overload, id
    cdef readonly int64_t opset
    cdef readonly Body callee
    cdef readonly bint is_constant


cdef class Index:
    cdef readonly Record root
    cdef readonly Body main
    cdef readonly list bodies
    cdef readonly dict functions
    cdef readonly int64_t ir_version
    cdef readonly int32_t node_count, value_count
    cdef Scopes scopes
    cdef ValueEntry* values
    cdef NodeEntry* entries
    cdef Block value_block, entry_block
    cdef Ints slots
    cdef list operators
    cdef dict operator_numbers
    cdef dict held  # node -> its bodies
    cdef dict control_flow_reads  # node -> Ints
    cdef dict input_keys, weight_keys  # value -> its key in those of its body
    cdef int64_t next_key
    cdef list kept  # what keeps alive the names that lie in no structure
    cdef dict counters  # stem -> the last number that made it fresh
    cdef Block use_block  # None until the uses are asked for
    cdef Ints first_use

    cdef const NodeEntry* entry(self, int32_t node) except NULL
    cdef const ValueEntry* value(self, int32_t value) except NULL
    cdef int32_t symbol(self, str name) except -1
    cdef Values reads_of(self, int32_t node) except *
    cdef int readers_of(self, int32_t value, Ints found) except -1
    cdef int32_t lifted(self, int32_t node, int32_t body) noexcept
    cdef Ints members_of(self, Body body)
    cpdef int32_t find(self, Body body, str name) except -1
    cpdef str name(self, int32_t value)
    cpdef Node record(self, int32_t node)
    cpdef Attributes attributes(self, int32_t node)
    cpdef object weight(self, int32_t value)
    cpdef bint is_overridable(self, int32_t value) except -1
    cpdef bint is_used(self, str name) except -1


@cython.final
cdef class Editor(Index):
    cdef readonly list changed
    cdef readonly list released
    cdef readonly set rewired
    cdef readonly dict declared
    cdef readonly Py_ssize_t revision
    cdef dict names_of_nodes  # body -> set, once it has been asked for

    cpdef int32_t add_node(
        self, Body body, Node record, inputs=*, replacing=*, dict kept=*
    ) except -1
    cpdef bint is_taken(self, Body body, str name) except -1
    cpdef set node_names(self, Body body)
    cdef int touch(self, int32_t node) except -1
    cdef int unlink(self, int32_t slot) except -1


cdef inline Values inputs_of(Index index, int32_t node) noexcept:
    cdef const NodeEntry* entry = index.entries + node
    return Values(index.slots.at + entry.first_slot, entry.input_count)


cdef inline Values outputs_of(Index index, int32_t node) noexcept:
    cdef const NodeEntry* entry = index.entries + node
    return Values(index.slots.at + entry.first_slot + entry.input_count, entry.output_count)


cdef inline int32_t producer_in(Index index, int32_t value, int32_t body) noexcept:
    """Return a value's producer if the value is this body's own, and else UNDEFINED."""
    return index.values[value].producer if index.values[value].body == body else UNDEFINED


cdef int order_needs(Index index, int32_t node, Ints marks, Ints order) except -2
