/* Q4_0_R_W and IQ4_NL_R_W, which llama.cpp wrote for a while in 2024. They are the plain formats
 * with the blocks of R rows woven together, here for R = 4:
 *
 *     | f16 d of rows 0, 1, 2, 3 | first W bytes of q of row 0 | of row 1 | 2 | 3 | next W ... |
 *
 * In Q4_0_R_W every byte of q is also XOR 0x88. The reader undoes all this, so nothing else knows. */
#ifndef HI_INTERLEAVE_H
#define HI_INTERLEAVE_H

#include "hi.h"

typedef struct {
    uint32_t id;
    hi_format plain;
    int rows, width;
    uint8_t flip;
} interleaving;

/* NULL for any other format. */
const interleaving *find_interleaving(uint32_t id);

/* Writes the tensor's `size` bytes in the plain format. Its rows are a multiple of how->rows. */
void undo_interleaving(const interleaving *how, const hi_tensor *tensor, uint8_t *out);

#endif
