"""Finds nodes of one graph or function that share a name.

Few models have any, so hashes alone rule them out. Only if two hashes meet are the nodes read
again and their names compared.
"""


cdef int check_node_names(Checker checker, Block hashes, int64_t start, Entries nodes) except -1:
    """Take from `hashes` those of the nodes' names, which begin at byte `start`."""
    cdef uint64_t count = (hashes.size - start) // sizeof(uint64_t), size = 2 * count
    cdef uint32_t* slots = <uint32_t*>hashes.extend(size * sizeof(uint32_t))
    memset(slots, 0, size * sizeof(uint32_t))
    hashes.size = start
    if may_repeat(<uint64_t*>(hashes.data + start), count, slots, size):
        report_repeats(checker, nodes)
    return 0


cdef bint may_repeat(
    const uint64_t* hashes, uint64_t count, uint32_t* slots, uint64_t size
) noexcept:
    cdef uint64_t i, index
    cdef uint32_t mark
    for i in range(count):
        index, mark = (hashes[i] >> 32) * size >> 32, <uint32_t>hashes[i] | 1
        while slots[index]:
            if slots[index] == mark:
                return True
            index = index + 1 if index + 1 < size else 0
        slots[index] = mark
    return False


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
