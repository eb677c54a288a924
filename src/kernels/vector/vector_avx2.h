// AVX2 with FMA. Include vector.h instead.
#pragma once

#include <immintrin.h>

#define KERNELS(name) name##_avx2
enum { LANES = 8, VECTOR_REGISTERS = 16, TILE_ROWS = 6, TILE_VECTORS = 2 };
typedef float Vec __attribute__((vector_size(32)));

INLINE Vec vec_splat(float x) { return _mm256_set1_ps(x); }
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec vec_min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
INLINE Vec vec_max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Vec vec_sqrt(Vec x) { return _mm256_sqrt_ps(x); }

// Left to choose among the forms of FMA, GCC moves and spills the sums of a full tile.
INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) {
  __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

INLINE Vec vec_load_partial(const void *from, int count) {
  __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
}

// Masked stores are microcoded on AMD's cores; these branches are cheaper.
INLINE void vec_store_partial(void *to, Vec x, int count) {
  char *bytes = to;
  __m128 part = _mm256_castps256_ps128(x);
  if (count & 8) _mm256_storeu_ps(to, x);
  if (count & 4) {
    memcpy(bytes, &part, 16);
    part = _mm256_extractf128_ps(x, 1);
    bytes += 16;
  }
  if (count & 2) {
    memcpy(bytes, &part, 8);
    part = _mm_movehl_ps(part, part);
    bytes += 8;
  }
  if (count & 1) memcpy(bytes, &part, 4);
}

INLINE Vec vec_zip_low(Vec a, Vec b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
INLINE Vec vec_zip_high(Vec a, Vec b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

INLINE float vec_sum(Vec x) {
  __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

INLINE Vec vec_sum_each(Vec parts[LANES]) {
  Vec pairs[4], quads[2];
  UNROLL for (int i = 0; i < 4; i++) {
    const Vec a = parts[i / 2 * 4 + i % 2], b = parts[i / 2 * 4 + i % 2 + 2];
    pairs[i] = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
  }
  UNROLL for (int i = 0; i < 4; i += 2) {
    quads[i / 2] =
        _mm256_unpacklo_ps(pairs[i], pairs[i + 1]) + _mm256_unpackhi_ps(pairs[i], pairs[i + 1]);
  }
  return _mm256_permute2f128_ps(quads[0], quads[1], 0x21) +
         _mm256_blend_ps(quads[0], quads[1], 0xf0);
}

// Crosses the halves once, where three rounds of zips would do so three times.
INLINE void vec_transpose(Vec rows[LANES]) {
  Vec pairs[LANES], quads[LANES];
  UNROLL for (int i = 0; i < LANES; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  UNROLL for (int i = 0; i < LANES; i += 2) {
    int first = (i & 4) + (i & 2) / 2;
    quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}
