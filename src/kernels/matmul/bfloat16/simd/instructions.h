// The instructions of AVX-512 BF16, each with a model in plain vectors that follows Intel's manual.
#pragma once

#include "kernels/vector/halves.h"
#include "kernels/vector/isa.h"

#include <float.h>

INLINE bool instructions_are_modelled(void) {
#if !defined(SIMD_AVX512)
  return true;
#elif defined(WITH_WIDE_ISA)
  return isa_feigned_features & (CPU_AMX | CPU_AVX512_BF16);
#else
  return false;
#endif
}

INLINE Vec without_subnormals(Vec x) {
  return vec_select(vec_abs(x) < FLT_MIN, vec_copy_sign(vec_zero(), x), x);
}

// The numbers of `low` and then of `high`, rounded to even.
INLINE VecBits vec_round_both(bool is_modelled, Vec low, Vec high) {
  VecBits words;
#ifdef SIMD_AVX512
  if (!is_modelled) {
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words) : "v"(low), "v"(high));
    return words;
  }
#endif
  const VecHalf halves[] = {to_bfloat16(without_subnormals(low)),
                            to_bfloat16(without_subnormals(high))};
  memcpy(&words, halves, sizeof words);
  return words;
}

INLINE Vec add_modelled_term(Vec sum, VecBits a, VecBits b) {
  return without_subnormals(vec_fma(without_subnormals((Vec)a), without_subnormals((Vec)b), sum));
}

// sum + the dot product of the two numbers in each lane of `a` and of `b`.
INLINE Vec vec_dot_bfloat16(bool is_modelled, Vec sum, VecBits a, VecBits b) {
#ifdef SIMD_AVX512
  if (!is_modelled) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  sum = add_modelled_term(without_subnormals(sum), a & 0xffff0000, b & 0xffff0000);
  return add_modelled_term(sum, a << 16, b << 16);
}
