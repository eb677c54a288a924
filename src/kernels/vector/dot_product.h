// sum + the dot product of the four bytes in each lane of `levels` and of the signed `weights`.
//
// vec_dot runs on every CPU of the set, and is exact unless DOT_SATURATES. vec_dot_natively is
// exact, and needs VNNI or its like. Levels are unsigned, or signed where DOT_SHIFT is 128.
// vec_dot_twice adds two such products, and where DOT_SATURATES their pairs meet in 16 bits.
// vec_dot_small is for at most eight products with levels below 16. Its sum starts from zero, and
// means nothing before vec_finish_small.
#pragma once

#include "kernels/vector/vector.h"

// Whether any CPU that runs the set has vec_dot_natively.
#if defined(SIMD_AVX2) || defined(SIMD_AVX512) || defined(SIMD_NEON)
enum { MAY_DOT_NATIVELY = true };
#else
enum { MAY_DOT_NATIVELY = false };
#endif

#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
enum { DOT_SATURATES = true, DOT_SHIFT = 0 };

// In assembly, since GCC otherwise copies and spills the sums.
INLINE VecInt vec_dot(VecInt sum, VecInt levels, VecInt weights) {
  VecInt pairs;
  __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
          : "+v"(sum), "=&v"(pairs)
          : "v"(levels), "v"(weights), "vm"((VecInt){0} + 0x10001));
  return sum;
}

INLINE VecInt vec_dot_twice(VecInt sum, const VecInt levels[2], VecInt first, VecInt second) {
  VecInt pairs, others;
  __asm__("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\t"
          "vpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
          : "+v"(sum), "=&v"(pairs), "=&v"(others)
          : "v"(levels[0]), "v"(levels[1]), "v"(first), "vm"(second), "v"((VecInt){0} + 0x10001));
  return sum;
}

INLINE VecInt vec_dot_small(VecInt sum, VecInt levels, VecInt weights) {
  VecInt pairs;
  __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
          : "+v"(sum), "=&v"(pairs)
          : "v"(levels), "v"(weights));
  return sum;
}

INLINE VecInt vec_finish_small(VecInt sum) {
  __asm__("vpmaddwd %1, %0, %0" : "+v"(sum) : "vm"((VecInt){0} + 0x10001));
  return sum;
}

INLINE VecInt vec_dot_natively(VecInt sum, VecInt levels, VecInt weights) {
#ifdef SIMD_AVX2
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(levels), "x"(weights));
#else
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(levels), "v"(weights));
#endif
  return sum;
}

#elif defined(SIMD_NEON)
enum { DOT_SATURATES = false, DOT_SHIFT = 128 };

INLINE VecInt vec_dot(VecInt sum, VecInt levels, VecInt weights) {
  const int8x16_t a = (int8x16_t)levels, b = (int8x16_t)weights;
  return (VecInt)vaddq_s32((int32x4_t)sum,
                           vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                                      vpaddlq_s16(vmull_high_s8(a, b))));
}

INLINE VecInt vec_dot_twice(VecInt sum, const VecInt levels[2], VecInt first, VecInt second) {
  return vec_dot(vec_dot(sum, levels[0], first), levels[1], second);
}

INLINE VecInt vec_dot_natively(VecInt sum, VecInt levels, VecInt weights) {
  __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
          : "+w"(sum)
          : "w"(levels), "w"(weights));
  return sum;
}

// With i8mm: adds to lane 2 * i + j the dot product of half i of `a` and half j of `b`.
INLINE VecInt vec_dot_pairs(VecInt sum, VecInt a, VecInt b) {
  __asm__(".arch armv8.2-a+dotprod+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
          : "+w"(sum)
          : "w"(a), "w"(b));
  return sum;
}

INLINE VecInt vec_low_halves(VecInt a, VecInt b) {
  return (VecInt)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b);
}
INLINE VecInt vec_high_halves(VecInt a, VecInt b) {
  return (VecInt)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
}

#else
// The `wide` set overflows where AVX-512 does, so that tests reach the splits at its width.
enum { DOT_SATURATES = LANES == 16, DOT_SHIFT = 0 };

// The two products in the low or the high half of each lane. Each fits 16 bits, which every
// processor multiplies quickly.
INLINE VecInt vec_pair(VecInt levels, VecInt weights, int half) {
  typedef int16_t Shorts __attribute__((vector_size(sizeof(Vec))));
  const VecBits a = (VecBits)levels, b = (VecBits)weights;
  const VecBits even = (VecBits)((Shorts)(a & 0xff00ff) * ((Shorts)(b << 8) >> 8)),
                odd = (VecBits)((Shorts)(a >> 8 & 0xff00ff) * ((Shorts)b >> 8));
  const int shift = half ? 0 : 16;
  return ((VecInt)(even << shift) >> 16) + ((VecInt)(odd << shift) >> 16);
}

INLINE VecInt vec_dot_twice(VecInt sum, const VecInt levels[2], VecInt first, VecInt second) {
  UNROLL for (int half = 0; half < 2; half++) {
    VecInt terms = vec_pair(levels[0], first, half) + vec_pair(levels[1], second, half);
    if (DOT_SATURATES) terms = (VecInt)((VecBits)terms << 16) >> 16;
    sum = (VecInt)((VecBits)sum + (VecBits)terms);
  }
  return sum;
}

INLINE VecInt vec_dot(VecInt sum, VecInt levels, VecInt weights) {
  return vec_dot_twice(sum, (VecInt[2]){levels}, weights, (VecInt){0});
}

INLINE VecInt vec_dot_natively(VecInt sum, VecInt levels, VecInt weights) {
  return sum + vec_pair(levels, weights, 0) + vec_pair(levels, weights, 1);
}
#endif

#if !defined(SIMD_AVX2) && !defined(SIMD_AVX512)
INLINE VecInt vec_dot_small(VecInt sum, VecInt levels, VecInt weights) {
  return vec_dot(sum, levels, weights);
}

INLINE VecInt vec_finish_small(VecInt sum) { return sum; }
#endif
