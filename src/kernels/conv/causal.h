// The inner loops of a causal depthwise convolution.
#pragma once

#include <stdint.h>

#include "kernels/vector/isa.h"

typedef struct {
  // Along the tokens of one channel: to[i] = bias + the sum of weights[t] * from[i + t * dilation].
  void (*filter)(const float *from, const float *weights, int64_t taps, int64_t dilation,
                 float bias, float *to, int64_t count);
  // Across the channels of one token: to[c] = biases[c] + the sum of weights[t][c] * rows[t][c].
  void (*filter_across)(const float *const *rows, const float *weights, int64_t taps,
                        const float *biases, float *to, int64_t channels);
  // One token without dilation, for weights [channel, taps] and states [channel, taps - 1].
  // `present` may be `past`.
  void (*step)(const float *past, const float *input, const float *weights, int64_t taps,
               const float *biases, float *to, float *present, int64_t channels);
} CausalKernels;
DECLARE_KERNELS(CausalKernels, causal_kernels)
