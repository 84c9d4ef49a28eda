/* Chooses a backend by name. */
#include "backend.h"

#include <stdio.h>

#include "base.h"
#include "cpu/cpu.h"

const char *hi_backend_name(size_t index) {
    const cpu_kernels *kernels = usable_kernels(index);
    return kernels ? kernels->name : NULL;
}

size_t cache_bytes_per_token(const model_config *config) {
    return cache_token_size(config) * sizeof(uint16_t);
}

hi_status backend_create(const char *name, const model_config *config, batch_limits limits,
                         int threads, backend **out, hi_error *error) {
    bool best = !name || !strcmp(name, "auto") || !strcmp(name, "cpu");
    char choices[128] = "auto, cpu";
    const cpu_kernels *kernels;
    for (size_t i = 0; (kernels = usable_kernels(i)); i++) {
        if (best || !strcmp(name, kernels->name))
            return cpu_create(kernels, config, limits, threads, out, error);
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, ", %s", kernels->name);
    }
    return FAIL(error, HI_ERROR_UNSUPPORTED, "the backend %.40s is not available; choose from %s",
                name, choices);
}
