from libc.stdint cimport int32_t, int64_t, uint32_t

from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.digraph cimport Digraph


cdef extern from *:
    """
    #ifdef __GNUC__
    #define fo_prefetch(address) __builtin_prefetch(address)
    #else
    #define fo_prefetch(address) ((void)(address))
    #endif
    """
    void fo_prefetch(const void* address)

# What gives a value, other than a node. Nodes are numbered from 0 as they are met.
cdef enum:
    INPUT = -1
    INITIALIZER = -2

cdef enum:
    FORESIGHT = 8  # how many nodes ahead the table's memory is asked for

# What a name means at the point that the walk has reached.
cdef struct Binding:
    int32_t depth  # of the graph that defines it; 0 if none does
    int32_t producer
    int64_t miss  # its latest open Miss, or -1

# A binding to put back when a subgraph ends.
cdef struct Shadowed:
    int64_t symbol
    int32_t depth
    int32_t producer

# A use of a name that meant nothing then. It is open until a later node defines the name.
cdef struct Miss:
    int64_t pos
    int64_t previous
    int32_t symbol
    int32_t node
    int32_t producer  # -1 while it is open
    int32_t graph  # the first node of the producer's graph

cdef struct Hashed:
    const void* data
    uint32_t hash

cdef struct Scope:
    int32_t depth
    int32_t first_node
    int32_t node  # the one in hand
    int32_t owner  # the node that holds the graph, or -1
    int64_t shadowed  # the size of that block when the graph began


cdef class Scopes:
    cdef Audit audit
    cdef Symbols symbols
    cdef Block bindings, shadowed, misses
    cdef Digraph needs  # from a node to the producers of its inputs, and to the nodes it holds
    cdef Scope scope
    cdef int32_t node_count
    cdef Hashed foreseen[2 * FORESIGHT]  # by node number: the first output
    cdef Name latest  # the last name defined, which the next node tends to use
    cdef int64_t latest_symbol

    cdef Scope enter(self, bint held) noexcept
    cdef void leave(self, Scope outer) noexcept
    cdef int expect(self, int64_t count) except -1
    cdef int declare_input(self, Name name, int64_t pos) except -1
    cdef int declare_initializer(self, Name name, int64_t pos, bint dense) except -1
    cdef void foresee(self, Name output, int ahead) noexcept
    cdef int begin_node(self) except -1
    cdef int use(self, Name name, int64_t pos) except -1
    cdef int define(self, Name name, int64_t pos) except -1
    cdef int require_output(self, Name name, int64_t pos, bint from_outer) except -1
    cdef int finish(self) except -1
    cdef Binding* binding(self, Name name, uint32_t hash) except NULL
    cdef int bind(self, Binding* binding, int32_t producer) except -1
