/* The layout of a matrix for the tuned kernels.
 *
 * The rows of a strip are interleaved so that each vector lane works on one row: a matmul then
 * needs no horizontal sums, and one load feeds every token of a tile. Each block is cut into its
 * 16-bit floats and its 32-bit words, and every such field is stored for all rows side by side:
 *
 *     block 0: | half 0 of rows 0..R | half 1 ... | word 0 of rows 0..R | word 1 ... | block 1: ...
 *
 * A strip is exactly as large as its rows were. Rows past the matrix's end are zero. */
#ifndef HI_CPU_PACK_H
#define HI_CPU_PACK_H

#include "hi.h"

/* Where a block's 16-bit floats and 32-bit words lie in the file. */
typedef struct {
    int halves_at, n_halves, words_at, n_words;
} fields;

static const fields FIELDS[] = {
    [HI_F32] = {0, 0, 0, 1},   [HI_F16] = {0, 1, 0, 0},     [HI_BF16] = {0, 1, 0, 0},
    [HI_Q4_0] = {0, 1, 2, 4},  [HI_Q5_0] = {0, 1, 2, 5},    [HI_Q8_0] = {0, 1, 2, 8},
    [HI_Q4_K] = {0, 2, 4, 35}, [HI_Q6_K] = {208, 1, 0, 52},
};

static inline int block_bytes(fields f) {
    return 2 * f.n_halves + 4 * f.n_words;
}

void pack_strip(const hi_tensor *tensor, int strip, int strip_rows, uint8_t *out);

#endif
