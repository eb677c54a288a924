// Softmax and its logarithm on floats and doubles.
#pragma once

#include "base/pool.h"
#include "kernels/vector/isa.h"

typedef struct {
  // One contiguous run of `count` floats.
  void (*row)(const float *from, float *to, int64_t count, bool logarithm);
  // Contiguous runs that start `stride` apart.
  void (*rows)(const float *from, float *to, int64_t count, int64_t stride, int64_t rows,
               bool logarithm);
  // `columns` runs side by side, whose elements lie `stride` apart.
  void (*columns)(const float *from, float *to, int64_t count, int64_t stride, int64_t columns,
                  bool logarithm);
} SoftmaxKernels;
DECLARE_KERNELS(SoftmaxKernels, softmax_kernels)

typedef struct {
  void (*row)(const double *from, double *to, int64_t count, bool logarithm);
  void (*columns)(const double *from, double *to, int64_t count, int64_t stride, int64_t columns,
                  bool logarithm);
} DoubleSoftmaxKernels;
DECLARE_KERNELS(DoubleSoftmaxKernels, double_softmax_kernels)

// Along the middle axis of [outer, count, inner]. `to` may be `from`. As in the definition, a run
// that holds NaN or infinity, or nothing but minus infinity, becomes NaN.
void softmax(Pool *pool, const float *from, float *to, int64_t outer, int64_t count, int64_t inner,
             bool logarithm);
void softmax_doubles(Pool *pool, const double *from, double *to, int64_t outer, int64_t count,
                     int64_t inner, bool logarithm);
