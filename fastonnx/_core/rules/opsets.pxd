from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from fastonnx._core.graph.catalog cimport Catalog
from fastonnx._core.graph.symbols cimport Name, Symbols
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.wire.lists cimport Entries


cdef struct Import:
    int64_t version
    int64_t model_version  # what the model, or else the first function, imports
    PyObject* domain  # the catalog's Domain; NULL if it is custom, or the version is none


cdef class Opsets:
    cdef Audit audit
    cdef Catalog catalog
    cdef dict model_versions  # by Domain; shared with the functions' Opsets
    cdef Symbols domains
    cdef list names  # the bytes that `domains` points into
    cdef Block imports
    cdef int64_t default  # the symbol of the default domain, or -1
    cdef int64_t alias_pos  # of the default domain's import if that says "ai.onnx", or -1
    cdef bint none_reported  # that there is no import at all
    cdef set reported  # the domains whose lack has been

    cdef int read(self, Entries entries, bint of_model) except -1
    cdef int add(self, Name domain, int64_t version, bint of_model) except -1
    cdef int judge(self, bytes domain, int64_t version, int64_t pos) except -1
    cdef const Import* find(self, Name domain) noexcept
    cdef int excuses(self, Name domain) except -1


cdef Name canonical(Name domain) noexcept
