// Whether a convolution's weights suit the methods that save multiplications. Those add weights
// together before they multiply, so that a zero no longer hides its input, and a sum of small
// integers is no longer exact.
#pragma once

#include "kernels/conv/convolution.h"

// Returns NULL for weights that must be multiplied as they are. Otherwise, for each input channel
// and tap, how much the filters make of it: the sum of the squares of their weights there, with
// each filter scaled to a norm of 1. None is zero.
const float *survey_filters(Pool *pool, Arena *arena, const ConvolutionShape *shape,
                            const void *weights);

bool are_weights_finite(const ConvolutionShape *shape, const void *weights);

// The weights of one output channel. Those below 2^-60 count as zeros.
typedef struct {
  float energy; // The sum of their squares
  int64_t zeros;
} FilterSize;

typedef struct {
  // Also adds each weight's share of the energy to `shares`. The weights may be misaligned.
  FilterSize (*measure)(const char *weights, int64_t count, float *shares);
} FilterSurveyKernels;
DECLARE_KERNELS(FilterSurveyKernels, filter_survey_kernels)
