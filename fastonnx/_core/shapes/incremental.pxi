# Infers the values that edits have added, and leaves every other fact as it is.

cdef enum:
    INFERRED = 2  # the mark that `order_needs` gives a node that it has placed


cdef inline int32_t uninferred_outer_node(ShapeInferrer inferrer, int32_t value) except -2:
    """Return the outermost node around a value of a subgraph if it awaits inference, or -1."""
    cdef Body body = inferrer.index.bodies[inferrer.index.values[value].body]
    cdef int32_t node = body.control_flow_node
    if node < 0:
        return -1
    node = inferrer.outermost(node)
    cdef const NodeEntry* entry = inferrer.index.entries + node
    if entry.flags & REMOVED:
        return -1
    return -1 if inferrer.marks_of(inferrer.index.bodies[entry.body]).at[entry.position] else node


cdef inline bint has_current_fact(ShapeInferrer inferrer, int32_t value) except -1:
    if not 0 < value < len(inferrer.facts) or inferrer.facts[value] is None:
        return False
    return uninferred_outer_node(inferrer, value) < 0


cdef int32_t missing_node(ShapeInferrer inferrer, int32_t value) except -2:
    """Return the node to infer next for a value's fact, or -1 if there is none."""
    if value == 0:
        return -1
    cdef int32_t outer = uninferred_outer_node(inferrer, value)
    if outer >= 0 or inferrer.facts[value] is not None:
        return outer
    return max(inferrer.index.values[value].producer, -1)


cdef int infer_missing(ShapeInferrer inferrer, int32_t value) except -1:
    """Infer the nodes that a value needs and that have no facts yet, each after its inputs."""
    cdef Index index = inferrer.index
    cdef Ints pending = Ints(), single = filled(1, 0)
    cdef set entered = set()
    cdef int32_t i, node, needed, waiting
    cdef Values reads
    cdef Body body
    inferrer.facts += [None] * (index.value_count - len(inferrer.facts))
    inferrer.orders.clear()
    pending.push(value)
    while pending.count:
        node = missing_node(inferrer, pending.at[pending.count - 1])
        if node >= 0 and node not in entered:
            entered.add(node)
            reads, waiting = index.reads_of(node), pending.count
            for i in range(reads.count):
                needed = missing_node(inferrer, reads.at[i])
                if needed >= 0 and needed not in entered:
                    pending.push(reads.at[i])
            if pending.count > waiting:
                continue
        if node >= 0:
            body, single.at[0] = index.bodies[index.entries[node].body], node
            if body.control_flow_node < 0:
                inferrer.marks_of(body).at[index.entries[node].position] = INFERRED
            inferrer.run_nodes(single, inferrer.declared_in(body))
        pending.pop()
    return 0
