/* What the host knows of each block format: its sizes, and how to decode a run of blocks. */
#ifndef HI_FORMATS_H
#define HI_FORMATS_H

#include "hi.h"

typedef struct {
    int block_weights;
    int block_bytes;
    void (*decode)(const uint8_t *blocks, size_t n_blocks, float *out);
} format_info;

/* NULL when this build does not read the format. */
const format_info *find_format(uint32_t id);

/* GGUF's name for any format, for messages; "unknown" if it has none. */
const char *format_name(uint32_t id);

size_t row_bytes(const hi_tensor *tensor);
void decode_row(const hi_tensor *tensor, int64_t row, float *out);

/* Rounds to the nearest half-precision value, ties to even. */
uint16_t float_to_half(float value);

#endif
