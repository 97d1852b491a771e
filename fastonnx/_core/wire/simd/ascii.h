/* Finds the end of a run of ASCII. The runs are too short to pay for a call to a kernel, so this is
 * inline, and uses only what every CPU of its kind has. */
#ifndef FASTONNX_ASCII_H
#define FASTONNX_ASCII_H

#include <stdint.h>
#include <string.h>
#if defined(__SSE2__) && defined(__GNUC__)
#include <emmintrin.h>
#endif

/* Returns the position of the first byte above 127, or `end`. */
static inline int64_t fo_next_high_byte(const uint8_t *data, int64_t pos, int64_t end) {
#if defined(__SSE2__) && defined(__GNUC__)
#define FO_HIGHS(at) ((uint64_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)(data + (at)))))
    for (; pos + 64 <= end; pos += 64) {
        uint64_t highs = FO_HIGHS(pos) | FO_HIGHS(pos + 16) << 16 | FO_HIGHS(pos + 32) << 32 |
                         FO_HIGHS(pos + 48) << 48;
        if (highs) return pos + __builtin_ctzll(highs);
    }
#endif
    for (const uint64_t ones = 0x0101010101010101; pos + 8 <= end; pos += 8) {
        uint64_t highs;
        memcpy(&highs, data + pos, 8);
        highs &= ones << 7;
        /* The product counts the bytes below the lowest bit. */
        if (highs) return pos + (int64_t)(((((highs & -highs) >> 7) - 1) & ones) * ones >> 56);
    }
    while (pos < end && data[pos] < 0x80) pos++;
    return pos;
}

#endif
