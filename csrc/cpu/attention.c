/* The KV cache on the CPU: rope, storing, and cutting attention into tasks. */
#include <math.h>

#include "base.h"
#include "state.h"

size_t cache_token_size(const model_config *m) {
    return (size_t)m->n_layers * (size_t)m->n_kv_heads * (size_t)(key_rows(m) + value_stride(m));
}

/* One head's part of leaf 0. */
static uint16_t *head_cache(const cpu *c, int layer, int head) {
    const model_config *m = c->config;
    size_t size = (size_t)(leaf_tokens(c->page_tokens) * (key_rows(m) + value_stride(m)));
    return c->cache + (size_t)(layer * m->n_kv_heads + head) * size;
}

static void prepare_turns(const model_config *m, const layer_kind *kind, const batch *work,
                          float *turn) {
    for (const batch_row *row = work->rows; row < work->rows + work->n_rows; row++)
        for (int i = 0; i < m->rope.pairs; i++) {
            double angle = (double)row->position[m->rope.axis[i]] * kind->frequency[i];
            *turn++ = (float)(cos(angle) * kind->magnitude);
            *turn++ = (float)(sin(angle) * kind->magnitude);
        }
}

/* Works out what layers have in common: each row's angles, and the attention tasks. */
void prepare_attention(cpu *c) {
    const model_config *m = c->config;
    const batch *work = c->batch;
    for (int i = 0; i < m->n_kinds; i++) prepare_turns(m, &m->kinds[i], work, c->turns[i]);

    int sharing = m->n_heads / m->n_kv_heads, most = max_int(1, ATTENTION_QUERIES / sharing);
    c->n_query_tiles = 0;
    for (const batch_run *run = work->runs; run < work->runs + work->n_runs; run++)
        for (int i = 0; i < run->n_rows; i += most)
            c->query_tiles[c->n_query_tiles++] = (batch_run){
                run->first_row + i, min_int(most, run->n_rows - i), run->past + i, run->pages};

    /* With few KV heads, decoding would leave threads idle, so a group's queries are split. Each
     * part reads the keys again, which too few queries would not pay for. */
    int fewest = is_latent(m) ? c->kernels->strip_rows : 4;
    c->task_heads = sharing;
    while (c->task_heads % 2 == 0 && c->task_heads / 2 >= fewest &&
           c->n_query_tiles * (m->n_heads / c->task_heads) < c->base.threads)
        c->task_heads /= 2;
}

static void rotate_neighbours(float *restrict x, const float *restrict turns, int pairs) {
    for (int i = 0; i < 2 * pairs; i += 2) {
        float a = x[i], b = x[i + 1];
        x[i] = a * turns[i] - b * turns[i + 1];
        x[i + 1] = a * turns[i + 1] + b * turns[i];
    }
}

static void rotate_halves(float *restrict x, float *restrict y, const float *restrict turns,
                          int pairs) {
    for (int i = 0; i < pairs; i++) {
        float a = x[i], b = y[i];
        x[i] = a * turns[2 * i] - b * turns[2 * i + 1];
        y[i] = a * turns[2 * i + 1] + b * turns[2 * i];
    }
}

static void prepare_head(const cpu *c, float *head, const weights *gain, const float *turns) {
    const model_config *m = c->config;
    if (gain) c->kernels->add_norm(head, head, NULL, gain->vector, gain->length, m->norm_epsilon);
    float *x = head + m->rope.start;
    if (m->rope.halves)
        rotate_halves(x, x + m->rope.pairs, turns, m->rope.pairs);
    else
        rotate_neighbours(x, turns, m->rope.pairs);
}

typedef struct {
    const cpu *c;
    int layer;
    float *q, *k;
    const float *v;
    const weights *q_gain, *k_gain;
} store_job;

static void store_row(const store_job *job, ptrdiff_t row, int head, uint16_t *key) {
    const cpu *c = job->c;
    const model_config *m = c->config;
    int dim = m->head_dim, sharing = m->n_heads / m->n_kv_heads;
    ptrdiff_t index = row * m->n_kv_heads + head;
    const float *turns = c->turns[m->kind_of[job->layer]] + row * m->rope.pairs * 2;
    float *k = job->k + index * dim;
    for (int i = 0; i < sharing; i++)
        prepare_head(c, job->q + (index * sharing + i) * dim, job->q_gain, turns);
    prepare_head(c, k, job->k_gain, turns);

    int tokens = leaf_tokens(c->page_tokens);
    int slot = c->batch->rows[row].slot, offset = slot & (tokens - 1);
    uint16_t *leaf =
        head_cache(c, job->layer, head) + (size_t)(slot - offset) * cache_token_size(m);
    uint16_t *value = leaf + key_rows(m) * tokens + offset * value_stride(m);
    if (is_latent(m)) {
        c->kernels->to_halves(value, k, dim);
        return;
    }
    c->kernels->to_halves(key, k, dim);
    for (int d = 0; d < dim; d++) leaf[d * tokens + offset] = key[d];
    c->kernels->to_halves(value, job->v + index * m->value_dim, m->value_dim);
}

/* One task takes one KV head of many rows, so the leaf that it scatters keys into stays cached. */
enum { STORE_ROWS = 2 * LEAF_TOKENS };

static void store_task(const void *argument, int task, int thread) {
    const store_job *job = argument;
    const cpu *c = job->c;
    int head = task % c->config->n_kv_heads, first = task / c->config->n_kv_heads * STORE_ROWS;
    for (int row = first; row < min_int(first + STORE_ROWS, c->batch->n_rows); row++)
        store_row(job, row, head, c->scratch[thread].key);
}

void cpu_rope_store(backend *b, int layer, float *q, float *k, const float *v,
                    const weights *q_gain, const weights *k_gain) {
    const cpu *c = (cpu *)b;
    threads_run(c->pool, store_task, &(store_job){c, layer, q, k, v, q_gain, k_gain},
                c->config->n_kv_heads * ceil_div(c->batch->n_rows, STORE_ROWS));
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
    int head = task / c->n_query_tiles * c->task_heads, sharing = m->n_heads / m->n_kv_heads;
    ptrdiff_t at = (ptrdiff_t)tile->first_row * m->n_heads + head;
    int window = m->kinds[m->kind_of[job->layer]].window;
    attention_task work = {.config = m,
                           .q = job->q + at * m->head_dim,
                           .out = job->out + at * m->value_dim,
                           .n_tokens = tile->n_rows,
                           .n_heads = c->task_heads,
                           .past = tile->past,
                           .window = window ? window : INT32_MAX,
                           .pages = tile->pages,
                           .page_tokens = c->page_tokens,
                           .cache = head_cache(c, job->layer, head / sharing),
                           .token_size = cache_token_size(m)};
    c->kernels->attend(&work, c->scratch[thread].attention);
}

void cpu_attention(backend *b, int layer, float *out, const float *q) {
    const cpu *c = (cpu *)b;
    threads_run(c->pool, attend_task, &(attention_job){c, layer, out, q},
                c->n_query_tiles * (c->config->n_heads / c->task_heads));
}
