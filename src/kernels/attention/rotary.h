// The inner loops of rotary embedding, linear attention and causal convolution.
#pragma once

#include <stdint.h>

#include "kernels/vector/isa.h"

// One token's update of a linear attention state S, which is [key_size, value_size]:
//   S = decay * S, row by row;  S += key x (corrects ? rate * (value - key * S) : value).
typedef struct {
  int64_t key_size, value_size;
  const float *decay; // One factor per row, or NULL
  const float *key, *value;
  bool corrects;
  float rate;
  // Afterwards, outputs[i] = scale * queries[i] * S for each of `readers` consecutive vectors.
  int64_t readers;
  const float *queries;
  float *outputs;
  float scale;
} StateStep;

typedef struct {
  // Turns `pairs` pairs of floats, each by its own angle. A pair is two neighbours if
  // `interleaved`, and otherwise lies `pairs` apart. `to` may be `from`.
  void (*rotate)(const float *from, float *to, const float *cosines, const float *sines,
                 int64_t pairs, bool interleaved);
  void (*step)(const StateStep *step, float *state);
  // to[i] = bias + the sum of weights[t] * from[i + t] over the taps.
  void (*filter)(const float *from, const float *weights, int64_t taps, float bias, float *to,
                 int64_t count);
} TokenMixingKernels;
DECLARE_KERNELS(TokenMixingKernels, token_mixing_kernels)
