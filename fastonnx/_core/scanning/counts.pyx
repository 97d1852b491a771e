"""Counts a model's operators and lists its tensors, in one walk with no object for a node."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcmp

from fastonnx._core.graph.symbols cimport Name, Symbols, same
from fastonnx._core.index.structure cimport Structure
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.memory.collector cimport put, untrack
from fastonnx._core.records.arrays cimport element_count, packed_size
from fastonnx._core.records.record cimport record_at
from fastonnx._core.records.tensor cimport Tensor
from fastonnx._core.schema.fields cimport (
    FUNCTION, GRAPH, MODEL, NODE, NODE_DOMAIN, NODE_OP_TYPE, SPARSE_TENSOR, SPARSE_TENSOR_INDICES,
    TENSOR, TENSOR_EXTERNAL_DATA, TRAINING_INFO,
)
from fastonnx._core.schema.table cimport FIELD_NUMBERS, MESSAGE, ROUTES, Spec, spec_of
from fastonnx._core.wire.cursor cimport (
    DELIMITED, VARINT, Field, Reader, Span, next_field, reader_over,
)

from fastonnx._core.scanning.entries import TensorEntry
from fastonnx._core.schema.dtypes import STORAGE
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


@cython.final
cdef class Totals:
    """The tensors of one data type. The sums are Python's, as a file may declare any shape."""

    cdef readonly int64_t tensors
    cdef readonly object parameters, nbytes
    cdef int bits
    cdef unsigned typed_field

    def __cinit__(self, dtype):
        self.parameters = self.nbytes = 0
        if dtype in STORAGE:
            self.bits = STORAGE[dtype].bits
            self.typed_field = FIELD_NUMBERS[<int>TENSOR][STORAGE[dtype].typed_field]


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
            seen[0] = Seen(op_type, self.names.intern(op_type))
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
        prepacked: The external tensors that have blobs of onnxruntime's beside their data.
    """

    cdef Structure structure
    cdef Block visits
    cdef Operators standard
    cdef dict domains
    cdef list merged  # keeps the further spans of merged messages alive
    cdef readonly int64_t node_count, subgraph_count, function_count, initializer_count
    cdef readonly object initializer_bytes
    cdef readonly dict operators, totals, errors
    cdef readonly list tensors, prepacked
    cdef readonly set initializer_names

    def __cinit__(self, Structure structure not None):
        self.structure, self.visits, self.merged = structure, Block(), []
        self.standard = Operators()
        self.domains, self.totals, self.errors, self.tensors = {"": self.standard}, {}, {}, []
        self.initializer_bytes, self.initializer_names, self.prepacked = 0, set(), []
        self.push(reader_over(structure.data, 0, structure.size), MODEL, False)
        while self.visits.size:
            self.step(<Visit*>(self.visits.data + self.visits.size) - 1)
        self.operators = {name: (<Operators>ops).by_name() for name, ops in self.domains.items()}

    cdef inline int push(self, Reader reader, int message, bint is_main) except -1:
        cdef Visit* visit = <Visit*>self.visits.extend(sizeof(Visit))
        visit[0] = Visit(reader, message, 0, is_main, Span(0, 0), Span(0, 0))
        return 0

    cdef int step(self, Visit* visit) except -1:
        """Walk a message to its next child that can hold nodes or tensors, or to its end."""
        cdef Field field
        cdef const Spec* spec
        cdef Reader reader = visit.reader  # a copy can stay in registers
        while next_field(&reader, &field):
            spec = spec_of(visit.message, &field)
            if spec == NULL:
                continue
            if spec.kind == MESSAGE:
                if (ROUTES[<int>TENSOR][visit.message] & ~visit.entered) >> field.number & 1:
                    visit.reader = reader
                    return self.enter(visit, &field, spec)
            elif visit.message == NODE and field.number == NODE_OP_TYPE:
                visit.op_type = Span(field.start, field.end)
            elif visit.message == NODE and field.number == NODE_DOMAIN:
                visit.domain = Span(field.start, field.end)
        if visit.message == NODE:
            self.count_operator(visit.domain, visit.op_type)
        self.visits.size -= sizeof(Visit)
        return 0

    cdef inline int enter(self, Visit* parent, const Field* field, const Spec* spec) except -1:
        cdef Reader reader = reader_over(self.structure.data, field.start, field.end)
        cdef bytes more = None
        cdef Tensor tensor
        if not spec.repeated:
            parent.entered |= 1U << field.number
            more = later_spans(parent.reader, field.number)
        if parent.is_main and parent.message == GRAPH:
            self.node_count += spec.child == NODE
            self.initializer_count += spec.child != NODE
        if spec.child == TENSOR:
            tensor = <Tensor>record_at(self.structure, TENSOR, field.start, field.end)
            tensor.more_spans = more
            return self.count_tensor(
                tensor,
                parent.is_main,
                parent.message == SPARSE_TENSOR and field.number == SPARSE_TENSOR_INDICES,
            )
        if more is not None:
            self.merged.append(more)
            reader.more, reader.more_count = <const Span*><char*>more, len(more) // sizeof(Span)
        self.function_count += spec.child == FUNCTION
        if spec.child == GRAPH:
            self.subgraph_count += parent.message != MODEL and parent.message != TRAINING_INFO
            return self.push(reader, GRAPH, parent.message == MODEL)
        return self.push(reader, spec.child, parent.is_main and spec.child == SPARSE_TENSOR)

    cdef int count_operator(self, Span domain, Span op_type) except -1:
        cdef const uint8_t* data = self.structure.data
        cdef Operators operators = self.standard
        if domain.end > domain.start:
            name = self.structure.shared_text(domain.start, domain.end)
            operators = self.domains.get(name)
            if operators is None:
                operators = self.domains[name] = Operators()
        return operators.add(Name(data + op_type.start, op_type.end - op_type.start))

    cdef int count_tensor(self, Tensor tensor, bint is_main, bint is_index) except -1:
        tensor.decode()
        cdef Totals totals = self.totals.get(tensor._dtype)
        if totals is None:
            totals = self.totals[tensor._dtype] = Totals(tensor._dtype)
        cdef int64_t count = max(element_count(tensor._shape), 0)
        if tensor.is_segment:
            count = min(tensor._stored_count(), count)
        if tensor.is_external:
            file, offset, length, raw = self.external_place(tensor)
        elif tensor.raw is not None and (totals.bits or not totals.typed_field):  # unless text
            file, offset, length, raw = None, offset_of_raw(tensor), tensor.raw.length, True
        else:
            file, offset, length, raw = self.typed_place(tensor, totals.typed_field)
        nbytes = packed_size(count, totals.bits) if totals.bits else length
        fields = (tensor._name, tensor._dtype, tensor._shape, file, offset, length, nbytes, raw)
        self.tensors.append(entry_of(fields))
        totals.tensors += 1
        totals.nbytes += nbytes
        if not is_index:
            totals.parameters += count
        if is_main:
            self.initializer_bytes += nbytes
        if is_main and not is_index:
            self.initializer_names.add(tensor._name)
        return 0

    cdef tuple external_place(self, Tensor tensor):
        if has_blobs(tensor.reader()):
            self.prepacked.append(tensor)
        try:
            return (*tensor.external, True)
        except OnnxError as error:
            self.errors.setdefault(tensor._location, error.diagnostic)
            return tensor._location, None, 0, False

    cdef tuple typed_place(self, Tensor tensor, unsigned number):
        cdef Reader reader = tensor.reader()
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


cdef inline object entry_of(tuple fields):
    """Do as `TensorEntry._make` does, in a tenth of the time."""
    cdef Py_ssize_t i
    entry = PyType_GenericAlloc(ENTRY, len(fields))
    untrack(entry)
    for i in range(len(fields)):
        put(<tuple>entry, i, fields[i])
    return entry


cdef bint has_blobs(Reader reader) noexcept:
    """Look at the start of each external key, which follows a tag and a length of a byte each."""
    cdef Field field
    while next_field(&reader, &field):
        if field.number == TENSOR_EXTERNAL_DATA and field.wire_type == DELIMITED:
            if field.end - field.start > 11:
                if memcmp(reader.data + field.start + 2, b"prepacked", 9) == 0:
                    return True
    return False


cdef int64_t offset_of_raw(Tensor tensor) noexcept:
    """A small payload's own offset may count from the structure's start, not the file's."""
    if tensor.raw.source is tensor.structure.source:
        return tensor.raw.offset
    return tensor.structure.offset(tensor.raw.offset)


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
