/* Compares the vector quantisers with the portable one. Prints the names of those it ran, and a
 * hash of their bytes, which must be the same on every CPU. Every buffer ends at a page that cannot
 * be touched, so an overrun is a crash. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "quantizing/blocks.h"

#define AREA (1 << 18) /* a multiple of every page size */
#define REQUIRE(condition) \
    if (!(condition)) printf("round %d: %s\n", round_number, #condition), exit(1)

static int round_number;
static uint64_t state = 1, hash;
static uint8_t *ends[8];

static uint32_t below(uint32_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

/* Random bits, with exponents from a range that may lie anywhere, and stretches of zeros. */
static void fill(uint8_t *weights, size_t count, int type) {
    int width = type == FO_FLOAT32 ? 32 : 16, exponent_bits = type == FO_FLOAT16 ? 5 : 8;
    int fraction_bits = width - 1 - exponent_bits;
    uint32_t spread = 1 + below(6), lowest = below((1u << exponent_bits) - spread + 1);
    uint32_t signs = 1 + !!below(4), zeros = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = below(signs) << (width - 1);
        if (!below(300)) zeros = below(100);
        if (zeros) zeros--;
        else {
            bits |= (lowest + below(spread)) << fraction_bits;
            bits |= below(1u << fraction_bits);
        }
        memcpy(weights + i * (size_t)width / 8, &bits, (size_t)width / 8);
    }
}

static void compare(const fo_quantizer *sets, int set_count) {
    fo_matrix m;
    m.channels = 1 + below(40), m.depth = 1 + below(below(4) ? 100 : 600);
    m.is_channel_major = (int)below(2), m.weight_type = (int)below(3);
    m.scale_type = below(4) ? m.weight_type : (int)below(3);
    m.bits = 4 << below(2), m.block_size = 16 << below(5);
    uint8_t *weights = ends[6] - m.channels * m.depth * (m.weight_type == FO_FLOAT32 ? 4 : 2);
    size_t blocks = (m.depth - 1) / (size_t)m.block_size + 1, bits = (size_t)m.bits;
    size_t padded = blocks * (size_t)m.block_size;
    float *importance = (float *)(void *)ends[7] - padded;
    fill(weights, m.channels * m.depth, m.weight_type);
    for (size_t k = 0; k < padded; k++) importance[k] = (float)(FO_MAX_IMPORTANCE >> below(11));
    m.weights = weights, m.importance = importance;

    size_t first = below((uint32_t)m.channels), rows = m.channels - first;
    size_t sizes[3] = {rows * padded * bits / 8,
                       rows * blocks * (m.scale_type == FO_FLOAT32 ? 4 : 2),
                       rows * ((blocks * bits + 7) / 8)};
    fo_rows expected = {ends[0] - sizes[0], ends[1] - sizes[1], ends[2] - sizes[2]};
    fo_rows actual = {ends[3] - sizes[0], ends[4] - sizes[1], ends[5] - sizes[2]};
    int is_done = sets[0].quantize(&m, first, m.channels, expected);
    for (int part = 0; part < 3 && is_done; part++)
        for (uint8_t *at = ends[part] - sizes[part]; at < ends[part]; at++) hash = hash * 31 + *at;
    for (int set = 1; set < set_count; set++) {
        for (int part = 0; part < 3; part++) memset(ends[3 + part] - sizes[part], 0xA5, sizes[part]);
        REQUIRE(sets[set].quantize(&m, first, m.channels, actual) == is_done);
        for (int part = 0; part < 3 && is_done; part++)
            REQUIRE(!memcmp(ends[part] - sizes[part], ends[3 + part] - sizes[part], sizes[part]));
    }
}

int main(void) {
    fo_quantizer sets[FO_MAX_KERNEL_SETS];
    int set_count = fo_find_quantizers(sets);
    for (int i = 0; i < 8; i++) {
        uint8_t *area = mmap(NULL, 2 * AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(mprotect(area, AREA, PROT_READ | PROT_WRITE) == 0);
        ends[i] = area + AREA;
    }
    for (round_number = 0; round_number < 250; round_number++) compare(sets, set_count);
    for (int set = 0; set < set_count; set++) printf("%s ", sets[set].name);
    printf("%llx\n", (unsigned long long)hash);
    return 0;
}
