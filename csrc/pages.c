#include "pages.h"

#include <stdlib.h>

#include "base.h"

typedef struct {
    int holders;
    int32_t before, after; /* in the ring of idle pages */
    prefix_id prefix;      /* EMPTY_PREFIX while unpublished; the next three are then unused */
    prefix_id parent;
    int32_t tokens[PAGE_TOKENS];
    int32_t same_bucket;
} page;

struct page_pool {
    int count, available;
    prefix_id last_prefix;
    int32_t *buckets; /* [count] */
    page pages[];     /* [count + 1]: the last is the head of the idle ring */
};

static void make_idle(page_pool *pool, int32_t id, int32_t before) {
    page *p = &pool->pages[id];
    p->before = before;
    p->after = pool->pages[before].after;
    pool->pages[p->before].after = pool->pages[p->after].before = id;
    pool->available++;
}

static void hold(page_pool *pool, int32_t id) {
    page *p = &pool->pages[id];
    if (p->holders++) return;
    pool->pages[p->before].after = p->after;
    pool->pages[p->after].before = p->before;
    pool->available--;
}

/* The link that points to the matching page, or the NO_PAGE link where it would go. */
static int32_t *find(page_pool *pool, prefix_id parent, const int32_t *tokens) {
    uint64_t hash = mix_bits(parent);
    for (int i = 0; i < PAGE_TOKENS; i++) hash = mix_bits(hash + (uint32_t)tokens[i]);
    int32_t *link = &pool->buckets[hash % (uint64_t)pool->count];
    while (*link != NO_PAGE) {
        page *p = &pool->pages[*link];
        if (p->parent == parent && !memcmp(p->tokens, tokens, sizeof p->tokens)) break;
        link = &p->same_bucket;
    }
    return link;
}

page_pool *pages_create(int count) {
    page_pool *pool = calloc(1, sizeof *pool + ((size_t)count + 1) * sizeof(page));
    if (!pool || !(pool->buckets = calloc((size_t)count, sizeof *pool->buckets))) {
        free(pool);
        return NULL;
    }
    pool->count = pool->pages[count].before = pool->pages[count].after = count;
    for (int32_t id = count - 1; id >= 0; id--) {
        pool->buckets[id] = NO_PAGE;
        make_idle(pool, id, count);
    }
    return pool;
}

void pages_free(page_pool *pool) {
    if (pool) free(pool->buckets);
    free(pool);
}

int pages_available(const page_pool *pool) {
    return pool->available;
}

int32_t pages_take(page_pool *pool) {
    int32_t id = pool->pages[pool->count].after;
    page *p = &pool->pages[id];
    if (p->prefix != EMPTY_PREFIX) *find(pool, p->parent, p->tokens) = p->same_bucket;
    p->prefix = EMPTY_PREFIX;
    hold(pool, id);
    return id;
}

void pages_release(page_pool *pool, int32_t id) {
    page *p = &pool->pages[id];
    int32_t head = pool->count, tail = pool->pages[head].before;
    if (--p->holders == 0) make_idle(pool, id, p->prefix == EMPTY_PREFIX ? head : tail);
}

int32_t pages_reuse(page_pool *pool, prefix_id *prefix, const int32_t *tokens) {
    int32_t id = *find(pool, *prefix, tokens);
    if (id == NO_PAGE) return NO_PAGE;
    hold(pool, id);
    *prefix = pool->pages[id].prefix;
    return id;
}

void pages_publish(page_pool *pool, int32_t id, prefix_id *prefix, const int32_t *tokens) {
    int32_t *link = find(pool, *prefix, tokens);
    if (*link == NO_PAGE) {
        page *p = &pool->pages[ *link = id];
        p->same_bucket = NO_PAGE;
        p->parent = *prefix;
        p->prefix = ++pool->last_prefix;
        memcpy(p->tokens, tokens, sizeof p->tokens);
    }
    *prefix = pool->pages[*link].prefix;
}
