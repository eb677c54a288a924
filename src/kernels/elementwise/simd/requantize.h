// From real numbers, counted in steps of a scale, to bytes.
#pragma once

#include "kernels/elementwise/byte_rows.h"
#include "kernels/vector/quartets.h"

// Adding this rounds to an integer, which it leaves in the low bits.
#define ROUNDER 0x1.8p23f

// A ByteFormat in vectors.
typedef struct {
  Vec least, most; // In steps
  VecInt zero;
  // For x86, of the unsigned levels: the zero point in each 16 bits, and these in each byte.
  VecInt zeros, lows, flips;
} Levels;

INLINE Levels levels_of(const ByteFormat *format) {
  const uint32_t flip = byte_flip(format->is_signed);
  const VecBits none = {0};
  return (Levels){.least = vec_splat((float)(format->low - format->zero)),
                  .most = vec_splat((float)(format->high - format->zero)),
                  .zero = format->zero + (VecInt)none,
                  .zeros = (VecInt)(none + (format->zero + flip) * 0x10001),
                  .lows = (VecInt)(none + (format->low + flip) * 0x1010101),
                  .flips = (VecInt)(none + flip * 0x1010101)};
}

// With ROUNDER still added.
INLINE Vec round_steps(Vec steps, const Levels *levels) {
  return vec_min(vec_max(steps, levels->least), levels->most) + ROUNDER;
}

// The level is the low byte.
INLINE VecInt round_to_levels(Vec steps, const Levels *levels) {
  return (VecInt)((VecBits)round_steps(steps, levels) + (VecBits)levels->zero);
}

// The levels of four vectors that are in zipped order. x86 narrows them together, and clamps them
// as bytes.
INLINE VecInt pack_levels(const Vec steps[4], const Levels *levels) {
#ifdef SIMD_AVX2
  __m256i halves[2];
  UNROLL for (int i = 0; i < 2; i++) {
    halves[i] = _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(vec_min(steps[2 * i], levels->most)),
                           _mm256_cvtps_epi32(vec_min(steps[2 * i + 1], levels->most))),
        (__m256i)levels->zeros);
  }
  return (VecInt)_mm256_max_epu8(_mm256_packus_epi16(halves[0], halves[1]), (__m256i)levels->lows) ^
         levels->flips;
#elif defined(SIMD_AVX512)
  __m512i halves[2];
  UNROLL for (int i = 0; i < 2; i++) {
    halves[i] = _mm512_adds_epi16(
        _mm512_packs_epi32(_mm512_cvtps_epi32(vec_min(steps[2 * i], levels->most)),
                           _mm512_cvtps_epi32(vec_min(steps[2 * i + 1], levels->most))),
        (__m512i)levels->zeros);
  }
  return (VecInt)_mm512_max_epu8(_mm512_packus_epi16(halves[0], halves[1]), (__m512i)levels->lows) ^
         levels->flips;
#elif defined(SIMD_NEON)
  uint16x8_t halves[2];
  UNROLL for (int i = 0; i < 2; i++) {
    halves[i] = vuzp1q_u16((uint16x8_t)round_to_levels(steps[2 * i], levels),
                           (uint16x8_t)round_to_levels(steps[2 * i + 1], levels));
  }
  return (VecInt)vuzp1q_u8((uint8x16_t)halves[0], (uint8x16_t)halves[1]);
#else
  uint8_t bytes[QUARTET], packed[QUARTET];
  UNROLL for (int v = 0; v < 4; v++) {
    vec_store_low_bytes(bytes + v * LANES, round_to_levels(steps[v], levels));
  }
  UNROLL for (int i = 0; i < QUARTET; i += 4) memcpy(packed + i, bytes + zipped_place(i, LANES), 4);
  return (VecInt)vec_load(packed);
#endif
}

// How the steps of a product become its bytes.
typedef struct {
  Levels own, last; // They differ if there is a residual
  // What then brings the product's levels and the residual's to the scale of their total.
  Vec own_ratio, other_ratio, shift;
} Requantizing;

INLINE void start_requantizing(const IntegerResult *result, Requantizing *job) {
  job->own = job->last = levels_of(&result->format);
  if (!result->residual) return;
  const ByteFormat other = result->residual_format;
  const float ratio = other.scale / result->total_format.scale;
  job->last = levels_of(&result->total_format);
  job->own_ratio = vec_splat(result->format.scale / result->total_format.scale);
  job->other_ratio = vec_splat(ratio);
  job->shift = vec_splat((float)-(other.zero + byte_flip(other.is_signed)) * ratio);
}

// `other` has the residual's unsigned levels.
INLINE Vec add_levels(Vec steps, VecInt other, const Requantizing *job) {
  return vec_fma(round_steps(steps, &job->own) - ROUNDER, job->own_ratio,
                 vec_fma(vec_from_int(other), job->other_ratio, job->shift));
}
