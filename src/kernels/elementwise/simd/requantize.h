// From real numbers, counted in steps of a scale, to bytes.
#pragma once

#include "kernels/elementwise/byte_rows.h"
#include "kernels/vector/quartets.h"

// Adding this rounds to an integer, which it leaves in the low bits.
#define ROUNDER 0x1.8p23f

// With ROUNDER still added.
INLINE Vec round_steps(Vec steps, const ByteFormat *format) {
  const Vec low = vec_splat((float)(format->low - format->zero));
  return vec_min(vec_max(steps, low), vec_splat((float)(format->high - format->zero))) + ROUNDER;
}

// The level is the low byte.
INLINE VecInt round_to_levels(Vec steps, const ByteFormat *format) {
  return (VecInt)((VecBits)round_steps(steps, format) + format->zero);
}

// The levels of four vectors that are in zipped order. x86 narrows them together, and clamps them
// as bytes.
INLINE VecInt pack_levels(const Vec steps[4], const ByteFormat *format) {
#ifdef SIMD_AVX2
  const int flip = byte_flip(format->is_signed);
  const Vec most = vec_splat((float)(format->high - format->zero));
  __m256i halves[2];
  UNROLL for (int i = 0; i < 2; i++) {
    halves[i] =
        _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(vec_min(steps[2 * i], most)),
                                             _mm256_cvtps_epi32(vec_min(steps[2 * i + 1], most))),
                          _mm256_set1_epi16((short)(format->zero + flip)));
  }
  return (VecInt)(_mm256_max_epu8(_mm256_packus_epi16(halves[0], halves[1]),
                                  _mm256_set1_epi8((char)(format->low + flip))) ^
                  _mm256_set1_epi8((char)flip));
#elif defined(SIMD_AVX512)
  const int flip = byte_flip(format->is_signed);
  const Vec most = vec_splat((float)(format->high - format->zero));
  __m512i halves[2];
  UNROLL for (int i = 0; i < 2; i++) {
    halves[i] =
        _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(vec_min(steps[2 * i], most)),
                                             _mm512_cvtps_epi32(vec_min(steps[2 * i + 1], most))),
                          _mm512_set1_epi16((short)(format->zero + flip)));
  }
  return (VecInt)(_mm512_max_epu8(_mm512_packus_epi16(halves[0], halves[1]),
                                  _mm512_set1_epi8((char)(format->low + flip))) ^
                  _mm512_set1_epi8((char)flip));
#elif defined(SIMD_NEON)
  uint16x8_t halves[2];
  UNROLL for (int i = 0; i < 2; i++) {
    halves[i] = vuzp1q_u16((uint16x8_t)round_to_levels(steps[2 * i], format),
                           (uint16x8_t)round_to_levels(steps[2 * i + 1], format));
  }
  return (VecInt)vuzp1q_u8((uint8x16_t)halves[0], (uint8x16_t)halves[1]);
#else
  uint8_t levels[QUARTET], packed[QUARTET];
  UNROLL for (int v = 0; v < 4; v++) {
    vec_store_low_bytes(levels + v * LANES, round_to_levels(steps[v], format));
  }
  UNROLL for (int i = 0; i < QUARTET; i += 4)
      memcpy(packed + i, levels + zipped_place(i, LANES), 4);
  return (VecInt)vec_load(packed);
#endif
}

// What brings a product's own levels and those of its residual to the scale of their total.
typedef struct {
  float own_ratio, other_ratio, shift;
} Addition;

INLINE Addition addition_of(const IntegerResult *result) {
  const ByteFormat other = result->residual_format;
  const float ratio = other.scale / result->total_format.scale;
  return (Addition){result->format.scale / result->total_format.scale, ratio,
                    (float)-(other.zero + byte_flip(other.is_signed)) * ratio};
}

// `other` has unsigned levels.
INLINE Vec add_levels(Vec steps, const ByteFormat *format, VecInt other, const Addition *addition) {
  return vec_fma(
      round_steps(steps, format) - ROUNDER, vec_splat(addition->own_ratio),
      vec_fma(vec_from_int(other), vec_splat(addition->other_ratio), vec_splat(addition->shift)));
}
