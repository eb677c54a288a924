// Vectors of doubles in one register, which have half as many lanes as a Vec.
#pragma once

#include "base/integers.h"
#include "kernels/vector/vector.h"

enum { DOUBLE_LANES = LANES / 2 };
typedef double Doubles __attribute__((vector_size(sizeof(Vec))));
typedef uint64_t DoubleBits __attribute__((vector_size(sizeof(Vec))));

INLINE Doubles doubles_splat(double x) { return x - (Doubles){0}; }

// As vec_load_up_to and vec_store_up_to, with `left` counting doubles.
INLINE Doubles doubles_load_up_to(const void *from, int64_t left) {
  return (Doubles)vec_load_up_to(from, 2 * left);
}
INLINE void doubles_store_up_to(void *to, Doubles x, int64_t left) {
  vec_store_up_to(to, (Vec)x, 2 * left);
}

// a * b + c
INLINE Doubles doubles_fma(Doubles a, Doubles b, Doubles c) {
#if defined(SIMD_AVX512)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(SIMD_AVX2)
  return _mm256_fmadd_pd(a, b, c);
#elif defined(SIMD_NEON)
  return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

// b where either is NaN.
INLINE Doubles doubles_max(Doubles a, Doubles b) {
#if defined(SIMD_AVX512)
  return _mm512_max_pd(a, b);
#elif defined(SIMD_AVX2)
  return _mm256_max_pd(a, b);
#else
  return (Doubles)vec_select((VecInt)(a > b), (Vec)a, (Vec)b);
#endif
}

INLINE double doubles_sum(Doubles x) {
#ifdef SIMD_AVX512
  return _mm512_reduce_add_pd(x);
#else
  double sum = 0;
  UNROLL for (int lane = 0; lane < DOUBLE_LANES; lane++) sum += x[lane];
  return sum;
#endif
}

// Unspecified if a lane is NaN.
INLINE double doubles_largest(Doubles x) {
#ifdef SIMD_AVX512
  return _mm512_reduce_max_pd(x);
#else
  double largest = x[0];
  UNROLL for (int lane = 1; lane < DOUBLE_LANES; lane++) {
    largest = x[lane] > largest ? x[lane] : largest;
  }
  return largest;
#endif
}

// exp(x) for x <= 0, within two units in the last place. NaN gives NaN.
INLINE Doubles doubles_exp_negative(Doubles x) {
  static const double series[] = {1.0 / 6227020800,
                                  1.0 / 479001600,
                                  1.0 / 39916800,
                                  1.0 / 3628800,
                                  1.0 / 362880,
                                  1.0 / 40320,
                                  1.0 / 5040,
                                  1.0 / 720,
                                  1.0 / 120,
                                  1.0 / 24,
                                  1.0 / 6,
                                  1.0 / 2,
                                  1,
                                  1};
  // x is n * ln(2) + r. Adding this rounds n, and leaves in the low bits the exponent field of
  // 2^(n + 64), which is a normal number even where the result is not.
  const double rounder = 0x1.8p52 + 1023 + 64;
  // Results that are zero are not computed, since products that underflow are slow.
  const DoubleBits kept = ~(DoubleBits)(x < -746.0);
  x = (Doubles)((DoubleBits)x & kept);
  const Doubles rounded =
      doubles_fma(x, doubles_splat(0x1.71547652b82fep0), doubles_splat(rounder));
  const Doubles n = rounded - rounder;
  const Doubles r = doubles_fma(n, doubles_splat(-0x1.a39ef35793c76p-33),
                                doubles_fma(n, doubles_splat(-0x1.62e42feep-1), x));
  Doubles sum = doubles_splat(series[0]);
  UNROLL for (int i = 1; i < COUNT_OF(series); i++) {
    sum = doubles_fma(sum, r, doubles_splat(series[i]));
  }
  return sum * 0x1p-64 * (Doubles)((DoubleBits)rounded << 52 & kept);
}
