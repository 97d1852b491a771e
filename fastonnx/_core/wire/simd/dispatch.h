/* The sets of kernels that this CPU can run. */
#ifndef FASTONNX_DISPATCH_H
#define FASTONNX_DISPATCH_H

#include "portable.h"

#ifdef __GNUC__
#define FO_INLINE inline __attribute__((always_inline))
#define FO_UNROLL _Pragma("GCC unroll 8")
#define fo_popcount(bits) ((size_t)__builtin_popcountll(bits))
#else /* MSVC */
#define FO_INLINE __forceinline
#define FO_UNROLL
#define fo_popcount(bits) ((size_t)_mm_popcnt_u64(bits))
#endif

#if defined(__x86_64__) || defined(_M_X64)
#include "avx2.h"
#include "vector.h"
#if __GNUC__ >= 8 || (defined(__clang__) && !defined(_MSC_VER))
#include "avx512.h"
#endif
#elif defined(__aarch64__)
#include "neon.h"
#include "vector.h"
#endif

typedef struct {
    const char *name;
    /* The number of whole varints, or FO_TOO_LONG if one has more than ten bytes. */
    int64_t (*count)(const uint8_t *in, size_t size);
    /* Decodes up to `room` varints to their low `width` bytes: 1, 2, 4 or 8. Returns how many,
     * and in `used` the bytes that they took. All of `room` may be written to. */
    size_t (*decode)(const uint8_t *in, size_t size, uint8_t *out, size_t room, int width,
                     size_t *used);
    /* Gives each of `count` elements of 2, 4 or 6 bits a byte of its own. */
    void (*unpack)(const uint8_t *in, uint8_t *out, size_t count, int bits);
    /* Rounds float32 to the nearest float16, or with `brain` bfloat16, and ties to even. A NaN
     * becomes quiet. A finite value that would become infinite is clamped; returns how many. */
    size_t (*to_halves)(const uint8_t *in, uint8_t *out, size_t count, int brain);
    void (*from_halves)(const uint8_t *in, uint8_t *out, size_t count, int brain);
} fo_kernels;

#define FO_MAX_KERNEL_SETS 3

/* Fills `sets`, the fastest last, and returns how many there are. */
static inline int fo_find_kernels(fo_kernels *sets) {
    int count = 0;
    sets[count++] = (fo_kernels){"portable", fo_count_portable, fo_decode_portable, fo_unpack_portable,
                                 fo_to_halves_portable, fo_from_halves_portable};
#ifdef FO_VECTOR_NAME
    if (fo_vector_supported()) {
        fo_fill_shuffles();
        sets[count++] = (fo_kernels){FO_VECTOR_NAME, fo_count_vector, fo_decode_vector, fo_unpack_vector,
                                     fo_to_halves_vector, fo_from_halves_vector};
    }
#endif
#ifdef FO_TARGET_512
    /* Counting, unpacking and widening wait for memory, so wider vectors gain them nothing. */
    if (fo_vector_supported() && fo_avx512_supported())
        sets[count++] = (fo_kernels){"avx512", fo_count_vector, fo_decode_512, fo_unpack_vector,
                                     fo_to_halves_512, fo_from_halves_vector};
#endif
    return count;
}

#endif
