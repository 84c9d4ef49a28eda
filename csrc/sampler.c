#include "sampler.h"

#include <math.h>

#include "base.h"

/* A million tokens this far below the best one would together weigh 2e-6 of it. */
#define NEGLIGIBLE_LOG_WEIGHT (-27.0f)

static double uniform(uint64_t seed, uint64_t index) {
    return (double)(mix_bits(mix_bits(seed) + (index + 1) * 0x9e3779b97f4a7c15u) >> 11) * 0x1p-53;
}

static double total_weight(const candidate *c, int n) {
    double total = 0;
    for (int i = 0; i < n; i++) total += c[i].weight;
    return total;
}

static void sift_down(candidate *heap, int n, int at) {
    candidate moving = heap[at];
    for (int child; (child = 2 * at + 1) < n; at = child) {
        child += child + 1 < n && heap[child + 1].weight > heap[child].weight;
        if (heap[child].weight <= moving.weight) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Narrows c[0..*n) to its heaviest, until there are `most` or they weigh `enough`. A heap sort that
 * stops early, since a handful of tokens usually decide. */
static candidate *keep_heaviest(candidate *c, int *n, int most, double enough) {
    int left = *n;
    for (int i = left / 2 - 1; i >= 0; i--) sift_down(c, left, i);
    for (double kept = 0; left > 0 && *n - left < most && kept < enough;) {
        candidate top = c[0];
        c[0] = c[--left];
        sift_down(c, left, 0);
        c[left] = top;
        kept += top.weight;
    }
    *n -= left;
    return c + left;
}

int32_t sample_token(float *logits, int n_vocab, const batch_draw *draw, candidate *c) {
    const hi_sampling *s = draw->sampling;
    for (int t = 0; draw->mask && t < n_vocab; t++)
        if (!(draw->mask[t / 32] >> t % 32 & 1)) logits[t] = -INFINITY;
    int32_t best = -1;
    float top = -INFINITY;
    for (int t = 0; t < n_vocab; t++) {
        if (logits[t] <= top) continue;
        if (!isfinite(logits[t])) return -1;
        top = logits[best = t];
    }
    if (best < 0 || s->temperature == 0) return best;

    int n = 0;
    float cutoff = fmaxf(logf(s->min_p), NEGLIGIBLE_LOG_WEIGHT);
    for (int t = 0; t < n_vocab; t++) {
        float log_weight = (logits[t] - top) / s->temperature;
        if (log_weight >= cutoff) c[n++] = (candidate){expf(log_weight), t};
    }
    if (s->top_k && s->top_k < n) c = keep_heaviest(c, &n, s->top_k, INFINITY);
    if (s->top_p > 0 && s->top_p < 1) c = keep_heaviest(c, &n, n, s->top_p * total_weight(c, n));

    double left = uniform(s->seed, draw->index) * total_weight(c, n);
    for (int i = 0; i < n; i++)
        if ((left -= c[i].weight) < 0) return c[i].token;
    return best;
}
