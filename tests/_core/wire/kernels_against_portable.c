/* Compares the vector kernels with the portable ones, and prints the names of those it ran.
 * Every buffer ends at a page that cannot be touched, so an overrun is a crash. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "wire/simd/dispatch.h"

#define AREA (1 << 18) /* a multiple of every page size */
#define REQUIRE(condition) \
    if (!(condition)) printf("round %d: %s\n", round_number, #condition), exit(1)

static int round_number;
static uint64_t state = 1;
static uint8_t *input_end, *expected_end, *found_end;

static uint32_t below(uint32_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

static uint8_t *guarded_end(void) {
    uint8_t *area = mmap(NULL, 2 * AREA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mprotect(area, AREA, PROT_READ | PROT_WRITE) == 0);
    return area + AREA;
}

/* Varints of one range of lengths, with stretches of single bytes between them. */
static void fill(uint8_t *in, size_t size, uint32_t longest) {
    uint32_t shortest = 1 + below(longest), singles = 0;
    for (size_t pos = 0; pos < size;) {
        if (!below(200)) singles = below(300);
        uint32_t length = singles ? (singles--, 1) : shortest + below(longest - shortest + 1);
        while (length-- && pos < size) in[pos++] = (uint8_t)(below(128) | (length ? 0x80 : 0));
    }
    if (size) in[size - 1] &= 0x7F;
}

static void compare_varints(const fo_kernels *portable, const fo_kernels *vector) {
    size_t size = below(4) ? below(400) : below(6000), used[2];
    uint8_t *in = input_end - size;
    fill(in, size, 1 + below(10));
    if (size > 20 && !below(4)) memset(in + below((uint32_t)size - 12), 0x80, 9 + below(2));
    int64_t count = portable->count(in, size);
    REQUIRE(vector->count(in, size) == count);
    for (int width = 1; width <= 8; width *= 2) {
        size_t room = count < 0 || !below(3) ? below((uint32_t)size + 1) : (size_t)count;
        uint8_t *expected = expected_end - room * width, *found = found_end - room * width;
        size_t decoded = vector->decode(in, size, found, room, width, &used[0]);
        if (count < 0) continue; /* any values will do, but they must stay in bounds */
        REQUIRE(decoded == portable->decode(in, size, expected, room, width, &used[1]));
        REQUIRE(used[0] == used[1] && memcmp(expected, found, decoded * width) == 0);
    }
}

static void compare_bits(const fo_kernels *portable, const fo_kernels *vector, int bits) {
    size_t count = below(700), size = (count * bits + 7) / 8;
    uint8_t *in = input_end - size, *expected = expected_end - count, *found = found_end - count;
    for (size_t i = 0; i < size; i++) in[i] = (uint8_t)below(256);
    portable->unpack(in, expected, count, bits);
    vector->unpack(in, found, count, bits);
    REQUIRE(memcmp(expected, found, count) == 0);
    fo_pack(expected, found_end - size, count, bits);
    REQUIRE(memcmp(in, found_end - size, count * bits / 8) == 0);
}

/* Random bits, mixed with those around each place where rounding changes its ways. */
static void compare_halves(const fo_kernels *portable, const fo_kernels *vector, int brain) {
    static const uint32_t edges[] = {2,          0x33000000, 0x33C00000, 0x387FE000, 0x38800000,
                                     0x3F801000, 0x3F818000, 0x477FF000, 0x7F7F8000, FO_INFINITY};
    size_t count = below(70);
    uint8_t *in = input_end - 4 * count, *expected = expected_end - 2 * count;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = below(3) ? below(1u << 31) : edges[below(10)] + below(5) - 2;
        bits = (below(4) ? bits : bits & ~0xFFFu) | below(2) << 31;
        memcpy(in + 4 * i, &bits, 4);
    }
    size_t clamped = portable->to_halves(in, expected, count, brain);
    REQUIRE(vector->to_halves(in, found_end - 2 * count, count, brain) == clamped);
    REQUIRE(memcmp(expected, found_end - 2 * count, 2 * count) == 0);
    portable->from_halves(input_end - 2 * count, expected_end - 4 * count, count, brain);
    vector->from_halves(input_end - 2 * count, found_end - 4 * count, count, brain);
    REQUIRE(memcmp(expected_end - 4 * count, found_end - 4 * count, 4 * count) == 0);
}

int main(void) {
    fo_kernels sets[FO_MAX_KERNEL_SETS];
    int count = fo_find_kernels(sets);
    input_end = guarded_end(), expected_end = guarded_end(), found_end = guarded_end();
    for (const fo_kernels *set = sets; set < sets + count; set++) {
        printf("%s\n", set->name);
        for (round_number = 0; round_number < 10000; round_number++) {
            compare_varints(&sets[0], set);
            compare_bits(&sets[0], set, 2 + 2 * (round_number % 3));
            compare_halves(&sets[0], set, round_number % 2);
        }
    }
    return 0;
}
