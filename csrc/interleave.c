#include "interleave.h"

#include "base.h"

enum { WEIGHTS = 32, SCALE_BYTES = 2, Q_BYTES = 16, BYTES = SCALE_BYTES + Q_BYTES };

static const interleaving INTERLEAVINGS[] = {
    {31, HI_Q4_0, 4, 4, 0x88}, {32, HI_Q4_0, 4, 8, 0x88}, {33, HI_Q4_0, 8, 8, 0x88},
    {36, HI_IQ4_NL, 4, 4, 0},  {37, HI_IQ4_NL, 4, 8, 0},  {38, HI_IQ4_NL, 8, 8, 0},
};

const interleaving *find_interleaving(uint32_t id) {
    for (size_t i = 0; i < COUNT(INTERLEAVINGS); i++)
        if (INTERLEAVINGS[i].id == id) return &INTERLEAVINGS[i];
    return NULL;
}

static void extract_block(interleaving how, const uint8_t *woven, int row, uint8_t *out) {
    memcpy(out, woven + row * SCALE_BYTES, SCALE_BYTES);
    const uint8_t *q = woven + how.rows * SCALE_BYTES + row * how.width;
    for (int at = 0; at < Q_BYTES; at += how.width)
        for (int i = 0; i < how.width; i++)
            out[SCALE_BYTES + at + i] = q[at * how.rows + i] ^ how.flip;
}

void undo_interleaving(const interleaving *how, const hi_tensor *tensor, uint8_t *out) {
    int64_t n_rows = tensor->count / tensor->shape[0], n_blocks = tensor->shape[0] / WEIGHTS;
    for (int64_t row = 0; row < n_rows; row++) {
        int within = (int)(row % how->rows);
        const uint8_t *woven = (const uint8_t *)tensor->data + (row - within) * n_blocks * BYTES;
        for (int64_t b = 0; b < n_blocks; b++, woven += how->rows * BYTES, out += BYTES)
            extract_block(*how, woven, within, out);
    }
}
