/* Brings every quantized format to one shape, so that one matmul serves them all. The bit layouts
 * are those drawn in blocks.h, read a word at a time from a packed strip. */

/* 32 columns of LANES rows.  w = scale * q - offset */
typedef struct {
    vword q[GROUP / 4]; /* a lane holds four consecutive columns of its row */
    vfloat scale[2];    /* one for each part */
    vfloat offset[2];
} weight_group;

typedef struct {
    int groups;  /* per block */
    int bytes;   /* per block */
    int parts;   /* scales per group: 1 or 2 */
    int largest; /* q, or 0 if q is signed and there is no offset */
} layout;

/* Whether dot() can take all 8 bits of an unsigned weight. */
#define FULL_RANGE_DOT (PARTIAL_LIMIT > INT16_MAX)

INLINE layout layout_of(hi_format format) {
#define GROUPS(name, weights, ...) [HI_##name] = weights / GROUP,
    static const int GROUPS_PER_BLOCK[] = {BLOCK_FORMATS(GROUPS)};
    int groups = GROUPS_PER_BLOCK[format], bytes = block_bytes(FIELDS[format]);
    switch (format) {
    case HI_Q4_0:
    case HI_Q4_K: return (layout){groups, bytes, 1, 15};
    case HI_Q5_0: return (layout){groups, bytes, 1, 31};
    case HI_Q6_K: return (layout){groups, bytes, 2, 63};
    default: return (layout){groups, bytes, 1, FULL_RANGE_DOT ? 255 : 0};
    }
}

#define BYTES(value) ((uint32_t)(value)*0x01010101u)
#define HALF(i) load_halves(block + ((i)*STRIP + vector * LANES) * 2)
#define WORD(i) (vword) load(words + (i)*STRIP * 4)

INLINE vfloat byte_of(vword word, int index) {
    return to_float((vint)(word << (24 - 8 * index)) >> 24);
}

/* Group `g` of a packed block, for the rows of one of the strip's vectors. */
INLINE void unpack(hi_format format, const uint8_t *block, int vector, int g, weight_group *w) {
    const uint8_t *words = block + FIELDS[format].n_halves * STRIP * 2 + vector * LANES * 4;
    switch (format) {
    case HI_Q4_0:
        unrolled_for (int k = 0; k < 8; k++) w->q[k] = WORD(k % 4) >> k / 4 * 4 & BYTES(15);
        w->scale[0] = HALF(0);
        w->offset[0] = w->scale[0] * 8;
        break;
    case HI_Q5_0:
        unrolled_for (int k = 0; k < 8; k++) {
            vword high = k < 4 ? WORD(0) << (4 - k) : WORD(0) >> (k - 4);
            w->q[k] = (WORD(1 + k % 4) >> k / 4 * 4 & BYTES(15)) | (high & BYTES(16));
        }
        w->scale[0] = HALF(0);
        w->offset[0] = w->scale[0] * 16;
        break;
    case HI_Q4_K: {
        unrolled_for (int k = 0; k < 8; k++)
            w->q[k] = WORD(3 + g / 2 * 8 + k) >> g % 2 * 4 & BYTES(15);
        vword a = WORD(0), b = WORD(1), c = WORD(2);
        vword scales = g < 4 ? a & BYTES(63) : (c & BYTES(15)) | (a >> 2 & BYTES(48));
        vword mins = g < 4 ? b & BYTES(63) : (c >> 4 & BYTES(15)) | (b >> 2 & BYTES(48));
        w->scale[0] = HALF(0) * byte_of(scales, g % 4);
        w->offset[0] = HALF(1) * byte_of(mins, g % 4);
        break;
    }
    case HI_Q6_K:
        unrolled_for (int k = 0; k < 8; k++) {
            vword low = WORD(g / 4 * 16 + g % 2 * 8 + k) >> g % 4 / 2 * 4;
            vword high = WORD(32 + g / 4 * 8 + k);
            high = g % 4 < 2 ? high << (4 - g % 4 * 2) : high >> (g % 4 * 2 - 4);
            w->q[k] = (low & BYTES(15)) | (high & BYTES(48));
        }
        unrolled_for (int part = 0; part < 2; part++) {
            w->scale[part] = HALF(0) * byte_of(WORD(48 + g / 2), g % 2 * 2 + part);
            w->offset[part] = w->scale[part] * 32;
        }
        break;
    default: /* Q8_0 */
        unrolled_for (int k = 0; k < 8; k++) w->q[k] = WORD(k) ^ BYTES(FULL_RANGE_DOT ? 128 : 0);
        w->scale[0] = HALF(0);
        w->offset[0] = w->scale[0] * 128;
    }
}
