# Remembers objects under keys of bytes, with no object made for a key that has been met.

@cython.final
cdef class Memo:
    def __cinit__(self):
        self.values, self.keys, self.symbols = [], [], Symbols()

    cdef int64_t slot(self, Name key) except -1:
        """Return a key's place in `values`."""
        cdef uint32_t* recent = self.recent + (cheap_hash(key) >> 48) % RECENT_KEYS
        if recent[0] == 0 or not same(key, (<Name*>self.symbols.names.data)[recent[0] - 1]):
            recent[0] = <uint32_t>self.looked_up(key) + 1
        return recent[0] - 1

    cdef int64_t looked_up(self, Name key) except -1:
        cdef uint32_t hashed = hash_name(key)
        cdef uint32_t found = <uint32_t>self.symbols.slot_for(key, hashed)[0]
        if found:
            return found - 1
        cdef bytes kept = key.data[:key.size]
        self.keys.append(kept)
        self.values.append(None)
        return self.symbols.intern_hashed(Name(kept, len(kept)), hashed)


cdef inline uint64_t cheap_hash(Name key) noexcept:
    cdef uint64_t word, mixed = key.size
    cdef int64_t at = 0
    while at + 8 <= key.size:
        memcpy(&word, key.data + at, 8)
        mixed = (mixed ^ word) * 0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 32
        at += 8
    return (mixed ^ short_word(key.data + at, key.size - at)) * 0x9E3779B97F4A7C15ULL


cdef inline uint8_t* scratch(Block block, int64_t size) except NULL:
    """Return room for a key, in the place of the last one."""
    if size >= block.capacity:
        block.size = 0
        block.extend(size + 1)
    block.size = size
    return block.data
