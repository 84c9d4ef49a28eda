/* The KV cache on the CPU: rope, storing, and cutting attention into tasks. */
#include <math.h>

#include "base.h"
#include "state.h"

size_t cache_token_size(const model_config *m) {
    return (size_t)m->n_layers * (size_t)m->n_kv_heads * head_token_size(m->head_dim);
}

/* One head's part of leaf 0. */
static uint16_t *head_cache(const cpu *c, int layer, int head) {
    const model_config *m = c->config;
    size_t size = (size_t)leaf_tokens(c->page_tokens) * head_token_size(m->head_dim);
    return c->cache + (size_t)(layer * m->n_kv_heads + head) * size;
}

/* Works out what is the same in every layer: each row's angles, and the attention tasks. */
void prepare_attention(cpu *c) {
    const model_config *m = c->config;
    const batch *work = c->batch;
    float *turn = c->turns;
    for (const batch_row *row = work->rows; row < work->rows + work->n_rows; row++)
        for (int i = 0; i < m->rope_pairs; i++) {
            double angle = (double)row->position[m->rope_axis[i]] * m->rope_frequency[i];
            *turn++ = (float)cos(angle);
            *turn++ = (float)sin(angle);
        }

    int most = max_int(1, ATTENTION_QUERIES / (m->n_heads / m->n_kv_heads));
    c->n_query_tiles = 0;
    for (const batch_run *run = work->runs; run < work->runs + work->n_runs; run++)
        for (int i = 0; i < run->n_rows; i += most)
            c->query_tiles[c->n_query_tiles++] = (batch_run){
                run->first_row + i, min_int(most, run->n_rows - i), run->past + i, run->pages};
}

static void rotate(float *restrict head, const float *restrict turns, int pairs) {
    for (int i = 0; i < 2 * pairs; i += 2) {
        float a = head[i], b = head[i + 1];
        head[i] = a * turns[i] - b * turns[i + 1];
        head[i + 1] = a * turns[i + 1] + b * turns[i];
    }
}

typedef struct {
    const cpu *c;
    int layer;
    float *q, *k;
    const float *v;
} store_job;

/* One task takes one KV head of every row, so the leaf that it scatters keys into stays cached. */
static void store_task(const void *argument, int head, int thread) {
    const store_job *job = argument;
    const cpu *c = job->c;
    const model_config *m = c->config;
    int dim = m->head_dim, sharing = m->n_heads / m->n_kv_heads;
    int tokens = leaf_tokens(c->page_tokens);
    uint16_t *key = c->scratch[thread].key;
    for (ptrdiff_t row = 0; row < c->batch->n_rows; row++) {
        const float *turns = c->turns + row * m->rope_pairs * 2;
        ptrdiff_t at = (row * m->n_kv_heads + head) * dim;
        for (int i = 0; i < sharing; i++)
            rotate(job->q + at * sharing + i * dim, turns, m->rope_pairs);
        rotate(job->k + at, turns, m->rope_pairs);

        int slot = c->batch->rows[row].slot, offset = slot & (tokens - 1);
        uint16_t *leaf =
            head_cache(c, job->layer, head) + (size_t)(slot - offset) * cache_token_size(m);
        c->kernels->to_halves(key, job->k + at, dim);
        for (int d = 0; d < dim; d++) leaf[d * tokens + offset] = key[d];
        uint16_t *value = leaf + dim * tokens + offset * value_width(dim);
        c->kernels->to_halves(value, job->v + at, dim);
    }
}

void cpu_rope_store(backend *b, int layer, float *q, float *k, const float *v) {
    const cpu *c = (cpu *)b;
    threads_run(c->pool, store_task, &(store_job){c, layer, q, k, v}, c->config->n_kv_heads);
}

typedef struct {
    const cpu *c;
    int layer;
    float *out;
    const float *q;
} attention_job;

static void attend_task(const void *argument, int task, int thread) {
    const attention_job *job = argument;
    const cpu *c = job->c;
    const model_config *m = c->config;
    const batch_run *tile = &c->query_tiles[task % c->n_query_tiles];
    int head = task / c->n_query_tiles, sharing = m->n_heads / m->n_kv_heads;
    ptrdiff_t at = ((ptrdiff_t)tile->first_row * m->n_heads + head * sharing) * m->head_dim;
    attention_task work = {.q = job->q + at,
                           .out = job->out + at,
                           .n_tokens = tile->n_rows,
                           .n_heads = sharing,
                           .head_dim = m->head_dim,
                           .row_stride = m->n_heads * m->head_dim,
                           .past = tile->past,
                           .pages = tile->pages,
                           .page_tokens = c->page_tokens,
                           .cache = head_cache(c, job->layer, head),
                           .token_size = cache_token_size(m)};
    c->kernels->attend(&work, c->scratch[thread].attention);
}

void cpu_attention(backend *b, int layer, float *out, const float *q) {
    const cpu *c = (cpu *)b;
    threads_run(c->pool, attend_task, &(attention_job){c, layer, out, q},
                c->n_query_tiles * c->config->n_kv_heads);
}
