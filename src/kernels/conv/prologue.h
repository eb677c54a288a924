// A convolution whose input is still to be concatenated, normalized or activated. That is done for
// one band of rows at a time, in the second-level cache, so the input never exists whole.
#pragma once

#include "kernels/conv/convolution.h"

// Some neighbouring channels of every pixel.
typedef struct {
  const float *data;
  int64_t channels, pixel_stride;
} ChannelPart;

// input = activation((parts - center) * factor + offset)
typedef struct {
  const ChannelPart *parts;
  int part_count;
  const float *scaling;   // Or NULL: the centers of all channels, their factors and their offsets
  int64_t scaling_stride; // From one image's to the next; may be 0
  Activation activation;
} Prologue;

// Nothing of the convolution is planar or transposed, and its `input` is not read. It can fail only
// for lack of memory.
Status convolve_with_prologue(Pool *pool, Arena *scratch, const Convolution *convolution,
                              const Prologue *prologue);

typedef struct {
  // Writes so many pixels of a part to where pixels have `stride` channels, as do the three rows of
  // `scaling`, which starts at the part's first channel and may be NULL.
  void (*place)(ChannelPart part, int64_t pixels, const float *scaling, float *to, int64_t stride);
} PrologueKernels;
DECLARE_KERNELS(PrologueKernels, prologue_kernels)
