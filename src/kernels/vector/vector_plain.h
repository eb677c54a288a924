// Plain C for any CPU, and its `wide` twin with the shape of AVX-512. Include vector.h instead.
#pragma once

#include <math.h>

#ifdef SIMD_WIDE
#define KERNELS(name) name##_wide
enum { LANES = 16, VECTOR_REGISTERS = 32, TILE_ROWS = 8, TILE_VECTORS = 2 };
// Nothing here needs to be fast, and unrolled emulated vectors take minutes to compile.
#undef INLINE
#undef UNROLL
#define INLINE static inline
#define UNROLL
#else
#define KERNELS(name) name##_plain
enum { LANES = 4, VECTOR_REGISTERS = 16, TILE_ROWS = 4, TILE_VECTORS = 2 };
#endif
typedef float Vec __attribute__((vector_size(LANES * sizeof(float))));

// Subtracting zero keeps the sign of a zero.
INLINE Vec vec_splat(float x) { return x - (Vec){0}; }
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return a * b + c; }

INLINE Vec vec_min(Vec a, Vec b) {
  __typeof__(a < b) first = a < b;
  return (Vec)((first & (__typeof__(first))a) | (~first & (__typeof__(first))b));
}
INLINE Vec vec_max(Vec a, Vec b) { return -vec_min(-a, -b); }

INLINE Vec vec_sqrt(Vec x) {
  UNROLL for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
  return x;
}

INLINE Vec vec_zip_from(Vec a, Vec b, int first) {
  Vec zipped = {0};
  UNROLL for (int i = 0; i < LANES; i++) zipped[i] = (i % 2 ? b : a)[first + i / 2];
  return zipped;
}
INLINE Vec vec_zip_low(Vec a, Vec b) { return vec_zip_from(a, b, 0); }
INLINE Vec vec_zip_high(Vec a, Vec b) { return vec_zip_from(a, b, LANES / 2); }

#include "kernels/vector/vector_partial.h"
