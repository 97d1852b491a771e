"""Finds nodes of one graph or function that share a name.

Few models have any, so a cheap hash rules them out. Only where two hashes meet are the nodes read
again and their names compared, so names that are made to collide cost one more pass at most.
"""

# The hash table of one graph or function.
cdef struct NameTable:
    Entries nodes
    int64_t start  # in `slots`
    uint64_t index  # where the latest name goes, once its memory has been fetched
    uint32_t mark  # what goes there; 0 before the first name
    bint may_repeat

cdef enum:
    MAX_PROBES = 128


@cython.final
cdef class NodeNames:
    cdef Block slots  # of each open graph that has named nodes, the innermost graph's last
    cdef NameTable table

    def __cinit__(self):
        self.slots = Block()

    cdef NameTable enter(self, Entries nodes) noexcept:
        """Begin a list of nodes. Return what `leave` takes."""
        cdef NameTable outer = self.table
        self.table = NameTable(nodes, self.slots.size, 0, 0, False)
        return outer

    cdef int note(self, Name name) except -1:
        cdef uint64_t size = 2 * self.table.nodes.left, hash = quick_hash(name)
        if self.table.mark:
            self.insert()
        else:
            memset(self.slots.extend(size * sizeof(uint32_t)), 0, size * sizeof(uint32_t))
        self.table.index, self.table.mark = (hash >> 32) * size >> 32, <uint32_t>hash | 1
        fo_prefetch(<uint32_t*>(self.slots.data + self.table.start) + self.table.index)
        return 0

    cdef inline void insert(self) noexcept:
        cdef uint32_t* slots = <uint32_t*>(self.slots.data + self.table.start)
        cdef uint64_t index = self.table.index, size = 2 * self.table.nodes.left
        cdef int probes = 0
        while slots[index]:
            if slots[index] == self.table.mark or probes == MAX_PROBES:
                self.table.may_repeat = True
                return
            index, probes = index + 1 if index + 1 < size else 0, probes + 1
        slots[index] = self.table.mark

    cdef int leave(self, Checker checker, NameTable outer) except -1:
        if self.table.mark:
            self.insert()
        if self.table.may_repeat:
            report_repeats(checker, self.table.nodes)
        self.slots.size, self.table = self.table.start, outer
        return 0


cdef int report_repeats(Checker checker, Entries nodes) except -1:
    """onnxruntime turns Constant nodes into initializers first, so their names may repeat."""
    cdef NameSet seen = NameSet(), reported = NameSet()
    cdef Name name, constant = name_of(b"Constant")
    cdef Reader node
    while next_entry(&nodes, &node):
        name = string_of(node, NODE_NAME)
        if name.size and not same(string_of(node, NODE_OP_TYPE), constant):
            if not seen.add(name) and reported.add(name):
                checker.add("duplicate-node-name", position(node), {"name": spelled(name)})
    return 0


cdef inline uint64_t quick_hash(Name name) noexcept:
    cdef uint64_t word = 0, hash = name.size
    cdef int64_t i = 0
    if name.size < 8:
        return mixed(mixed(hash << 56 | short_word(name.data, name.size)))
    while i < name.size - 8:
        memcpy(&word, name.data + i, 8)
        hash, i = mixed(hash) ^ word, i + 8
    memcpy(&word, name.data + name.size - 8, 8)
    return mixed(mixed(mixed(hash) ^ word))


cdef inline uint64_t mixed(uint64_t word) noexcept:
    word = (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
    return word ^ word >> 29
