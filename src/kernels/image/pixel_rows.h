// Small vector loops over pixels that have their channels last. Strides are in floats.
#pragma once

#include "kernels/vector/isa.h"

#include "kernels/image/window.h"

enum { INTERLEAVE_SLACK = 16 };

typedef struct {
  // For x below `count`: to[x] = from[start + x * step] within `inside`, and otherwise zero.
  void (*sample)(const float *from, int64_t start, int64_t step, Interval inside, int64_t count,
                 float *to);
  // The same for pixels of so many channels, which go `to_stride` apart.
  void (*sample_pixels)(const float *from, int64_t start, int64_t step, Interval inside,
                        int64_t count, int64_t channels, float *to, int64_t to_stride);
  // to[x * count + line] = lines[line][x], for x below `length`. May overwrite INTERLEAVE_SLACK
  // floats after that.
  void (*interleave)(const float *const *lines, int64_t count, int64_t length, float *to);
  // For each pixel, the sum over taps and channels of table[pixel * taps + tap][offset + channel]
  // times weights[tap * channels + channel].
  void (*dot)(const float *const *table, int64_t offset, int64_t pixels, int64_t taps,
              int64_t channels, const float *weights, float *to, int64_t to_stride);
  // Adds each pixel of `from` to one of `to`, times a factor per channel unless that is NULL.
  void (*add)(const float *from, int64_t from_stride, const float *factors, float *to,
              int64_t to_stride, int64_t pixels, int64_t channels);
} PixelRowKernels;
DECLARE_KERNELS(PixelRowKernels, pixel_row_kernels)
