/* Which experts a row goes to. It is a small part of a layer's work, so this scalar code serves
 * every kernel set. */
#include <math.h>

#include "state.h"

static void score(const experts_config *e, float *logits) {
    if (e->sigmoid) {
        for (int i = 0; i < e->count; i++) logits[i] = 1 / (1 + expf(-logits[i]));
        return;
    }
    float top = -INFINITY, total = 0;
    for (int i = 0; i < e->count; i++) top = logits[i] > top ? logits[i] : top;
    for (int i = 0; i < e->count; i++) total += logits[i] = expf(logits[i] - top);
    for (int i = 0; i < e->count; i++) logits[i] /= total;
}

/* The first of the highest. */
static int best(const float *ranks, int n) {
    int found = 0;
    for (int i = 1; i < n; i++)
        if (ranks[i] > ranks[found]) found = i;
    return found;
}

static float group_rank(const float *ranks, int size, int top) {
    int first = best(ranks, size);
    float second = -INFINITY;
    for (int i = 0; i < size; i++)
        if (i != first && ranks[i] > second) second = ranks[i];
    return top == 1 ? ranks[first] : ranks[first] + second;
}

static void drop_groups(const experts_config *e, float *ranks, float *group_ranks) {
    int size = e->count / e->groups;
    for (int g = 0; g < e->groups; g++)
        group_ranks[g] = group_rank(ranks + g * size, size, e->group_top);
    for (int i = 0; i < e->groups_used; i++) group_ranks[best(group_ranks, e->groups)] = -INFINITY;
    for (int i = 0; i < e->count; i++)
        if (group_ranks[i / size] != -INFINITY) ranks[i] = -INFINITY;
}

void route(const experts_config *e, float *logits, const float *bias, float *scratch,
           expert_choice *choices) {
    float *ranks = scratch, total = 1e-20f;
    score(e, logits);
    for (int i = 0; i < e->count; i++) {
        /* -INFINITY marks what is out. Even a NaN ranks above it, so no expert is chosen twice. */
        float rank = logits[i] + (bias ? bias[i] : 0);
        ranks[i] = rank > -1e30f ? rank : -1e30f;
    }
    if (e->groups > 1) drop_groups(e, ranks, scratch + e->count);
    for (int i = 0; i < e->used; i++) {
        int expert = best(ranks, e->count);
        choices[i] = (expert_choice){.expert = expert, .weight = logits[expert]};
        total += logits[expert];
        ranks[expert] = -INFINITY;
    }
    for (int i = 0; i < e->used; i++) choices[i].weight *= e->scale / (e->normalize ? total : 1);
}
