/* Quantized weights times int8 activations, one strip at a time.
 *
 * A few tokens are bound by memory: weights are unpacked in registers as they stream past. Many
 * tokens are bound by arithmetic: a chunk of the strip is unpacked once into a panel that stays in
 * the L1 cache, and register tiles of tokens sweep over it. Both go through multiply(), group by
 * group in the same order, and so agree to the bit. */

enum { FEW_TOKENS = 3, PREFETCH_BYTES = 1024 };

/* Keeps the sums in the order written. Left alone, the compiler regroups them and spills the tile. */
#define PIN(vector) __asm__ volatile("" : "+" REGISTER(vector))

INLINE vword four_inputs(const input_group *x, int k) {
    uint32_t word;
    memcpy(&word, x->q + 4 * k, sizeof word);
    return word + (vword){0};
}

/* sums[t][v] = the integer dot products over words first to first + count. */
INLINE void dot_tile(layout f, const weight_group *w, int n_vectors, const input_group *x,
                     int n_tokens, int first, int count, vint sums[][STRIP_VECTORS]) {
    unrolled_for (int t = 0; t < n_tokens; t++)
        unrolled_for (int v = 0; v < n_vectors; v++) sums[t][v] = (vint){0};
    unrolled_for (int k = first; k < first + count; k++)
        unrolled_for (int t = 0; t < n_tokens; t++) {
            vword inputs = four_inputs(x + t * CHUNK_GROUPS, k);
            unrolled_for (int v = 0; v < n_vectors; v++) {
#if !FULL_RANGE_DOT
                if (!f.largest) sums[t][v] = dot_signed(sums[t][v], w[v].q[k], inputs);
#endif
                if (f.largest) sums[t][v] = dot(sums[t][v], w[v].q[k], inputs);
                PIN(sums[t][v]);
            }
        }
    unrolled_for (int t = 0; t < n_tokens; t++)
        unrolled_for (int v = 0; v < n_vectors; v++)
            if (f.largest) sums[t][v] = widen(sums[t][v]);
}

/* out[t][v] += w[v] . x[t], for one group of columns. Rows of `out` are STRIP apart. */
INLINE void multiply(layout f, const weight_group *w, int n_vectors, const input_group *x,
                     int n_tokens, float *out) {
    int words = GROUP / 4 / f.parts;
    /* A partial sum gains two products per word, and is widened before it could overflow. */
    int run = f.largest ? min_int(words, PARTIAL_LIMIT / (2 * f.largest * 127)) : words;
    unrolled_for (int part = 0; part < f.parts; part++) {
        vint sums[TILE_TOKENS][STRIP_VECTORS], more[TILE_TOKENS][STRIP_VECTORS];
        dot_tile(f, w, n_vectors, x, n_tokens, part * words, run, sums);
        unrolled_for (int k = run; k < words; k += run) {
            dot_tile(f, w, n_vectors, x, n_tokens, part * words + k, run, more);
            unrolled_for (int t = 0; t < n_tokens; t++)
                unrolled_for (int v = 0; v < n_vectors; v++) sums[t][v] += more[t][v];
        }
        unrolled_for (int t = 0; t < n_tokens; t++) {
            const input_group *in = x + t * CHUNK_GROUPS;
            vfloat total = splat(f.parts == 1 ? in->sum : in->half_sum[part]);
            unrolled_for (int v = 0; v < n_vectors; v++) {
                float *at = out + t * STRIP + v * LANES;
                vfloat sum =
                    multiply_add(to_float(sums[t][v]) * in->scale, w[v].scale[part], load(at));
                store(at, f.largest ? multiply_add(-w[v].offset[part], total, sum) : sum);
            }
        }
    }
}

/* Asks for one group's share of what lies `distance` bytes past this block. */
INLINE void prefetch(layout f, const uint8_t *block, int g, int distance) {
    int share = f.bytes * STRIP / f.groups;
    unrolled_for (int at = 0; at < share; at += 64)
        __builtin_prefetch(block + distance + g * share + at);
}

INLINE void stream_strip(hi_format format, const uint8_t *block, const input *x, int n_tokens,
                         float *restrict out) {
    layout f = layout_of(format);
    for (int first = 0; first < x->columns / GROUP; first += f.groups, block += f.bytes * STRIP) {
        const input_group *in = group_of(x, 0, first);
        unrolled_for (int g = 0; g < f.groups; g++) {
            /* A whole block further, since a block is not read from front to back. */
            prefetch(f, block, g, f.bytes * STRIP + PREFETCH_BYTES);
            unrolled_for (int v = 0; v < STRIP_VECTORS; v++) {
                weight_group w;
                unpack((packed_block){format, block, v}, g, &w);
                rolled_for (int t = 0; t < n_tokens; t++)
                    multiply(f, &w, 1, in + t * CHUNK_GROUPS + g, 1, out + t * STRIP + v * LANES);
            }
        }
    }
}

INLINE void sweep_panel(layout f, weight_group panel[][STRIP_VECTORS], int n_groups,
                        const input_group *x, int n_tokens, float *out) {
    for (int g = 0; g < n_groups; g++) multiply(f, panel[g], STRIP_VECTORS, x + g, n_tokens, out);
}

/* `first` is the index of the panel's first group. */
INLINE void sweep_rows(layout f, weight_group panel[][STRIP_VECTORS], int first, int n_groups,
                       const input *x, float *out) {
    int t = 0;
    for (; t + TILE_TOKENS <= x->rows; t += TILE_TOKENS)
        sweep_panel(f, panel, n_groups, group_of(x, t, first), TILE_TOKENS, out + t * STRIP);
    for (; t < x->rows; t++)
        sweep_panel(f, panel, n_groups, group_of(x, t, first), 1, out + t * STRIP);
}

INLINE void tile_strip(hi_format format, const uint8_t *block, const input *x, float *out) {
    layout f = layout_of(format);
    weight_group panel[CHUNK_GROUPS][STRIP_VECTORS];
    for (int first = 0; first < x->columns / GROUP; first += CHUNK_GROUPS) {
        int n_groups = min_int(CHUNK_GROUPS, x->columns / GROUP - first);
        for (int i = 0; i < n_groups; i += f.groups, block += f.bytes * STRIP)
            unrolled_for (int g = 0; g < f.groups; g++) {
                prefetch(f, block, g, f.bytes * STRIP * CHUNK_GROUPS / f.groups);
                rolled_for (int v = 0; v < STRIP_VECTORS; v++)
                    unpack((packed_block){format, block, v}, g, &panel[i + g][v]);
            }
        sweep_rows(f, panel, first, n_groups, x, out);
    }
}

/* The rare formats always go through a panel, and share one copy of the arithmetic. */
__attribute__((noinline)) static void sweep_rare(weight_group panel[][STRIP_VECTORS], int first,
                                                 int n_groups, const input *x, float *out) {
    sweep_rows((layout){.parts = 2, .largest = RARE_LARGEST}, panel, first, n_groups, x, out);
}

INLINE void matmul_rare(hi_format format, const uint8_t *block, const input *x, float *out) {
    layout f = layout_of(format);
    weight_group panel[CHUNK_GROUPS][STRIP_VECTORS];
    for (int first = 0; first < x->columns / GROUP; first += CHUNK_GROUPS) {
        int n_groups = min_int(CHUNK_GROUPS, x->columns / GROUP - first);
        rolled_for (int i = 0; i < n_groups; i++) {
            int g = i % f.groups;
            prefetch(f, block, g, f.bytes * STRIP * CHUNK_GROUPS / f.groups);
            rolled_for (int v = 0; v < STRIP_VECTORS; v++)
                unpack_rare((packed_block){format, block, v}, g, &panel[i][v]);
            if (g == f.groups - 1) block += f.bytes * STRIP;
        }
        sweep_rare(panel, first, n_groups, x, out);
    }
}

INLINE void matmul_int8(hi_format format, const uint8_t *strip, const input *x, float *out) {
    layout f = layout_of(format);
    if (f.largest == RARE_LARGEST)
        matmul_rare(format, strip, x, out);
    else if (x->rows == 1)
        stream_strip(format, strip, x, 1, out);
    else if (x->rows <= FEW_TOKENS && f.groups == 1) /* large blocks gain nothing by it */
        stream_strip(format, strip, x, x->rows, out);
    else
        tile_strip(format, strip, x, out);
}
