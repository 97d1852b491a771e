"""A file on disk as a source, whose bytes stay true once they are handed out."""

cimport cython
from libc.errno cimport errno
from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.memory.buffers cimport Block, Memory, Source
from fastonnx._core.memory.collector cimport untrack
from fastonnx._core.memory.system cimport (
    fo_close, fo_duplicate, fo_map, fo_prefer_huge_pages, fo_read_at, fo_stamp, fo_stamp_file,
    fo_unmap,
)

import os

from fastonnx import _faults
from fastonnx._text import quote


cdef extern from "Python.h":
    bytes PyUnicode_EncodeFSDefault(str text)


cdef extern from "memory/guard.h" nogil:
    ctypedef struct fo_view:
        void* link
        int64_t offset
        int64_t length

    ctypedef struct fo_guard:
        const char* path
        const uint8_t* data
        fo_stamp stamp
        int fd
        bint is_bounded

    ctypedef enum fo_view_result:
        FO_VIEWED
        FO_NO_VIEW
        FO_TOO_MUCH_VIEWED

    int64_t fo_max_viewed
    int64_t fo_max_copied_to_memory
    int fo_max_disk_seconds

    bint fo_is_immutable(int fd)
    int fo_guard_start(fo_guard* guard, int fd)
    void fo_guard_stop(fo_guard* guard)
    bint fo_guard_is_leased(fo_guard* guard)
    bint fo_guard_saw_change(fo_guard* guard)
    fo_view_result fo_view_add(fo_guard* guard, fo_view* view)
    void fo_view_remove(fo_guard* guard, fo_view* view)
    const uint8_t* fo_copy_to_disk(fo_guard* guard, int64_t offset, int64_t length)


cdef enum:
    MAX_PEEK = 32768  # reading so much costs about as much as a page fault
    MIN_HUGE = 4 << 20
    MAX_READ = 1 << 30  # macOS and Windows count the bytes of one read in 32 bits

cdef int descriptor_count = 0


def descriptors_in_use():
    """Count the files that are kept open."""
    return descriptor_count


def set_guard_limits(int64_t viewed, int64_t copied_to_memory, int disk_seconds):
    """Change the limits of guard.h, and return what they were. Tests lower them."""
    global fo_max_viewed, fo_max_copied_to_memory, fo_max_disk_seconds
    before = fo_max_viewed, fo_max_copied_to_memory, fo_max_disk_seconds
    fo_max_viewed, fo_max_copied_to_memory = viewed, copied_to_memory
    fo_max_disk_seconds = disk_seconds
    return before


@cython.final
cdef class GuardedView(Memory):
    """Bytes that the guard moves to a copy before anybody can change their file."""

    cdef fo_guard* guard  # it is part of `owner`
    cdef fo_view view

    def __dealloc__(self):
        if self.view.link != NULL:
            fo_view_remove(self.guard, &self.view)


@cython.final
cdef class Mapping(Memory):
    """The whole of a file, mapped without a guard."""

    def __dealloc__(self):
        if self.data != NULL:
            fo_unmap(self.data, self.size)


cdef Mapping mapping_at(const uint8_t* data, int64_t size):
    """Take over a mapping. Return None for one that has failed."""
    if data == NULL:
        return None
    cdef Mapping mapping = Mapping.__new__(Mapping)
    mapping.data, mapping.size = data, size
    untrack(mapping)
    return mapping


def map_file(int fd, int64_t size):
    """Map a file with no guard, or return None if that cannot be done."""
    return mapping_at(fo_map(fd, size), size)


@cython.final
@cython.no_gc
cdef class DiskFile(Source):
    """An open, regular, non-empty file. It keeps a descriptor, and the caller still closes `fd`.

    It gives views while the file is guarded, or if it cannot be written at all. Otherwise it reads
    what is asked for, unless `always_view`. Once the file has changed, it raises `source-changed`.
    """

    cdef readonly str path
    cdef readonly int64_t size
    cdef bytes encoded_path
    cdef fo_stamp stamp
    cdef int fd
    cdef bint always_view
    cdef bint has_guard
    cdef fo_guard guard
    cdef Mapping unguarded

    def __cinit__(self, int fd, str path not None, bint always_view):
        global descriptor_count
        self.fd = -1
        self.path, self.always_view = path, always_view
        self.encoded_path = PyUnicode_EncodeFSDefault(path)
        self.guard.path, self.guard.is_bounded = self.encoded_path, not always_view
        self.has_guard = fo_guard_start(&self.guard, fd) == 0
        if self.has_guard:
            self.fd, self.stamp = self.guard.fd, self.guard.stamp
        elif fo_stamp_file(fd, &self.stamp) == 0:
            self.fd = fo_duplicate(fd)
        if self.fd < 0:
            raise self.unreachable(errno)
        descriptor_count += 1
        self.size = self.stamp.size
        if not self.has_guard and (always_view or fo_is_immutable(fd)):
            self.unguarded = map_file(fd, self.size)

    def __dealloc__(self):
        global descriptor_count
        if self.has_guard:
            fo_guard_stop(&self.guard)
        if self.fd >= 0:
            fo_close(self.fd)
            descriptor_count -= 1

    def read(self, offset, length):
        return self.open(offset, length)

    cpdef verify(self):
        cdef fo_stamp now
        if self.has_guard and fo_guard_is_leased(&self.guard):
            return
        if fo_stamp_file(self.fd, &now) < 0:
            raise self.unreachable(errno)
        if (
            now.inode != self.stamp.inode
            or now.size != self.stamp.size
            or now.modified_ns != self.stamp.modified_ns
            or (self.has_guard and fo_guard_saw_change(&self.guard))
        ):
            raise _faults.SOURCE_CHANGED.error(file=quote(os.path.basename(self.path)))

    cdef Memory open(self, int64_t offset, int64_t length):
        cdef GuardedView part
        cdef fo_view_result result = FO_NO_VIEW
        if offset < 0 or length < 0 or length > self.size - offset:
            raise _faults.SHORT_READ.error(found=max(self.size - offset, 0), needed=length)
        if self.has_guard:
            part = GuardedView.__new__(GuardedView)
            part.owner, part.guard = self, &self.guard
            part.view.offset, part.view.length = offset, length
            result = fo_view_add(&self.guard, &part.view)
            if result == FO_VIEWED:
                part.data, part.size = self.guard.data + offset, length
                untrack(part)
                return part
        self.verify()
        if self.always_view and self.unguarded is None:
            self.unguarded = map_file(self.fd, self.size)
        if self.unguarded is not None:
            return self.unguarded.open(offset, length)
        cdef Memory copy = None
        # A program that views this much may have no room for it in memory.
        if result == FO_TOO_MUCH_VIEWED and length > fo_max_copied_to_memory // 16:
            copy = self.copy_to_disk(offset, length)
        if copy is None:
            copy = self.copy_to_memory(offset, length)
        self.verify()  # a writer sets the time before it changes a byte
        return copy

    cdef Memory peek(self, int64_t offset, int64_t length):
        if offset < 0 or not 0 <= length <= min(MAX_PEEK, self.size - offset):
            return self.open(offset, length)
        self.verify()
        cdef Memory copy = self.copy_to_memory(offset, length)
        self.verify()
        return copy

    cdef Memory copy_to_disk(self, int64_t offset, int64_t length):
        cdef const uint8_t* data
        with nogil:
            data = fo_copy_to_disk(&self.guard, offset, length)
        return mapping_at(data, length)

    cdef Memory copy_to_memory(self, int64_t offset, int64_t length):
        cdef Block block = Block()
        cdef uint8_t* out = block.extend(length)
        cdef int64_t done = 0, count = 1
        cdef int cause = 0
        with nogil:
            if length >= MIN_HUGE:
                fo_prefer_huge_pages(out, length)
            while done < length and count > 0:
                count = fo_read_at(self.fd, out + done, min(length - done, MAX_READ), offset + done)
                done += count
            cause = errno
        if count < 0:
            raise self.unreachable(cause)
        if done < length:
            self.verify()
            raise _faults.SHORT_READ.error(found=done, needed=length)
        return block.seal()

    cdef object unreachable(self, int cause):
        return _faults.unreachable(os.path.basename(self.path), cause)
