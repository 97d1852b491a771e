# Finds the work that is better repeated in each part than handed from one part to the next.

# What a value rests on, as flags.
cdef enum:
    ON_INPUTS = 1  # the model's, or the shape of any value
    ON_WEIGHTS = 2  # other than scalars and a few integers
    COSTLY = ON_INPUTS | ON_WEIGHTS

cdef enum:
    MOST_READS = 2048  # by all the nodes that a cheap value takes, so that repeats stay bounded


def cheap_nodes(Index index not None, list order not None):
    """Return a byte for each node of the index: 1 if it is in `order` and cheap to repeat.

    Such a node does simple work on weights alone, or on inputs, shapes and small constants.
    """
    cdef bytearray cheap = bytearray(index.node_count)
    cdef Ints flags = filled(index.value_count, ON_INPUTS), work = filled(index.node_count, 0)
    cdef Ints seen_by = filled(index.node_count, -1), pending = Ints()
    cdef Operator op
    cdef Values values
    cdef int32_t node, at, rests_on, producer
    cdef int64_t reads
    for value, weight in index.main.weights.values():
        flags.at[<int32_t>value] = 0 if is_light(weight) else ON_WEIGHTS
    for node in order:
        op = index.operators[index.entry(node).operator]
        traits = 0 if op.callee is not None else traits_of(op.id)
        values = index.reads_of(node)
        flags.at[0], rests_on, reads = 0, 0, values.count
        for at in range(values.count):
            rests_on |= flags.at[values.at[at]]
            producer = index.values[values.at[at]].producer
            reads += work.at[producer] if producer >= 0 else 0
        if not traits & CHEAP:
            rests_on = COSTLY
        elif op.is_constant:
            rests_on = 0 if is_light(constant_tensor(index.attributes(node))) else ON_WEIGHTS
        elif reads > MOST_READS and rests_on != COSTLY:  # that sum counts shared nodes again
            reads = reads_behind(index, node, cheap, seen_by, pending)
            rests_on = COSTLY if reads > MOST_READS else rests_on
        if rests_on & ON_WEIGHTS and traits & READS_SHAPE:
            rests_on = ON_INPUTS  # it stays with what it reads, but what follows is cheap
        elif rests_on != COSTLY:
            cheap[node], work.at[node] = 1, reads
        values = outputs_of(index, node)
        for at in range(values.count):
            flags.at[values.at[at]] = rests_on
    return cheap


cdef bint is_light(object tensor) except -1:
    if not isinstance(tensor, Tensor):
        return False
    is_index = "INT" in tensor.dtype.name or tensor.dtype is DataType.BOOL
    return prod(tensor.shape) <= (SMALL if is_index else 1)


cdef int64_t reads_behind(
    Index index, int32_t last, bytearray cheap, Ints seen_by, Ints pending
) except -1:
    """Count the reads of a node and of the cheap ones that it takes, up to just past the limit."""
    cdef int64_t reads = 0
    cdef int32_t at, producer
    cdef Values values
    pending.count = 0
    pending.push(last)
    while pending.count:
        pending.count -= 1
        values = index.reads_of(pending.at[pending.count])
        reads += values.count
        if reads > MOST_READS:
            break
        for at in range(values.count):
            producer = index.values[values.at[at]].producer
            if producer >= 0 and cheap[producer] and seen_by.at[producer] != last:
                seen_by.at[producer] = last
                pending.push(producer)
    return reads
