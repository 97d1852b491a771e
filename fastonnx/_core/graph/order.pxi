# Orders in which a body's nodes can run.

cdef enum:
    UNSEEN
    OPEN
    PLACED

CYCLE = Fault(
    Code.CYCLE,
    "no order of the nodes can run, because these values depend on themselves: {values}",
    "a graph cannot feed back; express the recurrence with Loop or Scan",
)
DUPLICATE_VALUE = Fault(
    Code.DUPLICATE_VALUE,
    "{name} is defined twice, so it is not clear which one its readers mean",
    "give each value a name of its own",
)


cdef bint is_sorted(Index index, Body body, Ints nodes) except -1:
    cdef int32_t i, at, producer
    cdef Values reads
    if body.duplicate is not None:
        node, value = body.duplicate
        raise DUPLICATE_VALUE.error(index.record(node)._site(), name=quote(index.name(value)))
    for i in range(nodes.count):
        reads = index.reads_of(nodes.at[i])
        for at in range(reads.count):
            producer = producer_in(index, reads.at[at], body.id)
            if producer >= 0:
                if index.entries[producer].position >= index.entries[nodes.at[i]].position:
                    return False
    return True


cdef list earliest_first(Index index, Body body):
    cdef Ints nodes = index.members_of(body)
    if is_sorted(index, body, nodes):
        return nodes.tolist()
    # By position: how many of a node's reads are known to be ready; -1 once it is placed.
    cdef Ints ready = filled(body.members.count, 0)
    cdef list order = [], heap = [index.entries[nodes.at[i]].position for i in range(nodes.count)]
    cdef dict parked = {}  # by the position that they wait for
    cdef int32_t position, node, producer
    cdef Values reads
    while heap:
        position = heappop(heap)
        node = body.members.at[position]
        reads = index.reads_of(node)
        while ready.at[position] < reads.count:
            producer = producer_in(index, reads.at[ready.at[position]], body.id)
            if producer >= 0 and ready.at[index.entries[producer].position] >= 0:
                parked.setdefault(index.entries[producer].position, []).append(position)
                break
            ready.at[position] += 1
        else:
            ready.at[position] = -1
            order.append(node)
            for waiting in parked.pop(position, ()):
                heappush(heap, waiting)
    if parked:
        raise cycle_error(index, body, set(nodes.tolist()).difference(order))
    return order


cdef list on_demand(Index index, Body body):
    cdef Ints nodes = index.members_of(body)
    if is_sorted(index, body, nodes):
        return nodes.tolist()
    cdef Ints order = Ints(), marks = filled(body.members.count, UNSEEN)
    cdef int32_t i
    for i in range(nodes.count):
        if order_needs(index, nodes.at[i], marks, order):
            earliest_first(index, body)  # raises
    return order.tolist()


cdef int order_needs(Index index, int32_t node, Ints marks, Ints order) except -2:
    """Append a node to `order`, after the nodes of its body that it needs. Tell of a cycle.

    `marks` has an entry for each position in the body. Only nodes whose entry is 0 are appended,
    and theirs is then set.
    """
    cdef int32_t at, producer, body = index.entries[node].body
    cdef bint cyclic = False
    cdef Values reads
    cdef Ints path = None  # each node that waits, and the read that it has come to
    if marks.at[index.entries[node].position]:
        return False
    marks.at[index.entries[node].position], at = OPEN, 0
    while True:
        reads = index.reads_of(node)
        while at < reads.count:
            producer = producer_in(index, reads.at[at], body)
            at += 1
            if producer >= 0 and marks.at[index.entries[producer].position] != PLACED:
                if marks.at[index.entries[producer].position] == OPEN:
                    cyclic = True
                    continue
                path = Ints() if path is None else path
                path.push(node)
                path.push(at)
                node, at, reads = producer, 0, index.reads_of(producer)
                marks.at[index.entries[node].position] = OPEN
        marks.at[index.entries[node].position] = PLACED
        order.push(node)
        if path is None or path.count == 0:
            return cyclic
        at = path.pop()
        node = path.pop()


cdef object cycle_error(Index index, Body body, set stuck):
    # Each stuck node waits for another, so walking back from any must come round.
    waits_for = {}
    node = min(stuck)
    while node not in waits_for:
        for value in index.reads(node):
            if producer_in(index, value, body.id) in stuck:
                waits_for[node] = value
                node = index.producer(value)
                break
    values = list(waits_for.values())[list(waits_for).index(node):]
    return CYCLE.error(index.record(node)._site(), values=listed(index.names(values[::-1])))
