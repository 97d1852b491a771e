/* The vector kernels' loops, written once over the steps that avx2.h and neon.h each define.
 *
 * Input goes in blocks of 64 bytes, whose continuation bits make one word. Shifted by one, its
 * complement marks where varints start. No step branches on a varint's length, so a ten-byte
 * negative value costs what its bytes cost.
 *
 *   fo_more_bits(in)                   the continuation bits of a block
 *   fo_step8, fo_step16(in, starts, out)  the low 8 or 16 bits of each varint that starts in a
 *                                      block, computed at every byte and then gathered
 *   fo_list_starts(starts, base, out)  the positions of the set bits, plus `base`
 *   fo_step_wide(in, at, out, width)   the four varints at positions at[0..3]
 *   fo_widen(in, out, width)           a block of one-byte varints
 *   fo_unpack_step(in, out, bits)      64 sub-byte elements
 *   fo_to_halves_step, fo_from_halves_step(in, out, brain)  exactly eight floats
 *
 * A step may read FO_SLACK bytes past its block and write garbage for up to 64 elements. */
#ifndef FASTONNX_VECTOR_H
#define FASTONNX_VECTOR_H

#define FO_SLACK 16
#define FO_BATCH 1024 /* input bytes whose starts are listed before any is decoded */

FO_TARGET static int64_t fo_count_vector(const uint8_t *in, size_t size) {
    uint64_t previous = 0, too_long = 0;
    int64_t count = 0;
    size_t pos = 0;
    for (; pos + 64 <= size; pos += 64) {
        uint64_t more = fo_more_bits(in + pos);
        /* A run that crosses blocks lies within the 64 bits around their border. */
        uint64_t border = previous >> 32 | more << 32;
        uint64_t a2 = more & more >> 1, a4 = a2 & a2 >> 2;
        uint64_t b2 = border & border >> 1, b4 = b2 & b2 >> 2;
        too_long |= (a4 & a4 >> 4 & a2 >> 8) | (b4 & b4 >> 4 & b2 >> 8);
        count += fo_popcount(~more);
        previous = more;
    }
    size_t run = 0;
    while (run < FO_MAX_VARINT && previous >> (63 - run) & 1) run++;
    int64_t rest = fo_count_after(in + pos, size - pos, run);
    return too_long || rest < 0 ? FO_TOO_LONG : count + rest;
}

FO_TARGET static FO_INLINE size_t fo_decode_blocks(const uint8_t *in, size_t size, uint8_t *out,
                                                   size_t room, int width, size_t *used) {
    uint16_t at[FO_BATCH + 64];
    uint64_t inside = 0; /* 1 if the block begins inside a varint */
    size_t pos = 0, count = 0;
    while (pos + 64 + FO_SLACK <= size && count + 128 <= room) {
        uint64_t more = fo_more_bits(in + pos);
        if (!(more | inside)) {
            fo_widen(in + pos, out + count * width, width);
            count += 64;
            pos += 64;
        } else if (width <= 2) {
            uint64_t starts = ~(more << 1 | inside);
            if (width == 1) fo_step8(in + pos, starts, out + count);
            else fo_step16(in + pos, starts, out + 2 * count);
            count += fo_popcount(starts);
            inside = more >> 63;
            pos += 64;
        } else {
            size_t first = pos, listed = 0;
            do {
                more = fo_more_bits(in + pos);
                uint64_t starts = ~(more << 1 | inside);
                fo_list_starts(starts, (uint16_t)(pos - first), at + listed);
                listed += fo_popcount(starts);
                inside = more >> 63;
                pos += 64;
            } while (pos - first < FO_BATCH && pos + 64 + FO_SLACK <= size &&
                     count + listed + 128 <= room);
            memset(at + listed, 0, 4 * sizeof *at);
            for (size_t i = 0; i < listed; i += 4)
                fo_step_wide(in + first, at + i, out + (count + i) * width, width);
            count += listed;
        }
    }
    return fo_decode_rest(in, size, out, room, width, used, pos, count, inside);
}

FO_TARGET static size_t fo_decode_vector(const uint8_t *in, size_t size, uint8_t *out,
                                         size_t room, int width, size_t *used) {
    FO_BY_WIDTH(fo_decode_blocks)
}

FO_TARGET static void fo_unpack_vector(const uint8_t *in, uint8_t *out, size_t count, int bits) {
    /* 64 further elements are at least FO_SLACK further bytes. */
    for (; count >= 128; count -= 64, out += 64, in += 8 * bits) fo_unpack_step(in, out, bits);
    fo_unpack_portable(in, out, count, bits);
}

FO_TARGET static size_t fo_to_halves_vector(const uint8_t *in, uint8_t *out, size_t count, int brain) {
    size_t clamped = 0;
    for (; count >= 8; count -= 8, in += 32, out += 16) clamped += fo_to_halves_step(in, out, brain);
    return clamped + fo_to_halves_portable(in, out, count, brain);
}

FO_TARGET static void fo_from_halves_vector(const uint8_t *in, uint8_t *out, size_t count, int brain) {
    for (; count >= 8; count -= 8, in += 16, out += 32) fo_from_halves_step(in, out, brain);
    fo_from_halves_portable(in, out, count, brain);
}

#endif
