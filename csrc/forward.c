#include "forward.h"

#include <stdlib.h>

#include "base.h"

hi_status forward(network *net, batch *work, hi_error *error) {
    const model_config *c = net->config;
    backend *b = net->backend;
    const backend_ops *op = b->ops;
    int n = work->n_rows;

    op->begin(b, work);
    op->embed(b, net->x, net->embedding);
    for (int layer = 0; layer < c->n_layers; layer++) {
        const weights **w = net->layers[layer];

        op->add_norm(b, net->normed, net->x, layer ? net->delta : NULL, w[ATTN_NORM], n);
        product qkv[] = {{w[ATTN_Q], net->q}, {w[ATTN_K], net->k}, {w[ATTN_V], net->v}};
        op->matmul(b, qkv, COUNT(qkv), net->normed, n);
        op->rope_store(b, layer, net->q, net->k, net->v);
        op->attention(b, layer, net->mixed, net->q);

        /* Every key and value is now stored, so only rows that need logits have to go on. */
        if (layer == c->n_layers - 1) {
            if ((n = work->n_draws) == 0) return op->finish(b, error);
            op->gather_rows(b, net->x, c->n_embd);
            op->gather_rows(b, net->mixed, c->n_heads * c->head_dim);
        }
        op->matmul(b, &(product){w[ATTN_OUT], net->delta}, 1, net->mixed, n);

        op->add_norm(b, net->normed, net->x, net->delta, w[FFN_NORM], n);
        op->gated_matmul(b, net->hidden, w[FFN_GATE], w[FFN_UP], net->normed, n);
        op->matmul(b, &(product){w[FFN_DOWN], net->delta}, 1, net->hidden, n);
    }
    op->add_norm(b, net->normed, net->x, net->delta, net->output_norm, n);
    op->matmul(b, &(product){net->output, net->logits}, 1, net->normed, n);
    op->sample(b, net->logits);
    return op->finish(b, error);
}

static bool load_weights(network *net, const hi_model *model) {
    backend *b = net->backend;
    /* The largest goes first, while there is the most room for its two copies. */
    if (!(net->output = b->ops->load(b, model->output, USE_MATRIX)) ||
        !(net->output_norm = b->ops->load(b, model->output_norm, USE_VECTOR)) ||
        !(net->embedding = b->ops->load(b, model->embedding, USE_TABLE)) ||
        !(net->layers = calloc((size_t)model->config.n_layers, sizeof *net->layers)))
        return false;
    for (int layer = 0; layer < model->config.n_layers; layer++)
        for (int t = 0; t < LAYER_TENSORS; t++) {
            weights_use use = t == ATTN_NORM || t == FFN_NORM ? USE_VECTOR : USE_MATRIX;
            if (!(net->layers[layer][t] = b->ops->load(b, model->layers[layer][t], use)))
                return false;
        }
    return true;
}

static bool alloc_scratch(network *net, batch_limits limits) {
    const model_config *c = net->config;
    int n_q = c->n_heads * c->head_dim, n_kv = c->n_kv_heads * c->head_dim, n = limits.rows;
    const struct {
        float **buffer;
        int rows, width;
    } scratch[] = {
        {&net->x, n, c->n_embd},
        {&net->normed, n, c->n_embd},
        {&net->delta, n, c->n_embd},
        {&net->q, n, n_q},
        {&net->k, n, n_kv},
        {&net->v, n, n_kv},
        {&net->mixed, n, n_q},
        {&net->hidden, n, c->n_ff},
        {&net->logits, limits.draws, c->n_vocab},
    };
    for (size_t i = 0; i < COUNT(scratch); i++) {
        size_t count = (size_t)scratch[i].rows * (size_t)scratch[i].width;
        if (!(*scratch[i].buffer = net->backend->ops->alloc(net->backend, count))) return false;
    }
    return true;
}

size_t network_bytes(const hi_model *model, batch_limits limits) {
    const model_config *c = &model->config;
    size_t n_tensors, bytes = 0;
    const hi_tensor *tensors = hi_file_tensors(model->file, &n_tensors);
    for (size_t i = 0; i < n_tensors; i++) bytes += tensors[i].size;
    int row = 3 * c->n_embd + 2 * (c->n_heads + c->n_kv_heads) * c->head_dim + c->n_ff;
    size_t floats = (size_t)limits.rows * (size_t)row + (size_t)limits.draws * (size_t)c->n_vocab;
    return bytes + floats * sizeof(float);
}

hi_status network_load(network *net, const hi_model *model, backend *b, batch_limits limits,
                       hi_error *error) {
    *net = (network){.backend = b, .config = &model->config};
    if (load_weights(net, model) && alloc_scratch(net, limits)) return HI_OK;
    return FAIL(error, HI_ERROR_RESOURCES, "there is not enough memory for this model");
}

void network_free(network *net) {
    free(net->layers);
}
