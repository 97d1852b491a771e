# Groups labelled nodes into few stages, each of one label, that run in order.
#
# A stage takes every node of its label that can run. The next label is one that can finish, if
# there is any, or else that of the runnable node with the most changes of label still after it.
# That gives the fewest stages for two labels, and a stage a label wherever that is possible. The
# general problem contains the shortest common supersequence, which is NP-hard.

def stages(Index index not None, list order not None, list labels not None):
    """Return the nodes of each stage, in the sequence of `order`.

    Args:
        order: Nodes in an order that runs, with all that they read from.
        labels: For each entry of `order`, its label: a number from 0 up.
    """
    cdef Planner planner = Planner(index, order, labels)
    cdef int32_t label = planner.next_label()
    while label >= 0:
        planner.run(label)
        label = planner.next_label()
    planner.delay_static(order)
    cdef list groups = [[] for _ in range(planner.stage_labels.count)]
    for node in order:
        (<list>groups[planner.stage.at[<int32_t>node]]).append(node)
    return [group for group in groups if group]


@cython.final
cdef class Planner:
    cdef Index index
    # By node.
    cdef Ints label  # -1 if it is left out
    cdef Ints stage  # -1 until it has run
    cdef Ints waits
    cdef Ints changes  # of label, at most, on a path from it
    cdef Ints next_ready
    # By label.
    cdef Ints first_ready  # heads a list through `next_ready`
    cdef Ints foreign_waits  # its reads of what other labels have yet to make

    cdef Ints stage_labels
    cdef Ints readers  # of the value in hand
    cdef list finishable  # a heap of labels
    cdef list urgent  # a heap of runnable nodes, each below its negated `changes`

    def __cinit__(self, Index index, list order, list labels):
        cdef int32_t node, label, count = index.node_count
        cdef int32_t label_count = max(labels, default=-1) + 1
        self.index, self.waits = index, filled(count, 0)
        self.stage_labels, self.readers = Ints(), Ints()
        self.label, self.stage = filled(count, -1), filled(count, -1)
        self.changes, self.next_ready = filled(count, 0), filled(count, -1)
        self.first_ready, self.foreign_waits = filled(label_count, -1), filled(label_count, 0)
        self.urgent = []
        for node, label in zip(order, labels):
            self.label.at[index.entry(node) - index.entries] = label
        for node in reversed(order):
            self.measure(node)
        for node in reversed(order):
            if self.waits.at[node] == 0:
                self.enqueue(node, -1)
        self.finishable = [
            label for label in range(label_count) if self.foreign_waits.at[label] == 0
        ]

    cdef int measure(self, int32_t node) except -1:
        cdef Values outputs = outputs_of(self.index, node)
        cdef int32_t slot, at, reader
        cdef bint foreign
        for slot in range(outputs.count):
            self.index.readers_of(outputs.at[slot], self.readers)
            for at in range(self.readers.count):
                reader = self.readers.at[at]
                if self.label.at[reader] >= 0:
                    foreign = self.label.at[reader] != self.label.at[node]
                    self.waits.at[reader] += 1
                    self.foreign_waits.at[self.label.at[reader]] += foreign
                    self.changes.at[node] = max(
                        self.changes.at[node], self.changes.at[reader] + foreign
                    )
        return 0

    cdef int enqueue(self, int32_t node, int32_t running) except -1:
        cdef int32_t label = self.label.at[node]
        self.next_ready.at[node] = self.first_ready.at[label]
        self.first_ready.at[label] = node
        if label != running:
            heappush(self.urgent, <int64_t>(INT32_MAX - self.changes.at[node]) << 32 | node)
        return 0

    cdef int32_t next_label(self) except -2:
        cdef int32_t node
        if self.finishable:
            return heappop(self.finishable)
        while self.urgent:
            node = <int32_t><int64_t>heappop(self.urgent)
            if self.stage.at[node] < 0:
                return self.label.at[node]
        return -1

    cdef int run(self, int32_t label) except -1:
        cdef int32_t node, at
        cdef Values outputs
        while self.first_ready.at[label] >= 0:
            node = self.first_ready.at[label]
            self.first_ready.at[label] = self.next_ready.at[node]
            self.stage.at[node] = self.stage_labels.count
            outputs = outputs_of(self.index, node)
            for at in range(outputs.count):
                self.release(outputs.at[at], label)
        return self.stage_labels.push(label)

    cdef int release(self, int32_t value, int32_t running) except -1:
        cdef int32_t at, reader, label
        self.index.readers_of(value, self.readers)
        for at in range(self.readers.count):
            reader = self.readers.at[at]
            label = self.label.at[reader]
            if label < 0:
                continue
            self.waits.at[reader] -= 1
            if self.waits.at[reader] == 0:
                self.enqueue(reader, running)
            if label != running:
                self.foreign_waits.at[label] -= 1
                if self.foreign_waits.at[label] == 0:
                    heappush(self.finishable, label)
        return 0

    cdef int delay_static(self, list order) except -1:
        """Move constants, and work on weights alone, to the first stage that reads the result."""
        cdef bytearray static = static_nodes(self.index, order)
        cdef Ints first_read = filled(self.stage.count, INT32_MAX)
        cdef int32_t node, at, producer, later
        cdef Values reads
        for node in reversed(order):
            later = first_read.at[node]
            if static[node] and later != INT32_MAX:
                if self.stage_labels.at[later] == self.label.at[node]:
                    self.stage.at[node] = later
            reads = self.index.reads_of(node)
            for at in range(reads.count):
                producer = self.index.values[reads.at[at]].producer
                if producer >= 0:
                    first_read.at[producer] = min(first_read.at[producer], self.stage.at[node])
        return 0
