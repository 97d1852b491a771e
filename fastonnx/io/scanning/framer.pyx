"""Cuts a stream into events, as the structure pass checks it.

Each complete field of the model or its main graph is copied out as a *fragment*, a structure of
its own, and then dropped from the pass. To the pass, dropped bytes are elided, like a hole's.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memmove

from fastonnx._core.structure.indexer cimport NEEDS_BYTES, Indexer, IndexPass, OpenMessage, Status
from fastonnx._core.structure.structure cimport Hole, Structure, new_structure, scalar
from fastonnx._core.memory.buffers cimport Block, Memory, Source, borrow
from fastonnx._core.memory.collector cimport untrack
from fastonnx._core.memory.system cimport fo_prefer_huge_pages
from fastonnx._core.records.record cimport record_at
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.schema.fields cimport (
    GRAPH, MAX_FIELDS, MODEL, MODEL_GRAPH, OPERATOR_SET_ID, STRING_STRING_ENTRY, TENSOR,
    TENSOR_DATA_TYPE, TENSOR_NAME, TENSOR_RAW_DATA,
)
from fastonnx._core.schema.table cimport FIELD_NAMES, MESSAGE, MESSAGE_NAMES, Spec, spec_of
from fastonnx._core.wire.cursor cimport (
    DELIMITED, Field, Reader, next_field, read_header, reader_over,
)

from fastonnx._core.structure.structure import locate
from fastonnx.io.scanning.events import RENAMED, Event, as_pair
from fastonnx.io.reading.pieces import Pieces

include "payloads.pxi"

# For the model and the graph, by field number.
cdef list KINDS = [
    {n: RENAMED.get((MESSAGE_NAMES[m], name), name) for n, name in FIELD_NAMES[m].items()}
    for m in (MODEL, GRAPH)
]
cdef Source NO_PIECES = Pieces()
cdef object new_tuple = tuple.__new__


@cython.final
cdef class Framer(Indexer):
    """An indexer that hands over each record when it is complete, and then forgets it.

    Attributes:
        size: The bytes pushed so far.
    """

    cdef Payloads payloads
    cdef object data_files
    cdef readonly int64_t size
    cdef readonly bint has_graph
    cdef int64_t counts[2][MAX_FIELDS]  # of the model's and the graph's fields so far
    cdef int64_t dropped  # what is elided before the first hole in the pass's table
    cdef Py_ssize_t handed  # how many holes in that table belong to fragments

    def __init__(self, limits, str name, tensors, data_files):
        # Even the smallest payload is a hole, and so gets a buffer of its own or is skipped.
        Indexer.__init__(self, "Model", limits, name, 1)
        self.payloads = Payloads(self.state, tensors, limits)
        self.data_files = data_files

    @property
    def held(self):
        """How many of the file's bytes are in memory."""
        return self.state.block.size + self.payloads.kept_bytes

    def push(self, chunk, list events not None):
        """Take the next bytes, and add to `events` those that they complete, up to any fault."""
        cdef Memory memory = borrow(chunk)
        cdef Status status = NEEDS_BYTES
        cdef int64_t offset = self.size
        self.begin(memory, offset)
        self.size += memory.size
        self.payloads.fill(memory.data, memory.size)
        while status == NEEDS_BYTES and self.wanted() < self.size:
            with nogil:
                status = self.take(memory, offset)
            self.payloads.settle()
            if self.hole_count() > len(self.payloads.kept):
                self.begin_payload(memory, offset)
            self.drain(events)
        self.raise_for(status)

    cdef Hole* holes(self) noexcept:
        return <Hole*>self.state.holes.data

    cdef Py_ssize_t hole_count(self) noexcept:
        return self.state.holes.size // sizeof(Hole)

    cdef int64_t elided_before(self, Py_ssize_t hole) noexcept:
        return self.holes()[hole - 1].elided if hole else self.dropped

    cdef int begin_payload(self, Memory chunk, int64_t offset) except -1:
        cdef Py_ssize_t last = self.hole_count() - 1
        cdef Hole hole = self.holes()[last]
        cdef int64_t start = hole.pos + self.elided_before(last)
        if self.state.top == self.frames() + self.in_graph():
            self.payloads.kept.append(None)  # an unknown field, which no event will show
            return 0
        self.payloads.open_hole(hole.pos + hole.elided + 1 - start)
        if start < offset:  # the pass waited for a short run, and its start is still in the block
            self.payloads.fill(self.state.block.data + hole.pos, offset - start)
            start = offset
        return self.payloads.fill(chunk.data + (start - offset), self.size - start)

    cdef OpenMessage* frames(self) noexcept:
        return <OpenMessage*>self.state.frames.data

    cdef bint in_graph(self) noexcept:
        return not self.state.at_root() and self.frames()[1].message == GRAPH

    cdef int64_t open_record(self) noexcept:
        """Return the position of the first field of the model or graph that is incomplete."""
        cdef OpenMessage* parent = self.frames() + self.in_graph()
        return self.state.pos if parent == self.state.top else parent[1].field.head

    cdef int drain(self, list events) except -1:
        """Hand over all complete fields, and drop them."""
        cdef const uint8_t* data = self.state.block.data
        cdef int64_t head, end = self.open_record()
        cdef Reader model = reader_over(data, 0, end), graph
        cdef Field field, inner
        while model.pos < end:
            head = model.pos
            if not next_field(&model, &field):  # a graph that is still open runs past `end`
                read_header(data, head, end, &field)
            if field.number == MODEL_GRAPH and field.wire_type == DELIMITED:
                self.has_graph = True
                graph = reader_over(data, field.start, min(field.end, end))
                while next_field(&graph, &inner):
                    self.hand_over(GRAPH, &inner, events)
            else:
                self.hand_over(MODEL, &field, events)
        return self.drop(end)

    cdef int hand_over(self, int message, Field* field, list events) except -1:
        cdef const Spec* spec = spec_of(message, field)
        cdef Structure fragment = self.fragment(message, field.number, field.head, field.end)
        if spec == NULL:
            return 0
        self.counts[message][field.number] += 1
        field.start -= field.head
        field.end -= field.head
        if spec.kind != MESSAGE:
            value = scalar(fragment, spec, field)
        else:
            value = record_at(fragment, spec.child, field.start, field.end)
            if spec.child == OPERATOR_SET_ID or spec.child == STRING_STRING_ENTRY:
                value = as_pair(value)
        kind = (<dict>KINDS[message])[field.number]
        event = new_tuple(Event, (kind, value, fragment.offset(0)))
        untrack(event)
        events.append(event)
        return 0

    cdef Structure fragment(self, int message, unsigned number, int64_t start, int64_t end):
        """Copy out the next field, with its holes and their payloads."""
        cdef Block data = Block(), holes = Block()
        cdef Py_ssize_t first = self.handed
        cdef Hole hole = Hole(-1, start + self.elided_before(first))
        cdef list offsets = []
        data.append(self.state.block.data + start, end - start)
        holes.append(&hole, sizeof(Hole))
        while self.handed < self.hole_count() and self.holes()[self.handed].pos < end:
            hole = self.holes()[self.handed]
            offsets.append(hole.pos + self.elided_before(self.handed))
            hole = Hole(hole.pos - start, hole.elided + start)
            holes.append(&hole, sizeof(Hole))
            self.handed += 1
        cdef Structure fragment = new_structure(
            data.seal(), holes.seal(), message, self.name, self.limits
        )
        fragment.source = NO_PIECES
        if offsets:
            fragment.source = Pieces(offsets, self.payloads.kept[first:self.handed])
        fragment.data_files = self.data_files
        fragment.has_external_data = self.state.has_external_data
        fragment.root_path = "graph" if message == GRAPH else None
        fragment.first_index = self.counts[message][number] if number < MAX_FIELDS else 0
        untrack(fragment.memory)
        untrack(fragment.hole_memory)
        untrack(fragment)
        return fragment

    cdef int drop(self, int64_t end) except -1:
        """Remove all before `end` from the pass, but for the tag and length of an open graph."""
        cdef IndexPass state = self.state
        cdef OpenMessage* frame = self.frames() + 1
        cdef int64_t header = 0
        cdef Py_ssize_t i
        if self.in_graph():
            header = frame.field.start - frame.field.head
            memmove(state.block.data, state.block.data + frame.field.head, header)
            move_frame(frame, frame.field.head)
            frame += 1
        cdef int64_t shift = end - header
        if shift == 0:
            return 0
        memmove(state.block.data + header, state.block.data + end, state.block.size - end)
        state.block.size -= shift
        state.pos -= shift
        state.last_hole -= shift
        state.elided += shift
        while frame <= state.top:
            move_frame(frame, shift)
            frame += 1
        self.dropped = self.elided_before(self.handed) + shift
        for i in range(self.handed, self.hole_count()):
            self.holes()[i - self.handed] = Hole(
                self.holes()[i].pos - shift, self.holes()[i].elided + shift
            )
        state.holes.size -= self.handed * sizeof(Hole)
        self.payloads.forget(self.handed, shift)
        self.handed = 0
        return 0

    cdef object site(self, int64_t pos):
        cdef int message = GRAPH if self.in_graph() else MODEL
        cdef int64_t start = self.open_record(), end = self.state.block.size
        cdef Field field
        while not self.state.at_root():
            self.state.close_frame()
        read_header(self.state.block.data, start, end, &field)
        return locate(self.fragment(message, field.number, start, end), [pos - start])[0]


cdef inline void move_frame(OpenMessage* frame, int64_t shift) noexcept:
    frame.field.head -= shift
    frame.field.tag_end -= shift
    frame.field.start -= shift
    frame.field.end -= shift
    frame.elided += shift
