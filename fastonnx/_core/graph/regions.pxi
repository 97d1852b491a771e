# Sets of nodes, and the values at their borders. An `order` is of one body, and runs.

cdef enum:
    WANTED = 1
    STOPPED = 2


def needed(Index index not None, list order not None, outputs, stops=()):
    """Return the nodes of `order` that it takes to compute some values, given `stops`."""
    cdef Ints nodes = Ints()
    for node in order:
        nodes.push(index.entry(node) - index.entries)
    return needed_among(index, nodes, outputs, stops)


def needed_in(Index index not None, Body body not None, outputs, stops=()):
    """Do as `needed` over `index.order(body)`, which a sorted body is spared."""
    cdef Ints nodes = index.members_of(body)
    if is_sorted(index, body, nodes):
        return needed_among(index, nodes, outputs, stops)
    return needed(index, earliest_first(index, body), outputs, stops)


cdef list needed_among(Index index, Ints order, outputs, stops):
    cdef Ints marks = filled(index.value_count, 0)
    cdef Values values
    cdef int32_t node, at, place
    cdef list found = []
    for value in outputs:
        marks.at[index.value(value) - index.values] = WANTED
    for value in (0, *stops):
        marks.at[index.value(value) - index.values] = STOPPED
    for place in range(order.count - 1, -1, -1):
        node = order.at[place]
        values = outputs_of(index, node)
        for at in range(values.count):
            if marks.at[values.at[at]] == WANTED:
                break
        else:
            continue
        found.append(node)
        values = index.reads_of(node)
        for at in range(values.count):
            marks.at[values.at[at]] |= WANTED
    found.reverse()
    return found


def sources(Index index not None, list groups not None):
    """Return, for each of some ordered groups of nodes, the values that it reads but not makes."""
    cdef Ints seen_by = filled(index.value_count, -1)
    cdef Values values
    cdef int32_t group, node, at
    cdef list read, found = []
    for group in range(len(groups)):
        read, seen_by.at[0] = [], group
        for node in <list?>groups[group]:
            index.entry(node)
            values = index.reads_of(node)
            for at in range(values.count):
                if seen_by.at[values.at[at]] != group:
                    seen_by.at[values.at[at]] = group
                    read.append(values.at[at])
            values = outputs_of(index, node)
            for at in range(values.count):
                seen_by.at[values.at[at]] = group
        found.append(read)
    return found


def static_nodes(Index index not None, list order not None):
    """Return a byte for each node of the index: 1 if it is in `order` and depends on no input."""
    cdef bytearray static = bytearray(index.node_count)
    cdef Values reads
    cdef int32_t node, at, producer
    for node in order:
        index.entry(node)
        reads = index.reads_of(node)
        for at in range(reads.count):
            producer = index.values[reads.at[at]].producer
            if reads.at[at] and producer != WEIGHT and (producer < 0 or not static[producer]):
                break
        else:
            static[node] = 1
    return static
