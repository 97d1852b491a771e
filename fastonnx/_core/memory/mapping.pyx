"""A mapped file that notices when it is rewritten."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrnoWithFilenameObject
from libc.errno cimport EACCES, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, errno

from fastonnx._core.memory.buffers cimport Memory
from fastonnx._core.memory.collector cimport untrack
from fastonnx._core.memory.system cimport (
    fo_close, fo_duplicate, fo_map, fo_stamp, fo_stamp_file, fo_unmap,
)

import os

from fastonnx import _faults
from fastonnx._text import quote

# A descriptor follows a file through renames and is quick to ask, but a process has few.
# Mappings beyond this many watch their path instead.
cdef int spare_descriptors = 32


@cython.final
cdef class MappedFile(Memory):
    """The whole of an open, regular, non-empty file. The caller still closes `fd`."""

    cdef readonly str path
    cdef bytes encoded_path
    cdef fo_stamp stamp
    cdef int fd

    def __cinit__(self, int fd, str path not None):
        global spare_descriptors
        self.fd = -1
        self.path = path
        self.encoded_path = os.fsencode(path)
        if fo_stamp_file(fd, self.encoded_path, &self.stamp) == 0:
            self.data = fo_map(fd, self.stamp.size)
        if self.data == NULL:
            PyErr_SetFromErrnoWithFilenameObject(OSError, path)
        self.size = self.stamp.size
        untrack(self)
        if spare_descriptors:
            self.fd = fo_duplicate(fd)
            spare_descriptors -= self.fd >= 0

    def __dealloc__(self):
        global spare_descriptors
        if self.data != NULL:
            fo_unmap(self.data, self.size)
        if self.fd >= 0:
            fo_close(self.fd)
            spare_descriptors += 1

    cpdef verify(self):
        cdef fo_stamp now
        cdef int cause
        if fo_stamp_file(self.fd, self.encoded_path, &now) < 0:
            cause = errno
            if self.fd < 0 and cause in (ENOENT, ENOTDIR, EACCES, ELOOP, ENAMETOOLONG):
                return  # the path leads nowhere, but the mapping keeps the bytes
            raise _faults.unreachable(os.path.basename(self.path), cause)
        if now.inode != self.stamp.inode or now.device != self.stamp.device:
            return  # replaced: likewise
        if now.size != self.stamp.size or now.modified_ns != self.stamp.modified_ns:
            raise _faults.SOURCE_CHANGED.error(file=quote(os.path.basename(self.path)))
