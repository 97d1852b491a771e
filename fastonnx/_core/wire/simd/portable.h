/* The kernels in plain C: the fallback, the reference for tests, and the tail of every
 * vector kernel. No kernel trusts its input, since a mapped file can change under it. */
#ifndef FASTONNX_PORTABLE_H
#define FASTONNX_PORTABLE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastonnx hands out views of little-endian data, so it needs a little-endian host"
#endif

#define FO_MAX_VARINT 10
#define FO_TOO_LONG (-1)

/* The body of a decoding kernel. Each width gets a loop of its own, in which it is a constant. */
#define FO_BY_WIDTH(loop)                               \
    switch (width) {                                    \
    case 1: return loop(in, size, out, room, 1, used);  \
    case 2: return loop(in, size, out, room, 2, used);  \
    case 4: return loop(in, size, out, room, 4, used);  \
    default: return loop(in, size, out, room, 8, used); \
    }

/* `run` continuation bytes came just before `in`. */
static int64_t fo_count_after(const uint8_t *in, size_t size, size_t run) {
    int64_t count = 0;
    for (size_t i = 0; i < size; i++) {
        size_t more = in[i] >> 7;
        run = (run + 1) * more;
        count += 1 - more;
        if (run >= FO_MAX_VARINT) return FO_TOO_LONG;
    }
    return count;
}

static int64_t fo_count_portable(const uint8_t *in, size_t size) {
    return fo_count_after(in, size, 0);
}

static inline size_t fo_decode_as(const uint8_t *in, size_t size, uint8_t *out, size_t room,
                                  size_t width, size_t *used) {
    size_t pos = 0, count = 0;
    for (; count < room && pos < size; count++) {
        uint64_t value = 0;
        unsigned shift = 0;
        uint8_t byte;
        do {
            byte = in[pos++];
            value |= (uint64_t)(byte & 0x7F) << (shift & 63);
            shift += 7;
        } while (byte >= 0x80 && pos < size);
        memcpy(out + count * width, &value, width);
    }
    *used = pos;
    return count;
}

static size_t fo_decode_portable(const uint8_t *in, size_t size, uint8_t *out, size_t room,
                                 int width, size_t *used) {
    FO_BY_WIDTH(fo_decode_as)
}

/* Finishes for a vector kernel that stopped at `pos`, perhaps `inside` the last of `count`. */
static inline size_t fo_decode_rest(const uint8_t *in, size_t size, uint8_t *out, size_t room,
                                    int width, size_t *used, size_t pos, size_t count,
                                    uint64_t inside) {
    while (inside && pos < size) inside = in[pos++] >> 7;
    count += fo_decode_portable(in + pos, size - pos, out + count * width, room - count, width, used);
    *used += pos;
    return count;
}

static void fo_unpack_portable(const uint8_t *in, uint8_t *out, size_t count, int bits) {
    uint32_t pending = 0;
    int held = 0;
    for (size_t i = 0; i < count; i++) {
        if (held < bits) {
            pending |= (uint32_t)*in++ << held;
            held += 8;
        }
        out[i] = pending & ((1u << bits) - 1);
        pending >>= bits;
        held -= bits;
    }
}

/* Eight elements make `bits` whole bytes, so they are packed in one 64-bit word. */
static inline void fo_pack(const uint8_t *in, uint8_t *out, size_t count, int bits) {
    const uint64_t lanes = ((1u << bits) - 1) * 0x0101010101010101u;
    for (size_t i = 0; i < count; i += 8, out += bits) {
        size_t taken = count - i < 8 ? count - i : 8;
        uint64_t word = 0;
        if (taken == 8) memcpy(&word, in + i, 8);
        else memcpy(&word, in + i, taken);
        word &= lanes;
        word = (word & 0x00FF00FF00FF00FFu) | (word & 0xFF00FF00FF00FF00u) >> (8 - bits);
        word = (word & 0x0000FFFF0000FFFFu) | (word & 0xFFFF0000FFFF0000u) >> (16 - 2 * bits);
        word = (word & 0x00000000FFFFFFFFu) | (word & 0xFFFFFFFF00000000u) >> (32 - 4 * bits);
        if (count - i >= 32) memcpy(out, &word, 8); /* the next words overwrite the excess */
        else memcpy(out, &word, (taken * bits + 7) / 8);
    }
}

/* The bits of float32's infinity, and of the least magnitude that would round to a half's.
 * A half is a float16, or with `brain` a bfloat16. */
#define FO_INFINITY 0x7F800000
#define FO_TOO_LARGE(brain) ((brain) ? 0x7F7F8000 : 0x477FF000)

static inline uint32_t fo_shift_to_even(uint32_t bits, unsigned shift) {
    return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static inline uint32_t fo_half_magnitude(uint32_t bits, int brain) {
    if (brain) return bits > FO_INFINITY ? bits >> 16 | 0x40 : fo_shift_to_even(bits, 16);
    if (bits >= FO_INFINITY) return 0x7C00 | (bits > FO_INFINITY) << 9 | (bits >> 13 & 0x3FF);
    if (bits >= 113u << 23) return fo_shift_to_even(bits - (112u << 23), 13);
    if (bits < 102u << 23) return 0;
    return fo_shift_to_even((bits & 0x7FFFFF) | 0x800000, 126 - (bits >> 23)); /* subnormal */
}

static size_t fo_to_halves_portable(const uint8_t *in, uint8_t *out, size_t count, int brain) {
    const uint32_t limit = FO_TOO_LARGE(brain);
    size_t clamped = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, in + 4 * i, 4);
        uint32_t magnitude = bits & 0x7FFFFFFF;
        if (magnitude >= limit && magnitude < FO_INFINITY) magnitude = limit - 1, clamped++;
        uint16_t half = (uint16_t)((bits >> 16 & 0x8000) | fo_half_magnitude(magnitude, brain));
        memcpy(out + 2 * i, &half, 2);
    }
    return clamped;
}

static inline uint32_t fo_single_magnitude(uint32_t half) {
    if (half >= 0x7C00) return FO_INFINITY | (uint32_t)(half > 0x7C00) << 22 | half << 13;
    if (half >= 0x400) return (half << 13) + (112u << 23);
    float subnormal = (float)half / (1 << 24);
    memcpy(&half, &subnormal, 4);
    return half;
}

static void fo_from_halves_portable(const uint8_t *in, uint8_t *out, size_t count, int brain) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = in[2 * i] | (uint32_t)in[2 * i + 1] << 8;
        bits = brain ? bits << 16 : (bits & 0x8000) << 16 | fo_single_magnitude(bits & 0x7FFF);
        memcpy(out + 4 * i, &bits, 4);
    }
}

#endif
