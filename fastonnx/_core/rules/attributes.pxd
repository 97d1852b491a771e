from libc.stdint cimport uint32_t

from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.wire.cursor cimport Reader


cdef enum:
    ATTRIBUTE_GRAPH = 6
    ATTRIBUTE_GRAPHS = 11
    GRAPH_FIELDS = 1 << ATTRIBUTE_GRAPH | 1 << ATTRIBUTE_GRAPHS

cdef struct Attribute:
    Reader reader
    Name name
    Name reference
    int type
    uint32_t values  # the fields that hold a value, as bits

cdef struct Parameter:
    Attribute default  # all zeros if it has none
    bint referenced


# The attributes that a function declares.
cdef class Parameters:
    cdef Symbols names
    cdef Block entries

    cdef int declare(self, Name name, const Attribute* default) except -1
    cdef Parameter* find(self, Name name) noexcept


cdef Attribute read_attribute(Reader reader) noexcept
cdef int check_attribute(Audit audit, const Attribute* attribute) except -1
cdef bint lacks_message(const Attribute* attribute) noexcept
