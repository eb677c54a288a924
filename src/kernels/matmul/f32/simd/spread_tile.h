// Tiles narrower than a panel, which would leave lanes idle or need a load for each FMA. They take
// two terms at a time: each column has two neighbouring lanes, which are added at the end. So a
// vector of sums holds half a vector of columns.
#pragma once

#include "kernels/matmul/f32/simd/strip.h"

#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
#ifdef SIMD_AVX2
#define X86(name) _mm256_##name
enum { SPREADS_TWO = true, SPREADS_ODD = false };
#else
#define X86(name) _mm512_##name
enum { SPREADS_TWO = true, SPREADS_ODD = true };
#endif

// Two halves that make a whole vector are interleaved within 128-bit lanes, which is cheaper.
INLINE void add_spread(Sums sums, int rows, int halves, int terms, const float *const *a, int64_t k,
                       const float *b) {
  Vec weights[2 * TILE_VECTORS];
  UNROLL for (int i = 0; i < halves; i++) {
    const float *from = b + i / 2 * LANES;
    const Vec first = vec_load(from),
              second = terms == 2 ? vec_load(from + PANEL_WIDTH) : vec_zero();
    weights[i] = i % 2 ? X86(unpackhi_ps)(first, second) : X86(unpacklo_ps)(first, second);
    if (i % 2 == 0 && i == halves - 1) weights[i] = vec_zip_low(first, second);
  }
  UNROLL for (int r = 0; r < rows; r++) {
    double both = 0;
    memcpy(&both, a[r] + k, terms * sizeof(float));
    const Vec values = (Vec)X86(set1_pd)(both);
    UNROLL for (int i = 0; i < halves; i++) sums[r][i] =
        vec_accumulate(sums[r][i], values, weights[i]);
  }
}

// Leaves ordinary vectors at the front of a row of sums.
INLINE void join_spread(Vec *sums, int halves) {
  if (halves >= 2)
    sums[0] = X86(shuffle_ps)(sums[0], sums[1], 0x88) + X86(shuffle_ps)(sums[0], sums[1], 0xdd);
#ifdef SIMD_AVX512
  const Vec odd = sums[halves - 1];
  if (halves % 2)
    sums[halves / 2] = _mm512_maskz_compress_ps(0x5555, odd + _mm512_movehdup_ps(odd));
#endif
}
#else
enum { SPREADS_TWO = false, SPREADS_ODD = false };
INLINE void add_spread(Sums sums, int rows, int halves, int terms, const float *const *a, int64_t k,
                       const float *b) {}
INLINE void join_spread(Vec *sums, int halves) {}
#endif
