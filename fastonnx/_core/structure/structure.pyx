"""A model's bytes without its large payloads, in private memory, as the structure pass left them.

Each large payload is cut down to its last byte, and the lengths around it are rewritten in
the same number of bytes. The result is valid protobuf, and the table of holes is enough to
turn a *position* in it back into an *offset* in the file.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_DecodeUTF8, PyUnicode_GET_LENGTH
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy

from fastonnx._core.memory.buffers cimport Block, payload_at
from fastonnx._core.memory.collector cimport put, untracked_tuple
from fastonnx._core.schema.fields cimport ATTRIBUTE, GRAPH, MAX_FIELDS, TENSOR
from fastonnx._core.schema.table cimport (
    BYTES, FIELD_NAMES, FIELD_NUMBERS, FLOAT, INT64, MESSAGE, SPECS, STRING, spec_of,
)
from fastonnx._core.wire.cursor cimport (
    DELIMITED, GROUP_START, HEADER_OK, VARINT, is_ascii, is_padded, next_field, read_header,
    read_varint, reader_over, skip_group,
)

from fastonnx._core.memory.disk_file import DiskFile
from fastonnx._faults import Site

include "values.pxi"
include "locate.pxi"


cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    object PyUnicode_New(Py_ssize_t size, Py_UCS4 widest)

cdef enum:
    MAX_SHARED_TEXTS = 1024  # with their objects, they fit the fastest caches

cdef object DISK_FILE = DiskFile
cdef uint64_t MIXER = 0x9E3779B97F4A7C15ULL


@cython.final
cdef class Structure:
    """Holds what records read from. It refers to no record, so a model has no cycles.

    Attributes:
        source: Gives the payloads in the holes. `Memory` and a `DiskFile` give the small ones
            too, so that every view lies where the file has it.
        data_files: Maps an external location to its source; None if there is no folder.
        oddities: For each kind of legal but odd wire data, its count and first positions.
    """

    def __dealloc__(self):
        release(self.texts, self.text_mask + 1)
        release(self.shapes, SHARED_SHAPES)

    @property
    def file_size(self):
        """The size with the payloads."""
        return self.offset(self.size)

    cdef Py_ssize_t holes_before(self, int64_t pos) noexcept nogil:
        # The search has no branch to guess: the answer stays from `low` to `low + count`.
        cdef Py_ssize_t half, low = 0, count = self.hole_count
        while count > 1:
            half = count // 2
            low += half if self.holes[low + half].pos < pos else 0
            count -= half
        return low + (count > 0 and self.holes[low].pos < pos)

    cdef bint is_hole(self, int64_t start, int64_t end) noexcept nogil:
        """Tell whether a delimited value is the stand-in for a payload."""
        if end - start != 1:
            return False
        cdef Py_ssize_t index = self.holes_before(start)
        return index < self.hole_count and self.holes[index].pos == start

    cpdef int64_t offset(self, int64_t pos) noexcept:
        """Return the file offset of a position."""
        cdef Py_ssize_t index = self.holes_before(pos)
        return pos + (self.holes[index - 1].elided if index else 0)

    cdef Span extent(self, int64_t start, int64_t end) noexcept nogil:
        """Return where in the file a value lies that is not a message."""
        cdef Py_ssize_t index = self.holes_before(start)
        cdef int64_t elided = self.holes[index - 1].elided if index else 0
        if index < self.hole_count and self.holes[index].pos < end:
            return Span(start + elided, end + self.holes[index].elided)
        return Span(start + elided, end + elided)

    cdef int64_t length(self, int64_t start, int64_t end) noexcept nogil:
        """Return the size in the file of a value that is not a message."""
        cdef Span place = self.extent(start, end) if end - start == 1 else Span(start, end)
        return place.end - place.start

    cdef Payload payload(self, int64_t start, int64_t end):
        """Return the place of a delimited value that is not a message."""
        cdef Span place
        cdef bint is_local = type(self.source) is DISK_FILE or isinstance(self.source, Memory)
        if is_local or self.is_hole(start, end):
            place = self.extent(start, end)
            return payload_at(self.source, place.start, place.end - place.start)
        return payload_at(self.memory, start, end - start)

    cdef str text(self, int64_t start, int64_t end):
        """Decode a `string` or `bytes` value so that any bytes round-trip."""
        cdef Memory memory
        if self.is_hole(start, end):
            memory = self.payload(start, end).open()
            return decoded(memory.data, memory.size)
        return decoded(self.data + start, end - start)

    cdef str shared_text(self, int64_t start, int64_t end):
        """Decode a `string` that tends to recur, reusing the object of an equal, recent one.

        A slot holds one text and a collision only evicts it, so no choice of names is slow.
        """
        cdef Py_ssize_t size = end - start
        if self.texts == NULL:
            self.text_mask = 7
            while self.text_mask + 1 < <size_t>min(self.size // 32, MAX_SHARED_TEXTS):
                self.text_mask += self.text_mask + 1
            self.texts = empty_slots(self.text_mask + 1)
        cdef const uint8_t* data = self.data + start
        cdef uint64_t key = text_key(data, size, self.size - start)
        cdef Shared* slot = self.texts + ((key * MIXER >> 52) & self.text_mask)
        # Comparing keys first spares a look at the object, which has often left the cache.
        if slot.key == key and slot.value != NULL:
            if PyUnicode_GET_LENGTH(<object>slot.value) == size and (
                size <= 8 or memcmp(PyUnicode_DATA(<object>slot.value), data, size) == 0
            ):
                return <str>slot.value
        text = decoded(data, size)
        if PyUnicode_IS_ASCII(text):  # only then are its characters its bytes
            keep(slot, key, text)
        return text

    cdef tuple shared_shape(self, const int64_t* dims, int rank):
        """Return up to `FEW_AXES` sizes as a tuple, reusing an equal, recent one."""
        cdef int i, bits = 60 // max(rank, 1)
        cdef uint64_t key = 0, every = 0
        for i in range(rank):
            key, every = key << bits | <uint64_t>dims[i], every | <uint64_t>dims[i]
        key = key << 4 | rank
        if self.shapes == NULL:
            self.shapes = empty_slots(SHARED_SHAPES)
        cdef Shared* slot = self.shapes + (key * MIXER >> 52) % SHARED_SHAPES
        cdef bint fits = every >> bits == 0  # then the key is the whole shape
        if fits and slot.key == key and slot.value != NULL:
            return <tuple>slot.value
        cdef tuple shape = untracked_tuple(rank)
        for i in range(rank):
            put(shape, i, dims[i])
        if fits:
            keep(slot, key, shape)
        return shape


cdef Shared* empty_slots(size_t count) except NULL:
    cdef Shared* slots = <Shared*>PyMem_Calloc(count, sizeof(Shared))
    if slots == NULL:
        raise MemoryError
    return slots


cdef inline void keep(Shared* slot, uint64_t key, object value) noexcept:
    Py_INCREF(value)
    Py_XDECREF(slot.value)
    slot[0] = Shared(key, <PyObject*>value)


cdef void release(Shared* slots, size_t count) noexcept:
    cdef size_t i
    for i in range(count if slots != NULL else 0):
        Py_XDECREF(slots[i].value)
    PyMem_Free(slots)


cdef inline uint64_t text_key(const uint8_t* data, Py_ssize_t size, int64_t readable) noexcept:
    """Return up to eight bytes as they are, and a hash of more."""
    cdef uint64_t state = 0, word = 0
    cdef Py_ssize_t i = 0
    if size < 8:
        if readable < 8:
            memcpy(&word, data, size)
            return word
        memcpy(&word, data, 8)
        return word & ((1ULL << 8 * size) - 1)
    while i + 8 < size:
        memcpy(&word, data + i, 8)
        state = (state ^ word) * MIXER
        state ^= state >> 32
        i += 8
    memcpy(&word, data + size - 8, 8)
    return state ^ word


cdef inline str decoded(const uint8_t* data, Py_ssize_t size):
    # Python keeps the empty and the one-letter strings. For others its decoder is slow to start.
    if size < 2 or not is_ascii(data, size):
        return <str>PyUnicode_DecodeUTF8(<const char*>data, size, "surrogateescape")
    cdef str text = <str>PyUnicode_New(size, 0x7F)
    memcpy(PyUnicode_DATA(text), data, size)
    return text


cdef Structure new_structure(Memory memory, Memory holes, int root, str name, object limits):
    cdef Structure structure = Structure.__new__(Structure)
    structure.memory = structure.source = memory
    structure.data = memory.data
    structure.size = memory.size
    structure.hole_memory = holes
    structure.holes = <const Hole*>holes.data
    structure.hole_count = holes.size // sizeof(Hole)
    structure.root = root
    structure.name = name
    structure.limits = limits
    return structure
