/* The steps of vector.h for x86-64. They avoid PEXT, which is microcoded on Zen 1 and 2. */
#ifndef FASTONNX_AVX2_H
#define FASTONNX_AVX2_H

#include <immintrin.h>

#include "shuffles.h"

#define FO_VECTOR_NAME "avx2"
#define FO_STEP FO_TARGET static FO_INLINE

#ifdef __GNUC__
#include <cpuid.h>
#define FO_TARGET __attribute__((target("avx2,f16c,popcnt")))
static int fo_vector_supported(void) {
    unsigned a, b, c, d; /* older compilers cannot be asked about F16C by name */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("popcnt") &&
           __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}
#else /* MSVC compiles any intrinsic without being asked. */
#include <windows.h>
#define FO_TARGET
static int fo_vector_supported(void) {
    return IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE);
}
#endif

FO_STEP __m256i fo_load32(const void *in) { return _mm256_loadu_si256((const __m256i *)in); }
FO_STEP __m128i fo_load16(const void *in) { return _mm_loadu_si128((const __m128i *)in); }
FO_STEP __m128i fo_load8(const void *in) { return _mm_loadl_epi64((const __m128i *)in); }
FO_STEP __m256i fo_load_two(const void *low, const void *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(fo_load16(low)), fo_load16(high), 1);
}
FO_STEP void fo_store32(void *out, __m256i v) { _mm256_storeu_si256((__m256i *)out, v); }
FO_STEP void fo_store16(void *out, __m128i v) { _mm_storeu_si128((__m128i *)out, v); }

FO_STEP uint64_t fo_more_bits(const uint8_t *in) {
    return (uint32_t)_mm256_movemask_epi8(fo_load32(in)) |
           (uint64_t)(uint32_t)_mm256_movemask_epi8(fo_load32(in + 32)) << 32;
}

FO_STEP void fo_widen(const uint8_t *in, uint8_t *out, int width) {
    for (int i = 0; i < 64; i += 32 / width) {
        __m256i wide = width == 1   ? fo_load32(in + i)
                       : width == 2 ? _mm256_cvtepu8_epi16(fo_load16(in + i))
                       : width == 4 ? _mm256_cvtepu8_epi32(fo_load8(in + i))
                                    : _mm256_cvtepu8_epi64(fo_load8(in + i));
        fo_store32(out + i * width, wide);
    }
}

FO_STEP void fo_step8(const uint8_t *in, uint64_t starts, uint8_t *out) {
    FO_UNROLL for (int i = 0; i < 64; i += 16) {
        /* Bit 7 of the value is the continuation bit and bit 0 of the next byte. */
        __m128i next = _mm_slli_epi16(fo_load16(in + i + 1), 7);
        __m128i low = _mm_and_si128(fo_load16(in + i), _mm_or_si128(next, _mm_set1_epi8(0x7F)));
        FO_UNROLL for (int half = 0; half < 2; half++, starts >>= 8) {
            unsigned mask = starts & 0xFF;
            _mm_storel_epi64((__m128i *)out, _mm_shuffle_epi8(low, fo_load8(fo_gather8[mask])));
            out += fo_popcount(mask);
            low = _mm_unpackhi_epi64(low, low);
        }
    }
}

FO_STEP void fo_step16(const uint8_t *in, uint64_t starts, uint8_t *out) {
    const __m256i last = _mm256_set1_epi16(0x7F);
    FO_UNROLL for (int i = 0; i < 64; i += 16, starts >>= 16) {
        __m256i b0 = _mm256_cvtepu8_epi16(fo_load16(in + i));
        __m256i b1 = _mm256_cvtepu8_epi16(fo_load16(in + i + 1));
        __m256i b2 = _mm256_cvtepu8_epi16(fo_load16(in + i + 2));
        __m256i v = _mm256_and_si256(_mm256_slli_epi16(b2, 7), _mm256_cmpgt_epi16(b1, last));
        v = _mm256_slli_epi16(_mm256_or_si256(v, _mm256_and_si256(b1, last)), 7);
        v = _mm256_and_si256(v, _mm256_cmpgt_epi16(b0, last));
        v = _mm256_or_si256(v, _mm256_and_si256(b0, last));
        unsigned low = starts & 0xFF, high = starts >> 8 & 0xFF;
        v = _mm256_shuffle_epi8(v, fo_load_two(fo_gather16[low], fo_gather16[high]));
        fo_store16(out, _mm256_castsi256_si128(v));
        out += 2 * fo_popcount(low);
        fo_store16(out, _mm256_extracti128_si256(v, 1));
        out += 2 * fo_popcount(high);
    }
}

FO_STEP void fo_list_starts(uint64_t starts, uint16_t base, uint16_t *out) {
    __m128i offset = _mm_set1_epi16((short)base);
    FO_UNROLL for (int i = 0; i < 8; i++, starts >>= 8) {
        unsigned mask = starts & 0xFF;
        fo_store16(out, _mm_add_epi16(_mm_cvtepu8_epi16(fo_load8(fo_gather8[mask])), offset));
        out += fo_popcount(mask);
        offset = _mm_add_epi16(offset, _mm_set1_epi16(8));
    }
}

FO_STEP void fo_step_wide(const uint8_t *in, const uint16_t *at, uint8_t *out, int width) {
    const __m256i seven = _mm256_set1_epi8(0x7F), ones = _mm256_set1_epi8(-1);
    __m256i even = fo_load_two(in + at[0], in + at[2]), odd = fo_load_two(in + at[1], in + at[3]);
    __m256i head = _mm256_unpacklo_epi64(even, odd);
    /* One less than the last-byte marks keeps every bit below the first of them. */
    __m256i ends = _mm256_andnot_si256(head, _mm256_set1_epi8((char)0x80));
    __m256i keep = _mm256_xor_si256(ends, _mm256_add_epi64(ends, ones));
    __m256i v = _mm256_and_si256(_mm256_and_si256(head, seven), keep);
    v = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), v); /* 7 + 7 bits */
    v = _mm256_madd_epi16(v, _mm256_set1_epi32(0x40000001));       /* 14 + 14 */
    v = _mm256_or_si256(_mm256_blend_epi32(v, _mm256_setzero_si256(), 0xAA),
                        _mm256_slli_epi64(_mm256_srli_epi64(v, 32), 28));
    if (width == 4) {
        v = _mm256_permutevar8x32_epi32(v, _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0));
        fo_store16(out, _mm256_castsi256_si128(v));
        return;
    }
    /* Bytes nine and ten give the top eight bits, as two bytes do in fo_step8. */
    __m256i tail = _mm256_unpackhi_epi64(even, odd);
    tail = _mm256_and_si256(tail, _mm256_or_si256(_mm256_srli_epi64(tail, 1), seven));
    tail = _mm256_and_si256(tail, _mm256_cmpeq_epi64(ends, _mm256_setzero_si256()));
    fo_store32(out, _mm256_or_si256(v, _mm256_slli_epi64(tail, 56)));
}

FO_STEP void fo_unpack_step(const uint8_t *in, uint8_t *out, int bits) {
    for (int half = 0; half < 2; half++, in += 4 * bits, out += 32) {
        __m256i v;
        if (bits == 4) {
            v = _mm256_cvtepu8_epi16(fo_load16(in));
            v = _mm256_and_si256(_mm256_or_si256(v, _mm256_slli_epi16(v, 4)), _mm256_set1_epi8(15));
        } else if (bits == 2) {
            v = _mm256_cvtepu8_epi32(fo_load8(in));
            v = _mm256_or_si256(v, _mm256_slli_epi32(v, 12));
            v = _mm256_and_si256(_mm256_or_si256(v, _mm256_slli_epi32(v, 6)), _mm256_set1_epi8(3));
        } else {
            /* Three bytes to each 32-bit lane, then 12 bits to each half, then 6 to each byte. */
            __m128i spread = _mm_setr_epi8(0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10, 10, 11);
            v = _mm256_shuffle_epi8(fo_load_two(in, in + 12), _mm256_broadcastsi128_si256(spread));
            v = _mm256_blend_epi16(v, _mm256_srli_epi16(v, 4), 0xAA);
            v = _mm256_or_si256(_mm256_and_si256(v, _mm256_set1_epi16(0x003F)),
                                _mm256_and_si256(_mm256_slli_epi16(v, 2), _mm256_set1_epi16(0x3F00)));
        }
        fo_store32(out, v);
    }
}

FO_STEP size_t fo_to_halves_step(const uint8_t *in, uint8_t *out, int brain) {
    const __m256i infinity = _mm256_set1_epi32(FO_INFINITY);
    const __m256i largest = _mm256_set1_epi32(FO_TOO_LARGE(brain) - 1);
    __m256i v = fo_load32(in), magnitude = _mm256_and_si256(v, _mm256_set1_epi32(0x7FFFFFFF));
    __m256i over = _mm256_and_si256(_mm256_cmpgt_epi32(magnitude, largest),
                                    _mm256_cmpgt_epi32(infinity, magnitude));
    v = _mm256_sub_epi32(v, _mm256_and_si256(over, _mm256_sub_epi32(magnitude, largest)));
    __m128i halves;
    if (brain) {
        __m256i high = _mm256_srli_epi32(v, 16), odd = _mm256_and_si256(high, _mm256_set1_epi32(1));
        v = _mm256_add_epi32(v, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
        v = _mm256_blendv_epi8(_mm256_srli_epi32(v, 16), _mm256_or_si256(high, _mm256_set1_epi32(0x40)),
                               _mm256_cmpgt_epi32(magnitude, infinity));
        halves = _mm_packus_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    } else {
        halves = _mm256_cvtps_ph(_mm256_castsi256_ps(v), _MM_FROUND_TO_NEAREST_INT);
    }
    _mm_storeu_si128((__m128i *)out, halves);
    return fo_popcount((unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(over)));
}

FO_STEP void fo_from_halves_step(const uint8_t *in, uint8_t *out, int brain) {
    fo_store32(out, brain ? _mm256_slli_epi32(_mm256_cvtepu16_epi32(fo_load16(in)), 16)
                          : _mm256_castps_si256(_mm256_cvtph_ps(fo_load16(in))));
}

#endif
