// Pooling of float images, on the pool.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/image/window.h"
#include "kernels/vector/isa.h"

typedef enum {
  POOL_MAXIMUM,        // NaN wins; a window without an element gives minus infinity
  POOL_AVERAGE,        // Of the elements inside the image
  POOL_PADDED_AVERAGE, // The padding counts, but not what overhangs it
} PoolKind;

enum { MOST_POOLED_TAPS = 4096 };

typedef struct {
  Window window;
  int64_t batch, channels;
  PoolKind kind;
  bool planar; // Otherwise the channels are last
  const float *input;
  float *output;
} Pooling;

// For a window of up to MOST_POOLED_TAPS, and an output that is not empty.
void pool_windows(Pool *pool, Arena *scratch, const Pooling *pooling);

// What an average at this position along the axis is divided by.
static inline int64_t pooled_count(const WindowAxis *axis, int64_t position, PoolKind kind) {
  const bool padded = kind == POOL_PADDED_AVERAGE;
  const Interval taps =
      steps_within(position * axis->stride - axis->pad, axis->dilation, axis->kernel,
                   padded ? -axis->pad : 0, axis->input + (padded ? axis->end_pad : 0));
  return taps.end - taps.begin;
}

// The maximum or the average over the middle axis of [outer][count][inner].
void pool_globally(Pool *pool, PoolKind kind, const float *input, float *output, int64_t outer,
                   int64_t count, int64_t inner);

typedef struct {
  // For each pixel, reduces table[pixel * taps + tap][channel] over the taps: to their sum over the
  // pixel's divisor, or to their maximum if `divisors` is NULL.
  void (*windows)(const float *const *table, int64_t pixels, int64_t taps, int64_t channels,
                  const float *divisors, float *output);
  // The maximum or the average of each column.
  void (*columns)(bool maximum, const float *input, int64_t stride, int64_t rows, int64_t columns,
                  float *output);
  float (*row)(bool maximum, const float *input, int64_t count);
} PoolingKernels;
DECLARE_KERNELS(PoolingKernels, pooling_kernels)
