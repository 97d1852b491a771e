# Remembers objects under keys of bytes, with no object made for a key that has been met.

@cython.final
cdef class Memo:
    def __cinit__(self):
        self.values, self.keys, self.symbols = [], [], Symbols()
        self.symbols.reserve(32)
        untrack(self.values)  # nothing in it leads back to the inferrer
        untrack(self.keys)

    cdef int64_t slot(self, Name key) except -1:
        """Return a key's place in `values`."""
        cdef uint32_t hashed = <uint32_t>hash_name(key)
        cdef uint32_t found = <uint32_t>self.symbols.slot_for(key, hashed)[0]
        if found:
            return found - 1
        cdef bytes kept = key.data[:key.size]
        self.keys.append(kept)
        self.values.append(None)
        return self.symbols.intern_hashed(Name(kept, len(kept)), hashed)


cdef inline uint8_t* scratch(Block block, int64_t size) except NULL:
    """Return room for a key, in the place of the last one."""
    if size >= block.capacity:
        block.size = 0
        block.extend(size + 1)
    block.size = size
    return block.data
