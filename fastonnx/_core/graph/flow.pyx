"""Which node of a graph or function makes each value and which read it, as tables of indices."""

cimport cython
from libc.stdint cimport uint8_t

from fastonnx._core.graph.ints cimport filled
from fastonnx._core.records.attribute cimport Attribute
from fastonnx._core.records.record cimport Record
from fastonnx._core.schema.fields cimport FUNCTION, NODE_ATTRIBUTE, NODE_INPUT, NODE_OUTPUT
from fastonnx._core.wire.cursor cimport DELIMITED, Field, Reader, next_field, reader_over

from heapq import heappop, heappush

from fastonnx import _faults


cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()

cdef enum:
    ATTRIBUTE_GRAPH = 6
    ATTRIBUTE_GRAPHS = 11


cdef bint may_have_subgraphs(Node node) noexcept:
    if node.edits is not None:
        return True
    cdef Reader fields = node.reader(), inner
    cdef Field field
    while next_field(&fields, &field):
        if field.number == NODE_ATTRIBUTE and field.wire_type == DELIMITED:
            inner = reader_over(fields.data, field.start, field.end)
            while next_field(&inner, &field):
                if field.number == ATTRIBUTE_GRAPH or field.number == ATTRIBUTE_GRAPHS:
                    return True
    return False


cpdef tuple subgraphs(Node node):
    """Return the graphs that a node's attributes hold."""
    if not may_have_subgraphs(node):
        return ()
    cdef Attribute attribute
    cdef list found = []
    for attribute in node.field(NODE_ATTRIBUTE):
        graph = attribute.field(ATTRIBUTE_GRAPH)
        if graph is not None:
            found.append(graph)
        found.extend(attribute.field(ATTRIBUTE_GRAPHS))
    return tuple(found)


cdef tuple captured_by(tuple graphs):
    try:
        Py_EnterRecursiveCall("")
        try:
            return tuple({name: None for graph in graphs for name in Flow(graph).free()})
        finally:
            Py_LeaveRecursiveCall()
    except RecursionError:
        raise _faults.TOO_DEEP_TO_EDIT.error() from None


cdef Ints waits_in(Flow flow):
    """Count, for each node, the reads that another node has to come first for."""
    cdef Ints counts = filled(len(flow.nodes), 0)
    cdef int32_t node, at
    for node in range(counts.count):
        for at in range(flow.read_start.at[node], flow.read_start.at[node + 1]):
            counts.at[node] += flow.maker.at[flow.reads.at[at]] >= 0
    return counts


@cython.final
cdef class Flow:
    """The values of one scope. A node reads its inputs and what its subgraphs capture.

    Nodes are named by their index. The graph may be unsorted or invalid.

    Attributes:
        captures: By index, for each node with subgraphs, the names that they take from outside.
        duplicate: The index and output of the first node that defines a name anew, or None.
    """

    def __cinit__(self, Record scope not None):
        cdef int32_t index
        self.nodes, self.captures = scope._get("node"), {}
        self.symbols, self.encoded = Symbols(), []
        self.symbols.reserve(len(self.nodes) + 1)
        self.maker, self.reads, self.writes = Ints(), Ints(), Ints()
        self.read_start, self.write_start = filled(1, 0), filled(1, 0)
        if scope.message == FUNCTION:
            self.declare(scope.inputs, INPUT)
            outputs = scope.outputs
        else:
            self.declare([*scope.initializers, *scope.sparse_initializers], WEIGHT)
            self.declare([value.name for value in scope.inputs], INPUT)
            outputs = [value.name for value in scope.outputs]
        for index in range(len(self.nodes)):
            self.add(index, self.nodes[index])
        self.declare(outputs, FREE)
        self.invert()

    cdef int declare(self, object names, int32_t maker) except -1:
        cdef int32_t value
        for name in names:
            if name:
                value = self.intern(self.encode(name))
                if self.maker.at[value] == FREE:
                    self.maker.at[value] = maker
        return 0

    cdef Name encode(self, str name) except *:
        cdef bytes data = name.encode("utf-8", "surrogateescape")
        self.encoded.append(data)
        return Name(<const uint8_t*>data, len(data))

    cdef int32_t intern(self, Name name) except -1:
        cdef int32_t value = self.symbols.intern(name)
        if value == self.maker.count:
            self.maker.push(FREE)
        return value

    cdef int32_t find(self, str name) except -2:
        cdef bytes data = name.encode("utf-8", "surrogateescape")
        return self.symbols.find(Name(<const uint8_t*>data, len(data)))

    cdef str name(self, int32_t value):
        return self.symbols.text(value)

    cdef int add(self, int32_t index, Node node) except -1:
        cdef Reader reader = node.reader()
        cdef Field field
        if node.edits is None:  # no string is made
            while next_field(&reader, &field):
                if field.number <= NODE_OUTPUT and field.wire_type == DELIMITED:
                    self.note(index, field.number, Name(reader.data + field.start, field.value))
        else:
            for name in node.field(NODE_INPUT):
                self.note(index, NODE_INPUT, self.encode(name))
            for name in node.field(NODE_OUTPUT):
                self.note(index, NODE_OUTPUT, self.encode(name))
        cdef tuple graphs = subgraphs(node)
        if graphs:
            self.captures[index] = captured_by(graphs)
            for name in self.captures[index]:
                self.note(index, NODE_INPUT, self.encode(name))
        self.read_start.push(self.reads.count)
        self.write_start.push(self.writes.count)
        return 0

    cdef int note(self, int32_t index, unsigned number, Name name) except -1:
        if name.size == 0:
            return 0
        cdef int32_t value = self.intern(name)
        if number == NODE_INPUT:
            self.reads.push(value)
        elif self.maker.at[value] == FREE:
            self.maker.at[value] = index
            self.writes.push(value)
        elif self.duplicate is None:
            self.duplicate = index, self.name(value)
        return 0

    cdef int invert(self) except -1:
        """List each value's readers in file order, once for each time that they read it."""
        cdef int32_t node, value, at
        self.readers = filled(self.reads.count, 0)
        self.reader_start = filled(self.maker.count + 1, 0)
        cdef int32_t* start = self.reader_start.at
        for at in range(self.reads.count):
            start[self.reads.at[at]] += 1
        for value in range(self.maker.count):
            start[value + 1] += start[value]
        for node in reversed(range(len(self.nodes))):
            for at in range(self.read_start.at[node], self.read_start.at[node + 1]):
                value = self.reads.at[at]
                start[value] -= 1
                self.readers.at[start[value]] = node
        return 0

    def defines(self, str name not None):
        """Tell whether the name is an input, an initializer or a node's output here."""
        cdef int32_t value = self.find(name)
        return value >= 0 and self.maker.at[value] != FREE

    def producer(self, str name not None):
        """Return the index of the node that makes a value, or None."""
        cdef int32_t value = self.find(name)
        return None if value < 0 or self.maker.at[value] < 0 else self.maker.at[value]

    def consumers(self, str name not None):
        """Return the indices of the nodes that read a value, once each, in file order."""
        cdef int32_t at, value = self.find(name)
        if value < 0:
            return []
        cdef int32_t first = self.reader_start.at[value]
        return [
            self.readers.at[at] for at in range(first, self.reader_start.at[value + 1])
            if at == first or self.readers.at[at] != self.readers.at[at - 1]
        ]

    def free(self):
        """Return the names that are read here but not defined, in order of first use."""
        cdef int32_t value
        return [
            self.name(value) for value in range(self.maker.count) if self.maker.at[value] == FREE
        ]

    def order(self):
        """Return the indices in an order that runs, always taking the earliest node that can.

        Nodes on or after a cycle are left out.
        """
        cdef Ints waits = waits_in(self)
        cdef int32_t scanned, node, reader, at, value, slot
        cdef list order = [], passed_over = []
        for scanned in range(waits.count):
            node = -1 if waits.at[scanned] else scanned
            while node >= 0:
                order.append(node)
                for slot in range(self.write_start.at[node], self.write_start.at[node + 1]):
                    value = self.writes.at[slot]
                    for at in range(self.reader_start.at[value], self.reader_start.at[value + 1]):
                        reader = self.readers.at[at]
                        waits.at[reader] -= 1
                        if waits.at[reader] == 0 and reader < scanned:
                            heappush(passed_over, reader)
                node = heappop(passed_over) if passed_over else -1
        return order
