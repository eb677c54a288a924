// Resampling of a tensor, one output row at a time, from a table for each axis.
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "kernels/vector/isa.h"

// Output position p is the sum of weights[p * taps + t] times the input at sources[p * taps + t].
// Where a position's first source is negative, the output is the filler instead.
typedef struct {
  int64_t input, output; // Neither is zero
  int64_t taps;
  const int64_t *sources;
  const double *weights; // NULL with one tap, which is copied
} ResampledAxis;

typedef struct {
  const ResampledAxis *axes;
  int rank;      // At least 1
  int64_t inner; // Elements after the last of those axes
  // Any, if no axis has weights. Otherwise that of float or of double.
  size_t element_size;
  const void *input, *filler;
  void *output;
} Resampling;

void resample(Pool *pool, Arena *scratch, const Resampling *resampling);

typedef struct {
  // to = weight * from, plus what is there if `add` is set.
  void (*blend)(const float *from, float weight, bool add, float *to, int64_t count);
  // Resamples [axis->input][inner], with the axis's weights as floats. Skips filled positions.
  void (*row)(const ResampledAxis *axis, const float *weights, int64_t inner, const float *from,
              float *to);
} ResampleKernels;
DECLARE_KERNELS(ResampleKernels, resample_kernels)
