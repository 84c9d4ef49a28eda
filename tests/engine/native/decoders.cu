/* Every block decoder in a CUDA kernel, to show that blocks.h compiles as one. */
#include <stdint.h>

#define BLOCK_FUNCTION __device__ static inline
#define BLOCK_MEMORY const
#define BLOCK_TABLE __device__ static const
#define BLOCK_AS_FLOAT(bits) __uint_as_float(bits)
#include "blocks.h"

#define KERNEL(name, weights, bytes)                                                               \
    extern "C" __global__ void decode_##name(const uint8_t *blocks, float *out) {                  \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                                             \
        out[i] = weight_##name(blocks + i / weights * bytes, i % weights);                         \
    }
BLOCK_FORMATS(KERNEL)
