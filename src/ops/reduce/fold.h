// Sums, products and extremes over any axes of a tensor.
#pragma once

#include "kernels/reduce/reduce.h"
#include "ops/core/run_context.h"

// A tensor seen as [outer, count, inner], where `count` stands for one axis or a run of them.
typedef struct {
  int64_t outer, count, inner;
} AxisSplit;

static inline AxisSplit split_at_axes(const Tensor *tensor, int begin, int end) {
  return (AxisSplit){dims_product(tensor->dims, 0, begin), dims_product(tensor->dims, begin, end),
                     dims_product(tensor->dims, end, tensor->rank)};
}

// The input has an arithmetic_type and is not empty; integers wrap. The result has that type, and
// size 1 on the axes in the mask. It is written to `into`, or if that is NULL to scratch memory.
Tensor fold_axes(const RunContext *ctx, FoldKind kind, const Tensor *input, unsigned axes,
                 void *into);
