// The single-threaded core of 8-bit depthwise convolution.
//
// It loads a vector of channels from each tap, and zips neighbouring taps so that a lane has the
// taps of one channel: four bytes for a dot-product instruction, or else two 16-bit words.
#pragma once

#include "kernels/elementwise/byte_rows.h"

// Output pixels whose taps all lie `step` bytes after those of the pixel before.
typedef struct {
  const uint8_t *const *taps;
  int64_t tap_count, pixels, step, channels;
  int flip; // What each input byte is XORed with

  // [quartet][group of taps][place in zipped order], with a group's weights in each word. Aligned.
  const uint32_t *weights;
  // In zipped order. A zero point fills its word as a group's weights do.
  ColumnTerms terms;

  // Dense. With a format, bytes. Otherwise the bare sums, in rows of whole quartets.
  void *output;
  const ByteFormat *format;
} DepthwiseRun;

typedef struct {
  int lanes;
  int row_shift; // What `in_fours` wants subtracted from the unsigned levels
  void (*in_pairs)(const DepthwiseRun *run);
  void (*in_fours)(const DepthwiseRun *run); // Needs a dot-product instruction
} IntegerDepthwiseKernels;
DECLARE_KERNELS(IntegerDepthwiseKernels, integer_depthwise_kernels)
