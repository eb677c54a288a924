// One row of A that is largely zeros, times packed floats. Such a product waits for its weights,
// and those that meet a zero are never fetched.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

enum { SPARSE_ROW_PANELS = 4, SPARSE_ROW_AHEAD = 8 };

// The elements that are not zero.
typedef struct {
  int64_t count;
  float *values;
  // In floats, from the start of a panel. SPARSE_ROW_AHEAD more say what the next panels read
  // first.
  int64_t *offsets;
} SparseRow;

typedef struct {
  // Writes the sums without the epilogue, and does not read the block's A.
  void (*multiply)(const GemmBlock *block, const SparseRow *row);
} SparseRowKernels;
DECLARE_KERNELS(SparseRowKernels, sparse_row_kernels)
