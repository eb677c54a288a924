// Loops that exist for each width of element, on the calling thread.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

// The bounds are elements like the others. `high` wins if they cross, and NaN stays NaN.
typedef void (*ClampLoop)(const void *from, const void *low, const void *high, void *to,
                          int64_t count);
// 1 where an element has any of the bits of `mask`, and otherwise 0. `from` needs no alignment.
typedef void (*TestLoop)(const void *from, uint64_t mask, uint8_t *to, int64_t count);
// to[i] = first + i * step, which wraps.
typedef void (*CountLoop)(uint64_t first, uint64_t step, void *to, int64_t count);

// The arrays are for elements of 1, 2, 4 and 8 bytes. An output may be an input of the same width.
typedef struct {
  ClampLoop clamp_signed[4], clamp_unsigned[4], clamp_doubles;
  TestLoop test_bits[4];
  CountLoop count_integers[4];
  // to[i] = first + (start + i) * step, computed in double.
  void (*count_floats)(double first, double step, int64_t start, float *to, int32_t count);
  void (*count_doubles)(double first, double step, int64_t start, double *to, int32_t count);
} TypedLoops;
DECLARE_KERNELS(TypedLoops, typed_loops)

// The index in those arrays.
static inline int width_index(size_t bytes) { return __builtin_ctz((unsigned)bytes); }
