# Adds up the arithmetic of a body, and the memory of its live values, from inferred facts.

@cython.final
cdef class Tally:
    """One run of a graph or function.

    Attributes:
        order: Its nodes, as they run.
        macs: By node, with all that is inside it; None if unknown. Nodes without any are left out.
        lost: The nodes at which the bytes of a value first become unknown.
        peak_node: The node at which `peak` is first reached, or -1.
    """

    cdef readonly Body body
    cdef readonly list lost
    cdef readonly object total, peak
    cdef readonly int32_t peak_node
    cdef Ints steps
    cdef list counts  # by step
    cdef dict by_node

    @property
    def order(self):
        return self.steps.tolist()

    @property
    def macs(self):
        cdef int32_t step
        if self.by_node is None:
            self.by_node = {
                self.steps.at[step]: macs for step, macs in enumerate(self.counts) if macs != 0
            }
        return self.by_node


cdef class CostCounterBase:
    """A subclass supplies `measure`, `counter`, `counted_by` and `inside`.

    Each is asked once for facts and nodes that are alike.
    """

    cdef readonly ShapeInferrer inferrer
    cdef list measured  # by the number of a fact
    cdef list counters  # by operator
    cdef list counted  # by the key of a node: its first output, and its arithmetic
    cdef list sizes  # by value: the bytes that it adds while it lives, or None
    cdef Ints last_step, is_fixed  # by value

    def __init__(self, ShapeInferrer inferrer not None):
        cdef int32_t count = inferrer.index.value_count
        inferrer.follow_edits()
        self.inferrer, self.measured, self.counted, self.sizes = inferrer, [], [], [0] * count
        self.counters = [UNASKED] * len(inferrer.index.operators)
        self.last_step, self.is_fixed = filled(count, 0), filled(count, 0)

    def bytes_of(self, Fact fact not None):
        """Return the bytes of a value with this fact, or None."""
        return self.size_of(fact)

    cdef inline object size_of(self, Fact fact):
        cdef int32_t number = fact.type_number if fact.item is None else fact.number
        if number >= len(self.measured):
            self.measured += [UNASKED] * (self.inferrer.fact_count - len(self.measured))
        found = self.measured[number]
        if found is UNASKED:
            found = self.measured[number] = self.measure(fact)
        return found

    def fact(self, int32_t value):
        """Return the fact of a value in the call that is in hand."""
        self.inferrer.index.value(value)
        return self.inferrer.read(value, -1) if value else self.inferrer.unknown

    def tally(self, Body body not None):
        """Run through a body. What follows from weights alone takes no memory here."""
        cdef Index index = self.inferrer.index
        cdef Tally tally = self.planned(body)
        cdef int32_t step, node, at, value
        cdef Values reads, outputs
        cdef bint is_fixed, is_known, has_inside
        live = 0
        if not body.is_function:  # whose caller holds them
            for value, _ in body.inputs.values():
                if value and index.values[value].producer == INPUT:
                    size = self.sizes[value] = self.size_of(self.inferrer.read(value, -1)) or 0
                    live += size if self.last_step.at[value] >= 0 else 0
        tally.peak = live
        for step in range(tally.steps.count):
            node = tally.steps.at[step]
            reads, outputs = index.reads_of(node), outputs_of(index, node)
            has_inside = index.entries[node].flags & HOLDS_GRAPHS
            is_fixed = not has_inside and (reads.count > 0 or self.operator_of(node).is_constant)
            is_known = True
            for at in range(reads.count):
                value = reads.at[at]
                if value and index.values[value].producer != WEIGHT:
                    is_fixed &= self.is_fixed.at[value]
                    is_known &= self.sizes[value] is not None
            before = live
            for at in range(outputs.count):
                value = outputs.at[at]
                if value and index.values[value].producer == node:
                    self.is_fixed.at[value] = is_fixed
                    size = self.size_of(self.inferrer.read(value, -1))
                    if is_fixed and size is not None:
                        size = 0
                    self.sizes[value] = size
                    if size is not None:
                        live += size
                    elif is_known:
                        tally.lost.append(node)
                        is_known = False
            if has_inside or self.operator_of(node).callee is not None:
                macs, most = self.inside(node, live - before)
                most += before
            else:
                macs, most = self.macs_of(node), live
            tally.counts.append(macs)
            if most > tally.peak:
                tally.peak, tally.peak_node = most, node
            live = self.released(self.released(live, reads, body, step), outputs, body, step)
        tally.total = sum(filter(None, tally.counts))
        return tally

    cdef inline Operator operator_of(self, int32_t node):
        return <Operator>self.inferrer.index.operators[self.inferrer.index.entries[node].operator]

    cdef Tally planned(self, Body body):
        """Put the nodes in order, and find the last step that needs each value of the body."""
        cdef Index index = self.inferrer.index
        cdef Tally tally = Tally()
        cdef Ints members = index.members_of(body), marks = filled(body.members.count, 0)
        cdef int32_t step, at, value
        cdef Values values
        tally.body, tally.steps, tally.peak_node = body, Ints(), -1
        tally.counts, tally.lost = [], []
        for at in range(members.count):
            if not index.entries[members.at[at]].flags & (IS_OUTPUT | REMOVED):
                order_needs(index, members.at[at], marks, tally.steps)
        for value, _ in body.inputs.values():
            self.last_step.at[value] = -1
        for step in range(tally.steps.count):
            values = outputs_of(index, tally.steps.at[step])
            for at in range(values.count):
                self.last_step.at[values.at[at]] = step
            values = index.reads_of(tally.steps.at[step])
            for at in range(values.count):
                if index.values[values.at[at]].body == body.id:
                    self.last_step.at[values.at[at]] = step
        for value in index.results(body):
            if index.values[value].body == body.id:
                self.last_step.at[value] = tally.steps.count
        return tally

    cdef inline object released(self, object live, Values values, Body body, int32_t step):
        cdef int32_t at, value
        for at in range(values.count):
            value = values.at[at]
            if self.last_step.at[value] == step and (
                self.inferrer.index.values[value].body == body.id
            ):
                self.last_step.at[value] = -1
                if self.sizes[value]:
                    live -= self.sizes[value]
        return live

    cdef object macs_of(self, int32_t node):
        cdef ShapeInferrer inferrer = self.inferrer
        cdef const NodeEntry* entry = inferrer.index.entries + node
        count = self.counters[entry.operator]
        if count is UNASKED:
            count = self.counters[entry.operator] = self.counter(self.operator_of(node))
        if count is None:
            return 0
        cdef int64_t key = -1
        first = None
        if entry.flags & KEYED and entry.attribute_size <= MAX_KEY_BYTES and entry.output_count:
            key = inferrer.key_of(node, False)
            first = inferrer.facts[outputs_of(inferrer.index, node).at[0]]
            while len(self.counted) <= key:
                self.counted.append(None)
            found = self.counted[key]
            if found is not None and (<tuple>found)[0] is first:
                return (<tuple>found)[1]
        cdef Context context = Context(inferrer, node)
        try:
            macs = self.counted_by(count, context)
        except (Unknown, Contradiction) + MALFORMED:
            macs = None
        if key >= 0 and not context.has_read_contents:
            self.counted[key] = first, macs
        return macs
