"""Writes records. An unchanged one is copied, and a changed one is written as protobuf would."""

cimport cython
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport int64_t, uint32_t, uint64_t

from fastonnx._core.structure.structure cimport Structure, find_last
from fastonnx._core.memory.buffers cimport Payload
from fastonnx._core.records.record cimport Record
from fastonnx._core.schema.fields cimport MAX_FIELDS, TENSOR_FLOAT_DATA
from fastonnx._core.schema.table cimport DOUBLE, FLOAT, MESSAGE, SPECS, Spec, spec_of
from fastonnx._core.wire.cursor cimport (
    DELIMITED, FIXED32, VARINT, Field, Reader, next_field, reader_over, varint_size, write_varint,
)
from fastonnx._core.wire.output cimport Mark, Output

from fastonnx import _faults

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()


def encode(Record record not None, *, bint rewrite=False, int64_t align=0):
    """Return a record's bytes as a list of payloads, without reading a weight.

    With `rewrite`, unchanged records are written field by field too. With `align`, a power
    of two above 1, each tensor so written is padded until a view of its data is aligned.
    """
    cdef Encoder encoder = Encoder(rewrite, align)
    try:
        encoder.put_record(record)
    except RecursionError:
        raise _faults.TOO_DEEP_TO_EDIT.error() from None
    return encoder.out.finish()


@cython.final
cdef class Encoder:
    cdef Output out
    cdef bint rewrite
    cdef int64_t align

    def __cinit__(self, bint rewrite, int64_t align):
        self.out = Output(align != 0)
        self.rewrite, self.align = rewrite, align

    cdef int put_record(self, Record record) except -1:
        if record.structure is None and record.edits is None:
            raise ValueError("the model is closed")
        cdef bint unchanged = record.edits is None and record.more_spans is None
        if unchanged and not self.rewrite:
            return self.copy_span(record.structure, record.span.start, record.span.end)
        Py_EnterRecursiveCall("")
        try:
            self.put_fields(record)
        finally:
            Py_LeaveRecursiveCall()
        return 0

    cdef int put_fields(self, Record record) except -1:
        """Write known fields by ascending number, then unknown ones as they came."""
        cdef Structure structure = record.structure
        cdef dict _edits = record.edits  # keeps the values alive if another thread closes the model
        cdef PyObject* values[MAX_FIELDS]
        cdef uint32_t edited = record.edited(values), present = edited
        cdef unsigned number = 0
        cdef const Spec* spec
        cdef Reader reader = record.reader()
        cdef Field field
        if structure is not None:
            present |= record.present()
        while present >> number > 1:
            number += 1
            if not present >> number & 1:
                continue
            spec = &SPECS[record.message][number]
            if edited >> number & 1:
                value = <object>values[number]
            elif spec.kind == FLOAT and not spec.payload:
                self.copy_floats(record, number, spec)
                continue
            else:
                value = record.field(number)
            if spec.payload:
                self.put_data(number, spec, value)
            elif not spec.repeated:
                self.put_value(number, spec, value)
            else:
                for entry in <tuple?>value:
                    self.put_value(number, spec, entry)
        while next_field(&reader, &field):
            if spec_of(record.message, &field) == NULL:
                self.copy_span(structure, field.head, field.end)
        return 0

    cdef int put_value(self, unsigned number, const Spec* spec, object value) except -1:
        cdef Mark mark
        cdef float single
        cdef bytes data
        if value is None:
            return 0
        if spec.kind == MESSAGE:
            mark = self.out.open_field(number)
            self.put_record(<Record?>value)
            return self.out.close_field(mark)
        if spec.wire_type == DELIMITED and PyUnicode_IS_ASCII(<str?>value):
            return self.out.put_bytes(number, PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
        if spec.wire_type == DELIMITED:
            data = PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape")
            return self.out.put_bytes(number, <const char*>data, len(data))
        self.out.put_tag(number, spec.wire_type)
        if spec.wire_type == VARINT:
            return self.out.put_varint(<uint64_t><int64_t>value)
        single = value
        return self.out.block.append(&single, 4)

    cdef int put_data(self, unsigned number, const Spec* spec, object value) except -1:
        """Write raw_data, or the runs of a typed field as one."""
        cdef Payload run
        cdef int64_t length = 0
        if not value:
            return 0
        cdef tuple runs = value if spec.repeated else (value,)
        for run in runs:
            length += run.length
        if self.align and length and (spec.kind in (FLOAT, DOUBLE) or not spec.repeated):
            # An empty run of floats means nothing.
            self.out.pad(TENSOR_FLOAT_DATA, 1 + varint_size(length), self.align)
        self.out.put_tag(number, DELIMITED)
        self.out.put_varint(length)
        for run in runs:
            self.out.put_payload(run)
        return 0

    cdef int copy_floats(self, Record record, unsigned number, const Spec* spec) except -1:
        """Copy the bits: a trip through a Python float would quiet a signalling NaN."""
        cdef Reader reader = record.reader()
        cdef Field field
        cdef int64_t pos
        if not spec.repeated and find_last(reader, record.message, number, &field):
            reader = reader_over(reader.data, field.head, field.end)
        while next_field(&reader, &field):
            if field.number == number and spec_of(record.message, &field) != NULL:
                for pos in range(field.start, field.end, 4):
                    self.out.put_tag(number, FIXED32)
                    self.out.block.append(reader.data + pos, 4)
        return 0

    cdef int copy_span(self, Structure structure, int64_t start, int64_t end) except -1:
        """Write whole fields as the file has them, with the payloads back in their holes."""
        cdef Reader reader = reader_over(structure.data, start, end)
        cdef Field field = Field(0, 0, 0, 0, 0, 0, 0)
        cdef Py_ssize_t hole = structure.holes_before(start)
        cdef int width
        while hole < structure.hole_count and structure.holes[hole].pos < end:
            # Step over the fields before the hole, and into those around it.
            while next_field(&reader, &field) and field.end <= structure.holes[hole].pos:
                pass
            self.out.block.append(structure.data + start, field.tag_end - start)
            width = <int>(field.start - field.tag_end)
            write_varint(
                self.out.block.extend(width),
                structure.offset(field.end) - structure.offset(field.start),
                width,
            )
            start = reader.pos = field.start
            if field.start == structure.holes[hole].pos:
                self.out.put_payload(structure.payload(field.start, field.end))
                start = reader.pos = field.end
                hole += 1
        return self.out.block.append(structure.data + start, end - start)
