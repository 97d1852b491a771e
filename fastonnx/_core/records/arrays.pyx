"""Makes numpy arrays of tensor data, and the reverse. It imports numpy on first use."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memcpy

from fastonnx._core.memory.buffers cimport Block, Payload, borrow
from fastonnx._core.records.tensor_header cimport times
from fastonnx._core.wire.cursor cimport MAX_VARINT
from fastonnx._core.wire.kernels cimport count_varints, decode_varints, pack_bits, unpack_bits

from fastonnx import _faults
from fastonnx._core.memory.threads import spread, thread_count
from fastonnx._core.schema.dtypes import STORAGE, DataType, storage_of

include "elements.pxi"
include "dlpack.pxi"

cdef enum:
    MAX_ARRAY_RANK = 64

cdef object np = None
cdef object ndarray = None
cdef dict NUMPY_DTYPES = {}
cdef dict SCALARS = {}  # data type -> the layout of one element


cdef object numpy():
    global np, ndarray
    if np is None:
        import numpy
        np, ndarray = numpy, numpy.ndarray
    return np


cdef int64_t element_count(tuple shape) noexcept:
    """Return the product of a shape, or -1 if no array could have it."""
    cdef int64_t size, count = 1
    cdef bint empty = False
    for size in shape:
        if size:
            count = times(count, size)
        else:
            empty = True
    return 0 if empty and count > 0 else count


cdef ArraySpec array_spec(object dtype, tuple shape):
    cdef ArraySpec spec = ArraySpec.__new__(ArraySpec)
    cdef ArraySpec scalar = SCALARS.get(dtype)
    if scalar is None:
        storage = storage_of(dtype)
        scalar = ArraySpec.__new__(ArraySpec)
        scalar.bits, scalar.typed_field = storage.bits, storage.typed_field
        scalar.typed_as_raw = scalar.typed_field in ("float_data", "double_data")
        SCALARS[dtype] = scalar
    spec.dtype, spec.shape, spec.bits = dtype, shape, scalar.bits
    spec.typed_field, spec.typed_as_raw = scalar.typed_field, scalar.typed_as_raw
    spec.count = element_count(shape)
    if spec.count < 0:
        raise _faults.BAD_SHAPE.error(shape=list(shape))
    return spec


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class ArraySpec:
    """A view that this gives is read-only, and a decoded array is writable."""

    cdef int require(self, int64_t needed, int64_t found, str unit, str field) except -1:
        if found != needed:
            raise _faults.PAYLOAD_SIZE.error(
                dtype=self.dtype, shape=list(self.shape), needed=needed, found=found,
                unit=unit, field=field,
            )
        return 0

    cdef int require_bytes(self, int64_t found, str field) except -1:
        return self.require(packed_size(self.count, self.bits), found, "bytes", field)

    cdef object view(self, Memory memory):
        if len(self.shape) > MAX_ARRAY_RANK:
            raise _faults.ARRAY_RANK.error(rank=len(self.shape))
        dtype = NUMPY_DTYPES.get(self.dtype)
        if dtype is None:
            dtype = NUMPY_DTYPES[self.dtype] = numpy().dtype(self.dtype.numpy())
        return ndarray(self.shape, dtype, memory)

    cdef object from_raw(self, Memory memory):
        """The memory's size must have been checked."""
        if self.bits >= 8:
            return self.view(memory)
        array = self.view(None)
        unpack(memory, array, self.count, self.bits)
        return array

    cdef object from_runs(self, tuple runs):
        cdef Payload run = runs[0] if len(runs) == 1 else None
        cdef list memories
        if self.typed_as_raw:
            if run is not None:
                self.require_bytes(run.length, self.typed_field)
                return self.view(run.open())
            self.require_bytes(sum([run.length for run in runs]), self.typed_field)
            memories = [run.open() for run in runs]
            array = self.view(None)
            join_runs(memories, array)
            return array
        if run is not None and run.length <= CHUNK and self.bits >= 8:
            return from_short_run(self, run.peek())
        cdef Varints varints = counted([run.peek() for run in runs])
        self.require(
            self.count if self.bits >= 6 else packed_size(self.count, self.bits),
            varints.count, "entries", self.typed_field,
        )
        array = self.view(None)
        varints.decode(array, self.count, self.bits)
        return array

    cdef object from_strings(self, tuple strings):
        self.require(self.count, len(strings), "entries", self.typed_field)
        array = self.view(None)
        array.reshape(-1)[:] = numpy().fromiter(strings, object, self.count)
        return array


cpdef Memory raw_layout(object array, object dtype):
    """Return an array's elements row-major, little-endian and packed; a view if they are."""
    array = numpy().ascontiguousarray(array, dtype.numpy())
    cdef Memory memory = borrow(array.reshape(-1).view("u1"))
    cdef int bits = dtype.bitwidth
    return memory if bits >= 8 else packed(memory, bits)
