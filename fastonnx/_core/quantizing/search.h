/* The quantiser for one width of vector. blocks.h includes it once for each.
 *
 * A tile holds one block of FO_LANES channels, as a vector for each depth. */

#define FO_ADD FO_OP(add)
#define FO_SUB FO_OP(sub)
#define FO_MUL FO_OP(mul)
#define FO_DIV FO_OP(div)
#define FO_CLAMP(v, low, high) FO_OP(min)(FO_OP(max)(v, low), high)
/* A float near 1.5 * 2^23 has no fraction, so adding that rounds to the nearest even integer. */
#define FO_ROUND(v) FO_SUB(FO_ADD(v, FO_SPLAT(12582912.0f)), FO_SPLAT(12582912.0f))

FO_CPU static FO_INLINE void FO_NAMED(fo_read)(const fo_matrix *m, size_t at, size_t count,
                                               float *out) {
    if (m->weight_type == FO_FLOAT32) memcpy(out, m->weights + 4 * at, 4 * count);
    else FO_WIDEN(m->weights + 2 * at, (uint8_t *)out, count, m->weight_type == FO_BFLOAT16);
}

/* Reads `count` depths of `lanes` channels. The rest of the tile becomes 0. */
FO_CPU static FO_INLINE void FO_NAMED(fo_read_tile)(const fo_matrix *m, size_t channel,
                                                    size_t lanes, size_t depth, size_t count,
                                                    float *tile) {
    if (lanes < FO_LANES || count < (size_t)m->block_size)
        memset(tile, 0, sizeof(float) * FO_LANES * (size_t)m->block_size);
    if (m->is_channel_major) {
        float row[FO_MAX_BLOCK];
        for (size_t lane = 0; lane < lanes; lane++) {
            FO_NAMED(fo_read)(m, (channel + lane) * m->depth + depth, count, row);
            for (size_t k = 0; k < count; k++) tile[k * FO_LANES + lane] = row[k];
        }
        return;
    }
    for (size_t k = 0, at = depth * m->channels + channel; k < count; k++, at += m->channels) {
        /* The first call has a constant length, so it compiles to one load. */
        if (lanes == FO_LANES) FO_NAMED(fo_read)(m, at, FO_LANES, tile + k * FO_LANES);
        else FO_NAMED(fo_read)(m, at, lanes, tile + k * FO_LANES);
    }
}

/* Finds the scale and the zero point that leave the least weighted squared error.
 *
 * Each grid is tried with the two zero points around the one that centres it. For the integers q
 * that it gives, the best scale is sum(w q x) / sum(w q q), and that takes sum(w q x) times the
 * scale off the error. Returns 0 for weights that cannot be quantised. */
FO_CPU static FO_INLINE int FO_NAMED(fo_search)(const fo_matrix *m, const float *tile,
                                                const float *importance, size_t count,
                                                float *scales, float *zero_points) {
    const FO_VEC none = FO_SPLAT(0.0f), one = FO_SPLAT(1.0f), half = FO_SPLAT(0.5f);
    const FO_VEC top = FO_SPLAT((float)((1 << m->bits) - 1));
    FO_VEC low = none, high = none, poison = none;
    for (size_t k = 0; k < count; k++) {
        FO_VEC x = FO_LOAD(tile + k * FO_LANES);
        low = FO_OP(min)(low, x), high = FO_OP(max)(high, x);
        poison = FO_ADD(poison, FO_MUL(x, none)); /* NaN, if x is not finite */
    }
    FO_STORE(scales, FO_ADD(poison, FO_OP(max)(high, FO_SUB(none, low))));
    for (int lane = 0; lane < FO_LANES; lane++)
        if (!(scales[lane] <= (m->scale_type == FO_FLOAT16 ? 32768.0f : 1e37f))) return 0;

    /* The search works on weights in units of the range, whose squares cannot overflow. */
    const FO_VEC range = FO_OP(max)(FO_SUB(high, low), FO_SPLAT(1e-30f)), unit = FO_DIV(one, range);
    const FO_VEC middle = FO_MUL(FO_MUL(FO_ADD(high, low), unit), half);
    FO_VEC scaled[FO_MAX_BLOCK], weighted[FO_MAX_BLOCK];
    for (size_t k = 0; k < count; k++) {
        scaled[k] = FO_MUL(FO_LOAD(tile + k * FO_LANES), unit);
        weighted[k] = FO_MUL(scaled[k], FO_SPLAT(importance[k]));
    }
    FO_VEC best_gain = none, best_scale = FO_DIV(one, top), best_zero = none;
    for (const float *grid = m->bits == 4 ? fo_grids_4 : fo_grids_8; *grid; grid++) {
        const FO_VEC steps = FO_SPLAT(*grid);
        const FO_VEC centred = FO_SUB(FO_MUL(top, half), FO_MUL(middle, steps));
        FO_VEC lowest[2], highest[2], qx[2] = {none, none}, qq[2] = {none, none};
        lowest[0] = FO_SUB(none, FO_CLAMP(FO_ROUND(FO_SUB(centred, half)), none, FO_SUB(top, one)));
        lowest[1] = FO_SUB(lowest[0], one);
        highest[0] = FO_ADD(lowest[0], top), highest[1] = FO_ADD(lowest[1], top);
        for (size_t k = 0; k < count; k++) {
            const FO_VEC nearest = FO_ROUND(FO_MUL(scaled[k], steps)), w = FO_SPLAT(importance[k]);
            FO_UNROLL for (int i = 0; i < 2; i++) {
                const FO_VEC q = FO_CLAMP(nearest, lowest[i], highest[i]);
                qx[i] = FO_ADD(qx[i], FO_MUL(q, weighted[k]));
                qq[i] = FO_ADD(qq[i], FO_MUL(FO_MUL(q, q), w));
            }
        }
        FO_UNROLL for (int i = 0; i < 2; i++) {
            const FO_VEC scale = FO_DIV(qx[i], FO_OP(max)(qq[i], FO_SPLAT(1e-30f)));
            const FO_VEC gain = FO_MUL(scale, qx[i]);
            best_scale = FO_ABOVE(gain, best_gain, scale, best_scale);
            best_zero = FO_ABOVE(gain, best_gain, FO_SUB(none, lowest[i]), best_zero);
            best_gain = FO_OP(max)(gain, best_gain);
        }
    }
    FO_STORE(scales, FO_MUL(best_scale, range));
    FO_STORE(zero_points, best_zero);
    return 1;
}

/* Rounds a tile, and writes the block of each lane `stride` bytes after that of the one before. */
FO_CPU static FO_INLINE void FO_NAMED(fo_write_codes)(const fo_matrix *m, const float *tile,
                                                      const float *scales, const float *zero_points,
                                                      size_t lanes, uint8_t *codes, size_t stride) {
    const FO_VEC inverse = FO_DIV(FO_SPLAT(1.0f), FO_LOAD(scales)), zero = FO_LOAD(zero_points);
    const FO_VEC base = FO_SPLAT((float)(1 << m->bits)), top = FO_SUB(base, FO_SPLAT(1.0f));
    const int per_word = 16 / m->bits;
    for (int k = 0; k < m->block_size; k += per_word, codes += 2) {
        FO_VEC word = FO_SPLAT(0.0f);
        for (int i = per_word - 1; i >= 0; i--) {
            FO_VEC code = FO_ADD(FO_MUL(FO_LOAD(tile + (k + i) * FO_LANES), inverse), zero);
            word = FO_ADD(FO_MUL(word, base), FO_ROUND(FO_CLAMP(code, FO_SPLAT(0.0f), top)));
        }
        float words[FO_LANES]; /* 2^23 plus an integer has that integer in its low bytes */
        FO_STORE(words, FO_ADD(word, FO_SPLAT(8388608.0f)));
        for (size_t lane = 0; lane < lanes; lane++) memcpy(codes + lane * stride, words + lane, 2);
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
        if (!FO_NAMED(fo_search)(m, tile, m->importance + depth, count, scales, zero_points))
            return 0;
        for (size_t lane = 0; lane < lanes; lane++) {
            const size_t at = (row + lane) * blocks + block;
            scales[lane] = fo_store_scale(scales[lane], out.scales, at, m->scale_type);
            uint8_t zero = (uint8_t)zero_points[lane];
            uint8_t *zeros = out.zero_points + (row + lane) * zero_bytes;
            if (m->bits == 8) zeros[block] = zero;
            else zeros[block / 2] = block % 2 ? (uint8_t)(zeros[block / 2] | zero << 4) : zero;
        }
        uint8_t *codes = out.codes + (row * blocks + block) * block_bytes;
        FO_NAMED(fo_write_codes)(m, tile, scales, zero_points, lanes, codes, blocks * block_bytes);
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
