/* Quantises a matrix in blocks, with the widest vectors that this CPU has.
 *
 * A matrix has `channels` outputs, and each has `depth` weights, which are cut into blocks. Every
 * lane of a vector works on a channel of its own, so no sum crosses lanes and all widths give the
 * same bytes. For that, no product may be fused with a sum: compile with -ffp-contract=off. */
#ifndef FASTONNX_BLOCKS_H
#define FASTONNX_BLOCKS_H

#include "wire/simd/dispatch.h"

#define FO_MAX_BLOCK 256
#define FO_MAX_IMPORTANCE 2047 /* 16 times as much must fit into an int16 */

#ifdef __GNUC__
#define FO_PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#else
#define FO_PREFETCH(address)
#endif

enum { FO_FLOAT32, FO_FLOAT16, FO_BFLOAT16 };

typedef struct {
    const uint8_t *weights; /* [channels, depth] if `is_channel_major`, else [depth, channels] */
    size_t channels, depth;
    int is_channel_major, weight_type;
    /* What an error costs at each depth of whole blocks: an integer from 1 to FO_MAX_IMPORTANCE. */
    const float *importance;
    int bits, block_size, scale_type;
} fo_matrix;

/* A row for each channel, as MatMulNBits reads them. */
typedef struct {
    uint8_t *codes, *scales, *zero_points;
} fo_rows;

/* The 4-bit grids to try, as the number of steps that they lay over a block's range. A grid of more
 * steps than there are codes clips the extremes, and is finer for the rest. On SmolLM2, twenty
 * grids leave only 0.5% less error than these six. Each is a multiple of a quarter. */
static const float fo_grids[] = {13.25f, 14.25f, 15.0f, 15.5f, 16.25f, 17.25f, 0};

/* Stores a scale, and returns the value that was stored. A half never becomes 0. */
static FO_INLINE float fo_store_scale(float scale, uint8_t *scales, size_t at, int type) {
    uint32_t bits;
    memcpy(&bits, &scale, 4);
    if (type == FO_FLOAT32) {
        memcpy(scales + 4 * at, &bits, 4);
        return scale;
    }
    uint16_t half = (uint16_t)fo_half_magnitude(bits, type == FO_BFLOAT16);
    half += !half;
    memcpy(scales + 2 * at, &half, 2);
    bits = type == FO_BFLOAT16 ? (uint32_t)half << 16 : fo_single_magnitude(half);
    memcpy(&scale, &bits, 4);
    return scale;
}

/* search.h is written in terms of these macros, and undefines them. FO_ABOVE(a, b, x, y) gives x
 * in the lanes where a > b, and y in the others. A lane of FO_PAIRS holds two int16, and FO_SHORT
 * works on each as x86's instruction of that name. FO_LOW_HALVES pairs the low bits of two floats.
 * FO_DOT(sums, a, b) adds both products to the lane's int32, which FO_FLOATS converts. */
#define FO_NAMED(name) name##_portable
#define FO_CPU
#define FO_LANES 1
#define FO_VEC float
#define FO_OP(name) fo_scalar_##name
#define FO_SPLAT(x) (x)
#define FO_LOAD(p) (*(p))
#define FO_STORE(p, v) (*(p) = (v))
#define FO_ABOVE(a, b, x, y) ((a) > (b) ? (x) : (y))
#define FO_WIDEN fo_from_halves_portable
#define FO_PAIRS fo_pair
#define FO_SUMS int32_t
#define FO_NO_SUMS 0
#define FO_LOW_HALVES fo_low_halves
#define FO_SHORT(name) fo_pair_##name
#define FO_DOT(sums, a, b) ((sums) + (a).low * (b).low + (a).high * (b).high)
#define FO_FLOATS(sums) ((float)(sums))
typedef struct {
    int16_t low, high;
} fo_pair;
static FO_INLINE fo_pair fo_low_halves(float a, float b) {
    fo_pair pair;
    memcpy(&pair.low, &a, 2), memcpy(&pair.high, &b, 2);
    return pair;
}
#define FO_ON_BOTH(name, formula) \
    static FO_INLINE int16_t fo_short_##name(int a, int b) { return (int16_t)(formula); } \
    static FO_INLINE fo_pair fo_pair_##name(fo_pair a, fo_pair b) { \
        return (fo_pair){fo_short_##name(a.low, b.low), fo_short_##name(a.high, b.high)}; \
    }
FO_ON_BOTH(min, a < b ? a : b)
FO_ON_BOTH(max, a > b ? a : b)
FO_ON_BOTH(mullo, a * b)
FO_ON_BOTH(mulhrs, (a * b + 0x4000) >> 15)
static FO_INLINE float fo_scalar_add(float a, float b) { return a + b; }
static FO_INLINE float fo_scalar_sub(float a, float b) { return a - b; }
static FO_INLINE float fo_scalar_mul(float a, float b) { return a * b; }
static FO_INLINE float fo_scalar_div(float a, float b) { return a / b; }
static FO_INLINE float fo_scalar_min(float a, float b) { return a < b ? a : b; }
static FO_INLINE float fo_scalar_max(float a, float b) { return a > b ? a : b; }
#include "search.h"

#ifdef FO_VECTOR_NAME
#define FO_NAMED(name) name##_vector
#define FO_CPU FO_TARGET
#define FO_WIDEN fo_from_halves_vector
#ifdef __aarch64__
#define FO_LANES 4
#define FO_VEC float32x4_t
#define FO_OP(name) v##name##q_f32
#define FO_SPLAT vdupq_n_f32
#define FO_LOAD vld1q_f32
#define FO_STORE vst1q_f32
#define FO_ABOVE(a, b, x, y) vbslq_f32(vcgtq_f32(a, b), x, y)
#define FO_PAIRS int16x8_t
#define FO_SUMS int32x4_t
#define FO_NO_SUMS vdupq_n_s32(0)
#define FO_LOW_HALVES(a, b) vtrn1q_s16(vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b))
#define FO_SHORT(name) fo_neon_##name
#define fo_neon_min vminq_s16
#define fo_neon_max vmaxq_s16
#define fo_neon_mullo vmulq_s16
#define fo_neon_mulhrs vqrdmulhq_s16
#define FO_DOT(sums, a, b) \
    vaddq_s32(sums, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
#define FO_FLOATS vcvtq_f32_s32
#else
#define FO_LANES 8
#define FO_VEC __m256
#define FO_OP(name) _mm256_##name##_ps
#define FO_SPLAT _mm256_set1_ps
#define FO_LOAD _mm256_loadu_ps
#define FO_STORE _mm256_storeu_ps
#define FO_ABOVE(a, b, x, y) _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_GT_OQ))
#define FO_PAIRS __m256i
#define FO_SUMS __m256i
#define FO_NO_SUMS _mm256_setzero_si256()
#define FO_LOW_HALVES(a, b) \
    _mm256_blend_epi16(_mm256_castps_si256(a), _mm256_slli_epi32(_mm256_castps_si256(b), 16), 0xAA)
#define FO_SHORT(name) _mm256_##name##_epi16
#define FO_DOT(sums, a, b) _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))
#define FO_FLOATS _mm256_cvtepi32_ps
#endif
#include "search.h"
#endif

#ifdef FO_TARGET_512
#define FO_NAMED(name) name##_512
#define FO_CPU __attribute__((target("avx512f,avx512bw,f16c,popcnt")))
#define FO_WIDEN fo_from_halves_vector
#define FO_LANES 16
#define FO_VEC __m512
#define FO_OP(name) _mm512_##name##_ps
#define FO_SPLAT _mm512_set1_ps
#define FO_LOAD _mm512_loadu_ps
#define FO_STORE _mm512_storeu_ps
#define FO_ABOVE(a, b, x, y) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), y, x)
#define FO_PAIRS __m512i
#define FO_SUMS __m512i
#define FO_NO_SUMS _mm512_setzero_si512()
#define FO_LOW_HALVES(a, b) \
    _mm512_mask_blend_epi16(0xAAAAAAAA, _mm512_castps_si512(a), \
                            _mm512_slli_epi32(_mm512_castps_si512(b), 16))
#define FO_SHORT(name) _mm512_##name##_epi16
#define FO_DOT(sums, a, b) _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))
#define FO_FLOATS _mm512_cvtepi32_ps
#include "search.h"
#endif

typedef struct {
    const char *name;
    /* Fills a row of `out` for each channel from `first` up to `end`. Returns 0, with the rows
     * unfinished, if a weight is NaN or so large that the scales' type could not give it back. */
    int (*quantize)(const fo_matrix *matrix, size_t first, size_t end, fo_rows out);
} fo_quantizer;

/* Fills `sets`, the fastest last, and returns how many there are. */
static int fo_find_quantizers(fo_quantizer *sets) {
    int count = 0;
    sets[count++] = (fo_quantizer){"portable", fo_quantize_portable};
#ifdef FO_VECTOR_NAME
    if (fo_vector_supported()) sets[count++] = (fo_quantizer){FO_VECTOR_NAME, fo_quantize_vector};
#endif
#ifdef FO_TARGET_512
    if (fo_vector_supported() && __builtin_cpu_supports("avx512bw"))
        sets[count++] = (fo_quantizer){"avx512", fo_quantize_512};
#endif
    return count;
}

#endif
