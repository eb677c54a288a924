// The core of a convolution whose vectors run along the pixels:
//
//   sums[output][x] = bias[output] + the sum over terms of lines[offsets[term] + x] *
//   weights[term][output]
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

enum { CORRELATION_SLACK = 128 };

typedef struct {
  const float *lines;
  const int64_t *offsets;
  int64_t terms, outputs;
  const float *weights, *bias; // The bias may be NULL
  int64_t count;               // The lines and the sums have CORRELATION_SLACK floats more
  float *sums;
  int64_t sums_stride;
} Correlation;

typedef struct {
  void (*correlate)(const Correlation *correlation);
} CorrelationKernels;
DECLARE_KERNELS(CorrelationKernels, correlation_kernels)
