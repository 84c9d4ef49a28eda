/* The KV cache's bookkeeping: who holds each page, and which prefix it caches. No tensors.
 *
 * A full page can be published under its prefix: the prefix before it plus its own tokens. It stays
 * findable after its last holder leaves, until the pool needs it for something else. */
#ifndef HI_PAGES_H
#define HI_PAGES_H

#include "batch.h"

/* Names one exact run of tokens from a sequence's start. Names are counted out and never reused,
 * not hashed, so two different prefixes cannot be taken for each other. */
typedef uint64_t prefix_id;
enum { EMPTY_PREFIX = 0, NO_PAGE = -1 };

typedef struct page_pool page_pool;

page_pool *pages_create(int count); /* NULL when out of memory */
void pages_free(page_pool *pool);

int pages_available(const page_pool *pool);

/* Takes a page to write to: an empty one, else the cached one that has been idle the longest.
 * One must be available. */
int32_t pages_take(page_pool *pool);
void pages_release(page_pool *pool, int32_t page);

/* Takes a share of the page that continues `*prefix` with these PAGE_TOKENS tokens and advances
 * `*prefix`, or returns NO_PAGE. */
int32_t pages_reuse(page_pool *pool, prefix_id *prefix, const int32_t *tokens);

/* Offers a full page to others, unless one like it is already on offer. Advances `*prefix`. */
void pages_publish(page_pool *pool, int32_t page, prefix_id *prefix, const int32_t *tokens);

#endif
