// Comparisons of vectors that keep NaN, and doubles with as many lanes as a vector.
#pragma once

#include "kernels/vector/vector.h"

typedef double VecDouble __attribute__((vector_size(2 * sizeof(Vec))));

// NOLINTNEXTLINE(misc-redundant-expression)
INLINE VecInt vec_is_nan(Vec x) { return x != x; }

// NaN if either is: a mask of all ones is a NaN too.
INLINE Vec vec_minimum(Vec a, Vec b) { return (Vec)((VecInt)vec_min(a, b) | vec_is_nan(a)); }
INLINE Vec vec_maximum(Vec a, Vec b) { return (Vec)((VecInt)vec_max(a, b) | vec_is_nan(a)); }

// Bit i is set if lane i of the mask is.
INLINE unsigned vec_lane_bits(VecInt mask) {
#ifdef SIMD_AVX2
  return _mm256_movemask_ps((Vec)mask);
#elif defined(SIMD_AVX512)
  return _mm512_movepi32_mask((__m512i)mask);
#else
  static const float powers[16] = {1,   2,   4,    8,    16,   32,   64,    128,
                                   256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  return (unsigned)vec_sum(vec_keep(mask, vec_load(powers)));
#endif
}
