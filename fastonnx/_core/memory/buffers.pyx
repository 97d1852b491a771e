"""Where bytes lie: sources, places in them, and memory that views keep alive."""

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBuffer_FillInfo,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memmove

from fastonnx._core.memory.collector cimport is_tracked, untrack
from fastonnx._core.memory.system cimport fo_mark_unused

from fastonnx import _faults


cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()


cdef enum:
    ALIGNMENT = 64


cdef class Source:
    """Gives payloads by offset. Subclass it in Python and define `read`."""

    def read(self, offset, length):
        """Return exactly these bytes, as a bytes-like object."""
        raise NotImplementedError

    cpdef verify(self):
        """Raise `source-changed` if the bytes are no longer those that were indexed."""

    cdef Memory open(self, int64_t offset, int64_t length):
        cdef Memory memory
        Py_EnterRecursiveCall(" while reading a tensor")  # a lazy tensor may read another
        try:
            memory = borrow(self.read(offset, length))
        finally:
            Py_LeaveRecursiveCall()
        if memory.size != length:
            raise _faults.SHORT_READ.error(found=memory.size, needed=length)
        return memory

    cdef Memory peek(self, int64_t offset, int64_t length):
        """Like `open`, for a caller that reads the bytes at once and needs no view."""
        return self.open(offset, length)


# The collector must not drop `owner` while `data` still points into it. A view may be the last
# of any number that each hold the one before, so the trashcan frees them without deep recursion.
@cython.trashcan(True)
@cython.no_gc_clear
cdef class Memory(Source):
    """Read-only bytes at a fixed address, valid for as long as this object lives."""

    def __dealloc__(self):
        PyBuffer_Release(&self.borrowed)
        free(self.allocation)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.data, self.size, True, flags)

    def read(self, offset, length):
        return self.open(offset, length)

    cdef Memory open(self, int64_t offset, int64_t length):
        self.verify()
        if offset < 0 or length < 0 or length > self.size - offset:
            raise _faults.SHORT_READ.error(found=max(self.size - offset, 0), needed=length)
        cdef Memory part = Memory.__new__(Memory)
        part.data = self.data + offset
        part.size = length
        part.owner = self
        if not is_tracked(self):
            untrack(part)
        return part


# numpy asks for every buffer as writable first. Cython would give each refusal a traceback, which
# costs more than the array.
cdef extern from *:
    """
    static getbufferproc fo_get_readable;
    static PyObject *fo_refusal;

    static int fo_get_buffer(PyObject *self, Py_buffer *view, int flags) {
        if (!(flags & PyBUF_WRITABLE)) return fo_get_readable(self, view, flags);
        PyErr_SetObject(PyExc_BufferError, fo_refusal);
        view->obj = NULL;
        return -1;
    }

    static void fo_refuse_quickly(PyObject *cls, PyObject *message) {
        fo_refusal = Py_NewRef(message);
        fo_get_readable = ((PyTypeObject *)cls)->tp_as_buffer->bf_getbuffer;
        ((PyTypeObject *)cls)->tp_as_buffer->bf_getbuffer = fo_get_buffer;
    }
    """
    void fo_refuse_quickly(object cls, str message)


fo_refuse_quickly(Memory, "the memory is read-only")


cpdef Memory borrow(object buffer):
    """Pin a contiguous bytes-like object, without copying it."""
    if isinstance(buffer, Memory):
        return <Memory>buffer
    cdef Memory memory = Memory.__new__(Memory)
    PyObject_GetBuffer(buffer, &memory.borrowed, PyBUF_C_CONTIGUOUS)
    memory.data = <const uint8_t*>memory.borrowed.buf
    memory.size = memory.borrowed.len
    return memory


@cython.final
cdef class Payload:
    """A place in a source. Making one reads nothing."""

    def __init__(self, Source source not None, int64_t offset, int64_t length):
        self.source = source
        self.offset = offset
        self.length = length

    @staticmethod
    def of(buffer):
        """Return the whole of a bytes-like object as a payload."""
        cdef Memory memory = borrow(buffer)
        return payload_at(memory, 0, memory.size)

    cpdef Memory open(self):
        """Return the bytes: a view where the source allows one."""
        return self.source.open(self.offset, self.length)

    cdef Memory peek(self):
        return self.source.peek(self.offset, self.length)


cdef Payload payload_at(Source source, int64_t offset, int64_t length):
    cdef Payload payload = Payload.__new__(Payload)
    payload.source = source
    payload.offset = offset
    payload.length = length
    if not is_tracked(source):
        untrack(payload)
    return payload


@cython.final
cdef class Block:
    """Growing bytes on a 64-byte boundary. They can be viewed only once sealed."""

    def __dealloc__(self):
        free(self.allocation)

    cdef bint reserve(self, int64_t extra) noexcept nogil:
        """Make room after `size`, which may move `data`. False if memory has run out."""
        if self.data != NULL and extra <= self.capacity - self.size:
            return True
        cdef int64_t capacity = max(self.size + extra, self.capacity + self.capacity // 2)
        cdef int64_t old_skew = self.data - self.allocation
        cdef uint8_t* allocation = <uint8_t*>realloc(self.allocation, capacity + ALIGNMENT)
        if allocation == NULL:
            return False
        cdef int64_t skew = -<uintptr_t>allocation % ALIGNMENT
        if skew != old_skew:
            memmove(allocation + skew, allocation + old_skew, self.size)
        self.allocation = allocation
        self.data = allocation + skew
        self.capacity = capacity
        return True

    cdef int grow(self, int64_t extra) except -1:
        if not self.reserve(extra):
            raise MemoryError
        return 0

    cdef int append(self, const void* data, int64_t count) except -1:
        if count:
            memcpy(self.extend(count), data, count)
        return 0

    cpdef Memory seal(self):
        """Hand the bytes over, and start again empty."""
        cdef Memory memory = Memory.__new__(Memory)
        self.extend(0)  # an empty block needs an address too
        cdef uint8_t* end = self.data + self.size
        fo_mark_unused(end, self.allocation + self.capacity + ALIGNMENT - end)
        memory.data = self.data
        memory.size = self.size
        memory.allocation = self.allocation
        self.data = self.allocation = NULL
        self.size = self.capacity = 0
        untrack(memory)
        return memory
