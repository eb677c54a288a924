// Depthwise convolution of a slice of channels that lies, with its padding, in a small buffer. A
// pixel there is `panel_width` floats. Offsets and strides are in floats.
//
// Groups that share a vector evenly are computed the same way, once for each channel of a group.
// Each lane keeps its input channel, and after each turn the sums move on by one lane within their
// group, so that they meet all its inputs and end where they began.
#pragma once

#include "kernels/elementwise/activation.h"
#include "kernels/image/window.h"

enum { SHORTEST_DEPTHWISE_TILE = 7 };

// The taps are taken in runs of neighbouring ones.
typedef struct {
  const float *input;       // Under the first tap
  int64_t row_stride;       // From one output row to the next
  int64_t stride, dilation; // In pixels, along a row
  const int64_t *run_offsets;
  int64_t runs, run_length;
  int64_t group_size;   // A power of two, up to the lanes of a vector
  int64_t channels;     // Whole vectors, up to a panel
  const float *weights; // [turn][tap][panel_width]
  const float *bias;
  Activation activation; // Only a clamp is applied
  int64_t rows, columns; // At least SHORTEST_DEPTHWISE_TILE columns
  float *output;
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

// The output channel whose sum is in this lane after so many turns.
static inline int64_t turned_lane(int64_t lane, int64_t turns, int64_t group_size) {
  return (lane & -group_size) | ((lane + turns) & (group_size - 1));
}

// The longest runs that the kernel has for a row of taps, in planes of at least so many columns.
static inline int64_t depthwise_run_length(const WindowAxis *across, int64_t columns) {
  const int64_t taps = across->kernel, stride = across->stride;
  const bool is_short = taps == 3 || taps == 5;
  if (across->dilation > 1)
    return is_short && stride == 1 && columns / across->dilation >= SHORTEST_DEPTHWISE_TILE ? taps
                                                                                            : 1;
  return (is_short && stride <= 2) || (taps == 7 && stride == 1) ? taps : 1;
}
