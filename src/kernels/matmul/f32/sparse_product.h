// Matrix products that skip the zeros of A, of which a Relu leaves half or more.
//
// A row becomes a list of its other elements. Each of those meets one row of a few panels of B,
// which lie in the first-level cache. That takes a load for every FMA, which x86 cores can just
// sustain.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

// Whether a matrix of this size can gain by it on this processor.
bool sparse_product_suits(int64_t depth, int64_t columns);

enum { SPARSE_PANELS = 4, SPARSE_TURN = 4, SPARSE_SLACK = 16 };

// For each slice of the depth and then each row, a list that is padded to whole turns.
typedef struct {
  float *values;
  uint16_t *offsets; // Bytes from the slice's first row of a panel
  int32_t *ends;
} SparseRows;

typedef struct {
  int64_t slice; // Terms, so many of SPARSE_PANELS fit the first-level cache
  int64_t (*count_zeros)(const float *values, int64_t count);
  // Reads only the block's A. The lists have SPARSE_SLACK entries to spare.
  void (*compress)(const GemmBlock *block, const SparseRows *rows);
  // For two panels and up to SPARSE_PANELS. `sums` has room for that many in each row.
  void (*multiply)(const GemmBlock *block, const SparseRows *rows, float *sums);
} SparseKernels;
DECLARE_KERNELS(SparseKernels, sparse_kernels)
