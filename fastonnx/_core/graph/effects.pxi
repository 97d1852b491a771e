# What follows from edits: what has lost its readers, what lies downstream, what depends on what.

cdef enum:
    SPACING = 1 << 20  # between the first ranks, so that added nodes fit in
    FEW_NODES = 64  # are searched without ranks


def orphans(Editor editor not None):
    """Return the nodes that lost their last reader, and the weights and values that go too."""
    cdef set nodes = set(), values = set()
    cdef list pending = list(editor.released)
    if not pending:
        return nodes, values
    cdef Ints left = filled(editor.value_count, -1)  # each value's uses, once they are counted
    cdef Ints unread = filled(editor.node_count, 0)  # how many of a node's first outputs have none
    cdef int32_t value, node, i
    cdef Values slots
    for value in pending:
        node = editor.values[value].producer
        if uses_left(editor, left, value) or editor.owner(value).is_draft:
            continue
        if node == WEIGHT and not editor.is_overridable(value):
            values.add(value)
        if node < 0 or node in nodes:
            continue
        slots, i = outputs_of(editor, node), unread.at[node]
        while i < slots.count and not uses_left(editor, left, slots.at[i]):
            i += 1
        unread.at[node] = i
        inside = [node] if i == slots.count else []
        for node in inside:
            if node in nodes:
                continue
            nodes.add(node)
            values.update(as_list(outputs_of(editor, node)))
            slots = inputs_of(editor, node)
            for i in range(slots.count):
                if slots.at[i] and uses_left(editor, left, slots.at[i]):
                    left.at[slots.at[i]] -= 1
                    pending.append(slots.at[i])
            for body in editor.held.get(node, ()):
                inside += editor.nodes(body) + list(body.outputs)
    values.discard(0)
    return nodes, values


def drop_unread(Editor editor not None, values, set spared not None):
    """Remove the weights and the nodes of those values that nothing needs, and count them."""
    cdef int32_t value, node, count = 0
    for value in values:
        node = editor.value(value).producer
        if is_needed(editor, value, spared):
            continue
        if node >= 0:
            for value in as_list(outputs_of(editor, node)):
                if is_needed(editor, value, spared):
                    break
            else:
                editor.remove_node(node)
                count += 1
        elif node == WEIGHT and not editor.is_overridable(value):
            editor.remove_weight(value)
            if editor.is_input(value):
                editor.remove_input(value)
            count += 1
    return count


cdef inline bint is_needed(Index index, int32_t value, set spared) except -1:
    linked(index)
    return index.first_use.at[value] != 0 or value in spared


cdef int32_t uses_left(Index index, Ints left, int32_t value) except -1:
    cdef const Use* uses
    cdef int32_t slot
    if left.at[value] < 0:
        uses = linked(index)
        left.at[value], slot = 0, index.first_use.at[value]
        while slot:
            left.at[value] += 1
            slot = uses[slot].next
    return left.at[value]


def downstream(Index index not None, values):
    """Mark, by value, these and all that may follow from them, through subgraphs and calls."""
    cdef bytearray marks = bytearray(index.value_count)
    cdef bytearray seen = bytearray(index.node_count)
    cdef Ints pending = Ints()
    cdef const Use* uses = linked(index)
    cdef int32_t value, node, slot, i
    cdef Values outputs
    cdef Body body
    cdef dict calls = {}  # by function; a key is removed when its calls have been followed
    for node in range(index.node_count if index.functions else 0):
        body = (<Operator>index.operators[index.entries[node].operator]).callee
        if body is not None:
            calls.setdefault(body, []).append(node)
    entered = set()
    for value in values:
        node = index.value(value).producer
        pending.push(value)
        if node >= 0:  # it may be the inputs of its node that have changed
            enter(index, node, entered, pending)
    while pending.count:
        value = pending.pop()
        if marks[value] or value == 0:
            continue
        marks[value], slot = True, index.first_use.at[value]
        while slot:
            node, slot = uses[slot].node, uses[slot].next
            if index.entries[node].flags & IS_OUTPUT:
                body = index.bodies[index.entries[node].body]
                for call in calls.pop(body, ()):
                    for value in index.outputs(call):
                        pending.push(value)
                node = body.control_flow_node  # a loop feeds its body's outputs back
            if node < 0 or seen[node]:
                continue
            seen[node], outputs = True, outputs_of(index, node)
            for i in range(outputs.count):
                pending.push(outputs.at[i])
            enter(index, node, entered, pending)
    return marks


cdef inline int enter(Index index, int32_t node, set entered, Ints pending) except -1:
    """Push the inputs of the bodies that a node holds or calls, unless that has been done."""
    cdef Body body = (<Operator>index.operators[index.entries[node].operator]).callee
    if body is not None or index.entries[node].flags & HOLDS_GRAPHS:
        for body in {body, *index.held.get(node, ())} - {None} - entered:
            entered.add(body)
            for value, _ in body.inputs.values():
                pending.push(value)
    return 0


@cython.final
cdef class Ancestry:
    """Tells which nodes of one body a value depends on, without searching all that it does.

    No node ranks lower than one that it reads from, so a search can stop at low ranks.
    """

    cdef Editor editor
    cdef Body body
    cdef Block ranks  # an int64 by position; None while the body is small
    cdef int32_t known_nodes
    cdef Py_ssize_t known_changes
    cdef int64_t lifts  # since the ranks were spaced out
    cdef Ints pending, readers

    def __init__(self, Editor editor not None, Body body not None):
        self.editor, self.body, self.pending, self.readers = editor, body, Ints(), Ints()

    def needed(self, int32_t value, nodes, int32_t stop=0):
        """Return those of some nodes that a value depends on, without looking behind `stop`.

        A node in a subgraph counts as the one that holds it.
        """
        cdef Editor editor = self.editor
        cdef int32_t i, node, own = self.body.id
        cdef int64_t lowest = INT64_MAX
        cdef Values reads
        editor.value(value)
        if producer_in(editor, value, own) < 0:
            return set()
        self.update()
        for node in nodes:
            node = editor.lifted(editor.entry(node) - editor.entries, own)
            if node >= 0 and not editor.entries[node].flags & IS_OUTPUT:
                lowest = min(lowest, self.rank(node))
        cdef set seen = set()
        self.pending.clear()
        self.pending.push(value)
        while self.pending.count:
            value = self.pending.pop()
            node = producer_in(editor, value, own)
            if node >= 0 and value != stop and self.rank(node) >= lowest and node not in seen:
                seen.add(node)
                reads = editor.reads_of(node)
                for i in range(reads.count):
                    self.pending.push(reads.at[i])
        return {node for node in nodes if editor.lifted(node, own) in seen} if seen else seen

    cdef inline int64_t* place(self, int32_t node) noexcept:
        return <int64_t*>self.ranks.data + self.editor.entries[node].position

    cdef inline int64_t rank(self, int32_t node) noexcept:
        return 0 if self.ranks is None else self.place(node)[0]

    cdef int update(self) except -1:
        cdef Editor editor = self.editor
        cdef Ints order, marks, members
        cdef int32_t i, node, count = self.body.members.count
        # Lifting leaves runs of equal ranks, which each further edit in them has to lift again.
        cdef bint is_first = self.ranks is None or self.lifts > 2 * count
        if count <= FEW_NODES:
            return 0
        self.ranks = Block() if is_first else self.ranks
        cdef int64_t more = count * <int64_t>sizeof(int64_t) - <int64_t>self.ranks.size
        if more:
            memset(self.ranks.extend(more), 0, more)
        if is_first:
            order, marks, members = Ints(), filled(count, UNSEEN), editor.members_of(self.body)
            for i in range(members.count):
                order_needs(editor, members.at[i], marks, order)
            for i in range(order.count):
                self.place(order.at[i])[0] = self.highest_read(order.at[i]) + SPACING
            self.lifts = 0
        else:
            for node in range(self.known_nodes, editor.node_count):
                if editor.entries[node].body == self.body.id:
                    if not editor.entries[node].flags & (IS_OUTPUT | REMOVED):
                        self.settle(node, 1)
            for value in set(editor.changed[self.known_changes:]):
                node = producer_in(editor, value, self.body.id)
                if node >= 0:
                    self.settle(node, 0)
        self.known_nodes, self.known_changes = editor.node_count, len(editor.changed)
        return 0

    cdef int64_t highest_read(self, int32_t node) except -1:
        cdef Values reads = self.editor.reads_of(node)
        cdef int64_t rank = 0
        cdef int32_t i, producer
        for i in range(reads.count):
            producer = producer_in(self.editor, reads.at[i], self.body.id)
            if producer >= 0:
                rank = max(rank, self.rank(producer))
        return rank

    cdef int settle(self, int32_t node, int64_t step) except -1:
        """Rank a node `step` above what it reads, and lift those that read it as far."""
        cdef Editor editor = self.editor
        cdef Values values
        cdef int64_t rank = self.highest_read(node) + step
        cdef int32_t i, at
        self.pending.clear()
        self.pending.push(node)
        while self.pending.count:
            node = self.pending.pop()
            if self.rank(node) < rank:
                self.place(node)[0], values = rank, outputs_of(editor, node)
                self.lifts += 1
                for i in range(values.count):
                    editor.readers_of(values.at[i], self.readers)
                    for at in range(self.readers.count):
                        self.pending.push(self.readers.at[at])
        return 0
