// Between the lanes of a vector and LANES bytes in memory.
#pragma once

#include "kernels/vector/vector.h"

#ifdef SIMD_AVX2
// The compiler's own conversions go lane by lane.
INLINE VecInt vec_load_bytes(const void *from) {
  return (VecInt)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

INLINE VecInt vec_load_signed_bytes(const void *from) {
  return (VecInt)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

INLINE void vec_store_low_bytes(void *to, VecInt x) {
  __m256i picked = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
  _mm_storel_epi64(
      to, _mm_unpacklo_epi32(_mm256_castsi256_si128(picked), _mm256_extracti128_si256(picked, 1)));
}
#elif defined(SIMD_AVX512)
INLINE VecInt vec_load_bytes(const void *from) {
  return (VecInt)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE VecInt vec_load_signed_bytes(const void *from) {
  return (VecInt)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE void vec_store_low_bytes(void *to, VecInt x) {
  _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x));
}
#else
typedef uint8_t VecByte __attribute__((vector_size(LANES)));

INLINE VecInt vec_load_bytes(const void *from) {
  VecByte bytes;
  memcpy(&bytes, from, LANES);
  return __builtin_convertvector(bytes, VecInt);
}

INLINE VecInt vec_load_signed_bytes(const void *from) { return (vec_load_bytes(from) ^ 128) - 128; }

INLINE void vec_store_low_bytes(void *to, VecInt x) {
  VecByte bytes = __builtin_convertvector(x, VecByte);
  memcpy(to, &bytes, LANES);
}
#endif

INLINE void vec_store_low_bytes_up_to(void *to, VecInt x, int64_t left) {
  if (left >= LANES) {
    vec_store_low_bytes(to, x);
    return;
  }
#ifdef SIMD_AVX512
  _mm_mask_storeu_epi8(to, (__mmask16)((1u << left) - 1), _mm512_cvtepi32_epi8((__m512i)x));
#else
  uint8_t bytes[LANES];
  vec_store_low_bytes(bytes, x);
  memcpy(to, bytes, left);
#endif
}
