// One output row of a depthwise convolution whose kernel is three taps wide, with all its channels,
// from an input that is read in place. Strides are in floats.
#pragma once

#include "kernels/elementwise/activation.h"
#include "kernels/image/window.h"

typedef struct {
  const float *input;   // The row's first pixel
  const float *weights; // Its first tap, in the first panel
} TapRow;

typedef struct {
  const TapRow *rows; // Those that lie on the input
  int64_t row_count;
  WindowAxis across; // With a stride of 1, or of 2 and no dilation
  int64_t channels;  // A multiple of the lanes
  int64_t panel_stride;
  const float *bias;
  Activation activation; // Only a clamp is applied
  float *output;
} DepthwiseRow;

typedef struct {
  void (*convolve)(const DepthwiseRow *row);
} DepthwiseRowKernels;
DECLARE_KERNELS(DepthwiseRowKernels, depthwise_row_kernels)
