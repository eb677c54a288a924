// The elementwise functions that a product or a convolution can apply to its result.
#pragma once

#include "kernels/vector/isa.h"

#include <stdint.h>

typedef enum {
  ACTIVATION_NONE,
  ACTIVATION_RELU,
  ACTIVATION_CLIP,       // min(max(x, alpha), beta)
  ACTIVATION_LEAKY_RELU, // x < 0 ? alpha * x : x
  ACTIVATION_SIGMOID,
  ACTIVATION_TANH,
  ACTIVATION_SILU,         // x * sigmoid(x)
  ACTIVATION_HARD_SIGMOID, // clip(alpha * x + beta, 0, 1)
  ACTIVATION_HARD_SWISH,   // x * clip(x / 6 + 0.5, 0, 1)
  ACTIVATION_GELU,
  ACTIVATION_GELU_TANH,
  ACTIVATION_QUICK_GELU, // x * sigmoid(alpha * x)
  ACTIVATION_KIND_COUNT,
} ActivationKind;

// The identity when zeroed. Every kind keeps NaN.
typedef struct {
  ActivationKind kind;
  float alpha, beta;
} Activation;

typedef struct {
  // `to` may be `from`. Strides are in floats.
  void (*apply)(const Activation *activation, const float *from, int64_t from_stride, float *to,
                int64_t to_stride, int64_t rows, int64_t columns);
} ActivationKernels;
DECLARE_KERNELS(ActivationKernels, activation_kernels)

// On the calling thread. `to` may be `from`.
static inline void activate(const Activation *activation, const float *from, float *to,
                            int64_t count) {
  activation_kernels()->apply(activation, from, 0, to, 0, 1, count);
}
