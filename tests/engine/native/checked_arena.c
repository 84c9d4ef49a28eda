/* Stands in for cpu/arena.c under AddressSanitizer, which sees no borders inside one mapping. */
#include <stdlib.h>
#include <string.h>

#include "cpu/arena.h"

struct region {
    region *older;
    void *memory;
};

void *arena_alloc(arena *a, size_t size) {
    region *r = malloc(sizeof *r);
    if (posix_memalign(&r->memory, 64, size)) abort();
    r->older = a->newest;
    a->newest = r;
    return memset(r->memory, 0, size);
}

void arena_free(arena *a) {
    for (region *r; (r = a->newest); free(r)) {
        a->newest = r->older;
        free(r->memory);
    }
}
