/* The block formats, each decoded in one place.
 *
 * Every decoder gives weight `i` of one block, and uses no library, table or alignment, so that a
 * GPU thread can call it too. A GPU compiler sets the three macros below before including this. */
#ifndef HI_BLOCKS_H
#define HI_BLOCKS_H

#ifndef BLOCK_FUNCTION
#include <stdint.h>
#define BLOCK_FUNCTION static inline
#define BLOCK_MEMORY const
#define BLOCK_AS_FLOAT(bits)                                                                       \
    ((union {                                                                                      \
         uint32_t u;                                                                               \
         float f;                                                                                  \
     }){bits}                                                                                      \
         .f)
#endif

/* X(name, weights per block, bytes per block) */
#define BLOCK_FORMATS(X)                                                                           \
    X(F32, 1, 4)                                                                                   \
    X(F16, 1, 2)                                                                                   \
    X(BF16, 1, 2)                                                                                  \
    X(Q4_0, 32, 18)                                                                                \
    X(Q5_0, 32, 22)                                                                                \
    X(Q8_0, 32, 34)                                                                                \
    X(Q4_K, 256, 144)                                                                              \
    X(Q6_K, 256, 210)

BLOCK_FUNCTION uint32_t load_u16(BLOCK_MEMORY uint8_t *at) {
    return (uint32_t)at[0] | (uint32_t)at[1] << 8;
}

BLOCK_FUNCTION float half_to_float(uint32_t half) {
    uint32_t exponent = half >> 10 & 31, fraction = half & 1023;
    uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    float size = exponent == 0 ? (float)fraction / 16777216.0f : BLOCK_AS_FLOAT(bits);
    return half & 0x8000 ? -size : size;
}

BLOCK_FUNCTION float load_half(BLOCK_MEMORY uint8_t *at) {
    return half_to_float(load_u16(at));
}

/* The float formats: a block is one weight. */
BLOCK_FUNCTION float weight_F32(BLOCK_MEMORY uint8_t *block, int i) {
    return BLOCK_AS_FLOAT(load_u16(block + 4 * i) | load_u16(block + 4 * i + 2) << 16);
}

BLOCK_FUNCTION float weight_F16(BLOCK_MEMORY uint8_t *block, int i) {
    return load_half(block + 2 * i);
}

BLOCK_FUNCTION float weight_BF16(BLOCK_MEMORY uint8_t *block, int i) {
    return BLOCK_AS_FLOAT(load_u16(block + 2 * i) << 16);
}

/* Q4_0: 32 weights in 18 bytes.  w[i] = scale * (q[i] - 8)
 * byte  0           2                                           18
 *       | f16 scale | 16 bytes: q[j] in the low nibble, q[j+16] |     */
BLOCK_FUNCTION float weight_Q4_0(BLOCK_MEMORY uint8_t *block, int i) {
    int q = block[2 + i % 16] >> i / 16 * 4 & 15;
    return load_half(block) * (float)(q - 8);
}

/* Q5_0: 32 weights in 22 bytes.  w[i] = scale * (q[i] - 16)
 * byte  0           2                       6                     22
 *       | f16 scale | bit i: bit 4 of q[i]  | nibbles, as in Q4_0 |     */
BLOCK_FUNCTION float weight_Q5_0(BLOCK_MEMORY uint8_t *block, int i) {
    int low = block[6 + i % 16] >> i / 16 * 4 & 15;
    int high = block[2 + i / 8] >> i % 8 & 1;
    return load_half(block) * (float)((low | high << 4) - 16);
}

/* Q8_0: 32 weights in 34 bytes.  w[i] = scale * q[i]
 * byte  0           2            34
 *       | f16 scale | int8 q[32] |     */
BLOCK_FUNCTION float weight_Q8_0(BLOCK_MEMORY uint8_t *block, int i) {
    return load_half(block) * (float)(int8_t)block[2 + i];
}

/* Q4_K: 8 groups of 32 weights in 144 bytes.  w[i] = d * scale[g] * q[i] - dmin * min[g]
 * byte  0       2          4      8      12     16                                      144
 *       | f16 d | f16 dmin | a[4] | b[4] | c[4] | 4 x 32 bytes: low nibbles are group 2n, |
 *                                                 high nibbles group 2n+1
 * scale and min have 6 bits. For g < 4 they are the low bits of a[g] and b[g]. For group g+4, the
 * low and high nibbles of c[g] are their low bits, and the top of a[g] and b[g] their high bits. */
BLOCK_FUNCTION float weight_Q4_K(BLOCK_MEMORY uint8_t *block, int i) {
    int g = i / 32;
    int a = block[4 + g % 4], b = block[8 + g % 4], c = block[12 + g % 4];
    int scale = g < 4 ? a & 63 : (c & 15) | a >> 6 << 4;
    int min = g < 4 ? b & 63 : c >> 4 | b >> 6 << 4;
    int q = block[16 + g / 2 * 32 + i % 32] >> g % 2 * 4 & 15;
    return load_half(block) * (float)scale * (float)q - load_half(block + 2) * (float)min;
}

/* Q6_K: 256 weights in 210 bytes.  w[i] = d * scale[i / 16] * (q[i] - 32)
 * byte  0                    128                   192              208     210
 *       | 2 x 64: low 4 bits | 2 x 32: high 2 bits | int8 scale[16] | f16 d |
 * Within each half of 128 weights, weight j has its low bits in byte j % 64 (the high nibble from
 * j = 64 on) and its high bits in bit pair j / 32 of byte j % 32. */
BLOCK_FUNCTION float weight_Q6_K(BLOCK_MEMORY uint8_t *block, int i) {
    int part = i / 128, j = i % 128;
    int low = block[part * 64 + j % 64] >> j / 64 * 4 & 15;
    int high = block[128 + part * 32 + j % 32] >> j / 32 * 2 & 3;
    float scale = load_half(block + 208) * (float)(int8_t)block[192 + i / 16];
    return scale * (float)((low | high << 4) - 32);
}

#endif
