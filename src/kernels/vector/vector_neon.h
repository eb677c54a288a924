// NEON on AArch64, tested under emulation only. Include vector.h instead.
#pragma once

#include <arm_neon.h>

#define KERNELS(name) name##_neon
enum { LANES = 4, VECTOR_REGISTERS = 32, TILE_ROWS = 5, TILE_VECTORS = 4 };
typedef float Vec __attribute__((vector_size(16)));

INLINE Vec vec_splat(float x) { return vdupq_n_f32(x); }
INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
INLINE Vec vec_min(Vec a, Vec b) { return vminq_f32(a, b); }
INLINE Vec vec_max(Vec a, Vec b) { return vmaxq_f32(a, b); }
INLINE Vec vec_sqrt(Vec x) { return vsqrtq_f32(x); }
INLINE Vec vec_zip_low(Vec a, Vec b) { return vzip1q_f32(a, b); }
INLINE Vec vec_zip_high(Vec a, Vec b) { return vzip2q_f32(a, b); }

#include "kernels/vector/vector_partial.h"
