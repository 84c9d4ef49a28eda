/* A model as its file gives it: sizes, vocabulary and tensors, all checked against each other.
 * It knows no backend. */
#ifndef HI_MODEL_H
#define HI_MODEL_H

#include "hi.h"
#include "vocab.h"

typedef struct {
    int n_vocab, n_embd, n_ff, n_layers, n_heads, n_kv_heads, head_dim, context;
    float norm_epsilon;
    /* Pair i of a head, its elements 2i and 2i+1, turns by position[axis[i]] * frequency[i]. */
    int rope_pairs;
    float *rope_frequency; /* [rope_pairs] */
    uint8_t *rope_axis;    /* [rope_pairs] */
} model_config;

/* The tensors of one layer. */
typedef enum {
    ATTN_NORM,
    ATTN_Q,
    ATTN_K,
    ATTN_V,
    ATTN_OUT,
    FFN_NORM,
    FFN_GATE,
    FFN_UP,
    FFN_DOWN,
    LAYER_TENSORS
} layer_tensor;

struct hi_model {
    hi_file *file;
    model_config config;
    vocab vocab;
    int64_t n_parameters;
    const hi_tensor *embedding, *output_norm, *output;
    const hi_tensor *(*layers)[LAYER_TENSORS]; /* [n_layers] */
};

#endif
