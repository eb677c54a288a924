// The inner loop of rotary embedding.
#pragma once

#include <stdint.h>

#include "kernels/vector/isa.h"

typedef struct {
  // Turns `pairs` pairs of floats, each by its own angle. A pair is two neighbours if
  // `interleaved`, and otherwise lies `pairs` apart. `to` may be `from`.
  void (*rotate)(const float *from, float *to, const float *cosines, const float *sines,
                 int64_t pairs, bool interleaved);
} RotaryKernels;
DECLARE_KERNELS(RotaryKernels, rotary_kernels)
