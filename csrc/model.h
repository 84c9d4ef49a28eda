/* A model as its file gives it: sizes, vocabulary and tensors, all checked against each other.
 * It knows no backend. */
#ifndef HI_MODEL_H
#define HI_MODEL_H

#include "config.h"
#include "vocab.h"

/* What a tensor does in its layer. Most layers have only some of these. */
typedef enum {
    ATTN_NORM,
    ATTN_Q,
    ATTN_K,
    ATTN_V,
    ATTN_OUT,
    ATTN_POST_NORM,
    Q_BIAS,
    K_BIAS,
    V_BIAS,
    OUT_BIAS,
    Q_NORM,
    K_NORM,
    Q_DOWN, /* the first factor of a low-rank ATTN_Q */
    Q_DOWN_NORM,
    INTO_LATENT,
    FROM_LATENT,
    FFN_NORM,
    FFN_GATE, /* beside experts, these three are the shared ones */
    FFN_UP,
    FFN_DOWN,
    FFN_POST_NORM,
    ROUTER,
    ROUTER_BIAS,
    EXPERT_GATE,
    EXPERT_UP,
    EXPERT_DOWN,
    ROLES
} role;

/* A vector, a matrix, or a matrix for each expert or head. Its parts are views into the file, with
 * one shape and format, so whether the file joins or splits its tensors shows nowhere else. */
typedef struct {
    hi_tensor *parts; /* [count] */
    int count;        /* 0 if the layer has no such tensor */
    bool is_vector;
    bool transposed; /* the file has each part the other way round */
} tensor_stack;

struct hi_model {
    hi_file *file;
    model_config config;
    int short_context; /* LongRoPE: a context up to this long has other frequencies; else 0 */
    float short_frequency[MAX_ROPE_PAIRS];
    vocab vocab;
    int64_t n_parameters;
    const hi_tensor *embedding, *output_norm, *output;
    tensor_stack (*layers)[ROLES]; /* [n_layers] */
};

/* What a backend is given for an engine with this context. */
model_config config_for_context(const hi_model *model, int context);

#endif
