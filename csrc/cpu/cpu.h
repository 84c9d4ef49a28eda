/* The CPU backend. */
#ifndef HI_CPU_H
#define HI_CPU_H

#include "backend.h"
#include "kernels.h"

/* The kernel sets that this processor can run, best first; NULL past the last. */
const cpu_kernels *usable_kernels(size_t index);

/* In halves, over all layers. */
size_t cache_token_size(const model_config *config);

hi_status cpu_create(const cpu_kernels *kernels, const model_config *config, batch_limits limits,
                     int threads, backend **out, hi_error *error);

#endif
