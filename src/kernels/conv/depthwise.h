// Depthwise convolution of a slice of channels that lies, with its padding, in a small buffer. A
// pixel there is `panel_width` floats. Offsets and strides are in floats.
#pragma once

#include "kernels/elementwise/activation.h"

enum { SHORTEST_DEPTHWISE_TILE = 7 };

// The taps are taken in runs of neighbouring ones.
typedef struct {
  const float *input; // Under the first tap
  int64_t row_stride; // From one output row to the next
  int64_t stride;     // In pixels, along a row
  const int64_t *run_offsets;
  int64_t runs, run_length;
  const float *weights; // [tap][panel_width]
  const float *bias;
  Activation activation; // Only a clamp is applied
  int64_t rows, columns; // At least SHORTEST_DEPTHWISE_TILE columns
  float *output;         // Receives whole slices
  int64_t output_pixel_stride, output_row_stride;
  // Memory that is needed next, and how many bytes of it to fetch for each output pixel.
  uintptr_t upcoming, upcoming_step;
} DepthwisePlane;

// A pointwise convolution into the buffer.
typedef struct {
  const float *input; // [pixel][depth]
  int64_t pixels, depth;
  const float *weights; // One panel. The one after it is prefetched
  const float *bias;
  Activation activation; // Only a clamp is applied
  float *output;
  const int32_t *offsets; // Of each pixel in the output
} SliceExpansion;

typedef struct {
  void (*plane)(const DepthwisePlane *plane);
  void (*expand)(const SliceExpansion *expansion);
} DepthwiseKernels;
DECLARE_KERNELS(DepthwiseKernels, depthwise_kernels)

// The longest runs that the kernel has for a row of taps without dilation.
static inline int64_t depthwise_run_length(int64_t taps, int64_t stride) {
  return ((taps == 3 || taps == 5) && stride <= 2) || (taps == 7 && stride == 1) ? taps : 1;
}
