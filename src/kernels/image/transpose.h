// The transpose of a matrix of 4-byte elements.
#pragma once

#include "base/pool.h"
#include "kernels/vector/isa.h"

typedef struct {
  // On the calling thread: to[column * to_stride + row] = from[row * from_stride + column].
  // Strides are in elements, neither side needs any alignment, and every bit is kept.
  void (*transpose)(const void *from, int64_t from_stride, void *to, int64_t to_stride,
                    int64_t rows, int64_t columns);
} TransposeKernels;
DECLARE_KERNELS(TransposeKernels, transpose_kernels)

// The same, on the pool.
void transpose_32_bits(Pool *pool, const void *from, int64_t from_stride, void *to,
                       int64_t to_stride, int64_t rows, int64_t columns);
