// An Activation on one vector.
#pragma once

#include "kernels/elementwise/activation.h"
#include "kernels/vector/vector_math.h"

// Large unless `kind` is a constant. Otherwise prefer KERNELS(activation_kernels).apply on a few
// stored rows.
INLINE Vec vec_activate(Vec x, ActivationKind kind, float alpha, float beta) {
  switch (kind) {
  case ACTIVATION_RELU: return vec_max(vec_zero(), x);
  case ACTIVATION_CLIP: return vec_clamp(x, alpha, beta);
  case ACTIVATION_LEAKY_RELU: return vec_select(x < 0.0f, x * alpha, x);
  case ACTIVATION_SIGMOID: return vec_sigmoid(x);
  case ACTIVATION_TANH: return vec_tanh(x);
  case ACTIVATION_SILU: return vec_times_sigmoid(x, x);
  case ACTIVATION_HARD_SIGMOID:
    return vec_clamp(vec_fma(x, vec_splat(alpha), vec_splat(beta)), 0, 1);
  case ACTIVATION_HARD_SWISH: return x * vec_clamp((x + 3.0f) * (1.0f / 6), 0, 1);
  case ACTIVATION_GELU: return vec_gelu(x);
  case ACTIVATION_GELU_TANH: // (1 + tanh(u)) / 2 is sigmoid(2u)
    return vec_times_sigmoid(x,
                             x * vec_fma(x * x, vec_splat(0.0713548163f), vec_splat(1.59576912f)));
  case ACTIVATION_QUICK_GELU: return vec_times_sigmoid(x, x * alpha);
  default: return x;
  }
}
