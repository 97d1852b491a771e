/* Kernels for x86-64 with AVX-512 VBMI2. Decoding takes blocks as vector.h does, but packs and
 * gathers their bytes in registers, with no table and no list. */
#ifndef FASTONNX_AVX512_H
#define FASTONNX_AVX512_H

#include <immintrin.h>

#define FO_TARGET_512 __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,popcnt")))
#define FO_STEP_512 FO_TARGET_512 static FO_INLINE

static int fo_avx512_supported(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi") &&
           __builtin_cpu_supports("avx512vbmi2");
}

/* The bytes 0 to 63, each divided by `divisor`. */
FO_STEP_512 __m512i fo_ramp(int divisor) {
    uint8_t bytes[64];
    for (int i = 0; i < 64; i++) bytes[i] = (uint8_t)(i / divisor);
    return _mm512_loadu_si512(bytes);
}

/* The low byte of a varint that begins with these two: bit 7 is its mark and the next bit 0. */
FO_STEP_512 __m512i fo_low_byte(__m512i first, __m512i second) {
    return first & (_mm512_slli_epi16(second, 7) | _mm512_set1_epi8(0x7F));
}

/* In lanes of `width` bytes, `head` has the first bytes of a varint and `tail` the next. The head
 * gives seven bits a byte, and the tail the rest, unless the varint has ended before. */
FO_STEP_512 __m512i fo_join_lanes(__m512i head, __m512i tail, int width) {
    const __m512i seven = _mm512_set1_epi8(0x7F), ones = _mm512_set1_epi8(-1);
    __m512i ends = ~(head | seven);
    /* One less than the last-byte marks keeps every bit below the first of them. */
    __m512i less = width == 2   ? _mm512_add_epi16(ends, ones)
                   : width == 4 ? _mm512_add_epi32(ends, ones)
                                : _mm512_add_epi64(ends, ones);
    __m512i v = _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), head & seven & (ends ^ less));
    if (width == 2) return v | _mm512_maskz_slli_epi16(_mm512_testn_epi16_mask(ends, ends), tail, 14);
    v = _mm512_madd_epi16(v, _mm512_set1_epi32(0x40000001));
    if (width == 4) return v | _mm512_maskz_slli_epi32(_mm512_testn_epi32_mask(ends, ends), tail, 28);
    v = _mm512_maskz_mov_epi32(0x5555, v) | _mm512_slli_epi64(_mm512_srli_epi64(v, 32), 28);
    tail = fo_low_byte(tail, _mm512_srli_epi64(tail, 8));
    return v | _mm512_maskz_slli_epi64(_mm512_testn_epi64_mask(ends, ends), tail, 56);
}

FO_STEP_512 size_t fo_decode_512_as(const uint8_t *in, size_t size, uint8_t *out, size_t room,
                                    int width, size_t *used) {
    const __m512i ramp = fo_ramp(1), lane = fo_ramp(width), step = _mm512_set1_epi8((char)width);
    const __m512i within = ramp & _mm512_set1_epi8((char)(width - 1));
    uint64_t inside = 0; /* 1 if the block begins inside a varint */
    size_t pos = 0, count = 0;
    for (; pos + 128 <= size && count + 64 <= room; pos += 64) {
        __m512i block = _mm512_loadu_si512(in + pos);
        uint64_t more = _mm512_movepi8_mask(block), starts = ~(more << 1 | inside);
        size_t found = fo_popcount(starts);
        if (width == 1) {
            __m512i low = fo_low_byte(block, _mm512_loadu_si512(in + pos + 1));
            _mm512_storeu_si512(out + count, _mm512_maskz_compress_epi8(starts, low));
        } else {
            __m512i next = _mm512_loadu_si512(in + pos + 64);
            __m512i listed = _mm512_maskz_compress_epi8(starts, ramp);
            /* Long varints are 7 to 16 a block. Doing 16 in any case spares a wrong guess. */
            for (size_t i = 0; i < 16 || i < found; i += 64 / width) {
                __m512i which = _mm512_add_epi8(lane, _mm512_set1_epi8((char)i));
                __m512i at = _mm512_add_epi8(_mm512_permutexvar_epi8(which, listed), within);
                __m512i head = _mm512_permutex2var_epi8(block, at, next);
                __m512i tail = _mm512_permutex2var_epi8(block, _mm512_add_epi8(at, step), next);
                _mm512_storeu_si512(out + (count + i) * width, fo_join_lanes(head, tail, width));
            }
        }
        count += found;
        inside = more >> 63;
    }
    return fo_decode_rest(in, size, out, room, width, used, pos, count, inside);
}

FO_TARGET_512 static size_t fo_decode_512(const uint8_t *in, size_t size, uint8_t *out,
                                          size_t room, int width, size_t *used) {
    FO_BY_WIDTH(fo_decode_512_as)
}

/* The CPU's own conversion to bfloat16 would flush subnormals to 0. */
FO_TARGET_512 static size_t fo_to_halves_512(const uint8_t *in, uint8_t *out, size_t count, int brain) {
    const __m512i infinity = _mm512_set1_epi32(FO_INFINITY), unsigned_bits = _mm512_set1_epi32(0x7FFFFFFF);
    const __m512i largest = _mm512_set1_epi32(FO_TOO_LARGE(brain) - 1);
    size_t clamped = 0;
    for (; count >= 16; count -= 16, in += 64, out += 32) {
        __m512i v = _mm512_loadu_si512(in), magnitude = v & unsigned_bits;
        __mmask16 over = _mm512_mask_cmpgt_epi32_mask(_mm512_cmpgt_epi32_mask(infinity, magnitude),
                                                      magnitude, largest);
        v = _mm512_mask_or_epi32(v, over, v & ~unsigned_bits, largest);
        clamped += fo_popcount(over);
        __m256i halves;
        if (brain) {
            __m512i odd = _mm512_srli_epi32(v, 16) & _mm512_set1_epi32(1);
            __m512i rounded = _mm512_add_epi32(v, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7FFF)));
            v = _mm512_mask_or_epi32(rounded, _mm512_cmpgt_epi32_mask(magnitude, infinity), v,
                                     _mm512_set1_epi32(0x400000));
            halves = _mm512_cvtepi32_epi16(_mm512_srli_epi32(v, 16));
        } else {
            halves = _mm512_maskz_cvtps_ph(0xFFFF, _mm512_castsi512_ps(v), _MM_FROUND_TO_NEAREST_INT);
        }
        _mm256_storeu_si256((__m256i *)out, halves);
    }
    return clamped + fo_to_halves_portable(in, out, count, brain);
}

#endif
