from libc.stdint cimport int64_t, uint8_t

from fastonnx._core.index.index_pass cimport IndexPass
from fastonnx._core.memory.buffers cimport Block
from fastonnx._core.records.tensor cimport Tensor


cdef class Keeper:
    cdef IndexPass state
    cdef object tensors  # True, False or a predicate
    cdef object limits
    cdef list kept  # for each hole not yet handed over: its Memory, or None
    cdef int64_t kept_bytes

    # The payload that is arriving.
    cdef Block filling  # None if there is none, or if it is skipped
    cdef int64_t missing

    # The tensor that the predicate was last due for.
    cdef int64_t tensor_end  # a file offset; 0 once it has been passed
    cdef int64_t tensor_head  # a position
    cdef bint accepted
    cdef Py_ssize_t undecided  # how many of the last holes wait for the predicate's answer

    cdef int open_hole(self, int64_t length) except -1
    cdef int fill(self, const uint8_t* data, int64_t available) except -1
    cdef int make_room(self, int64_t count) except -1
    cdef bint wants(self, int64_t length) except -1
    cdef int meet_tensor(self, int64_t length) except -1
    cdef int settle(self) except -1
    cdef Tensor tensor_in(self, int64_t start, int64_t end)
    cdef bint ask(self, Tensor tensor) except -1
    cdef int forget(self, Py_ssize_t holes, int64_t shift) except -1
