// Floats times float16 or bfloat16 weights, which stay 16-bit in the panels of the float product.
// Each is widened exactly, so the sums are those of floats.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

typedef struct {
  // As the float kernel, for dense rows of A, with `b` pointing to halves. It widens the weights
  // for each tile anew.
  void (*multiply_float16)(const GemmBlock *block);
  void (*multiply_bfloat16)(const GemmBlock *block);
} HalfKernels;
DECLARE_KERNELS(HalfKernels, half_kernels)
