// Products with short sums and a B that stays in the cache, where the cost of starting and
// finishing a tile, and of writing C, matters as much as that of the sums.
//
// The kernel goes along each band of rows, so C and the residual are touched in order.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

typedef struct {
  // For blocks that is_shallow_product accepts.
  void (*multiply)(const GemmBlock *block);
} ShallowProductKernels;
DECLARE_KERNELS(ShallowProductKernels, shallow_product_kernels)

// B must be packed.
static inline bool is_shallow_product(const GemmBlock *block) {
  enum { FEWEST_ROWS = 48, DEEPEST = 256, LARGEST_B = 1 << 16 };
  const Epilogue *epilogue = &block->epilogue;
  const int width = gemm_kernels()->panel_width;
  return block->rows >= FEWEST_ROWS && block->depth <= DEEPEST &&
         block->depth * block->columns <= LARGEST_B && !block->accumulate && !block->b_scales &&
         block->columns >= width && block->columns % (width / 2) == 0 &&
         (!block->a_rows || block->taps == 1) &&
         !(epilogue->residual && (epilogue->residual_last || epilogue->residual == block->c));
}
