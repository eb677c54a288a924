// Elementary functions on vectors, within a few units in the last place. NaN gives NaN.
// The polynomials are minimax fits, with the highest power first.
#pragma once

#include "base/integers.h"
#include "kernels/vector/vector.h"

#define LOG2_E 1.44269504f
// Adding this rounds a small float to an integer, and leaves in the low bits the exponent field of
// two to that power.
#define EXPONENT_ROUNDER (0x1.8p23f + 127)

INLINE Vec vec_polynomial(Vec x, const float *coefficients, int count) {
  Vec sum = vec_splat(coefficients[0]);
  UNROLL for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_splat(coefficients[i]));
  return sum;
}

// 2^n from n + EXPONENT_ROUNDER; zero for n = -127 and infinity for n = 128.
INLINE Vec vec_power_of_two(Vec rounded) { return (Vec)((VecBits)rounded << 23); }

// Splits x into n * ln(2) + r. Returns r, and n + EXPONENT_ROUNDER in `rounded`.
INLINE Vec vec_reduce_by_ln2(Vec x, Vec *rounded) {
  *rounded = vec_fma(x, vec_splat(LOG2_E), vec_splat(EXPONENT_ROUNDER));
  Vec n = *rounded - EXPONENT_ROUNDER;
  return vec_fma(n, vec_splat(2.12194440e-4f), vec_fma(n, vec_splat(-0.693359375f), x));
}

// For |r| <= ln(2) / 2.
INLINE Vec vec_exp_reduced(Vec r) {
  static const float fit[] = {0.00829029828f, 0.0418981314f, 0.166676372f,
                              0.499991477f,   0.999999702f,  1};
  return vec_polynomial(r, fit, COUNT_OF(fit));
}

INLINE Vec vec_exp(Vec x) {
  Vec rounded, r = vec_reduce_by_ln2(vec_clamp(x, -105, 89), &rounded);
  // Two factors reach the subnormal and the largest results, whose 2^n is not a normal float.
  Vec n = rounded - EXPONENT_ROUNDER;
  Vec half = vec_fma(n, vec_splat(0.5f), vec_splat(EXPONENT_ROUNDER));
  Vec rest = rounded - (half - EXPONENT_ROUNDER);
  return vec_exp_reduced(r) * vec_power_of_two(half) * vec_power_of_two(rest);
}

// For x <= 89. Zero below -87.7, and infinity above 88.4.
INLINE Vec vec_exp_bounded(Vec x) {
  Vec rounded, r = vec_reduce_by_ln2(vec_max(vec_splat(-88), x), &rounded);
  return vec_exp_reduced(r) * vec_power_of_two(rounded);
}

// The same in fewer operations, for an argument that is not exact anyway: the error grows by
// |x| / 4 units in the last place.
INLINE Vec vec_exp_roughly(Vec x) {
  static const float fit[] = {0.00132647494f, 0.00967152044f, 0.0555073358f,
                              0.240222424f,   0.693147004f,   1};
  x = vec_max(vec_splat(-88), x);
  Vec rounded = vec_fma(x, vec_splat(LOG2_E), vec_splat(EXPONENT_ROUNDER));
  Vec fraction = vec_fma(x, vec_splat(LOG2_E), EXPONENT_ROUNDER - rounded);
  return vec_polynomial(fraction, fit, COUNT_OF(fit)) * vec_power_of_two(rounded);
}

// exp(x) - 1 for x <= 0, without cancellation near zero.
INLINE Vec vec_expm1_negative(Vec x) {
  static const float fit[] = {0.00138825295f, 0.00836654287f, 0.0416672006f, 0.166665435f,
                              0.49999997f};
  Vec rounded, r = vec_reduce_by_ln2(vec_max(vec_splat(-20), x), &rounded);
  Vec scale = vec_power_of_two(rounded);
  Vec small = vec_fma(r * r, vec_polynomial(r, fit, COUNT_OF(fit)), r);
  return vec_fma(scale, small, scale - 1.0f);
}

// factor / (1 + exp(-x)), to about 1e-6. The division that it needs anyway also serves a rational
// fit: with exp(-x) = 2^n * 2^f, the last factor is above / below.
INLINE Vec vec_times_sigmoid(Vec factor, Vec x) {
  x = vec_clamp(x, -88.7f, 87);
  Vec rounded = vec_fma(x, vec_splat(-LOG2_E), vec_splat(EXPONENT_ROUNDER));
  Vec f = vec_fma(x, vec_splat(-LOG2_E), EXPONENT_ROUNDER - rounded);
  Vec even = vec_fma(f, f, vec_splat(25.0391134f));
  Vec above = vec_fma(f, vec_splat(8.67784114f), even),
      below = vec_fma(f, vec_splat(-8.67784114f), even);
  return factor * (below / vec_fma(above, vec_power_of_two(rounded), below));
}
INLINE Vec vec_sigmoid(Vec x) { return vec_times_sigmoid(vec_splat(1), x); }

INLINE Vec vec_tanh(Vec x) {
  Vec below_one = vec_expm1_negative(-2.0f * vec_abs(x));
  return vec_copy_sign(below_one / (below_one + 2.0f), x);
}

INLINE Vec vec_erf(Vec x) {
  // log(erfc(t)) / t
  static const float fit[] = {-4.07036932e-05f, 0.000380968821f, -0.00125165412f, -0.000205848191f,
                              0.0193218123f,    -0.102814443f,   -0.636616468f,   -1.12837923f};
  Vec t = vec_min(vec_splat(4), vec_abs(x));
  return vec_copy_sign(vec_expm1_negative(t * vec_polynomial(t, fit, COUNT_OF(fit))), x);
}

// x * Phi(x), as max(x, 0) - |x| * Phi(-|x|). The relative error is about 1e-6; below -1 the error
// is absolute, about 1e-7.
INLINE Vec vec_gelu(Vec x) {
  // The eighth root of 1 / Phi(-t), which takes fewer operations than an exponential would.
  static const float fit[] = {2.92017853e-06f, -1.47448827e-05f, 8.85659174e-05f,
                              0.000167989943f, 0.00100281904f,   0.00942056626f,
                              0.0488232933f,   0.108761668f,     1.09050775f};
  Vec t = vec_min(vec_splat(100), vec_abs(x));
  Vec power = vec_polynomial(t, fit, COUNT_OF(fit));
  UNROLL for (int i = 0; i < 3; i++) power *= power;
  return vec_max(vec_zero(), x) - t / power;
}
