// The matrix product of operands that are both contiguous along the sum, so that nothing is packed:
// c[r * c_stride + i] is the dot product of the `depth` elements at a + r * a_stride and those at
// b + i * b_stride. For floats and doubles it serves thin products; for integers, all.
#pragma once

#include "kernels/vector/isa.h"

// Integers wrap, so the same arithmetic serves signed and unsigned ones.
typedef enum { DOT_FLOAT, DOT_DOUBLE, DOT_32_BITS, DOT_64_BITS } DotKind;

static inline int64_t dot_element_size(DotKind kind) {
  return kind == DOT_FLOAT || kind == DOT_32_BITS ? 4 : 8;
}

// Strides are in elements. The operands need no alignment.
typedef struct {
  DotKind kind;
  int64_t rows, columns, depth;
  const void *a, *b;
  void *c;
  int64_t a_stride, b_stride, c_stride;
} DotProducts;

typedef struct {
  // On the calling thread. It goes down all the rows for a few columns at a time.
  void (*multiply)(const DotProducts *job);
  // One row of floats times a B that has its rows contiguous and `b_stride` apart instead, and at
  // most `row_columns` columns. All the sums stay in registers, so B is read once and in order.
  void (*multiply_row)(const DotProducts *job);
  int row_columns;
} DotKernels;
DECLARE_KERNELS(DotKernels, dot_kernels)
