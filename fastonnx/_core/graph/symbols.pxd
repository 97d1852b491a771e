from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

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
    cdef int64_t find(self, Name name) noexcept
    cdef str text(self, int64_t symbol)
    cdef int reserve(self, int64_t count) except -1

    cdef inline int64_t intern_hashed(self, Name name, uint32_t hashed) except -1:
        if <size_t>self.count > self.mask // 2:
            self.reserve(2 * self.count)
        cdef uint64_t* slot = self.slot_for(name, hashed)
        if slot[0] == 0:
            (<Name*>self.names.data)[self.count] = name
            self.names.size += sizeof(Name)
            self.count += 1
            slot[0] = <uint64_t>hashed << 32 | self.count
        return <int64_t><uint32_t>slot[0] - 1

    cdef inline Name name(self, int64_t symbol) noexcept:
        return (<Name*>self.names.data)[symbol]

    cdef inline uint64_t* slot_for(self, Name name, uint32_t hashed) noexcept:
        """Return the slot that holds the name, or the free one where it belongs."""
        cdef size_t index = hashed & self.mask
        while self.slots[index]:
            if self.slots[index] >> 32 == hashed:
                if same(name, self.name(<uint32_t>self.slots[index] - 1)):
                    break
            index = (index + 1) & self.mask
        return self.slots + index


cdef uint64_t hash_name(Name name) noexcept nogil  # any 32 of its bits serve too


cdef inline Name name_of(bytes text) noexcept:
    return Name(<const uint8_t*>text, len(text))


cdef inline bytes spelled(Name name):
    return name.data[:name.size]


cdef inline uint64_t short_word(const uint8_t* data, int64_t size) noexcept nogil:
    """Return fewer than eight bytes as a little-endian number. Loads that overlap save a loop."""
    cdef uint32_t low, high
    if size >= 4:
        memcpy(&low, data, 4)
        memcpy(&high, data + size - 4, 4)
        return low | <uint64_t>high << 8 * (size - 4)
    if size == 0:
        return 0
    return data[0] | data[size >> 1] << 8 * (size >> 1) | data[size - 1] << 8 * (size - 1)


cdef inline bint same(Name a, Name b) noexcept:
    if a.size != b.size:
        return False
    if a.size < 8:
        return short_word(a.data, a.size) == short_word(b.data, a.size)
    # Names in a model tend to differ at their ends. The compiler inlines a compare of fixed size.
    if memcmp(a.data + a.size - 8, b.data + a.size - 8, 8):
        return False
    return (memcmp(a.data, b.data, 8) if a.size <= 16 else memcmp(a.data, b.data, a.size)) == 0
