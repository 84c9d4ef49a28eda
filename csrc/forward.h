/* A model loaded into a backend, and its forward pass. */
#ifndef HI_FORWARD_H
#define HI_FORWARD_H

#include "backend.h"

typedef struct {
    backend *backend; /* borrowed; it owns the weights and the scratch */
    const model_config *config;

    const weights *embedding, *output_norm, *output;
    const weights *(*layers)[LAYER_TENSORS]; /* [n_layers] */

    float *x;      /* [rows][n_embd]: the residual stream */
    float *normed; /* [rows][n_embd] */
    float *delta;  /* [rows][n_embd]: what the next norm adds to x */
    float *q;      /* [rows][n_heads * head_dim] */
    float *k, *v;  /* [rows][n_kv_heads * head_dim] */
    float *mixed;  /* [rows][n_heads * head_dim] */
    float *hidden; /* [rows][n_ff] */
    float *logits; /* [draws][n_vocab] */
} network;

/* Roughly what the weights and the scratch will take on a backend, without the KV cache. */
size_t network_bytes(const hi_model *model, batch_limits limits);

/* Call network_free afterwards, also when this fails. */
hi_status network_load(network *net, const hi_model *model, backend *b, batch_limits limits,
                       hi_error *error);
void network_free(network *net);

/* Stores the batch's keys and values and answers its draws. */
hi_status forward(network *net, batch *work, hi_error *error);

#endif
