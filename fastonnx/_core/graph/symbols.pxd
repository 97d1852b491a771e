from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from fastonnx._core.memory.buffers cimport Block


cdef struct Name:
    const uint8_t* data
    int64_t size


cdef class Symbols:
    cdef Block names  # a Name for each symbol
    cdef uint64_t* slots  # a name's hash above its symbol + 1; 0 if free
    cdef size_t mask
    cdef readonly int64_t count

    cdef int64_t intern(self, Name name) except -1
    cdef int64_t intern_hashed(self, Name name, uint32_t hashed) except -1
    cdef int64_t find(self, Name name) noexcept
    cdef Name name(self, int64_t symbol) noexcept
    cdef str text(self, int64_t symbol)
    cdef int reserve(self, int64_t count) except -1
    cdef uint64_t* slot_for(self, Name name, uint32_t hashed) noexcept


cdef uint32_t hash_name(Name name) noexcept nogil


cdef inline Name name_of(bytes text) noexcept:
    return Name(<const uint8_t*>text, len(text))


cdef inline bytes spelled(Name name):
    return name.data[:name.size]


cdef inline bint same(Name a, Name b) noexcept:
    return a.size == b.size and memcmp(a.data, b.data, a.size) == 0
