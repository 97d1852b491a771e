/* Shuffle tables that gather the lanes whose bit is set in an 8-bit mask. */
#ifndef FASTONNX_SHUFFLES_H
#define FASTONNX_SHUFFLES_H

#include <stdint.h>

static uint8_t fo_gather8[256][8];   /* of 8-bit lanes; also the positions of the bits */
static uint8_t fo_gather16[256][16]; /* of 16-bit lanes */
static uint8_t fo_set_bits[256];

static void fo_fill_shuffles(void) {
    for (int mask = 0; mask < 256; mask++) {
        int count = 0;
        for (int lane = 0; lane < 8; lane++) {
            if (!(mask >> lane & 1)) continue;
            fo_gather8[mask][count] = (uint8_t)lane;
            fo_gather16[mask][2 * count] = (uint8_t)(2 * lane);
            fo_gather16[mask][2 * count + 1] = (uint8_t)(2 * lane + 1);
            count++;
        }
        fo_set_bits[mask] = (uint8_t)count;
    }
}

#endif
