/* The quantiser for one width of vector. blocks.h includes it once for each.
 *
 * A tile holds one block of FO_LANES channels, as a vector for each depth. */

#define FO_ADD FO_OP(add)
#define FO_SUB FO_OP(sub)
#define FO_MUL FO_OP(mul)
#define FO_DIV FO_OP(div)
#define FO_MIN FO_OP(min)
#define FO_MAX FO_OP(max)
#define FO_CLAMP(v, low, high) FO_MIN(FO_MAX(v, low), high)
/* A float near 1.5 * 2^23 has no fraction, so adding that rounds to the nearest even integer, and
 * leaves that integer in the low bits. */
#define FO_SHIFTED(v) FO_ADD(v, FO_SPLAT(12582912.0f))
#define FO_ROUND(v) FO_SUB(FO_SHIFTED(v), FO_SPLAT(12582912.0f))
#define FO_PAIR(a, b) FO_LOW_HALVES(FO_SHIFTED(a), FO_SHIFTED(b))
#define FO_TWICE(v) FO_PAIR(v, v)

/* Reads neighbouring weights. A constant count compiles to a load or two. */
FO_CPU static FO_INLINE void FO_NAMED(fo_read)(const uint8_t *in, int type, size_t count,
                                               float *out) {
    if (type == FO_FLOAT32) memcpy(out, in, 4 * count);
    else FO_WIDEN(in, (uint8_t *)out, count, type == FO_BFLOAT16);
}

/* Reads `count` depths of `lanes` channels. The rest of the tile becomes 0. */
FO_CPU static FO_INLINE void FO_NAMED(fo_read_tile)(const fo_matrix *m, size_t channel,
                                                    size_t lanes, size_t depth, size_t count,
                                                    float *tile) {
    const int type = m->weight_type;
    const size_t size = (size_t)m->block_size, width = type == FO_FLOAT32 ? 4 : 2;
    const size_t stride = width * (m->is_channel_major ? m->depth : m->channels);
    const int is_whole = lanes == FO_LANES && count == size;
    if (!is_whole) memset(tile, 0, sizeof(float) * FO_LANES * size);
    if (!m->is_channel_major) {
        const uint8_t *in = m->weights + depth * stride + channel * width;
        for (size_t k = 0; k < count; k++) {
            FO_PREFETCH((uintptr_t)in + (k + size) * stride); /* no CPU foresees such strides */
            if (is_whole) FO_NAMED(fo_read)(in + k * stride, type, FO_LANES, tile + k * FO_LANES);
            else FO_NAMED(fo_read)(in + k * stride, type, lanes, tile + k * FO_LANES);
        }
        return;
    }
    const uint8_t *in = m->weights + channel * stride + depth * width;
    for (size_t start = 0; start < count; start += 16, in += 16 * width) {
        float rows[FO_LANES][16];
        if (!is_whole) memset(rows, 0, sizeof rows);
        for (size_t lane = 0, left = count - start; lane < lanes; lane++) {
            if (left >= 16) FO_NAMED(fo_read)(in + lane * stride, type, 16, rows[lane]);
            else FO_NAMED(fo_read)(in + lane * stride, type, left, rows[lane]);
        }
        /* With constant bounds, compilers transpose in registers. */
        for (size_t k = 0; k < 16; k++)
            for (size_t lane = 0; lane < FO_LANES; lane++)
                tile[(start + k) * FO_LANES + lane] = rows[lane][k];
    }
}

/* Returns the zero point that centres a grid on `middle`, less `shift`, rounded. */
FO_CPU static FO_INLINE FO_VEC FO_NAMED(fo_centre)(FO_VEC middle, float steps, float top,
                                                   float shift) {
    const FO_VEC centred = FO_SUB(FO_SPLAT(top / 2 - shift), FO_MUL(middle, FO_SPLAT(steps)));
    return FO_CLAMP(FO_ROUND(centred), FO_SPLAT(0.0f), FO_SPLAT(top - 2 * shift));
}

/* Finds the 4-bit grid and zero point that leave the least weighted squared error.
 *
 * Each grid is tried with the two zero points around the one that centres it. For the integers q
 * that it gives, the best scale takes sum(w q x)^2 / sum(w q q) off the error. Sixteen bits are
 * enough to compare those, and in them the search is three times as fast as in floats. */
FO_CPU static FO_INLINE void FO_NAMED(fo_search)(const float *tile, const float *importance,
                                                 size_t size, FO_VEC unit, FO_VEC middle,
                                                 FO_VEC *best_steps, FO_VEC *best_zero) {
    const FO_VEC none = FO_SPLAT(0.0f), fine = FO_MUL(unit, FO_SPLAT(16.0f));
    FO_PAIRS x[FO_MAX_BLOCK / 2], w[FO_MAX_BLOCK / 2], wx[FO_MAX_BLOCK / 2];
    for (size_t k = 0; k < size; k += 2) {
        const FO_VEC x0 = FO_MUL(FO_LOAD(tile + k * FO_LANES), fine);
        const FO_VEC x1 = FO_MUL(FO_LOAD(tile + (k + 1) * FO_LANES), fine);
        const FO_VEC w0 = FO_SPLAT(importance[k]), w1 = FO_SPLAT(importance[k + 1]);
        x[k / 2] = FO_PAIR(FO_MUL(x0, FO_SPLAT(512.0f)), FO_MUL(x1, FO_SPLAT(512.0f)));
        w[k / 2] = FO_PAIR(w0, w1);
        wx[k / 2] = FO_PAIR(FO_MUL(w0, x0), FO_MUL(w1, x1));
    }
    FO_VEC best_gain = none;
    for (const float *grid = fo_grids; *grid; grid++) {
        /* The range is 2^13 in x, so x times this is 2^15 q. */
        const FO_PAIRS steps = FO_TWICE(FO_SPLAT(4 * *grid));
        FO_VEC zeros[2];
        FO_PAIRS lowest[2], highest[2];
        FO_SUMS qx[2], qq[2];
        FO_UNROLL for (int i = 0; i < 2; i++) {
            zeros[i] = FO_ADD(FO_NAMED(fo_centre)(middle, *grid, 15, 0.5f), FO_SPLAT((float)i));
            lowest[i] = FO_TWICE(FO_SUB(none, zeros[i]));
            highest[i] = FO_TWICE(FO_SUB(FO_SPLAT(15.0f), zeros[i]));
            qx[i] = qq[i] = FO_NO_SUMS;
        }
        for (size_t k = 0; k < size / 2; k++) {
            const FO_PAIRS nearest = FO_SHORT(mulhrs)(x[k], steps);
            FO_UNROLL for (int i = 0; i < 2; i++) {
                const FO_PAIRS q = FO_SHORT(min)(FO_SHORT(max)(nearest, lowest[i]), highest[i]);
                qx[i] = FO_DOT(qx[i], q, wx[k]);
                qq[i] = FO_DOT(qq[i], q, FO_SHORT(mullo)(q, w[k]));
            }
        }
        FO_UNROLL for (int i = 0; i < 2; i++) {
            const FO_VEC sum = FO_FLOATS(qx[i]), norm = FO_MAX(FO_FLOATS(qq[i]), FO_SPLAT(1.0f));
            const FO_VEC gain = FO_DIV(FO_MUL(sum, sum), norm);
            *best_steps = FO_ABOVE(gain, best_gain, FO_SPLAT(*grid), *best_steps);
            *best_zero = FO_ABOVE(gain, best_gain, zeros[i], *best_zero);
            best_gain = FO_MAX(gain, best_gain);
        }
    }
}

/* Chooses a grid, and then the scale that suits its integers q best: sum(w q x) / sum(w q q).
 * Returns 0 for weights that cannot be quantised. */
FO_CPU static FO_INLINE int FO_NAMED(fo_fit)(const fo_matrix *m, const float *tile,
                                             const float *importance, float *scales,
                                             float *zero_points) {
    const size_t size = (size_t)m->block_size;
    const float top = (float)((1 << m->bits) - 1);
    const FO_VEC none = FO_SPLAT(0.0f);
    FO_VEC low = none, high = none;
    for (size_t k = 0; k < size; k += 2) {
        const FO_VEC x0 = FO_LOAD(tile + k * FO_LANES), x1 = FO_LOAD(tile + (k + 1) * FO_LANES);
        low = FO_MIN(low, FO_MIN(x0, x1)), high = FO_MAX(high, FO_MAX(x0, x1));
    }
    /* In units of the range, no square of a weight can overflow. */
    const FO_VEC range = FO_MAX(FO_SUB(high, low), FO_SPLAT(1e-30f));
    const FO_VEC unit = FO_DIV(FO_SPLAT(1.0f), range);
    const FO_VEC middle = FO_MUL(FO_MUL(FO_ADD(high, low), unit), FO_SPLAT(0.5f));
    FO_VEC steps = FO_SPLAT(top), zero = FO_NAMED(fo_centre)(middle, top, top, 0);
    if (m->bits == 4) FO_NAMED(fo_search)(tile, importance, size, unit, middle, &steps, &zero);

    const FO_VEC inverse = FO_MUL(unit, steps);
    const FO_VEC lowest = FO_SUB(none, zero), highest = FO_SUB(FO_SPLAT(top), zero);
    FO_VEC qx = none, qq = none;
    for (size_t k = 0; k < size; k++) {
        const FO_VEC x = FO_MUL(FO_LOAD(tile + k * FO_LANES), inverse);
        const FO_VEC q = FO_CLAMP(FO_ROUND(x), lowest, highest);
        const FO_VEC wq = FO_MUL(q, FO_SPLAT(importance[k]));
        qx = FO_ADD(qx, FO_MUL(wq, x)), qq = FO_ADD(qq, FO_MUL(wq, q));
    }
    /* Minima and maxima may lose a NaN, but qx does not. */
    FO_STORE(scales, FO_ADD(FO_MUL(qx, none), FO_MAX(high, FO_SUB(none, low))));
    int fits = 1;
    for (int lane = 0; lane < FO_LANES; lane++)
        fits &= scales[lane] <= (m->scale_type == FO_FLOAT16 ? 32768.0f : 1e37f);
    const FO_VEC stretch = FO_ABOVE(qq, none, FO_DIV(qx, FO_MAX(qq, FO_SPLAT(1.0f))), FO_SPLAT(1.0f));
    FO_STORE(scales, FO_DIV(stretch, inverse));
    FO_STORE(zero_points, zero);
    return fits;
}

/* Rounds a tile, and writes the block of each lane `stride` bytes after that of the one before. */
FO_CPU static FO_INLINE void FO_NAMED(fo_write_codes)(const float *tile, size_t size, const int bits,
                                                      const float *scales, const float *zero_points,
                                                      size_t lanes, uint8_t *codes, size_t stride) {
    const FO_VEC inverse = FO_DIV(FO_SPLAT(1.0f), FO_LOAD(scales)), zero = FO_LOAD(zero_points);
    const FO_VEC base = FO_SPLAT((float)(1 << bits)), top = FO_SUB(base, FO_SPLAT(1.0f));
    const size_t per_short = (size_t)(16 / bits);
    for (const float *end = tile + size * FO_LANES; tile < end; codes += 8) {
        FO_VEC shorts[4];
        FO_UNROLL for (int n = 0; n < 4; n++, tile += per_short * FO_LANES) {
            FO_UNROLL for (size_t i = 1; i <= per_short; i++) {
                FO_VEC code = FO_MUL(FO_LOAD(tile + (per_short - i) * FO_LANES), inverse);
                code = FO_ROUND(FO_CLAMP(FO_ADD(code, zero), FO_SPLAT(0.0f), top));
                shorts[n] = i == 1 ? code : FO_ADD(FO_MUL(shorts[n], base), code);
            }
        }
        const FO_PAIRS words[2] = {FO_PAIR(shorts[0], shorts[1]), FO_PAIR(shorts[2], shorts[3])};
        for (size_t lane = 0; lane < lanes; lane++) {
            memcpy(codes + lane * stride, (const char *)&words[0] + 4 * lane, 4);
            memcpy(codes + lane * stride + 4, (const char *)&words[1] + 4 * lane, 4);
        }
    }
}

FO_CPU static int FO_NAMED(fo_quantize)(const fo_matrix *m, size_t first, size_t end, fo_rows out) {
    const size_t size = (size_t)m->block_size, block_bytes = size * (size_t)m->bits / 8;
    const size_t blocks = (m->depth + size - 1) / size;
    const size_t zero_bytes = (blocks * (size_t)m->bits + 7) / 8;
    const size_t groups = (end - first + FO_LANES - 1) / FO_LANES;
    float tile[FO_MAX_BLOCK * FO_LANES], scales[FO_LANES], zero_points[FO_LANES];
    for (size_t step = 0; step < blocks * groups; step++) {
        /* Tiles are visited in the order in which they are stored. */
        const size_t block = m->is_channel_major ? step % blocks : step / groups;
        const size_t row = (m->is_channel_major ? step / blocks : step % groups) * FO_LANES;
        const size_t lanes = end - first - row < FO_LANES ? end - first - row : FO_LANES;
        const size_t depth = block * size, count = m->depth - depth < size ? m->depth - depth : size;
        FO_NAMED(fo_read_tile)(m, first + row, lanes, depth, count, tile);
        if (!FO_NAMED(fo_fit)(m, tile, m->importance + depth, scales, zero_points)) return 0;
        for (size_t lane = 0; lane < lanes; lane++) {
            const size_t at = (row + lane) * blocks + block;
            scales[lane] = fo_store_scale(scales[lane], out.scales, at, m->scale_type);
            uint8_t zero = (uint8_t)zero_points[lane];
            uint8_t *zeros = out.zero_points + (row + lane) * zero_bytes;
            if (m->bits == 8) zeros[block] = zero;
            else zeros[block / 2] = block % 2 ? (uint8_t)(zeros[block / 2] | zero << 4) : zero;
        }
        uint8_t *codes = out.codes + (row * blocks + block) * block_bytes;
        const size_t stride = blocks * block_bytes;
        if (m->bits == 4)
            FO_NAMED(fo_write_codes)(tile, size, 4, scales, zero_points, lanes, codes, stride);
        else FO_NAMED(fo_write_codes)(tile, size, 8, scales, zero_points, lanes, codes, stride);
    }
    return 1;
}

#undef FO_NAMED
#undef FO_CPU
#undef FO_LANES
#undef FO_VEC
#undef FO_OP
#undef FO_SPLAT
#undef FO_LOAD
#undef FO_STORE
#undef FO_ABOVE
#undef FO_WIDEN
#undef FO_PAIRS
#undef FO_SUMS
#undef FO_NO_SUMS
#undef FO_LOW_HALVES
#undef FO_SHORT
#undef FO_DOT
#undef FO_FLOATS
