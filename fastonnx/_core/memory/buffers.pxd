from cpython.buffer cimport Py_buffer
from libc.stdint cimport int64_t, uint8_t


cdef class Memory


cdef class Source:
    cdef Memory open(self, int64_t offset, int64_t length)
    cdef Memory peek(self, int64_t offset, int64_t length)
    cpdef verify(self)


cdef class Memory(Source):
    cdef const uint8_t* data
    cdef readonly int64_t size
    cdef object owner
    cdef Py_buffer borrowed
    cdef void* allocation


cdef class Payload:
    cdef readonly Source source
    cdef readonly int64_t offset
    cdef readonly int64_t length

    cpdef Memory open(self)
    cdef Memory peek(self)


cdef class Block:
    cdef uint8_t* data
    cdef readonly int64_t size
    cdef int64_t capacity
    cdef uint8_t* allocation

    cdef bint reserve(self, int64_t extra) noexcept nogil
    cdef int append(self, const void* data, int64_t count) except -1
    cpdef Memory seal(self)
    cdef int grow(self, int64_t extra) except -1

    cdef inline uint8_t* extend(self, int64_t count) except NULL:
        """Add `count` bytes for the caller to fill, and return their address."""
        if self.data == NULL or count > self.capacity - self.size:
            self.grow(count)
        self.size += count
        return self.data + self.size - count


cpdef Memory borrow(object buffer)
cdef Payload payload_at(Source source, int64_t offset, int64_t length)
