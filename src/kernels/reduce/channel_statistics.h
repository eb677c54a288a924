// Means and variances of the channels of float images, and the scaling that normalizes them.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/elementwise/activation.h"

// Images as [outer][count][inner], with statistics over the middle axis: planar images have an
// `inner` of 1, and otherwise it is the channels.
typedef struct {
  const float *data;
  int64_t outer, count, inner;
} Channels;

// All zeros for no elements.
typedef struct {
  double count, mean;
  double squares; // The sum of the squared distances from the mean
} Moments;

// Those of both sets together. No large sums are subtracted, whatever the mean.
static inline Moments moments_join(Moments a, Moments b) {
  const double count = a.count + b.count, distance = b.mean - a.mean;
  if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
  return (Moments){count, a.mean + distance * b.count / count,
                   a.squares + b.squares + distance * distance * a.count * b.count / count};
}

// Fills [outer][inner] zeroed moments.
void channel_moments(Pool *pool, Arena *scratch, Channels channels, Moments *moments);

// activation((x - center) * factor + offset). Each array is [period][inner], and repeats along the
// outer axis.
typedef struct {
  float *center, *factor, *offset;
  int64_t period;
  Activation activation;
} ChannelScaling;

// `output` may be the input.
void scale_channels(Pool *pool, Channels channels, const ChannelScaling *scaling, float *output);

typedef struct {
  // Joins the moments of each column of a small matrix into `moments`.
  void (*moments)(const float *input, int64_t rows, int64_t columns, Moments *moments);
  // On [rows][columns], with parameters for each column.
  void (*scale)(const float *input, int64_t rows, int64_t columns, const float *center,
                const float *factor, const float *offset, float *output);
} ChannelKernels;
DECLARE_KERNELS(ChannelKernels, channel_kernels)
