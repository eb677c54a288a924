// Vectors of LANES floats, for the instruction set that this file is being compiled for.
//
// Vec and VecInt (32-bit signed lanes) are the compiler's vector types, so they take the operators
// of C, scalar operands and subscripts. A comparison gives a VecInt mask of all ones or zeros, and
// a cast between the two keeps the bits. `a * b + c` is not fused: write vec_fma. Nothing needs
// alignment. The header of each set defines:
//
//   KERNELS(name)              this set's name for a table; see kernels/vector/isa.h
//   LANES, VECTOR_REGISTERS
//   TILE_ROWS, TILE_VECTORS    the tile of a matrix product that fills the registers
//   vec_splat(x)
//   vec_fma(a, b, c)           a * b + c
//   vec_min, vec_max(a, b)     NaN where b is NaN; either operand where only a is
//   vec_sqrt(x)
//   vec_load_partial(p, n)     reads only the first n <= LANES floats; the other lanes are zero
//   vec_store_partial(p, x, n)
//   vec_zip_low, vec_zip_high  interleave the halves of two vectors
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
// Before a loop whose short count is known when it is compiled.
#ifdef __clang__
// Given a number, Clang would repeat the body before inlining has told it the count.
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(SIMD_AVX2)
#include "kernels/vector/vector_avx2.h"
#elif defined(SIMD_AVX512)
#include "kernels/vector/vector_avx512.h"
#elif defined(SIMD_NEON)
#include "kernels/vector/vector_neon.h"
#else
#include "kernels/vector/vector_plain.h"
#endif

typedef int32_t VecInt __attribute__((vector_size(sizeof(Vec))));
typedef uint32_t VecBits __attribute__((vector_size(sizeof(Vec))));

INLINE Vec vec_zero(void) { return (Vec){0}; }

INLINE Vec vec_load(const void *from) {
  Vec x;
  memcpy(&x, from, sizeof x);
  return x;
}
INLINE void vec_store(void *to, Vec x) { memcpy(to, &x, sizeof x); }

// A whole vector if `left` floats are enough for one, and otherwise a partial one.
INLINE Vec vec_load_up_to(const void *from, int64_t left) {
  return left >= LANES ? vec_load(from) : vec_load_partial(from, (int)left);
}
INLINE void vec_store_up_to(void *to, Vec x, int64_t left) {
  if (left >= LANES)
    vec_store(to, x);
  else
    vec_store_partial(to, x, (int)left);
}

// The mask of the first `count` lanes.
INLINE VecInt vec_first_lanes(int count) {
  static const int32_t indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (VecInt)vec_load(indices) < count;
}

INLINE Vec vec_select(VecInt mask, Vec if_set, Vec if_clear) {
  return (Vec)((mask & (VecInt)if_set) | (~mask & (VecInt)if_clear));
}
// x where the mask is set, and zero elsewhere.
INLINE Vec vec_keep(VecInt mask, Vec x) { return (Vec)(mask & (VecInt)x); }

INLINE Vec vec_abs(Vec x) { return (Vec)((VecInt)x & INT32_MAX); }
INLINE Vec vec_copy_sign(Vec magnitude, Vec sign) {
  return (Vec)((VecInt)vec_abs(magnitude) | ((VecInt)sign & INT32_MIN));
}
// NaN stays NaN, and `high` wins if the bounds cross.
INLINE Vec vec_clamp(Vec x, float low, float high) {
  return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

INLINE Vec vec_from_int(VecInt x) { return __builtin_convertvector(x, Vec); }
// Truncates; x must be in range.
INLINE VecInt vec_to_int(Vec x) { return __builtin_convertvector(x, VecInt); }

// Unspecified if a lane is NaN.
INLINE float vec_largest(Vec x) {
  UNROLL for (int left = LANES; left > 1; left /= 2) {
    x = vec_max(vec_zip_low(x, x), vec_zip_high(x, x));
  }
  return x[0];
}

// The sets of x86 have their own forms of these.
#if !defined(SIMD_AVX2) && !defined(SIMD_AVX512)
// sum + a * b, for a sum that stays in its register throughout a loop.
INLINE Vec vec_accumulate(Vec sum, Vec a, Vec b) { return vec_fma(a, b, sum); }

INLINE float vec_sum(Vec x) {
  UNROLL for (int left = LANES; left > 1; left /= 2) x = vec_zip_low(x, x) + vec_zip_high(x, x);
  return x[0];
}
#endif

#ifndef SIMD_AVX2
// Lane i is the sum of parts[i], which are used up.
INLINE Vec vec_sum_each(Vec parts[LANES]) {
  UNROLL for (int left = LANES / 2; left > 0; left /= 2) {
    UNROLL for (int i = 0; i < left; i++) {
      parts[i] = vec_zip_low(parts[i], parts[i + left]) + vec_zip_high(parts[i], parts[i + left]);
    }
  }
  return parts[0];
}

// Each perfect shuffle moves one bit of the row's index into the lane's.
INLINE void vec_transpose(Vec rows[LANES]) {
  UNROLL for (int left = LANES; left > 1; left /= 2) {
    Vec zipped[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = vec_zip_low(rows[i], rows[i + LANES / 2]);
      zipped[2 * i + 1] = vec_zip_high(rows[i], rows[i + LANES / 2]);
    }
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
  }
}
#endif
