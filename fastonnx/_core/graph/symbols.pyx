"""Numbers names 0, 1, 2, ... in order of first sight, so that facts on them can lie in arrays.

The hash is NH, the sum of products of UMAC, under keys drawn for each process: a file cannot
choose names that collide.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fastonnx._core.memory.system cimport fo_prefer_huge_pages

import os

cdef enum:
    MAX_SYMBOLS = 0x7FFFFFFF
    MANY_SLOTS = 1 << 19  # from here on, page faults and TLB misses outweigh the hashing
    WORDS = 32  # a longer name is hashed in blocks of so many

cdef uint64_t KEYS[WORDS + 1]  # for each word of a block, and for the size
cdef bytes drawn = os.urandom(sizeof(KEYS))
memcpy(KEYS, <const char*>drawn, sizeof(KEYS))


@cython.final
cdef class Symbols:
    """A table of names. It copies none: the caller keeps their bytes alive."""

    def __cinit__(self):
        self.names = Block()
        self.reserve(4)

    def __dealloc__(self):
        free(self.slots)

    cdef int64_t intern(self, Name name) except -1:
        """Return the name's symbol. A new name gets the old value of `count`."""
        return self.intern_hashed(name, hash_name(name))

    cdef int64_t intern_hashed(self, Name name, uint32_t hashed) except -1:
        if <size_t>self.count > self.mask // 2:
            self.reserve(2 * self.count)
        cdef uint64_t* slot = self.slot_for(name, hashed)
        if slot[0] == 0:
            (<Name*>self.names.data)[self.count] = name
            self.names.size += sizeof(Name)
            self.count += 1
            slot[0] = <uint64_t>hashed << 32 | self.count
        return <int64_t><uint32_t>slot[0] - 1

    cdef int64_t find(self, Name name) noexcept:
        """Return the name's symbol, or -1."""
        return <int64_t><uint32_t>self.slot_for(name, hash_name(name))[0] - 1

    cdef Name name(self, int64_t symbol) noexcept:
        return (<Name*>self.names.data)[symbol]

    cdef str text(self, int64_t symbol):
        cdef Name name = self.name(symbol)
        return PyUnicode_DecodeUTF8(<const char*>name.data, name.size, "surrogateescape")

    cdef int reserve(self, int64_t count) except -1:
        """Make room for `count` names in all, with half of the slots still free."""
        cdef size_t old, index, size = 8
        while size < 2 * <size_t>count:
            size *= 2
        if size <= self.mask + 1:
            return 0
        if count > MAX_SYMBOLS or not self.names.reserve((size // 2 - self.count) * sizeof(Name)):
            raise MemoryError
        cdef uint64_t* slots = <uint64_t*>malloc(size * sizeof(uint64_t))
        if slots == NULL:
            raise MemoryError
        if size >= MANY_SLOTS:
            fo_prefer_huge_pages(<uint8_t*>slots, size * sizeof(uint64_t))
            fo_prefer_huge_pages(self.names.data, self.names.capacity)
        # Not calloc: a fresh page that is read before it is written faults twice.
        memset(slots, 0, size * sizeof(uint64_t))
        for old in range(self.mask + 1 if self.count else 0):
            if self.slots[old]:
                index = self.slots[old] >> 32 & (size - 1)
                while slots[index]:
                    index = (index + 1) & (size - 1)
                slots[index] = self.slots[old]
        free(self.slots)
        self.slots, self.mask = slots, size - 1
        return 0

    cdef inline uint64_t* slot_for(self, Name name, uint32_t hashed) noexcept:
        """Return the slot that holds the name, or the free one where it belongs."""
        cdef size_t index = hashed & self.mask
        while self.slots[index]:
            if self.slots[index] >> 32 == hashed:
                if same(name, self.name(<uint32_t>self.slots[index] - 1)):
                    break
            index = (index + 1) & self.mask
        return self.slots + index


cdef inline uint64_t product(uint64_t word, uint64_t key) noexcept nogil:
    return <uint64_t><uint32_t>(word + key) * <uint32_t>((word >> 32) + (key >> 32))


cdef inline uint64_t mixed(uint64_t word) noexcept nogil:
    word = (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
    word = (word ^ word >> 29) * 0xBF58476D1CE4E5B9ULL
    return word ^ word >> 32


cdef uint64_t hash_name(Name name) noexcept nogil:
    cdef uint64_t word, total = name.size * KEYS[<int>WORDS]
    cdef int64_t i, words
    if name.size < 8:
        return mixed(total + product(short_word(name.data, name.size), KEYS[0]))
    while True:
        words = min((name.size - 1) // 8, WORDS)
        for i in range(words):
            memcpy(&word, name.data + 8 * i, 8)
            total += product(word, KEYS[i])
        if words < WORDS:
            memcpy(&word, name.data + name.size - 8, 8)
            return mixed(total + product(word, KEYS[words]))
        total, name = mixed(total), Name(name.data + 8 * WORDS, name.size - 8 * WORDS)
