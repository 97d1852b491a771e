# The contracts are in simd/dispatch.h.

from libc.stdint cimport int64_t, uint8_t


cdef int64_t count_varints(const uint8_t* data, size_t size) noexcept nogil
cdef size_t decode_varints(
    const uint8_t* data, size_t size, uint8_t* out, size_t room, int width, size_t* used
) noexcept nogil
cdef void unpack_bits(const uint8_t* data, uint8_t* out, size_t count, int bits) noexcept nogil
cdef void pack_bits(const uint8_t* data, uint8_t* out, size_t count, int bits) noexcept nogil
