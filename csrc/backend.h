/* What a backend implements: memory, and the fused operations that models are written in.
 *
 * A `float *` here is in the backend's memory, [rows][width] with no padding, and only its
 * operations may look inside. Operations may run asynchronously until finish(). */
#ifndef HI_BACKEND_H
#define HI_BACKEND_H

#include "batch.h"
#include "model.h"

typedef struct backend backend;
typedef struct weights weights; /* a tensor in the backend's own layout */

typedef enum { USE_MATRIX, USE_TABLE, USE_VECTOR } weights_use;

typedef struct {
    const weights *matrix;
    float *out;
} product;

typedef struct {
    void (*destroy)(backend *);

    /* What these return lives as long as the backend. NULL means out of memory. */
    const weights *(*load)(backend *, const hi_tensor *, weights_use);
    float *(*alloc)(backend *, size_t count);

    /* The operations between these two work on this batch. */
    void (*begin)(backend *, batch *);
    hi_status (*finish)(backend *, hi_error *);

    /* x = each row's embedding */
    void (*embed)(backend *, float *x, const weights *table);
    /* x += delta, unless that is NULL; out = rms_norm(x) * gain */
    void (*add_norm)(backend *, float *out, float *x, const float *delta, const weights *gain,
                     int n_rows);
    /* Each product's out = matrix . x. They come together so that x is prepared once. */
    void (*matmul)(backend *, const product *, int n_products, const float *x, int n_rows);
    /* out = silu(gate . x) * (up . x) */
    void (*gated_matmul)(backend *, float *out, const weights *gate, const weights *up,
                         const float *x, int n_rows);
    /* Turns q and k by each row's position, and stores k and v in the row's slot. */
    void (*rope_store)(backend *, int layer, float *q, float *k, const float *v);
    /* out = causal attention of each row over its sequence's pages */
    void (*attention)(backend *, int layer, float *out, const float *q);
    /* Moves the rows that have a draw to the front of x. */
    void (*gather_rows)(backend *, float *x, int width);
    /* Answers each draw from its row of logits, which it may overwrite. */
    void (*sample)(backend *, float *logits);
} backend_ops;

struct backend {
    const backend_ops *ops;
    const char *name;
    int threads;
};

/* What one token takes in the KV cache, over all layers. No backend takes more. */
size_t cache_bytes_per_token(const model_config *config);

/* `config` must outlive the backend. */
hi_status backend_create(const char *name, const model_config *config, batch_limits limits,
                         int threads, backend **out, hi_error *error);

#endif
