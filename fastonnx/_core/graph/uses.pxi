# Who reads what: the lists of each value's uses, and what subgraphs capture.

cdef Use* linked(Index index) except NULL:
    """Return the uses by slot, after listing those of the nodes that are new since last time."""
    cdef int32_t node, slot
    cdef const NodeEntry* entry
    if index.use_block is None:
        index.use_block, index.first_use = Block(), Ints()
    cdef int32_t done = <int32_t>(index.use_block.size // sizeof(Use))
    while index.first_use.count < index.value_count:
        index.first_use.push(0)
    if done == index.slots.count:
        return <Use*>index.use_block.data
    cdef int64_t size = <int64_t>(index.slots.count - done) * sizeof(Use)
    memset(index.use_block.extend(size), 0, size)
    for node in reversed(range(index.node_count)):
        entry = index.entries + node
        if entry.first_slot < done:
            break
        if not entry.flags & REMOVED:
            for slot in range(entry.first_slot, entry.first_slot + entry.input_count):
                link(index, node, slot)
    return <Use*>index.use_block.data


cdef inline bint is_draft(Index index, int32_t body) noexcept:
    return (<Body>index.bodies[body]).is_draft


cdef inline void link(Index index, int32_t node, int32_t slot) noexcept:
    cdef Use* uses = <Use*>index.use_block.data
    cdef int32_t* first = index.first_use.at + index.slots.at[slot]
    if index.slots.at[slot] == 0:
        return
    if not is_draft(index, index.entries[node].body) or (
        is_draft(index, index.values[index.slots.at[slot]].body)
    ):
        uses[slot] = Use(node, 0, first[0])
        uses[first[0]].previous = slot
        first[0] = slot


cdef Ints gather_reads(Index index, int32_t outermost):
    """Work out what a node with subgraphs reads, after doing so for those inside it."""
    cdef list nested = [outermost]
    cdef Body body
    cdef Values reads
    cdef Ints found = None
    cdef int32_t node, i
    for outer in nested:
        for body in index.held[outer]:
            for node in index.control_flow_nodes(index.nodes(body)):
                if node not in index.control_flow_reads:
                    nested.append(node)
    for outer in reversed(nested):
        found, seen = Ints(), {0}
        for value in index.inputs(outer):
            found.push(value)
        for body in index.held[outer]:
            for node in index.nodes(body) + list(body.outputs):
                reads = index.reads_of(node)
                for i in range(reads.count):
                    if index.values[reads.at[i]].body != body.id and reads.at[i] not in seen:
                        seen.add(reads.at[i])
                        found.push(reads.at[i])
        found = index.control_flow_reads.setdefault(outer, found)
    return found
