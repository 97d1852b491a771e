"""Runs the fastest varint, bit and float kernels that this CPU has."""

from fastonnx._core.memory.buffers cimport Block, Memory


cdef extern from "wire/simd/dispatch.h" nogil:
    enum:
        FO_MAX_KERNEL_SETS

    ctypedef struct fo_kernels:
        const char* name
        int64_t (*count)(const uint8_t*, size_t) noexcept nogil
        size_t (*decode)(const uint8_t*, size_t, uint8_t*, size_t, int, size_t*) noexcept nogil
        void (*unpack)(const uint8_t*, uint8_t*, size_t, int) noexcept nogil
        size_t (*to_halves)(const uint8_t*, uint8_t*, size_t, int) noexcept nogil
        void (*from_halves)(const uint8_t*, uint8_t*, size_t, int) noexcept nogil

    int fo_find_kernels(fo_kernels* sets)
    void fo_pack(const uint8_t* data, uint8_t* out, size_t count, int bits)


cdef fo_kernels sets[FO_MAX_KERNEL_SETS]
cdef int set_count = fo_find_kernels(sets)
cdef fo_kernels* active = &sets[set_count - 1]


def available():
    """Return the names of the kernel sets that run here. The last is the default."""
    return [sets[i].name.decode() for i in range(set_count)]


def select(name):
    """Use another set from now on, to test or time it."""
    global active
    active = &sets[<int>available().index(name)]


def to_halves(Memory floats not None, Block out not None, bint brain):
    """Append float32 values as float16, or with `brain` as bfloat16. Count those clamped."""
    cdef size_t clamped, count = floats.size // 4
    cdef uint8_t* halves = out.extend(2 * count)
    with nogil:
        clamped = active.to_halves(floats.data, halves, count, brain)
    return clamped


def from_halves(Memory halves not None, Block out not None, bint brain):
    """Append float16 values, or with `brain` bfloat16 values, as float32."""
    cdef size_t count = halves.size // 2
    cdef uint8_t* floats = out.extend(4 * count)
    with nogil:
        active.from_halves(halves.data, floats, count, brain)


cdef int64_t count_varints(const uint8_t* data, size_t size) noexcept nogil:
    return active.count(data, size)


cdef size_t decode_varints(
    const uint8_t* data, size_t size, uint8_t* out, size_t room, int width, size_t* used
) noexcept nogil:
    return active.decode(data, size, out, room, width, used)


cdef void unpack_bits(const uint8_t* data, uint8_t* out, size_t count, int bits) noexcept nogil:
    active.unpack(data, out, count, bits)


cdef void pack_bits(const uint8_t* data, uint8_t* out, size_t count, int bits) noexcept nogil:
    fo_pack(data, out, count, bits)
