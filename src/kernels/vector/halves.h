// Between vectors of floats and of as many float16 or bfloat16 numbers.
#pragma once

#include "kernels/vector/vector.h"

typedef uint16_t VecHalf __attribute__((vector_size(sizeof(Vec) / 2)));

#if defined(SIMD_AVX2)
INLINE Vec from_float16(VecHalf x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE VecHalf to_float16(Vec x) { return (VecHalf)_mm256_cvtps_ph(x, 0); }
#elif defined(SIMD_AVX512)
INLINE Vec from_float16(VecHalf x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE VecHalf to_float16(Vec x) { return (VecHalf)_mm512_cvtps_ph(x, 0); }
#elif defined(SIMD_NEON)
INLINE Vec from_float16(VecHalf x) { return vcvt_f32_f16((float16x4_t)x); }
INLINE VecHalf to_float16(Vec x) { return (VecHalf)vcvt_f16_f32(x); }
#else
INLINE Vec from_float16(VecHalf x) {
  VecBits bits = __builtin_convertvector(x, VecBits);
  // The product moves the exponent's bias, and normalizes subnormals.
  Vec magnitude = (Vec)((bits & 0x7fff) << 13) * 0x1p112f;
  VecBits special = (VecBits)(magnitude >= 65536.0f) & 0x7f800000;
  return (Vec)((VecBits)magnitude | special | (bits & 0x8000) << 16);
}

INLINE VecHalf to_float16(Vec x) {
  Vec magnitude = vec_min(vec_splat(65536), vec_abs(x));
  VecBits bits = (VecBits)magnitude;
  VecBits normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // The last place of 0.5 is float16's smallest step, so the addition does the rounding.
  VecBits subnormal = (VecBits)(magnitude + 0.5f) & 0x7ff;
  Vec chosen = vec_select(magnitude < 0x1p-14f, (Vec)subnormal, (Vec)normal);
  chosen = vec_select(magnitude <= 65536.0f, chosen, (Vec)((VecBits){0} + 0x7e00));
  return __builtin_convertvector((VecBits)chosen | ((VecBits)x >> 16 & 0x8000), VecHalf);
}
#endif

// GCC's own conversion goes by halves of the vector.
INLINE Vec from_bfloat16(VecHalf x) {
#if defined(SIMD_AVX2)
  return (Vec)((VecBits)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#elif defined(SIMD_AVX512)
  return (Vec)((VecBits)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#else
  return (Vec)(__builtin_convertvector(x, VecBits) << 16);
#endif
}

INLINE VecHalf to_bfloat16(Vec x) {
  VecBits bits = (VecBits)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  Vec chosen = vec_select((VecInt)vec_abs(x) > 0x7f800000, (Vec)(bits | 0x400000), (Vec)rounded);
  return __builtin_convertvector((VecBits)chosen >> 16, VecHalf);
}
