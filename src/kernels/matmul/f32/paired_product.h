// Winograd's inner product, for processors whose adders are idle beside their FMA units:
//
//   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
//
// The last two terms depend on the row alone and on the column alone. Half of the terms of a sum
// are paired so, which leaves three multiplications of four. Every other pair subtracts instead,
// so that those two terms do not pile up where a row or a column has one sign.
//
// Rows and columns are first scaled to the same norm, by powers of two. The rounding error is then
// relative to the product of their norms, and owes nothing to other rows. Weights, or blocks of
// rows, for which that is much more than the error of a plain sum are multiplied plainly.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

// Of a packed B whose columns have been scaled. Any product with it needs GemmBlock.b_scales.
typedef struct {
  float *scales, *corrections; // For each column, in whole panels
  float *energies;             // For each row: its sum of squares, over that of the average row
} PairedWeights;

// A scaled copy of some rows of A.
typedef struct {
  float *values, *scales, *corrections;
  int64_t stride;
  bool folds; // The additions read their operands from this copy. The results are the same
  const float *upcoming; // As many dense rows, which are likely to be scaled next; or NULL
} PairedRows;

enum { FEWEST_PAIRED_ROWS = 32 };

// Depths are multiples of the lanes. The functions that scale return false for unfit operands.
typedef struct {
  // `squares` is a zeroed vector for each row.
  bool (*scale_weights)(float *packed, int64_t depth, int64_t columns, float *squares,
                        const PairedWeights *weights);
  bool (*scale_rows)(const GemmBlock *block, const float *energies, const PairedRows *rows);
  // For FEWEST_PAIRED_ROWS or more, with `a` in the copy.
  void (*multiply)(const GemmBlock *block, const PairedRows *rows, const float *corrections);
} PairedKernels;
DECLARE_KERNELS(PairedKernels, paired_kernels)
