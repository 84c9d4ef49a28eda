/* Tiled attention with an online softmax. All of a task's queries go over a span of keys together,
 * so each page is read once for them all. Spans start at fixed positions and a masked key weighs
 * exactly 0, so a query's result does not depend on its neighbours. */

typedef struct {
    int count, width;
    float *q;      /* [count][width], scaled */
    float *mixed;  /* [count][width]: the weighted values so far */
    float *scores; /* [count][SPAN] */
    float *top;    /* [count]: the highest score so far */
    float *total;  /* [count]: the sum of weights so far */
} queries;

INLINE void prefetch_halves(const uint16_t *start, int count) {
    for (int i = 0; i < count; i += 32) __builtin_prefetch(start + i);
}

INLINE void score_span(const attention_task *a, const queries *s, int leaf, int start, int n_keys) {
    memset(s->scores, 0, (size_t)s->count * SPAN * sizeof(float));
    for (int i = 0; i < n_keys; i += leaf) {
        /* Leaves lie far apart, where the processor's own prefetcher does not look. */
        if (i + leaf < n_keys) prefetch_halves(leaf_at(a, start + i + leaf), a->head_dim * leaf);
        float_product p = {s->q,          s->width, leaf_at(a, start + i), leaf, a->head_dim,
                           s->scores + i, SPAN};
        add_float_product(HI_F16, p, leaf / LANES, s->count);
    }
}

/* Turns one query's scores into weights, and fades what it has gathered if the top has risen. */
static void weigh_span(const queries *s, int query, int n_visible, int n_keys) {
    float *scores = s->scores + query * SPAN, *mixed = s->mixed + query * s->width;
    int n = ceil_div(n_keys, LANES) * LANES;
    for (int i = max_int(n_visible, 0); i < n; i++) scores[i] = -INFINITY;
    vfloat tops = splat(s->top[query]), totals = {0};
    for (int i = 0; i < n; i += LANES) tops = maximum(tops, load(scores + i));
    float top = max_lanes(tops);
    for (int i = 0; i < n; i += LANES) {
        vfloat weights = exponential(load(scores + i) - top);
        store(scores + i, weights);
        totals += weights;
    }
    vfloat fade = exponential(splat(s->top[query] - top));
    for (int d = 0; d < s->width; d += LANES) store(mixed + d, load(mixed + d) * fade);
    s->total[query] = s->total[query] * fade[0] + sum_lanes(totals);
    s->top[query] = top;
}

static void mix_span(const attention_task *a, const queries *s, int leaf, int start, int n_keys) {
    int values_at = a->head_dim * leaf;
    for (int i = 0; i < n_keys; i += leaf) {
        if (i + leaf < n_keys)
            prefetch_halves(leaf_at(a, start + i + leaf) + values_at, s->width * leaf);
        const uint16_t *values = leaf_at(a, start + i) + values_at;
        int depth = min_int(leaf, n_keys - i);
        for (int d = 0; d < s->width; d += VALUE_TILE) {
            float_product p = {s->scores + i, SPAN,         values + d, s->width,
                               depth,         s->mixed + d, s->width};
            add_float_product(HI_F16, p, VALUE_TILE / LANES, s->count);
        }
    }
}

INLINE int query_at(const attention_task *a, int query) {
    return query / a->n_heads * a->row_stride + query % a->n_heads * a->head_dim;
}

static void attend(const attention_task *a, float *scratch) {
    queries s = {
        .count = a->n_tokens * a->n_heads, .width = value_width(a->head_dim), .q = scratch};
    s.mixed = s.q + s.count * s.width;
    s.scores = s.mixed + s.count * s.width;
    s.top = s.scores + s.count * SPAN;
    s.total = s.top + s.count;

    int leaf = leaf_tokens(a->page_tokens);
    float scale = 1 / sqrtf((float)a->head_dim);
    memset(s.mixed, 0, (size_t)(s.count * s.width) * sizeof(float));
    for (int i = 0; i < s.count; i++) {
        const float *q = a->q + query_at(a, i);
        for (int d = 0; d < a->head_dim; d++) s.q[i * s.width + d] = q[d] * scale;
        s.top[i] = -INFINITY;
        s.total[i] = 0;
    }
    for (int start = 0, end = a->past + a->n_tokens; start < end; start += SPAN) {
        int n_keys = min_int(SPAN, end - start);
        if (leaf == LEAF_TOKENS)
            score_span(a, &s, LEAF_TOKENS, start, n_keys);
        else
            score_span(a, &s, MIN_PAGE_TOKENS, start, n_keys);
        for (int i = 0; i < s.count; i++)
            weigh_span(&s, i, a->past + i / a->n_heads + 1 - start, n_keys);
        mix_span(a, &s, leaf, start, n_keys);
    }
    for (int i = 0; i < s.count; i++) {
        float *out = a->out + query_at(a, i), share = 1 / s.total[i];
        for (int d = 0; d < a->head_dim; d++) out[d] = s.mixed[i * s.width + d] * share;
    }
}
