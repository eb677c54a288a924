// AVX-512 F, BW, DQ and VL. Include vector.h instead.
//
// On other processors, the `wide` set of vector_plain.h tests the logic for these lanes and tiles.
#pragma once

#include <immintrin.h>

#define KERNELS(name) name##_avx512
enum { LANES = 16, VECTOR_REGISTERS = 32, TILE_ROWS = 8, TILE_VECTORS = 2 };
typedef float Vec __attribute__((vector_size(64)));

INLINE Vec vec_splat(float x) { return _mm512_set1_ps(x); }
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec vec_min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
INLINE Vec vec_max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Vec vec_sqrt(Vec x) { return _mm512_sqrt_ps(x); }

// Left to choose among the forms of FMA, GCC moves the sums of a tile from register to register.
INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) {
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

INLINE float vec_sum(Vec x) { return _mm512_reduce_add_ps(x); }

INLINE Vec vec_load_partial(const void *from, int count) {
  return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}
INLINE void vec_store_partial(void *to, Vec x, int count) {
  _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
}

INLINE Vec vec_zip_low(Vec a, Vec b) {
  __m512i lanes = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  return _mm512_permutex2var_ps(a, lanes, b);
}
INLINE Vec vec_zip_high(Vec a, Vec b) {
  __m512i lanes = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  return _mm512_permutex2var_ps(a, lanes, b);
}
