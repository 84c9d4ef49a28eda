/* Lets tests and benchmarks call a backend's operations one at a time, through ctypes. */
#include <math.h>
#include <stdlib.h>

#include "backend.h"
#include "formats.h"
#include "gguf.h"
#include "sampler.h"

enum { MAX_ROWS = 512, MAX_PAGES = 256 };

typedef struct {
    backend *backend;
    model_config config;
} probe;

const char *probe_backend_name(int index) {
    return hi_backend_name((size_t)index);
}

probe *probe_open(const char *name, int threads, int width, int heads, int kv_heads, int head_dim) {
    probe *p = calloc(1, sizeof *p);
    p->config = (model_config){.n_vocab = 1,
                               .n_embd = width,
                               .n_layers = 1,
                               .n_heads = heads,
                               .n_kv_heads = kv_heads,
                               .head_dim = head_dim,
                               .norm_epsilon = 1e-5f,
                               .value_dim = head_dim,
                               .attention_scale = 1 / sqrtf(head_dim),
                               .rope.pairs = head_dim / 2,
                               .n_kinds = 1,
                               .kinds[0].magnitude = 1};
    for (int i = 0; i < head_dim / 2; i++)
        p->config.kinds[0].frequency[i] = powf(10000, -2.0f * i / head_dim);
    batch_limits limits = {MAX_ROWS, 1, 1, MAX_PAGES, PAGE_TOKENS};
    if (backend_create(name, &p->config, limits, threads, &p->backend, NULL) != HI_OK) abort();
    return p;
}

void probe_close(probe *p) {
    p->backend->ops->destroy(p->backend);
    free(p);
}

const weights *probe_load(probe *p, const hi_file *file, const char *name) {
    const hi_tensor *tensor = find_tensor(file, name);
    return p->backend->ops->load(p->backend, tensor, 1,
                                 tensor->shape[1] > 1 ? USE_MATRIX : USE_VECTOR);
}

hi_file *probe_open_file(const char *path) {
    hi_file *file;
    if (hi_file_open(path, &file, NULL) != HI_OK) abort();
    return file;
}

void probe_close_file(hi_file *file) {
    hi_file_close(file);
}

void probe_matmul(probe *p, float *out, const weights *w, const weights *up, float *x, int rows) {
    if (up)
        p->backend->ops->gated_matmul(p->backend, out, w, up, x, rows);
    else
        p->backend->ops->matmul(p->backend, &(product){w, out, NULL}, 1, x, rows);
}

void probe_add_norm(probe *p, float *out, float *x, float *delta, const weights *gain, int rows) {
    p->backend->ops->add_norm(p->backend, out, x, delta, gain, rows);
}

/* Continues one sequence, whose pages lie in reverse order, by `n_rows` tokens after `past`. */
void probe_attend(probe *p, float *out, float *q, float *k, float *v, int past, int n_rows) {
    int32_t pages[MAX_PAGES];
    batch_row rows[MAX_ROWS];
    for (int i = 0; i < MAX_PAGES; i++) pages[i] = MAX_PAGES - 1 - i;
    for (int i = 0, at = past; i < n_rows; i++, at++)
        rows[i] = (batch_row){.position = {at},
                              .slot = pages[at / PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS};
    batch work = {rows, &(batch_run){0, n_rows, past, pages}, NULL, n_rows, 1, 0, NULL, 0};
    const backend_ops *op = p->backend->ops;
    op->begin(p->backend, &work);
    op->rope_store(p->backend, 0, q, k, v, NULL, NULL);
    op->attention(p->backend, 0, out, q);
    op->finish(p->backend, NULL);
}

/* The first `count` tokens that a request would draw if its logits never changed. */
void probe_sample(int32_t *out, int count, float *logits, int n_vocab, const hi_sampling *s) {
    candidate *scratch = calloc((size_t)n_vocab, sizeof *scratch);
    for (int i = 0; i < count; i++)
        out[i] = sample_token(logits, n_vocab, &(batch_draw){.sampling = s, .index = i}, scratch);
    free(scratch);
}

void probe_to_halves(uint16_t *out, float *x, int count) {
    for (int i = 0; i < count; i++) out[i] = float_to_half(x[i]);
}
