// A quartet is a vector full of bytes: as many as four vectors have lanes.
//
// x86 zips and packs within each 16 bytes of a vector, so the four vectors that a quartet is
// widened to have its bytes in the order of `zipped_place`. Packing them restores the order.
#pragma once

#include "kernels/vector/bytes.h"

enum { QUARTET = 4 * LANES };
typedef uint8_t Quartet __attribute__((vector_size(QUARTET)));

// Reads no more than `left` bytes, which is positive. The others are zero.
INLINE VecInt quartet_load_up_to(const void *from, int64_t left) {
  if (left >= QUARTET) return (VecInt)vec_load(from);
#ifdef SIMD_AVX512
  return (VecInt)_mm512_maskz_loadu_epi8((UINT64_C(1) << left) - 1, from);
#else
  if (left % 4 == 0) return (VecInt)vec_load_partial(from, (int)left / 4);
  VecInt bytes = {0};
  memcpy(&bytes, from, left);
  return bytes;
#endif
}

INLINE void quartet_store_up_to(void *to, VecInt bytes, int64_t left) {
#ifdef SIMD_AVX512
  if (left >= QUARTET)
    vec_store(to, (Vec)bytes);
  else if (left == QUARTET / 2)
    _mm256_storeu_si256(to, _mm512_castsi512_si256((__m512i)bytes));
  else if (left == QUARTET / 4)
    _mm_storeu_si128(to, _mm512_castsi512_si128((__m512i)bytes));
  else
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << left) - 1, (__m512i)bytes);
#else
  if (left >= QUARTET || left % 4 == 0) {
    vec_store_up_to(to, (Vec)bytes, left / 4);
    return;
  }
  const VecInt copy = bytes;
  memcpy(to, &copy, left);
#endif
}

// Moves the bytes from the start of a quarter on to the front.
INLINE VecInt quartet_from_quarter(VecInt x, int quarter) {
  if (quarter == 0) return x;
#if defined(SIMD_AVX512)
  const __m512i y = (__m512i)x;
  if (quarter == 2) return (VecInt)_mm512_castsi256_si512(_mm512_extracti64x4_epi64(y, 1));
  return (VecInt)(quarter == 1 ? _mm512_alignr_epi32(y, y, 4) : _mm512_alignr_epi32(y, y, 12));
#else
#ifdef SIMD_AVX2
  if (quarter == 2) return (VecInt)_mm256_castsi128_si256(_mm256_extracti128_si256((__m256i)x, 1));
#endif
  VecInt moved = {0};
  UNROLL for (int i = quarter * LANES / 4; i < LANES; i++) moved[i - quarter * LANES / 4] = x[i];
  return moved;
#endif
}

typedef uint8_t Sixteen __attribute__((vector_size(16)));
#ifdef __clang__
#define SHUFFLE_SIXTEEN(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE_SIXTEEN(a, b, ...) __builtin_shuffle(a, b, (Sixteen){__VA_ARGS__})
#endif

INLINE Sixteen zip_sixteen(Sixteen a, Sixteen b, int size, bool second_half) {
  if (size == 1 && second_half)
    return SHUFFLE_SIXTEEN(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  if (size == 1)
    return SHUFFLE_SIXTEEN(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  if (second_half)
    return SHUFFLE_SIXTEEN(a, b, 8, 9, 24, 25, 10, 11, 26, 27, 12, 13, 28, 29, 14, 15, 30, 31);
  return SHUFFLE_SIXTEEN(a, b, 0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23);
}

// Interleaves the elements of `size` bytes, 1 or 2, from one half of each 16 bytes of `a` and `b`.
INLINE VecInt quartet_zip(VecInt a, VecInt b, int size, bool second_half) {
#if defined(SIMD_AVX512)
  const __m512i x = (__m512i)a, y = (__m512i)b;
  if (size == 1)
    return (VecInt)(second_half ? _mm512_unpackhi_epi8(x, y) : _mm512_unpacklo_epi8(x, y));
  return (VecInt)(second_half ? _mm512_unpackhi_epi16(x, y) : _mm512_unpacklo_epi16(x, y));
#elif defined(SIMD_AVX2)
  const __m256i x = (__m256i)a, y = (__m256i)b;
  if (size == 1)
    return (VecInt)(second_half ? _mm256_unpackhi_epi8(x, y) : _mm256_unpacklo_epi8(x, y));
  return (VecInt)(second_half ? _mm256_unpackhi_epi16(x, y) : _mm256_unpacklo_epi16(x, y));
#else
  Sixteen x[QUARTET / 16], y[QUARTET / 16];
  memcpy(x, &a, QUARTET);
  memcpy(y, &b, QUARTET);
  UNROLL for (int i = 0; i < QUARTET / 16; i++) x[i] = zip_sixteen(x[i], y[i], size, second_half);
  return (VecInt)vec_load(x);
#endif
}

// For a quartet that was packed from vectors in their plain order.
INLINE VecInt quartet_in_order(VecInt x) {
#if defined(SIMD_AVX512)
  return (VecInt)_mm512_permutexvar_epi32(
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), (__m512i)x);
#elif defined(SIMD_AVX2)
  return (VecInt)_mm256_permutevar8x32_epi32((__m256i)x, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#else
  VecInt ordered = x;
  UNROLL for (int i = 0; i < LANES; i++) ordered[i] = x[i % (LANES / 4) * 4 + i / (LANES / 4)];
  return ordered;
#endif
}
