"""Runs the fastest block quantiser that this CPU has. The contracts are in blocks.h."""

from libc.stdint cimport int32_t, uint8_t

from fastonnx._core.memory.buffers cimport Block, Memory

from fastonnx._core.memory.threads import spread
from fastonnx._core.schema.dtypes import DataType


cdef extern from "quantizing/blocks.h" nogil:
    enum:
        FO_MAX_KERNEL_SETS, FO_MAX_BLOCK, FO_MAX_IMPORTANCE, FO_FLOAT32, FO_FLOAT16, FO_BFLOAT16

    ctypedef struct fo_matrix:
        const uint8_t* weights
        size_t channels, depth
        int is_channel_major, weight_type
        const float* importance
        int bits, block_size, scale_type

    ctypedef struct fo_rows:
        uint8_t* codes
        uint8_t* scales
        uint8_t* zero_points

    ctypedef struct fo_quantizer:
        const char* name
        int (*quantize)(const fo_matrix*, size_t, size_t, fo_rows) noexcept nogil

    int fo_find_quantizers(fo_quantizer* sets)


cdef fo_quantizer sets[FO_MAX_KERNEL_SETS]
cdef int set_count = fo_find_quantizers(sets)
cdef fo_quantizer* active = &sets[set_count - 1]
cdef dict TYPES = {
    DataType.FLOAT: FO_FLOAT32, DataType.FLOAT16: FO_FLOAT16, DataType.BFLOAT16: FO_BFLOAT16
}

cdef enum:
    SHARE_WEIGHTS = 1 << 17  # a thread takes at least this many at a time,
    SHARE_CHANNELS = 128  # and a multiple of this many channels


def available():
    """Return the names of the kernels that run here. The last is the default."""
    return [sets[i].name.decode() for i in range(set_count)]


def select(name):
    """Use another kernel from now on, to test or time it."""
    global active
    active = &sets[<int>available().index(name)]


cdef Block graded(const float* importance, size_t depth, size_t block_size):
    """Return the importance as the kernels take it. Only its ratios within a block matter."""
    cdef size_t k, start = 0, padded = (depth + block_size - 1) // block_size * block_size
    cdef float greatest, share
    cdef Block result = Block()
    result.extend(4 * padded)
    cdef float* grades = <float*>result.data
    while start < padded:
        greatest = 0
        for k in range(start, min(start + block_size, depth)):
            greatest = max(greatest, importance[k])
        for k in range(start, start + block_size):
            share = importance[k] / greatest if k < depth and greatest else 0
            grades[k] = 1 + <int32_t>(share * (FO_MAX_IMPORTANCE - 1)) if 0 < share <= 1 else 1
        start += block_size
    return result


def quantize_blocks(
    Memory weights not None,
    weight_type,
    Memory importance not None,
    *,
    bint is_channel_major,
    int bits,
    int block_size,
    scale_type,
):
    """Return the codes, scales and zero points of a matrix.

    `importance` has a float32 for each weight of a channel. The result is None if a weight is NaN
    or too large.
    """
    cdef fo_matrix matrix
    cdef size_t depth = importance.size // 4
    if bits not in (4, 8) or not 0 < block_size <= FO_MAX_BLOCK or block_size % 16 or not depth:
        raise ValueError(f"no kernel has {bits} bits, blocks of {block_size} and depth {depth}")
    matrix.weights, matrix.weight_type = weights.data, TYPES[weight_type]
    matrix.channels, matrix.depth = weights.size * 8 // weight_type.bitwidth // depth, depth
    cdef Block grades = graded(<const float*>importance.data, depth, block_size)
    matrix.is_channel_major, matrix.importance = is_channel_major, <const float*>grades.data
    matrix.bits, matrix.block_size, matrix.scale_type = bits, block_size, TYPES[scale_type]

    cdef size_t count = matrix.channels, blocks = (depth + block_size - 1) // block_size
    cdef size_t code_bytes = blocks * block_size * bits // 8, zero_bytes = (blocks * bits + 7) // 8
    cdef size_t scale_bytes = blocks * scale_type.bitwidth // 8
    cdef Block codes = Block(), scales = Block(), zero_points = Block()
    codes.extend(count * code_bytes)
    scales.extend(count * scale_bytes)
    zero_points.extend(count * zero_bytes)
    cdef size_t share = (SHARE_WEIGHTS // depth // SHARE_CHANNELS + 1) * SHARE_CHANNELS
    cdef bint has_failed = False

    def quantize_share(size_t row):
        nonlocal has_failed
        cdef fo_rows out
        cdef bint is_done
        out.codes, out.scales = codes.data + row * code_bytes, scales.data + row * scale_bytes
        out.zero_points = zero_points.data + row * zero_bytes
        with nogil:
            is_done = active.quantize(&matrix, row, min(row + share, count), out)
        has_failed |= not is_done

    spread(quantize_share, range(0, count, share))
    return None if has_failed else (codes.seal(), scales.seal(), zero_points.seal())
