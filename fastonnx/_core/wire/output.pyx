"""Wire bytes being written: new bytes in a block, and payloads by reference between them."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memmove

from fastonnx._core.memory.buffers cimport Memory, payload_at
from fastonnx._core.memory.system cimport fo_map_pages, fo_start_flush
from fastonnx._core.wire.cursor cimport DELIMITED, varint_size, write_varint

from fastonnx._core.memory.disk_file import DiskFile

cdef enum:
    MIN_ADVISED = 16384  # for fewer bytes a system call costs more than it saves
    WIDEST_LENGTH = 5  # protobuf takes a length that is padded to this many bytes


@cython.final
cdef class Output:
    """With `pads`, `pad` may be called, and the fields around it get lengths of five bytes."""

    def __cinit__(self, bint pads=False):
        self.block, self.positions, self.payloads = Block(), Block(), []
        self.width = WIDEST_LENGTH if pads else 1

    @property
    def size(self):
        """The bytes written so far, payloads included."""
        return self.block.size + self.referenced

    cdef int put_varint(self, uint64_t value) except -1:
        cdef int size = varint_size(value)
        write_varint(self.block.extend(size), value, size)
        return 0

    cdef int put_tag(self, unsigned number, int wire_type) except -1:
        return self.put_varint(<uint64_t>number << 3 | wire_type)

    cdef int put_bytes(self, unsigned number, const void* data, int64_t size) except -1:
        cdef uint64_t tag = <uint64_t>number << 3 | DELIMITED
        cdef int tag_width = varint_size(tag), width = varint_size(size)
        cdef uint8_t* out = self.block.extend(tag_width + width + size)
        write_varint(out, tag, tag_width)
        write_varint(out + tag_width, size, width)
        memcpy(out + tag_width + width, data, size)
        return 0

    cdef int put_payload(self, Payload payload) except -1:
        if payload.length:
            self.positions.append(&self.block.size, sizeof(int64_t))
            self.payloads.append(payload)
            self.referenced += payload.length
        return 0

    cdef int pad(self, unsigned number, int64_t ahead, int64_t align) except -1:
        """Write empty runs of a packed field below 16, until the byte `ahead` is aligned."""
        cdef int64_t gap = -(self.block.size + self.referenced + ahead) & (align - 1)
        cdef int width
        if gap == 1:  # the shortest run takes two bytes
            gap += align
        while gap:
            width = 1 + gap % 2
            self.put_tag(number, DELIMITED)
            write_varint(self.block.extend(width), 0, width)
            gap -= 1 + width
        self.pinned = self.block.size
        return 0

    cdef Mark open_field(self, unsigned number) except *:
        """Begin a delimited field, with a guess at the width of its length."""
        self.put_tag(number, DELIMITED)
        self.block.extend(self.width)
        return Mark(self.block.size, self.referenced, len(self.payloads), self.width)

    cdef int close_field(self, Mark mark) except -1:
        cdef int64_t written = self.block.size - mark.start
        cdef int64_t length = written + self.referenced - mark.referenced
        cdef int width = varint_size(length)
        if mark.start <= self.pinned:
            width = max(width, mark.width)
        cdef int extra = width - mark.width
        cdef Py_ssize_t i
        if extra:
            self.block.extend(max(extra, 0))
            self.block.size += min(extra, 0)
            memmove(self.block.data + mark.start + extra, self.block.data + mark.start, written)
            for i in range(mark.first_payload, len(self.payloads)):
                (<int64_t*>self.positions.data)[i] += extra
        write_varint(self.block.data + mark.start - mark.width, length, width)
        return 0

    def finish(self):
        """Return the whole output as a list of payloads, none empty. No weight is read."""
        cdef Memory memory = self.block.seal()
        cdef int64_t start = 0, end
        cdef Py_ssize_t i
        pieces = []
        for i, payload in enumerate(self.payloads):
            end = (<int64_t*>self.positions.data)[i]
            if end > start:
                pieces.append(payload_at(memory, start, end - start))
            pieces.append(payload)
            start = end
        if memory.size > start:
            pieces.append(payload_at(memory, start, memory.size - start))
        return pieces


def join(list pieces):
    """Read payloads into one bytes object."""
    cdef Payload piece
    cdef Memory memory
    joined = PyBytes_FromStringAndSize(NULL, sum([piece.length for piece in pieces]))
    cdef char* out = PyBytes_AS_STRING(joined)
    for piece in pieces:
        memory = piece.open()
        with nogil:
            memcpy(out, memory.data, memory.size)
        if isinstance(piece.source, DiskFile):  # if unguarded, it may have changed meanwhile
            piece.source.verify()
        out += memory.size
    return joined


def map_pages(list parts):
    """Advise that memory is about to be written to a file."""
    cdef Memory part
    for part in parts:
        if part.size >= MIN_ADVISED:
            with nogil:
                fo_map_pages(part.data, part.size)


def start_flush(int fd):
    """Advise that what has been written to a file can go to the disk."""
    with nogil:
        fo_start_flush(fd)
