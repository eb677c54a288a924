// Layer and root-mean-square normalization of the rows of a float matrix.
#pragma once

#include "base/pool.h"
#include "kernels/vector/isa.h"

// With x = input + residual + input_bias:
//   output = (x - mean) / sqrt(variance + epsilon) * scale + bias.
// The variance is right however large the mean is. Every pointer but `input` and `output` may be
// NULL, and `output` or `sum` may be `input`.
typedef struct {
  int64_t rows, columns;
  const float *input;
  const float *residual;                  // Shaped like the input
  const float *input_bias, *scale, *bias; // One per column
  float epsilon;
  bool root_mean_square; // Takes the mean to be zero
  float *output;
  float *sum;                      // Receives x
  float *mean, *inverse_deviation; // One per row
} RowNormalization;

typedef struct {
  void (*rows)(const RowNormalization *job, int64_t begin, int64_t end);
} NormalizeKernels;
DECLARE_KERNELS(NormalizeKernels, normalize_kernels)

void normalize_rows(Pool *pool, const RowNormalization *job);
