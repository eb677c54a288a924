// Activations that are a pair of bounds.
#pragma once

#include "kernels/elementwise/activation.h"

#include <math.h>

// The part of an activation that is cheap enough to apply while sums are still in registers.
typedef struct {
  float low, high; // Infinite unless the activation is a clamp
  bool is_all;     // Nothing of the activation is left to do
} Clamp;

static inline Clamp clamp_of(const Activation *activation) {
  if (activation->kind == ACTIVATION_CLIP)
    return (Clamp){activation->alpha, activation->beta, true};
  if (activation->kind == ACTIVATION_RELU) return (Clamp){0, INFINITY, true};
  return (Clamp){-INFINITY, INFINITY, activation->kind == ACTIVATION_NONE};
}
