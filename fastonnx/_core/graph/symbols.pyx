"""Numbers names 0, 1, 2, ... in order of first sight, so that facts on them can lie in arrays.

The hash is a sum of products of keyed words, like UMAC's NH. The keys are drawn for each process,
so a file cannot choose names that collide.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fastonnx._core.memory.system cimport fo_prefer_huge_pages

import os


cdef extern from *:
    """
    /* Returns the upper half of a product xor its lower half. */
    static inline uint64_t fo_folded_product(uint64_t a, uint64_t b) {
    #ifdef __SIZEOF_INT128__
        return (uint64_t)((unsigned __int128)a * b >> 64) ^ a * b;
    #else
        uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
        uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
        return (a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32)) ^ a * b;
    #endif
    }
    """
    uint64_t fo_folded_product(uint64_t a, uint64_t b) nogil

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

    cdef int64_t find(self, Name name) noexcept:
        """Return the name's symbol, or -1."""
        return <int64_t><uint32_t>self.slot_for(name, hash_name(name))[0] - 1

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


cdef inline uint64_t product(const uint8_t* data, int64_t gap, const uint64_t* keys) noexcept nogil:
    """Multiply two words that start `gap` bytes apart."""
    cdef uint64_t first, second
    memcpy(&first, data, 8)
    memcpy(&second, data + gap, 8)
    return fo_folded_product(first + keys[0], second + keys[1])


cdef inline uint64_t products(
    const uint8_t* data, int64_t gap, const uint64_t* keys
) noexcept nogil:
    """Take two runs of 16 bytes that start `gap` bytes apart."""
    return product(data, 8, keys) + product(data + gap, 8, keys + 2)


cdef inline uint64_t mixed(uint64_t word) noexcept nogil:
    word = (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
    word = (word ^ word >> 29) * 0xBF58476D1CE4E5B9ULL
    return word ^ word >> 32


cdef uint64_t hash_name(Name name) noexcept nogil:
    """Hash a name. Its last bytes may be read twice, so that few branches depend on the size."""
    cdef uint64_t total = name.size * KEYS[<int>WORDS]
    cdef const uint8_t* last
    cdef int key = 0
    if name.size < 8:
        return mixed(total + fo_folded_product(short_word(name.data, name.size) + KEYS[0], KEYS[1]))
    if name.size <= 16:
        return mixed(total + product(name.data, name.size - 8, KEYS))
    if name.size <= 32:
        return mixed(total + products(name.data, name.size - 16, KEYS))
    last = name.data + name.size - 32
    while name.data < last:
        total += products(name.data, 16, KEYS + key)
        name.data += 32
        key += 4
        if key == WORDS:
            total, key = mixed(total), 0
    return mixed(total + products(last, 16, KEYS + key))
