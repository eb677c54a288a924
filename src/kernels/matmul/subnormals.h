// Weight decay leaves subnormal weights behind, and Intel's cores take a hundred times as long to
// multiply by one. So they become zeros, unless their whole tensor is tiny, as it is only by
// design.
#pragma once

#include "base/pool.h"
#include "kernels/vector/isa.h"

// Whether any element is at least 2^-100, for floats of 4 bytes or bfloat16 of 2. No alignment.
bool has_ordinary_weight(const void *weights, int64_t count, int size);

// Replaces the subnormals with zeros if `flushes` is set. Returns whether all are finite.
bool settle_weights(Pool *pool, float *weights, int64_t count, bool flushes);

typedef struct {
  bool (*settle)(float *weights, int64_t count, bool flushes); // On the calling thread
} SubnormalKernels;
DECLARE_KERNELS(SubnormalKernels, subnormal_kernels)
