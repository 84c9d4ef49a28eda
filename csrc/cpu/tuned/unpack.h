/* Brings every quantized format to one shape, so that one matmul serves them all. The bit layouts
 * are those drawn in blocks/, read a word at a time from a packed strip. */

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
    int largest; /* a bound on q, 2^n - 1; or 0 if q is signed and there is no offset */
} layout;

/* Whether dot() can take all 8 bits of an unsigned weight. */
#define FULL_RANGE_DOT (PARTIAL_LIMIT > INT16_MAX)

enum { RARE_LARGEST = 127 }; /* of every format in unpack_rare.h, and no other */

INLINE layout layout_of(hi_format format) {
#define GROUPS(name, weights, ...) [HI_##name] = weights / GROUP,
    static const int GROUPS_PER_BLOCK[] = {BLOCK_FORMATS(GROUPS)};
    int groups = GROUPS_PER_BLOCK[format], bytes = block_bytes(FIELDS[format]);
    switch (format) {
    case HI_Q2_K: return (layout){groups, bytes, 2, 3};
    case HI_Q3_K: return (layout){groups, bytes, 2, 7};
    case HI_Q4_0:
    case HI_Q4_1:
    case HI_Q4_K: return (layout){groups, bytes, 1, 15};
    case HI_MXFP4:
    case HI_Q5_0:
    case HI_Q5_1:
    case HI_Q5_K: return (layout){groups, bytes, 1, 31};
    case HI_Q6_K: return (layout){groups, bytes, 2, 63};
    case HI_IQ4_NL:
    case HI_IQ4_XS:
    case HI_Q8_0: return (layout){groups, bytes, 1, FULL_RANGE_DOT ? 255 : 0};
    default: return (layout){groups, bytes, 2, RARE_LARGEST};
    }
}

/* A packed block, for the rows of one of the strip's vectors. */
typedef struct {
    hi_format format;
    const uint8_t *data;
    int vector;
} packed_block;

/* `byte` counts as in the format's diagram, here and below. */
INLINE const uint8_t *halves_at(packed_block b, int byte) {
    fields f = FIELDS[b.format];
    return b.data + (f.n_bytes + byte - f.halves_at) * STRIP + b.vector * LANES * 2;
}

INLINE vfloat half_at(packed_block b, int byte) {
    return load_halves(halves_at(b, byte));
}

INLINE vword word_at(packed_block b, int byte) {
    fields f = FIELDS[b.format];
    int before = f.n_bytes + 2 * f.n_halves + byte - f.words_at;
    return (vword)load(b.data + before * STRIP + b.vector * LANES * 4);
}

/* Field `i` of an array of fields of 1, 2, 4, 8 or 16 bits. */
INLINE vword field_at(packed_block b, int byte, unsigned i, unsigned bits) {
    return word_at(b, byte + (int)(i * bits / 32 * 4)) >> i * bits % 32 & ((1u << bits) - 1);
}

#define BYTES(value) ((uint32_t)(value)*0x01010101u)

/* Fields 4k to 4k + 3 of an array "by `run`", one in each byte, shifted up by `shift`. */
INLINE vword four_fields(packed_block b, int byte, int k, int bits, int run, int shift) {
    int i = 4 * k, per_byte = 8 / bits, from = i / run % per_byte * bits;
    vword word = word_at(b, byte + i / (run * per_byte) * run + i % run);
    word = from > shift ? word >> (from - shift) : word << (shift - from);
    return word & BYTES(((1 << bits) - 1) << shift);
}

/* Byte `index` of each lane, signed. */
INLINE vfloat byte_of(vword word, int index) {
    return to_float((vint)(word << (24 - 8 * index)) >> 24);
}

INLINE vword levels_plus(const int8_t levels[16], uint8_t bias, vword indices) {
    byte_table table;
    memcpy(&table, levels, sizeof table);
    return look_up(table + bias, indices);
}

/* For a format whose weights are scale * (q - bias). */
INLINE void set_scale(weight_group *w, int part, vfloat scale, int bias) {
    w->scale[part] = scale;
    w->offset[part] = scale * (float)bias;
}

/* Group `g` of a block. */
INLINE void unpack(packed_block b, int g, weight_group *w) {
    enum { SIGNED_BIAS = FULL_RANGE_DOT ? 128 : 0 };
    int words = FIELDS[b.format].words_at;
#define EACH_WORD(value)                                                                           \
    unrolled_for (int j = 0, k = 8 * g; j < 8; j++, k++) w->q[j] = (value)
#define EACH_PART unrolled_for (int part = 0, h = 2 * g; part < 2; part++, h++)
    switch (b.format) {
    case HI_Q4_0:
    case HI_Q4_1:
        EACH_WORD(four_fields(b, words, k, 4, 16, 0));
        set_scale(w, 0, half_at(b, 0), 8);
        if (b.format == HI_Q4_1) w->offset[0] = -half_at(b, 2);
        break;
    case HI_Q5_0:
    case HI_Q5_1: /* Packing has turned the high bits into an array by 4. */
        EACH_WORD(four_fields(b, words + 4, k, 4, 16, 0) | four_fields(b, words, k, 1, 4, 4));
        set_scale(w, 0, half_at(b, 0), 16);
        if (b.format == HI_Q5_1) w->offset[0] = -half_at(b, 2);
        break;
    case HI_Q8_0:
        EACH_WORD(word_at(b, 2 + 4 * k) ^ BYTES(SIGNED_BIAS));
        set_scale(w, 0, half_at(b, 0), SIGNED_BIAS);
        break;
    case HI_Q2_K:
        EACH_WORD(four_fields(b, 16, k, 2, 32, 0));
        EACH_PART {
            w->scale[part] = half_at(b, 80) * to_float((vint)field_at(b, 0, 2 * h, 4));
            w->offset[part] = half_at(b, 82) * to_float((vint)field_at(b, 0, 2 * h + 1, 4));
        }
        break;
    case HI_Q3_K:
        EACH_WORD(four_fields(b, 32, k, 2, 32, 0) | four_fields(b, 0, k, 1, 32, 2));
        EACH_PART {
            vword scales = four_fields(b, 96, h / 4, 4, 8, 0) | four_fields(b, 104, h / 4, 2, 4, 4);
            set_scale(w, part, half_at(b, 108) * (byte_of(scales, h % 4) - 32), 4);
        }
        break;
    case HI_Q4_K:
    case HI_Q5_K: {
        if (b.format == HI_Q4_K)
            EACH_WORD(four_fields(b, 16, k, 4, 32, 0));
        else
            EACH_WORD(four_fields(b, 48, k, 4, 32, 0) | four_fields(b, 16, k, 1, 32, 4));
        vword a = word_at(b, 4), m = word_at(b, 8), c = word_at(b, 12);
        vword scales = g < 4 ? a & BYTES(63) : (c & BYTES(15)) | (a >> 2 & BYTES(48));
        vword mins = g < 4 ? m & BYTES(63) : (c >> 4 & BYTES(15)) | (m >> 2 & BYTES(48));
        w->scale[0] = half_at(b, 0) * byte_of(scales, g % 4);
        w->offset[0] = half_at(b, 2) * byte_of(mins, g % 4);
        break;
    }
    case HI_Q6_K:
        EACH_WORD(four_fields(b, 0, k, 4, 64, 0) | four_fields(b, 128, k, 2, 32, 4));
        EACH_PART {
            set_scale(w, part, half_at(b, 208) * byte_of(word_at(b, 192 + h / 4 * 4), h % 4), 32);
        }
        break;
    case HI_IQ4_NL:
        EACH_WORD(levels_plus(LEVELS_IQ4, SIGNED_BIAS, four_fields(b, 2, k, 4, 16, 0)));
        set_scale(w, 0, half_at(b, 0), SIGNED_BIAS);
        break;
    case HI_IQ4_XS: {
        EACH_WORD(levels_plus(LEVELS_IQ4, SIGNED_BIAS, four_fields(b, 8, k, 4, 16, 0)));
        vword high = (vword)load_bf16(halves_at(b, 2)) >> (12 + 2 * g) & 48;
        vint scale = (vint)(field_at(b, 4, g, 4) | high) - 32;
        set_scale(w, 0, half_at(b, 0) * to_float(scale), SIGNED_BIAS);
        break;
    }
    case HI_MXFP4: {
        EACH_WORD(levels_plus(LEVELS_FP4, 12, four_fields(b, 1, k, 4, 16, 0)));
        /* The two smallest scales become 0: they are subnormal, which can be slow. */
        vword e = load_bytes(b.data + b.vector * LANES);
        set_scale(w, 0, (vfloat)((e - 1) << 23 & (vword)(e != 0)), 12);
        break;
    }
    default: __builtin_unreachable();
    }
}
