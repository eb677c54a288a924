// Values that are scaled by gates, on the calling thread.
#pragma once

#include "kernels/elementwise/activation.h"

// activation(min(gate, limit)) * (clip(value, -limit, limit) + offset), as in SwiGLU.
typedef struct {
  Activation activation;
  float limit, offset; // The limit may be infinite
  bool limits_last;    // min(activation(gate), limit) instead
} Gating;

typedef struct {
  // `to` may be either operand.
  void (*gate)(const Gating *gating, const float *gates, const float *values, float *to,
               int64_t count);
  // The same for `count` pairs of a gate and its value. `to` may be `pairs`.
  void (*gate_pairs)(const Gating *gating, const float *pairs, float *to, int64_t count);
  // to = base + values * gate, with the product rounded. `to` may be either operand.
  void (*add_scaled)(const float *base, const float *values, float gate, float *to, int64_t count);
} GatingKernels;
DECLARE_KERNELS(GatingKernels, gating_kernels)
