// The rule of DynamicQuantizeLinear.
#pragma once

#include "kernels/elementwise/byte_rows.h"

#include <math.h>

// The unsigned levels that span these numbers, and zero.
static inline ByteFormat dynamic_format(float low, float high) {
  low = low > 0 ? 0 : low;
  high = high < 0 ? 0 : high;
  const float scale = high == low ? 1 : (high - low) / 255;
  return byte_format(scale, (int)rintf(fminf(fmaxf(-low / scale, 0), 255)), false);
}
