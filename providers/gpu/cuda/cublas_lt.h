// A call of cuBLASLt, in its own terms: D = alpha A B + beta C + bias, of column-major matrices.
#pragma once

#include "gpu/cuda/cuda.h"

// The slots of the routine. D is TARGET, and without LT_C it is C too.
enum { LT_A = SECOND, LT_B = SOURCE, LT_BIAS = THIRD, LT_C = EXTRA, LT_WORKSPACE = EXTRA + 1 };

// As it lies in memory, before it is transposed.
typedef struct {
  gimbal_type type;
  int rows, columns, leading, batch_stride, alignment;
  int is_transposed;
} LtMatrix;

// It has no padding, since it is compared as bytes.
typedef struct {
  LtMatrix a, b, d; // C is laid out as D is, and the alignment holds for both
  int batches;
  int bias_alignment; // 0 without a bias
  int allows_tf32, most_workspace;
  float alpha, beta;
} LtProblem;

// The routine is shared by all of the stream's plans that have this problem, so that the heuristic
// is asked once. NULL if the library has no algorithm for it, or after a failure of the planner's.
Routine *cublas_lt_prepare(Planner *planner, const LtProblem *problem, size_t *workspace_bytes);
