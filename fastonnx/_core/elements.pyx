"""Turns runs of typed data into elements, and elements into packed bits, without the GIL."""

from libc.string cimport memcpy

from fastonnx._core.kernels cimport count_varints, decode_varints, pack_bits, unpack_bits
from fastonnx._core.memory cimport Block

from fastonnx import _faults

cdef enum:
    CHUNK = 8192  # packed bytes that are decoded at a time, on the stack


cdef int64_t packed_size(int64_t count, int bits) noexcept nogil:
    return count // 8 * bits + (count % 8 * bits + 7) // 8


cdef int64_t count_entries(list runs) except -1:
    """Count the varints in runs of memory, and check the lengths that loading did not."""
    cdef Memory run
    cdef int64_t total = 0, count
    for run in runs:
        with nogil:
            count = count_varints(run.data, run.size)
        if count < 0:
            raise _faults.LONG_VARINT.error()
        total += count
    return total


cdef int decode_entries(list runs, uint8_t* out, int64_t count, int bits) except -1:
    """Decode runs of varints into `count` elements of an array."""
    cdef Memory run
    cdef int64_t done = 0
    for run in runs:
        with nogil:
            if bits >= 6:
                done += decode_whole(run, out + done * ((bits + 7) // 8), count - done, bits)
            else:
                done += decode_packed(run, out + done, count - done, bits)
    if done != count:  # they were counted a moment ago
        raise _faults.SOURCE_CHANGED.error(file="the tensor's data")
    return 0


cdef int64_t decode_whole(Memory run, uint8_t* out, int64_t room, int bits) noexcept nogil:
    """An entry is one element."""
    cdef size_t used
    cdef int64_t i, count = decode_varints(run.data, run.size, out, room, (bits + 7) // 8, &used)
    if bits == 6:
        for i in range(count):
            out[i] &= 0x3F
    return count


cdef int64_t decode_packed(Memory run, uint8_t* out, int64_t room, int bits) noexcept nogil:
    """An entry is a byte of two or four elements."""
    cdef uint8_t chunk[CHUNK]
    cdef size_t used
    cdef int64_t pos = 0, done = 0, count
    while pos < run.size:
        count = decode_varints(run.data + pos, run.size - pos, chunk, CHUNK, 1, &used)
        count = min(count * (8 // bits), room - done)
        unpack_bits(chunk, out + done, count, bits)
        pos += used
        done += count
    return done


cdef int join_runs(list runs, uint8_t* out) except -1:
    cdef Memory run
    for run in runs:
        with nogil:
            memcpy(out, run.data, run.size)
        out += run.size
    return 0


cdef Memory packed(Memory elements, int bits):
    """Return the raw layout of sub-byte elements that have a byte each."""
    cdef Block block = Block()
    cdef uint8_t* out = block.extend(packed_size(elements.size, bits))
    with nogil:
        pack_bits(elements.data, out, elements.size, bits)
    return block.seal()
