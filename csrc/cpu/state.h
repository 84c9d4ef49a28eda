/* What the CPU backend's operations share. Each operation cuts its work into tasks for the thread
 * pool, and leaves the arithmetic to the kernel set. */
#ifndef HI_CPU_STATE_H
#define HI_CPU_STATE_H

#include "arena.h"
#include "cpu.h"
#include "sampler.h"
#include "threads.h"

struct weights {
    const hi_tensor *table; /* USE_TABLE: left in the file */
    float *vector;          /* USE_VECTOR */
    matrix matrix;          /* USE_MATRIX */
};

typedef struct {
    float *tiles[2];       /* [rows][strip_rows] each */
    float *attention;      /* [queries of a task][attention_scratch] */
    uint16_t *key;         /* [head_dim] */
    candidate *candidates; /* [n_vocab] */
} thread_scratch;

/* Queries per attention task: each page of keys is read once for this many. */
enum { ATTENTION_QUERIES = 48 };

typedef struct {
    backend base;
    const cpu_kernels *kernels;
    const model_config *config;
    thread_pool *pool;
    arena arena;
    batch *batch;

    int page_tokens;
    uint16_t *cache;        /* [leaves][n_layers][n_kv_heads][leaf_tokens * head_token_size] */
    float *turns;           /* [rows][rope_pairs][cos, sin] */
    input_group *groups;    /* the current matmul's input */
    batch_run *query_tiles; /* [rows]: the batch's runs, cut to the size of an attention task */
    int n_query_tiles;
    thread_scratch *scratch; /* [threads] */
} cpu;

/* matmul.c */
bool load_matrix(cpu *c, const hi_tensor *tensor, matrix *out);
void cpu_matmul(backend *b, const product *products, int n_products, const float *x, int n_rows);
void cpu_gated_matmul(backend *b, float *out, const weights *gate, const weights *up,
                      const float *x, int n_rows);

/* attention.c */
void prepare_attention(cpu *c);
void cpu_rope_store(backend *b, int layer, float *q, float *k, const float *v);
void cpu_attention(backend *b, int layer, float *out, const float *q);

#endif
