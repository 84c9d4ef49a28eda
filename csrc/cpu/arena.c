#include "arena.h"

#include <sys/mman.h>

#include "base.h"

/* Large enough that few huge pages are lost at the seams. */
enum { REGION_SIZE = 256 << 20, ALIGNMENT = 64 };

struct region {
    region *older;
    size_t size, used;
};

void *arena_alloc(arena *a, size_t size) {
    size = round_up(size, ALIGNMENT);
    region *r = a->newest;
    if (!r || size > r->size - r->used) {
        size_t mapped = round_up(ALIGNMENT + size, REGION_SIZE);
        r = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        if (r == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
        madvise(r, mapped, MADV_HUGEPAGE);
#endif
        *r = (region){a->newest, mapped, ALIGNMENT};
        a->newest = r;
    }
    r->used += size;
    return (char *)r + r->used - size;
}

void arena_free(arena *a) {
    for (region *r; (r = a->newest);) {
        a->newest = r->older;
        munmap(r, r->size);
    }
}
