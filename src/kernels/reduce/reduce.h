// Sums, products and extremes of floats, on the calling thread.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef enum {
  FOLD_SUM, // The error of a sum does not grow with its length
  FOLD_MAGNITUDES,
  FOLD_SQUARES,
  FOLD_PRODUCT,
  FOLD_MAXIMUM, // NaN if any element is
  FOLD_MINIMUM,
} FoldKind;

enum { MOST_FOLDED_COLUMNS = 512 };

typedef struct {
  // One result for each of `rows` contiguous runs of `count` floats.
  void (*rows)(FoldKind kind, const float *from, int64_t rows, int64_t count, float *to);
  // One result for each of at most MOST_FOLDED_COLUMNS columns, over `count` rows.
  void (*columns)(FoldKind kind, const float *from, int64_t count, int64_t stride, int64_t columns,
                  float *to);
  // The index of the first element that equals `value`, or is NaN like it; `count` if none does.
  int64_t (*find)(const float *from, int64_t count, float value);
  // The index of the first element x for which sign * x <= bar is false; `count` if there is none.
  int64_t (*find_above)(const float *from, int64_t count, float sign, float bar);
} ReduceKernels;
DECLARE_KERNELS(ReduceKernels, reduce_kernels)
