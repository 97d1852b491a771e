"""The base of every record: a place in a structure, edits over it, or both.

This level speaks the schema's language. `_get("opset_import")` gives a field's value as the
file has it: None if absent, a tuple for a list, records for messages, and payloads for tensor
data. `_edit` takes the same. Whatever is not edited is written back from the place, so nothing
that the public classes leave out can be lost.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE

from fastonnx._core.structure.structure cimport find_last, payload_runs, scalar, scalars
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.memory.collector cimport (
    PyObject_GC_Track, PyObject_GC_UnTrack, put, untracked_tuple,
)
from fastonnx._core.schema.fields cimport (
    ATTRIBUTE, FUNCTION, GRAPH, GRAPH_NODE, MAX_FIELDS, MAX_MESSAGES, MODEL, NODE, TENSOR,
    VALUE_INFO,
)
from fastonnx._core.schema.table cimport (
    FIELD_NAMES, FIELD_NUMBERS, MESSAGE, MESSAGE_IDS, MESSAGE_NAMES, SPECS, Spec, spec_of,
)
from fastonnx._core.wire.cursor cimport DELIMITED, Field, next_field, reader_over
from fastonnx._core.wire.lists cimport Entries, count_entry, next_entry

from fastonnx import _faults
from fastonnx._core.structure.structure import locate
from fastonnx.diagnostics import OnnxError


cdef extern from *:
    """
    static PyObject *fo_new(PyObject *cls, PyObject *no_args) {
        return ((PyTypeObject *)cls)->tp_new((PyTypeObject *)cls, no_args, NULL);
    }
    """
    object fo_new(object cls, tuple no_args)


HELD = {}
cdef list CLASSES = [Record] * MAX_MESSAGES
cdef list CHOOSERS = [None] * MAX_MESSAGES


def register(str message, type cls, choose=None):
    """Have `cls` stand for a message, or the subclass that `choose(record)` returns."""
    CLASSES[MESSAGE_IDS[message]] = cls
    CHOOSERS[MESSAGE_IDS[message]] = choose


def root_record(Structure structure not None):
    """Return the record that is the whole structure."""
    return record_at(structure, structure.root, 0, structure.size)


def offsets_of(list records not None):
    """Return where records lie in their files, as `_site` does, in one walk of each file."""
    cdef Record record
    places = {}
    for record in records:
        if record.structure is not None and record.span.start:
            places.setdefault(record.structure, []).append(record.span.start - 1)
    sites = {structure: iter(locate(structure, found)) for structure, found in places.items()}
    return [
        next(sites[record.structure]).offset
        if record.structure is not None and record.span.start else None
        for record in records
    ]


def plain_record(str message, **edits):
    """Make a record of a message that has no public class. The values are not checked."""
    cdef Record record = Record.__new__(Record)
    record.message = MESSAGE_IDS[message]
    record.edits = edits
    return record


cdef class Record:
    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    @property
    def _message(self):
        return MESSAGE_NAMES[self.message]

    @property
    def _structure(self):
        return self.structure

    @property
    def _edited(self):
        return self.edits is not None

    cdef Reader reader(self) noexcept:
        if self.structure is None:
            return reader_over(NULL, 0, 0)
        cdef Reader reader = reader_over(self.structure.data, self.span.start, self.span.end)
        if self.more_spans is not None:
            reader.more = <const Span*>PyBytes_AS_STRING(self.more_spans)
            reader.more_count = PyBytes_GET_SIZE(self.more_spans) // sizeof(Span)
        return reader

    cdef uint32_t present(self) noexcept:
        """Return the numbers of the known fields in the spans, as bits."""
        cdef Reader reader = self.reader()
        cdef Field field
        cdef uint32_t numbers = 0
        while next_field(&reader, &field):
            if spec_of(self.message, &field) != NULL:
                numbers |= 1U << field.number
        return numbers

    cpdef object _get(self, str name):
        return self.field(FIELD_NUMBERS[self.message][name])

    cdef object field(self, unsigned number):
        cdef const Spec* spec = &SPECS[self.message][number]
        cdef Field field
        cdef PyObject* values[MAX_FIELDS]
        if self.edits is HELD:
            if self.edited(values) >> number & 1:
                return <object>values[number]
        elif self.edits is not None:
            name = (<dict>FIELD_NAMES[self.message])[number]
            if name in self.edits:
                return self.edits[name]
        if self.structure is None:
            if self.edits is None:
                raise ValueError("the model is closed")
            return () if spec.repeated else None
        if spec.kind == MESSAGE:
            return self.child_records(number)
        if not spec.repeated:
            if find_last(self.reader(), self.message, number, &field):
                return scalar(self.structure, spec, &field)
            return None
        if spec.payload:
            return payload_runs(self.structure, self.reader(), self.message, number)
        return scalars(self.structure, self.reader(), self.message, number)

    cdef uint32_t edited(self, PyObject** values) except? 1:
        """Lend the value of each edited field, by its number. Return those numbers, as bits."""
        cdef dict numbers = FIELD_NUMBERS[self.message]
        cdef uint32_t found = 0
        cdef unsigned number
        if self.edits is not None:
            for name, value in self.edits.items():
                number = numbers[name]
                values[number], found = <PyObject*>value, found | 1U << number
        return found

    cdef object child_records(self, unsigned number):
        if self.only_child == number:
            return self.children
        if self.only_child == 0 and self.children is not None and number in <dict>self.children:
            return (<dict>self.children)[number]
        found = self.read_children(number)
        if self.only_child == 0 and self.children is None:
            self.children, self.only_child = found, number
            return found
        # Another thread may have got here first. Both must return the same records.
        return self.child_table().setdefault(number, found)

    cdef dict child_table(self):
        table = {}  # made first, since making it can let another thread run
        if self.only_child:
            table[self.only_child] = self.children
        elif self.children is not None:
            return self.children
        self.children, self.only_child = table, 0
        return table

    cdef object read_children(self, unsigned number):
        # The locals keep the bytes alive if another thread closes the model meanwhile.
        cdef Structure structure = self.structure
        cdef bytes _spans = self.more_spans
        cdef const Spec* spec = &SPECS[self.message][number]
        cdef Reader reader = self.reader()
        if not spec.repeated:
            return read_single(structure, reader, self.message, number)
        if self.message in (MODEL, GRAPH, FUNCTION):
            try:
                structure.source.verify()
            except OnnxError as error:
                raise _faults.place(error, self._site()) from None
        if self.message == GRAPH and number != GRAPH_NODE and _spans is None:
            reader.pos = after_nodes(self, reader)
        return read_list(structure, reader, spec.child, number)

    cdef Record copy_as(self, type cls):
        if self.structure is None and self.edits is None:
            raise ValueError("the model is closed")
        cdef Record copy = fo_new(cls, ())
        if self.structure is not None:
            copy.children = self.child_table()
        copy.message, copy.structure, copy.span = self.message, self.structure, self.span
        copy.more_spans = self.more_spans
        copy.edits = held_edits(self) if self.edits is HELD else self.edits
        return copy

    cpdef Record _edit(self, dict edits):
        """Return a copy with these fields set. The values are not checked."""
        cdef Record copy = self.copy_as(type(self))
        copy.edits = dict(edits) if copy.edits is None else {**copy.edits, **edits}
        return copy

    cpdef object _site(self, str name=""):
        """Return where the record lies in its file, or its field `name` if it has that."""
        cdef Field field
        if self.structure is None:
            return _faults.NOWHERE
        if name and find_last(
            self.reader(), self.message, FIELD_NUMBERS[self.message][name], &field
        ):
            return locate(self.structure, [field.head])[0]
        if self.span.start == 0:
            return _faults.Site(self.structure.name, offset=0)
        return locate(self.structure, [self.span.start - 1])[0]

    def _twin(self):
        """Return a record that shares everything with this one, and outlives its `_close`."""
        return self.copy_as(type(self))

    def _close(self):
        """Let go of everything. Records handed out earlier have their own references."""
        self.structure = self.more_spans = self.edits = self.children = self.cache = None
        self.only_child = 0


cdef dict held_edits(Record record):
    cdef PyObject* values[MAX_FIELDS]
    cdef uint32_t found = record.edited(values)
    cdef dict names = FIELD_NAMES[record.message]
    cdef int number
    return {
        names[number]: <object>values[number] for number in range(MAX_FIELDS) if found >> number & 1
    }


cdef int64_t after_nodes(Record graph, Reader reader) except -1:
    """Return where the nodes at a graph's start end, so that they are stepped over only once."""
    cdef Field field
    cdef int64_t end = reader.pos
    cache = graph.cache = {} if graph.cache is None else graph.cache
    if "after_nodes" not in cache:
        while next_field(&reader, &field) and field.number == GRAPH_NODE:
            end = field.end
        cache["after_nodes"] = end
    return cache["after_nodes"]


cdef Record read_single(Structure structure, Reader reader, int message, unsigned number):
    cdef const Spec* spec = &SPECS[message][number]
    cdef const Spec* other
    cdef Field field
    cdef Span span
    cdef Record found = None
    cdef Block more = None
    while next_field(&reader, &field):
        if field.number != number:
            if spec.oneof:
                other = spec_of(message, &field)
                if other != NULL and other.oneof:
                    found, more = None, None
        elif field.wire_type != DELIMITED:
            continue
        elif found is None:
            found = new_record(structure, spec.child, field.start, field.end)
        else:  # protobuf merges the records of a singular message, as if they were one
            span = Span(field.start, field.end)
            more = more if more is not None else Block()
            more.append(&span, sizeof(Span))
    if more is not None:
        found.more_spans = more.data[:more.size]
    return None if found is None else chosen(found)


cdef tuple read_list(Structure structure, Reader reader, int child, unsigned number):
    cdef Entries entries
    cdef Field field
    cdef Reader entry
    cdef Py_ssize_t done = 0
    entries.left = entries.number = 0
    while next_field(&reader, &field):
        if field.number == number and field.wire_type == DELIMITED:
            count_entry(&entries, &reader, &field)
    if entries.left == 0:
        return ()
    cdef tuple records = untracked_tuple(entries.left)
    while next_entry(&entries, &entry):
        put(records, done, record_at(structure, child, entry.pos, entry.end))
        done += 1
    if not is_plentiful(child):
        PyObject_GC_Track(<void*>records)
    return records


cdef inline bint is_plentiful(int message) noexcept:
    """Tell which records the collector is spared. Only an edit can bring one into a cycle."""
    return message == NODE or message == ATTRIBUTE or message == TENSOR or message == VALUE_INFO


cdef inline Record new_record(Structure structure, int message, int64_t start, int64_t end):
    cdef Record record = <Record>fo_new(CLASSES[message], ())
    record.message = message
    record.structure = structure
    record.span = Span(start, end)
    if is_plentiful(message):
        PyObject_GC_UnTrack(<void*>record)
    return record


cdef inline Record chosen(Record record):
    if is_plentiful(record.message):
        return record
    choose = CHOOSERS[record.message]
    return record if choose is None else record.copy_as(choose(record))


cdef Record record_at(Structure structure, int message, int64_t start, int64_t end):
    """Make a new record for the message in one span."""
    return chosen(new_record(structure, message, start, end))
