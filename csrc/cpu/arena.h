/* Memory that lives as long as a backend: zeroed, 64-byte aligned, in huge pages where the system
 * has them, and free until it is first touched. */
#ifndef HI_CPU_ARENA_H
#define HI_CPU_ARENA_H

#include <stddef.h>

typedef struct region region;

typedef struct {
    region *newest;
} arena;

void *arena_alloc(arena *a, size_t size); /* NULL when out of memory */
void arena_free(arena *a);

#endif
