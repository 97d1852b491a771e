/* The steps of vector.h for AArch64, where NEON is always present. */
#ifndef FASTONNX_NEON_H
#define FASTONNX_NEON_H

#include <arm_neon.h>

#include "shuffles.h"

#define FO_VECTOR_NAME "neon"
#define FO_TARGET
#define FO_STEP static FO_INLINE

static int fo_vector_supported(void) { return 1; }

FO_STEP uint64_t fo_more_bits(const uint8_t *in) {
    /* Byte k of plane j is input byte 4k + j. Stack the planes' top bits into nibbles. */
    uint8x16x4_t planes = vld4q_u8(in);
    uint8x16_t nibbles = vsriq_n_u8(vsriq_n_u8(planes.val[3], planes.val[2], 1),
                                    vsriq_n_u8(planes.val[1], planes.val[0], 1), 2);
    nibbles = vsriq_n_u8(nibbles, nibbles, 4);
    return vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(vreinterpretq_u16_u8(nibbles), 4)), 0);
}

FO_STEP void fo_widen(const uint8_t *in, uint8_t *out, int width) {
    /* An index past the table gives zero, and saturation keeps such an index out there. */
    uint8_t lanes[16];
    for (int i = 0; i < 16; i++) lanes[i] = i % width ? 0xFF : (uint8_t)(i / width);
    for (int i = 0; i < 64; i += 16) {
        uint8x16_t bytes = vld1q_u8(in + i), index = vld1q_u8(lanes);
        for (int part = 0; part < width; part++, out += 16) {
            vst1q_u8(out, vqtbl1q_u8(bytes, index));
            index = vqaddq_u8(index, vdupq_n_u8((uint8_t)(16 / width)));
        }
    }
}

FO_STEP void fo_step8(const uint8_t *in, uint64_t starts, uint8_t *out) {
    FO_UNROLL for (int i = 0; i < 64; i += 8, starts >>= 8) {
        /* Bit 7 of the value is the continuation bit and bit 0 of the next byte. */
        uint8x8_t low = vand_u8(vld1_u8(in + i), vsli_n_u8(vdup_n_u8(0x7F), vld1_u8(in + i + 1), 7));
        vst1_u8(out, vtbl1_u8(low, vld1_u8(fo_gather8[starts & 0xFF])));
        out += fo_set_bits[starts & 0xFF];
    }
}

FO_STEP void fo_step16(const uint8_t *in, uint64_t starts, uint8_t *out) {
    const uint16x8_t more = vdupq_n_u16(0x80);
    FO_UNROLL for (int i = 0; i < 64; i += 8, starts >>= 8) {
        uint16x8_t b0 = vmovl_u8(vld1_u8(in + i)), b1 = vmovl_u8(vld1_u8(in + i + 1));
        uint16x8_t v = vandq_u16(vmovl_u8(vld1_u8(in + i + 2)), vtstq_u16(b1, more));
        v = vandq_u16(vsliq_n_u16(b1, v, 7), vtstq_u16(b0, more));
        uint8x16_t values = vreinterpretq_u8_u16(vsliq_n_u16(b0, v, 7));
        vst1q_u8(out, vqtbl1q_u8(values, vld1q_u8(fo_gather16[starts & 0xFF])));
        out += 2 * fo_set_bits[starts & 0xFF];
    }
}

FO_STEP void fo_list_starts(uint64_t starts, uint16_t base, uint16_t *out) {
    FO_UNROLL for (int i = 0; i < 64; i += 8, starts >>= 8) {
        vst1q_u16(out, vaddw_u8(vdupq_n_u16(base + i), vld1_u8(fo_gather8[starts & 0xFF])));
        out += fo_set_bits[starts & 0xFF];
    }
}

FO_STEP void fo_step_wide(const uint8_t *in, const uint16_t *at, uint8_t *out, int width) {
    const uint64x2_t seven = vdupq_n_u64(0x7F7F7F7F7F7F7F7Fu);
    for (int i = 0; i < 4; i += 2, out += 2 * width) {
        uint64x2_t even = vreinterpretq_u64_u8(vld1q_u8(in + at[i]));
        uint64x2_t odd = vreinterpretq_u64_u8(vld1q_u8(in + at[i + 1]));
        uint64x2_t head = vzip1q_u64(even, odd), tail = vzip2q_u64(even, odd);
        /* One less than the last-byte marks keeps every bit below the first of them. */
        uint64x2_t ends = vbicq_u64(vdupq_n_u64(0x8080808080808080u), head);
        uint64x2_t keep = veorq_u64(ends, vsubq_u64(ends, vdupq_n_u64(1)));
        uint16x8_t pairs = vreinterpretq_u16_u64(vandq_u64(vandq_u64(head, seven), keep));
        uint32x4_t fours = vreinterpretq_u32_u16(vsliq_n_u16(pairs, vshrq_n_u16(pairs, 8), 7));
        uint64x2_t v = vreinterpretq_u64_u32(vsliq_n_u32(fours, vshrq_n_u32(fours, 16), 14));
        v = vsliq_n_u64(v, vshrq_n_u64(v, 32), 28);
        if (width == 4) {
            vst1_u8(out, vreinterpret_u8_u32(vmovn_u64(v)));
            continue;
        }
        /* Bytes nine and ten give the top eight bits, as two bytes do in fo_step8. */
        tail = vandq_u64(tail, vorrq_u64(vshrq_n_u64(tail, 1), seven));
        v = vsliq_n_u64(v, vandq_u64(tail, vceqzq_u64(ends)), 56);
        vst1q_u8(out, vreinterpretq_u8_u64(v));
    }
}

FO_STEP void fo_unpack_step(const uint8_t *in, uint8_t *out, int bits) {
    const uint8x16_t low = vdupq_n_u8((uint8_t)((1 << bits) - 1));
    if (bits == 4) {
        for (int i = 0; i < 32; i += 16) {
            uint8x16_t v = vld1q_u8(in + i);
            uint8x16x2_t planes = {{vandq_u8(v, low), vshrq_n_u8(v, 4)}};
            vst2q_u8(out + 2 * i, planes);
        }
    } else if (bits == 2) {
        uint8x16_t v = vld1q_u8(in);
        uint8x16x4_t planes = {{vandq_u8(v, low), vandq_u8(vshrq_n_u8(v, 2), low),
                                vandq_u8(vshrq_n_u8(v, 4), low), vshrq_n_u8(v, 6)}};
        vst4q_u8(out, planes);
    } else {
        uint8x16x3_t v = vld3q_u8(in);
        uint8x16x4_t planes = {{vandq_u8(v.val[0], low),
                                vandq_u8(vsliq_n_u8(vshrq_n_u8(v.val[0], 6), v.val[1], 2), low),
                                vandq_u8(vsliq_n_u8(vshrq_n_u8(v.val[1], 4), v.val[2], 4), low),
                                vshrq_n_u8(v.val[2], 2)}};
        vst4q_u8(out, planes);
    }
}

FO_STEP size_t fo_to_halves_step(const uint8_t *in, uint8_t *out, int brain) {
    const uint32x4_t infinity = vdupq_n_u32(FO_INFINITY), unsigned_bits = vdupq_n_u32(0x7FFFFFFF);
    const uint32x4_t largest = vdupq_n_u32(FO_TOO_LARGE(brain) - 1);
    uint32x4_t clamped = vdupq_n_u32(0);
    for (int i = 0; i < 2; i++) {
        uint32x4_t v = vreinterpretq_u32_u8(vld1q_u8(in + 16 * i));
        uint32x4_t magnitude = vandq_u32(v, unsigned_bits);
        uint32x4_t over = vandq_u32(vcgtq_u32(magnitude, largest), vcltq_u32(magnitude, infinity));
        v = vbslq_u32(vandq_u32(over, unsigned_bits), largest, v);
        clamped = vsubq_u32(clamped, over);
        uint16x4_t halves;
        if (brain) {
            uint32x4_t odd = vandq_u32(vshrq_n_u32(v, 16), vdupq_n_u32(1));
            uint32x4_t rounded = vaddq_u32(v, vaddq_u32(odd, vdupq_n_u32(0x7FFF)));
            uint32x4_t quiet = vorrq_u32(v, vdupq_n_u32(0x400000));
            halves = vshrn_n_u32(vbslq_u32(vcgtq_u32(magnitude, infinity), quiet, rounded), 16);
        } else {
            halves = vreinterpret_u16_f16(vcvt_f16_f32(vreinterpretq_f32_u32(v)));
        }
        vst1_u8(out + 8 * i, vreinterpret_u8_u16(halves));
    }
    return vaddvq_u32(clamped);
}

FO_STEP void fo_from_halves_step(const uint8_t *in, uint8_t *out, int brain) {
    for (int i = 0; i < 2; i++) {
        uint16x4_t v = vreinterpret_u16_u8(vld1_u8(in + 8 * i));
        vst1q_u8(out + 16 * i, brain ? vreinterpretq_u8_u32(vshll_n_u16(v, 16))
                                     : vreinterpretq_u8_f32(vcvt_f32_f16(vreinterpret_f16_u16(v))));
    }
}

#endif
