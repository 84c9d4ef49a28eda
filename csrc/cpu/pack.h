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

void pack_strip(const hi_tensor *tensor, int strip, int strip_rows, uint8_t *out);

#endif
