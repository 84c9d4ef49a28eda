#include "formats.h"

#include <math.h>

#include "base.h"
#include "blocks.h"

#define DECODER(name, weights, bytes)                                                              \
    static void decode_##name(const uint8_t *blocks, size_t n_blocks, float *out) {                \
        for (size_t b = 0; b < n_blocks; b++)                                                      \
            for (int i = 0; i < weights; i++) *out++ = weight_##name(blocks + b * bytes, i);       \
    }
BLOCK_FORMATS(DECODER)

#define ROW(name, weights, bytes) [HI_##name] = {weights, bytes, decode_##name},
static const format_info FORMATS[] = {BLOCK_FORMATS(ROW)};

const format_info *find_format(uint32_t id) {
    return id < COUNT(FORMATS) && FORMATS[id].decode ? &FORMATS[id] : NULL;
}

const char *format_name(uint32_t id) {
#define NAME(name, ...) [HI_##name] = #name,
    /* clang-format off */
    static const char *const NAMES[] = {
        BLOCK_FORMATS(NAME)
        [9] = "Q8_1", [15] = "Q8_K", [24] = "I8", "I16", "I32", "I64", "F64", [43] = "F8_E4M3"};
    /* clang-format on */
    return id < COUNT(NAMES) && NAMES[id] ? NAMES[id] : "unknown";
}

size_t row_bytes(const hi_tensor *tensor) {
    const format_info *format = &FORMATS[tensor->format];
    return (size_t)(tensor->shape[0] / format->block_weights * format->block_bytes);
}

void decode_row(const hi_tensor *tensor, int64_t row, float *out) {
    const format_info *format = &FORMATS[tensor->format];
    format->decode((const uint8_t *)tensor->data + (size_t)row * row_bytes(tensor),
                   (size_t)(tensor->shape[0] / format->block_weights), out);
}

void hi_tensor_decode(const hi_tensor *tensor, float *out) {
    const format_info *format = &FORMATS[tensor->format];
    format->decode(tensor->data, tensor->size / (size_t)format->block_bytes, out);
}

uint16_t float_to_half(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (size > 0x7f800000) return (uint16_t)(sign | 0x7e00);
    if (size >= 0x477ff000) return (uint16_t)(sign | 0x7c00); /* 65520 and up round to infinity */
    if (size < 0x38800000) return (uint16_t)(sign | (uint32_t)lrintf(fabsf(value) * 0x1p24f));
    return (uint16_t)(sign | (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13);
}

const char *hi_format_name(hi_format format) {
    return format_name(format);
}
