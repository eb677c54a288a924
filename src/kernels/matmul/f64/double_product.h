// The single-threaded core of products of doubles: C = A * B, with vectors along the rows of C.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"

// Strides are in elements. B may have any strides.
typedef struct {
  int64_t rows, columns, depth;
  const double *a;
  MatrixView b;
  double *c;
  int64_t a_stride, c_stride;
} DoubleBlock;

typedef struct {
  int tile_rows, panel_width;
  void (*multiply)(const DoubleBlock *block);
} DoubleKernels;
DECLARE_KERNELS(DoubleKernels, double_kernels)
