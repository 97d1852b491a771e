from libc.stdint cimport int64_t, uint64_t

from fastonnx._core.memory.buffers cimport Block, Payload


# An open delimited field, whose length is not yet known.
cdef struct Mark:
    int64_t start
    int64_t referenced
    Py_ssize_t first_payload
    int width  # the bytes kept for its length


cdef class Output:
    cdef Block block
    cdef list payloads
    cdef Block positions  # an int64 for each payload: where in `block` it belongs
    cdef int64_t referenced  # the payloads' total length
    cdef int64_t pinned  # no byte of `block` before this may move
    cdef int width  # the bytes that a new field keeps for its length

    cdef int put_varint(self, uint64_t value) except -1
    cdef int put_tag(self, unsigned number, int wire_type) except -1
    cdef int put_bytes(self, unsigned number, const void* data, int64_t size) except -1
    cdef int put_payload(self, Payload payload) except -1
    cdef int pad(self, unsigned number, int64_t ahead, int64_t align) except -1
    cdef Mark open_field(self, unsigned number) except *
    cdef int close_field(self, Mark mark) except -1
