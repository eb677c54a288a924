// The passes of a softmax over one row that attention shares.
#pragma once

#include "kernels/vector/vector_math.h"

#include <math.h>

// The last `count` floats of a row, and minus infinity in the other lanes.
INLINE Vec load_last_scores(const float *from, int64_t count) {
  return vec_select(vec_first_lanes((int)count), vec_load_partial(from, (int)count),
                    vec_splat(-INFINITY));
}

// Unspecified if the row holds NaN.
INLINE float row_largest(const float *row, int64_t count) {
  Vec even = vec_splat(-INFINITY), odd = even;
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    even = vec_max(even, vec_load(row + i));
    odd = vec_max(odd, vec_load(row + i + LANES));
  }
  for (; i + LANES <= count; i += LANES)
    even = vec_max(even, vec_load(row + i));
  if (i < count) odd = vec_max(odd, load_last_scores(row + i, count - i));
  return vec_largest(vec_max(even, odd));
}

INLINE void row_scale(float *row, int64_t count, float factor) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    vec_store(row + i, vec_load(row + i) * factor);
  for (; i < count; i++)
    row[i] *= factor;
}
