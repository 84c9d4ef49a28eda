/* The CPU backend's memory, and its operations that work row by row. */
#include <stdlib.h>

#include "base.h"
#include "formats.h"
#include "state.h"

static void destroy(backend *b) {
    cpu *c = (cpu *)b;
    threads_free(c->pool);
    arena_free(&c->arena);
    free(c);
}

static float *alloc(backend *b, size_t count) {
    return arena_alloc(&((cpu *)b)->arena, count * sizeof(float));
}

static const weights *load(backend *b, const hi_tensor *tensor, int count, weights_use use) {
    cpu *c = (cpu *)b;
    weights *w = arena_alloc(&c->arena, (size_t)count * sizeof *w);
    if (!w) return NULL;
    switch (use) {
    case USE_TABLE: w->table = tensor; break;
    case USE_MATRIX:
        for (int i = 0; i < count; i++)
            if (!load_matrix(c, &tensor[i], &w[i].matrix)) return NULL;
        break;
    case USE_VECTOR:
        if (!(w->vector = alloc(b, (size_t)tensor->count))) return NULL;
        w->length = (int)tensor->count;
        hi_tensor_decode(tensor, w->vector);
    }
    return w;
}

static void begin(backend *b, batch *work) {
    cpu *c = (cpu *)b;
    c->batch = work;
    size_t size = (size_t)c->page_tokens * cache_token_size(c->config);
    for (int i = 0; i < work->n_copies; i++)
        memcpy(c->cache + work->copies[i].to * size, c->cache + work->copies[i].from * size,
               size * sizeof *c->cache);
    prepare_attention(c);
}

static hi_status finish(backend *b, hi_error *error) {
    (void)b, (void)error;
    return HI_OK;
}

static void embed(backend *b, float *x, const weights *w) {
    const cpu *c = (cpu *)b;
    size_t width = (size_t)c->config->n_embd;
    float scale = c->config->embedding_scale;
    for (int i = 0; i < c->batch->n_rows; i++, x += width) {
        const batch_row *row = &c->batch->rows[i];
        if (row->embedding) {
            memcpy(x, row->embedding, width * sizeof *x);
            continue;
        }
        decode_row(w->table, row->token, x);
        for (size_t d = 0; d < width; d++) x[d] *= scale;
    }
}

typedef struct {
    const cpu *c;
    float *out, *x;
    const float *delta;
    const weights *gain;
} norm_job;

static void norm_row(const void *argument, int row, int thread) {
    (void)thread;
    const norm_job *job = argument;
    ptrdiff_t at = (ptrdiff_t)row * job->gain->length;
    job->c->kernels->add_norm(job->out + at, job->x + at, job->delta ? job->delta + at : NULL,
                              job->gain->vector, job->gain->length, job->c->config->norm_epsilon);
}

static void add_norm(backend *b, float *out, float *x, const float *delta, const weights *gain,
                     int n_rows) {
    const cpu *c = (cpu *)b;
    threads_run(c->pool, norm_row, &(norm_job){c, out, x, delta, gain}, n_rows);
}

static void gather_rows(backend *b, float *x, int width) {
    const batch *work = ((cpu *)b)->batch;
    for (ptrdiff_t i = 0; i < work->n_draws; i++)
        memmove(x + i * width, x + (ptrdiff_t)work->draws[i].row * width,
                (size_t)width * sizeof *x);
}

typedef struct {
    const cpu *c;
    float *logits;
} sample_job;

static void sample_row(const void *argument, int row, int thread) {
    const sample_job *job = argument;
    int n_vocab = job->c->config->n_vocab;
    batch_draw *draw = &job->c->batch->draws[row];
    float *logits = job->logits + (ptrdiff_t)row * n_vocab;
    float cap = job->c->config->logit_cap;
    if (cap) job->c->kernels->soft_cap(logits, n_vocab, cap);
    if (draw->logits) memcpy(draw->logits, logits, (size_t)n_vocab * sizeof *logits);
    if (draw->sampling)
        draw->token = sample_token(logits, n_vocab, draw, job->c->scratch[thread].candidates);
}

static void sample(backend *b, float *logits) {
    const cpu *c = (cpu *)b;
    threads_run(c->pool, sample_row, &(sample_job){c, logits}, c->batch->n_draws);
}

static const backend_ops CPU_OPS = {
    .destroy = destroy,
    .load = load,
    .alloc = alloc,
    .begin = begin,
    .finish = finish,
    .embed = embed,
    .add_norm = add_norm,
    .matmul = cpu_matmul,
    .gated_matmul = cpu_gated_matmul,
    .head_matmul = cpu_head_matmul,
    .experts = cpu_experts,
    .rope_store = cpu_rope_store,
    .attention = cpu_attention,
    .gather_rows = gather_rows,
    .sample = sample,
};

#define ALLOC(pointer, count) (pointer = arena_alloc(&c->arena, (size_t)(count) * sizeof *pointer))

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static bool alloc_matmul_scratch(cpu *c, size_t rows) {
    const model_config *m = c->config;
    int widest = max_int(max_int(m->n_embd, m->n_heads * output_dim(m)),
                         max_int(max_int(m->n_ff, m->n_shared_ff), m->latent.query_rank));
    /* A stack sees a row once for each of its experts or heads. */
    size_t used = (size_t)m->experts.used, heads = is_latent(m) ? (size_t)m->n_heads : 0;
    int expert = max_int(m->n_embd, m->experts.n_ff);
    int head = max_int(m->value_dim, max_int(m->latent.query_dim, m->latent.output_dim));
    size_t floats = larger(used * (size_t)expert, heads * (size_t)head);
    size_t groups = larger(used * groups_per_row(expert), heads * groups_per_row(head));
    return ALLOC(c->groups, rows * larger(groups, groups_per_row(widest))) &&
           ALLOC(c->choices, rows * used) && ALLOC(c->sources, rows * larger(used, heads)) &&
           ALLOC(c->shares, larger((size_t)m->experts.count, heads)) &&
           ALLOC(c->sorted[0], rows * floats) && ALLOC(c->sorted[1], rows * floats);
}

static bool alloc_scratch(cpu *c, size_t rows) {
    const model_config *m = c->config;
    size_t tile = rows * (size_t)c->kernels->strip_rows;
    int queries = max_int(ATTENTION_QUERIES, m->n_heads / m->n_kv_heads);
    for (int i = 0; i < m->n_kinds; i++)
        if (!ALLOC(c->turns[i], rows * (size_t)m->rope.pairs * 2)) return false;
    if (!ALLOC(c->query_tiles, rows) || !alloc_matmul_scratch(c, rows) ||
        !ALLOC(c->scratch, c->base.threads))
        return false;
    for (thread_scratch *s = c->scratch; s < c->scratch + c->base.threads; s++)
        if (!ALLOC(s->tiles[0], tile) || !ALLOC(s->tiles[1], tile) || !ALLOC(s->key, m->head_dim) ||
            !ALLOC(s->attention, attention_scratch(m, queries)) ||
            !ALLOC(s->ranks, m->experts.count + m->experts.groups) ||
            !ALLOC(s->candidates, m->n_vocab))
            return false;
    return true;
}

static hi_status start(cpu *c, batch_limits limits, hi_error *error) {
    if (!(c->pool = threads_create(c->base.threads)))
        return FAIL(error, HI_ERROR_RESOURCES, "cannot start %d threads", c->base.threads);
    if (!alloc_scratch(c, (size_t)limits.rows)) return OUT_OF_MEMORY(error);
    size_t cache_size =
        (size_t)limits.pages * (size_t)limits.page_tokens * cache_token_size(c->config);
    if (!ALLOC(c->cache, cache_size))
        return FAIL(error, HI_ERROR_RESOURCES,
                    "there is not enough memory for a KV cache of %zu MiB; use a smaller context",
                    cache_size * sizeof *c->cache >> 20);
    return HI_OK;
}

hi_status cpu_create(const cpu_kernels *kernels, const model_config *config, batch_limits limits,
                     int threads, backend **out, hi_error *error) {
    cpu *c = malloc(sizeof *c);
    if (!c) return OUT_OF_MEMORY(error);
    *c = (cpu){.base = {&CPU_OPS, kernels->name, threads},
               .kernels = kernels,
               .config = config,
               .page_tokens = limits.page_tokens};
    hi_status status = start(c, limits, error);
    if (status == HI_OK)
        *out = &c->base;
    else
        destroy(&c->base);
    return status;
}
