# What two bodies have in common, found without an object for each node.

def differing(Index a not None, Body ours not None, Index b not None, Body theirs not None, alike):
    """Set aside the nodes that both bodies spell the same, names of values and all.

    `alike` tells whether two `Operator`s do the same. Return the other nodes of each body, in an
    order that runs, and the values that those set aside take from elsewhere, `a`'s mapped to `b`'s.
    """
    cdef Ints order = running(a, ours), other_order = running(b, theirs)
    cdef Ints same_here = filled(ours.members.count, 0)
    cdef Ints same_there = filled(theirs.members.count, 0)
    cdef dict border = {}, verdicts = {}
    cdef int32_t i, at, node, producer, twin = -1
    cdef int64_t pair, last_pair = -1
    cdef bint verdict = False
    cdef Values inputs
    for i in range(order.count):
        node = order.at[i]
        twin = namesake(a, node, b, theirs, twin + 1)
        if twin < 0 or not same_spelling(a, node, b, twin):
            continue
        pair = <int64_t>a.entries[node].operator << 32 | b.entries[twin].operator
        if pair != last_pair:
            if pair not in verdicts:
                verdicts[pair] = alike(a.operator(node), b.operator(twin))
            last_pair, verdict = pair, verdicts[pair]
        if not verdict:
            continue
        same_here.at[a.entries[node].position] = same_there.at[b.entries[twin].position] = True
        inputs = inputs_of(a, node)
        for at in range(inputs.count):
            producer = producer_in(a, inputs.at[at], ours.id)
            if inputs.at[at] and (producer < 0 or not same_here.at[a.entries[producer].position]):
                border[inputs.at[at]] = inputs_of(b, twin).at[at]
    return unmarked(a, order, same_here), unmarked(b, other_order, same_there), border


def wiring_hash(Index index not None, Body body not None, dict inputs not None):
    """Return a number that ignores names, order, attributes and weights. `inputs` are numbered."""
    cdef Ints order = running(index, body), hashes = filled(body.members.count, 0)
    cdef uint64_t total = 0, mixed
    cdef int32_t i, at, producer, source
    cdef Values reads
    cdef Operator operator
    for i in range(order.count):
        operator = index.operators[index.entries[order.at[i]].operator]
        if operator.is_constant:
            continue
        reads, mixed = inputs_of(index, order.at[i]), hash(operator.id)
        for at in range(reads.count):
            producer = producer_in(index, reads.at[at], body.id)
            if producer >= 0:
                source = hashes.at[index.entries[producer].position]
            else:
                source = inputs.get(reads.at[at], -1) + 1 if producer == INPUT else 0
            if source:
                mixed ^= mixed >> 29 ^ (<uint64_t>source << 16) + at
                mixed *= 0x9E3779B97F4A7C15ULL
        hashes.at[index.entries[order.at[i]].position] = <int32_t>(mixed >> 32)
        total += mixed
    return total


def few_records(Index index not None, Body body not None, list nodes not None):
    """Return the records of some nodes of a body by number, without making all the others."""
    if body.node_records is not None or not nodes:
        return dict(zip(nodes, index.records(nodes)))
    cdef Ints wanted = filled(body.members.count, 0)
    cdef Reader reader = body.record.reader()
    cdef Field field
    cdef unsigned number = FUNCTION_NODE if body.is_function else GRAPH_NODE
    cdef int32_t position = 0
    for node in nodes:
        if index.entry(node).body != body.id or index.is_output(node):
            raise ValueError(f"{node} is no node of {body!r}")
        wanted.at[index.entry(node).position] = True
    found = {}
    while next_field(&reader, &field):
        if field.number == number and field.wire_type == DELIMITED:
            if wanted.at[position]:
                found[body.members.at[position]] = record_at(
                    body.record.structure, NODE, field.start, field.end
                )
            position += 1
    return found


def same_weights(Index a not None, Index b not None, dict pairs not None):
    """Return those pairs of values that are small initializers, and stored as the same bytes."""
    cdef Record x, y
    found = {}
    for ours, theirs in pairs.items():
        x, y = a.weight(ours), b.weight(theirs)
        if x is not None and y is not None and is_whole_tensor(x) and is_whole_tensor(y):
            if same(bytes_of(x), bytes_of(y)):
                found[ours] = theirs
    return found


cdef bint is_whole_tensor(Record record) except -1:
    if record.message != TENSOR or record.edits is not None or record.more_spans is not None:
        return False
    cdef Structure structure = record.structure
    return not is_external(record.reader()) and (
        structure.holes_before(record.span.start) == structure.holes_before(record.span.end)
    )


cdef inline Name bytes_of(Record record) noexcept:
    return Name(record.structure.data + record.span.start, record.span.end - record.span.start)


cdef Ints running(Index index, Body body):
    cdef Ints nodes = index.members_of(body)
    if not is_sorted(index, body, nodes):
        nodes = Ints()
        for node in earliest_first(index, body):
            nodes.push(node)
    return nodes


cdef list unmarked(Index index, Ints nodes, Ints marks):
    cdef int32_t i
    return [
        nodes.at[i] for i in range(nodes.count) if not marks.at[index.entries[nodes.at[i]].position]
    ]


cdef inline Name value_name(Index index, int32_t value) noexcept:
    return index.scopes.symbols.name(index.values[value].symbol)


cdef int32_t namesake(Index a, int32_t node, Index b, Body theirs, int32_t guess) except -2:
    """Return the node of `theirs` that makes what has the name of this node's first output."""
    cdef Values outputs = outputs_of(a, node)
    if outputs.count == 0 or outputs.at[0] == 0:
        return -1
    cdef Name name = value_name(a, outputs.at[0])
    if guess < b.node_count and b.entries[guess].body == theirs.id:
        outputs = outputs_of(b, guess)
        if outputs.count and same(name, value_name(b, outputs.at[0])):
            return guess
    cdef int64_t symbol = b.scopes.symbols.find(name)
    if symbol < 0:
        return -1
    return max(-1, producer_in(b, b.scopes.find(theirs.id, <int32_t>symbol), theirs.id))


cdef bint same_spelling(Index a, int32_t node, Index b, int32_t twin) noexcept:
    cdef const NodeEntry* x = a.entries + node
    cdef const NodeEntry* y = b.entries + twin
    cdef int32_t at
    if not x.flags & y.flags & KEYED or (x.flags | y.flags) & MENTIONS_VALUES:
        return False
    if x.input_count != y.input_count or x.output_count != y.output_count:
        return False
    for at in range(x.input_count + x.output_count):
        if not same(
            value_name(a, a.slots.at[x.first_slot + at]),
            value_name(b, b.slots.at[y.first_slot + at]),
        ):
            return False
    return same(Name(x.attributes, x.attribute_size), Name(y.attributes, y.attribute_size)) and (
        not may_hold_external(reader_over(x.attributes, 0, x.attribute_size))
    )


cdef bint may_hold_external(Reader node) noexcept:
    """Tell whether equal bytes of a node's attributes could stand for data in different files."""
    cdef Field field, inner
    cdef Reader attribute
    while next_field(&node, &field):
        if field.number == NODE_ATTRIBUTE and field.wire_type == DELIMITED:
            attribute = reader_over(node.data, field.start, field.end)
            while next_field(&attribute, &inner):
                if inner.number == ATTRIBUTE_T and inner.wire_type == DELIMITED:
                    if is_external(reader_over(node.data, inner.start, inner.end)):
                        return True
                elif inner.number in (
                    ATTRIBUTE_TENSORS, ATTRIBUTE_SPARSE_TENSOR, ATTRIBUTE_SPARSE_TENSORS
                ):
                    return True
    return False


cdef bint is_external(Reader tensor) noexcept:
    cdef Field field
    while next_field(&tensor, &field):
        if field.number == TENSOR_EXTERNAL_DATA:
            return True
    return False
