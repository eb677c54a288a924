// Conversion between float and the 16-bit floats, to the nearest and ties to even, and from float
// to integers. Neither side needs any alignment.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef struct {
  void (*widen_float16)(const void *from, void *to, int64_t count);
  void (*narrow_float16)(const void *from, void *to, int64_t count);
  void (*widen_bfloat16)(const void *from, void *to, int64_t count);
  void (*narrow_bfloat16)(const void *from, void *to, int64_t count);
  // Toward zero and saturating, with 0 for NaN; or the low bytes of those results.
  void (*truncate_to_int32)(const void *from, void *to, int64_t count);
  void (*truncate_to_byte)(const void *from, void *to, int64_t count);
} ConversionKernels;
DECLARE_KERNELS(ConversionKernels, conversion_kernels)
