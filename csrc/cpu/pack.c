#include "pack.h"

#include "base.h"
#include "blocks.h"
#include "formats.h"

/* Moves Q5's high bit 4k+b to 8b+k, so that one shift lines up those of a word's 4 weights. */
static uint32_t spread_high_bits(uint32_t bits) {
    uint32_t spread = 0;
    for (int k = 0; k < 8; k++) spread |= ((bits >> 4 * k & 15) * 0x00204081 & 0x01010101) << k;
    return spread;
}

__attribute__((always_inline)) static inline void
pack_row(hi_format format, const uint8_t *block, size_t size, int lane, int rows, uint8_t *out) {
    const fields f = FIELDS[format];
    for (const uint8_t *end = block + size; block < end; block += block_bytes(f)) {
        for (int i = 0; i < f.n_bytes; i++, out += rows) out[lane] = block[i];
        for (int i = 0; i < f.n_halves; i++, out += 2 * rows)
            memcpy(out + 2 * lane, block + f.halves_at + 2 * i, 2);
        for (int i = 0; i < f.n_words; i++, out += 4 * rows) {
            uint32_t word;
            memcpy(&word, block + f.words_at + 4 * i, 4);
            if ((format == HI_Q5_0 || format == HI_Q5_1) && i == 0) word = spread_high_bits(word);
            memcpy(out + 4 * lane, &word, 4);
        }
    }
}

void pack_strip(const hi_tensor *tensor, int strip, int strip_rows, uint8_t *out) {
    size_t size = row_bytes(tensor);
    int first = strip * strip_rows, n = min_int(strip_rows, (int)tensor->shape[1] - first);
    if (n < strip_rows) memset(out, 0, size * (size_t)strip_rows);
    for (int lane = 0; lane < n; lane++) {
        const uint8_t *row = (const uint8_t *)tensor->data + (size_t)(first + lane) * size;
#define CASE(name, ...)                                                                            \
    case HI_##name: pack_row(HI_##name, row, size, lane, strip_rows, out); break;
        switch (tensor->format) { BLOCK_FORMATS(CASE) }
    }
}
