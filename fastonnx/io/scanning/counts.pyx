"""Counts a model's operators and lists its tensors, in one walk with no object for a node."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from fastonnx._core.graph.symbols cimport Name, Symbols, same
from fastonnx._core.structure.structure cimport FEW_AXES, Structure
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.memory.collector cimport put, untrack
from fastonnx._core.records.arrays cimport packed_size
from fastonnx._core.records.tensor_header cimport TensorHead, read_head
from fastonnx._core.records.record cimport record_at
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.schema.fields cimport (
    FUNCTION, GRAPH, GRAPH_INPUT, GRAPH_NAME, GRAPH_OUTPUT, MAX_FIELDS, MODEL, NODE, NODE_DOMAIN,
    NODE_OP_TYPE, SPARSE_TENSOR, SPARSE_TENSOR_INDICES, TENSOR, TENSOR_EXTERNAL_DATA, TRAINING_INFO,
    VALUE_INFO,
)
from fastonnx._core.schema.table cimport FIELD_NUMBERS, ROUTES, SPECS, Spec, spec_of
from fastonnx._core.wire.cursor cimport (
    DELIMITED, VARINT, Field, Reader, Span, next_field, reader_over,
)
from fastonnx._core.wire.lists cimport point

from fastonnx.io.scanning.entries import TensorEntry
from fastonnx._core.schema.dtypes import STORAGE, DataType
from fastonnx.diagnostics import OnnxError

cdef type ENTRY = TensorEntry


cdef extern from "Python.h":
    object PyType_GenericAlloc(type cls, Py_ssize_t size)


cdef enum:
    RECENT = 32

cdef struct Seen:
    Name op_type
    int64_t symbol

# A message that the walk is inside.
cdef struct Visit:
    Reader reader
    int message
    uint32_t entered  # its singular fields that have been walked
    bint is_main  # the main graph, or one of its sparse initializers
    Span op_type
    Span domain

# A sum of 128 bits, as a file may declare any shape.
cdef struct Sum:
    uint64_t low
    uint64_t high


@cython.final
cdef class Totals:
    """The tensors of one data type."""

    cdef readonly int64_t tensors
    cdef Sum parameter_sum, byte_sum
    cdef object dtype
    cdef int code, bits
    cdef unsigned typed_field

    def __cinit__(self, int code):
        self.code = code
        self.dtype = dtype = DataType(code)
        if dtype in STORAGE:
            self.bits = STORAGE[dtype].bits
            self.typed_field = FIELD_NUMBERS[<int>TENSOR][STORAGE[dtype].typed_field]

    @property
    def parameters(self):
        return total(self.parameter_sum)

    @property
    def nbytes(self):
        return total(self.byte_sum)


@cython.final
cdef class Operators:
    """The nodes of one domain, by operator."""

    cdef Symbols names
    cdef Block counts
    cdef Seen recent[<int>RECENT]  # spares most nodes the hashing

    def __cinit__(self):
        self.names, self.counts = Symbols(), Block()

    cdef int add(self, Name op_type) except -1:
        cdef int64_t known = self.names.count, size = op_type.size
        cdef Seen* seen = self.recent
        if size:
            seen += (op_type.data[0] * 5 + op_type.data[size - 1] * 3 + size) % RECENT
        if size == 0 or not same(op_type, seen.op_type):
            seen.op_type, seen.symbol = op_type, self.names.intern(op_type)
            if seen.symbol == known:
                (<int64_t*>self.counts.extend(sizeof(int64_t)))[0] = 0
        (<int64_t*>self.counts.data)[seen.symbol] += 1
        return 0

    cdef dict by_name(self):
        cdef const int64_t* counts = <int64_t*>self.counts.data
        cdef int64_t symbol
        return {self.names.text(symbol): counts[symbol] for symbol in range(self.names.count)}


@cython.final
cdef class Counts:
    """The counts of one model's structure.

    Attributes:
        operators: By domain and then by operator, the number of nodes.
        totals: By data type.
        errors: By location, why an external tensor's range is unreadable.
        inputs: The main graph's, and likewise `outputs`, `graph_name` and `initializer_names`.
        prepacked: The external tensors that have blobs of onnxruntime's beside their data.
    """

    cdef Structure structure
    cdef Block visits
    cdef Operators standard
    cdef dict domains
    cdef list merged  # keeps the further spans of merged messages alive
    cdef readonly int64_t node_count, subgraph_count, function_count, initializer_count
    cdef Totals latest  # those of the last tensor
    cdef Sum initializer_sum
    cdef readonly dict operators, totals, errors
    cdef readonly list tensors, prepacked, inputs, outputs, initializer_names
    cdef readonly str graph_name

    def __cinit__(self, Structure structure not None):
        self.structure, self.visits, self.merged = structure, Block(), []
        self.standard = Operators()
        self.domains, self.totals, self.errors, self.tensors = {"": self.standard}, {}, {}, []
        self.inputs, self.outputs, self.initializer_names, self.prepacked = [], [], [], []
        self.graph_name = ""
        self.push(reader_over(structure.data, 0, structure.size), MODEL, False)
        while self.visits.size:
            self.step(<Visit*>(self.visits.data + self.visits.size) - 1)
        self.operators = {name: (<Operators>ops).by_name() for name, ops in self.domains.items()}

    @property
    def initializer_bytes(self):
        return total(self.initializer_sum)

    cdef inline int push(self, Reader reader, int message, bint is_main) except -1:
        cdef Visit* visit = <Visit*>self.visits.extend(sizeof(Visit))
        visit.reader, visit.message, visit.entered, visit.is_main = reader, message, 0, is_main
        visit.op_type = visit.domain = Span(0, 0)
        return 0

    cdef int step(self, Visit* visit) except -1:
        """Walk a message to its next child that can hold nodes or tensors, or to its end."""
        cdef Field field
        cdef Reader reader = visit.reader  # a copy can stay in registers
        cdef int message = visit.message
        cdef uint32_t routes = ROUTES[<int>TENSOR][message] & ~visit.entered
        cdef const Spec* spec
        while next_field(&reader, &field):
            if field.wire_type != DELIMITED or field.number >= MAX_FIELDS:
                continue
            if routes >> field.number & 1:
                spec = &SPECS[message][field.number]
                visit.reader = reader
                if spec.child != TENSOR:
                    return self.enter(visit, &field, spec)
                self.meet_tensor(visit, &field, spec)
                routes &= ~visit.entered
            elif message == NODE:
                if field.number == NODE_OP_TYPE:
                    visit.op_type = Span(field.start, field.end)
                elif field.number == NODE_DOMAIN:
                    visit.domain = Span(field.start, field.end)
            elif message == GRAPH and visit.is_main:
                self.note_interface(&field)
        if message == NODE:
            self.count_operator(visit.domain, visit.op_type)
        self.visits.size -= sizeof(Visit)
        return 0

    cdef inline int note_interface(self, const Field* field) except -1:
        if field.number == GRAPH_NAME:
            self.graph_name = self.structure.text(field.start, field.end)
        elif field.number == GRAPH_INPUT or field.number == GRAPH_OUTPUT:
            value = record_at(self.structure, VALUE_INFO, field.start, field.end)
            (self.inputs if field.number == GRAPH_INPUT else self.outputs).append(value)
        return 0

    cdef inline bytes open_child(
        self, Visit* parent, const Field* field, const Spec* spec, Reader* reader
    ):
        """Point a reader at a child of a message, and return the spans that it needs kept."""
        cdef bytes more = None
        point(reader, self.structure.data, field.start, field.end)
        if not spec.repeated:
            parent.entered |= 1U << field.number
            more = later_spans(parent.reader, field.number)
        if more is not None:
            self.merged.append(more)
            reader.more, reader.more_count = <const Span*><char*>more, len(more) // sizeof(Span)
        if parent.is_main and parent.message == GRAPH:
            self.node_count += spec.child == NODE
            self.initializer_count += spec.child != NODE
        return more

    cdef inline int enter(self, Visit* parent, const Field* field, const Spec* spec) except -1:
        cdef Reader reader
        self.open_child(parent, field, spec, &reader)
        self.function_count += spec.child == FUNCTION
        if spec.child == GRAPH:
            self.subgraph_count += parent.message != MODEL and parent.message != TRAINING_INFO
            return self.push(reader, GRAPH, parent.message == MODEL)
        return self.push(reader, spec.child, parent.is_main and spec.child == SPARSE_TENSOR)

    cdef int meet_tensor(self, Visit* parent, const Field* field, const Spec* spec) except -1:
        cdef Reader reader
        cdef TensorHead head
        cdef Tensor tensor = None  # few need a record
        cdef bytes more = self.open_child(parent, field, spec, &reader)
        read_head(reader, &head)
        if head.external or head.segmented or head.rank > FEW_AXES or more is not None:
            tensor = <Tensor>record_at(self.structure, TENSOR, field.start, field.end)
            tensor.more_spans = more
        return self.count_tensor(
            reader,
            &head,
            tensor,
            parent.is_main,
            parent.message == SPARSE_TENSOR and field.number == SPARSE_TENSOR_INDICES,
        )

    cdef int count_operator(self, Span domain, Span op_type) except -1:
        cdef const uint8_t* data = self.structure.data
        cdef Operators operators = self.standard
        if domain.end > domain.start:
            name = self.structure.shared_text(domain.start, domain.end)
            operators = self.domains.get(name)
            if operators is None:
                operators = self.domains[name] = Operators()
        return operators.add(Name(data + op_type.start, op_type.end - op_type.start))

    cdef inline int count_tensor(
        self, Reader reader, const TensorHead* head, Tensor tensor, bint is_main, bint is_index
    ) except -1:
        cdef Structure structure = self.structure
        cdef Totals totals = self.totals_of(head.dtype)
        cdef int64_t count = max(head.count, 0)
        cdef Span place = Span(0, -1)
        cdef object offset, length, raw
        name = structure.text(head.name.start, head.name.end)
        shape = structure.shared_shape(head.dims, head.rank) if tensor is None else tensor.shape
        if head.segmented:
            count = min(tensor._stored_count(), count)
        if head.external:
            file, offset, length, raw = self.external_place(tensor)
        elif head.raw.start >= 0 and (totals.bits or not totals.typed_field):  # unless text
            place = structure.extent(head.raw.start, head.raw.end)
            file, offset, length, raw = None, <object>place.start, place.end - place.start, True
        else:
            file, offset, length, raw = self.typed_place(reader, totals.typed_field)
        cdef uint64_t size = packed_size(count, totals.bits) if totals.bits else <int64_t>length
        entry = <tuple>PyType_GenericAlloc(ENTRY, 8)  # `TensorEntry._make` takes ten times as long
        untrack(entry)
        put(entry, 0, name)
        put(entry, 1, totals.dtype)
        put(entry, 2, shape)
        put(entry, 3, file)
        put(entry, 4, offset)
        put(entry, 5, length)
        put(entry, 6, length if <int64_t>size == place.end - place.start else <object>size)
        put(entry, 7, raw)
        self.tensors.append(entry)
        totals.tensors += 1
        add(&totals.byte_sum, size)
        add(&totals.parameter_sum, 0 if is_index else count)
        add(&self.initializer_sum, size if is_main else 0)
        if is_main and not is_index:
            self.initializer_names.append(name)
        return 0

    cdef inline Totals totals_of(self, int code):
        if self.latest is None or self.latest.code != code:
            self.latest = self.totals.get(code)
            if self.latest is None:
                self.latest = Totals(code)
                self.totals[self.latest.dtype] = self.latest
        return self.latest

    cdef tuple external_place(self, Tensor tensor):
        if has_blobs(tensor.reader()):
            self.prepacked.append(tensor)
        try:
            return (*tensor.external, True)
        except OnnxError as error:
            self.errors.setdefault(tensor._location, error.diagnostic)
            return tensor._location, None, 0, False

    cdef tuple typed_place(self, Reader reader, unsigned number):
        cdef Field field
        cdef const Spec* spec
        cdef int64_t offset = 0, length = 0, pieces = 0
        cdef bint raw = False
        while next_field(&reader, &field):
            spec = spec_of(TENSOR, &field)
            # The data of an unknown type may be in any field.
            if spec != NULL and (field.number == number if number else spec.payload):
                offset = self.structure.offset(field.start)
                length += self.structure.length(field.start, field.end)
                pieces += 1
                raw = spec.wire_type != VARINT and spec.wire_type != DELIMITED
        if pieces != 1:
            return None, None, length, False
        return None, offset, length, raw


cdef inline void add(Sum* sum, uint64_t amount) noexcept:
    sum.low += amount
    sum.high += sum.low < amount


cdef object total(Sum sum):
    return <object>sum.high << 64 | <object>sum.low


cdef bint has_blobs(Reader reader) noexcept:
    """Look at the start of each external key, which follows a tag and a length of a byte each."""
    cdef Field field
    while next_field(&reader, &field):
        if field.number == TENSOR_EXTERNAL_DATA and field.wire_type == DELIMITED:
            if field.end - field.start > 11:
                if memcmp(reader.data + field.start + 2, b"prepacked", 9) == 0:
                    return True
    return False


cdef bytes later_spans(Reader reader, unsigned number):
    """Return the further records of a singular message, which protobuf merges; None if none."""
    cdef Field field
    cdef Span span
    cdef Block spans = None
    while next_field(&reader, &field):
        if field.number == number and field.wire_type == DELIMITED:
            span = Span(field.start, field.end)
            spans = spans if spans is not None else Block()
            spans.append(&span, sizeof(Span))
    return None if spans is None else spans.data[:spans.size]
