// Lets GCC interleave the polynomials of neighbouring vectors.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/elementwise/simd/activation.h"

typedef struct {
  const float *from;
  float *to;
  int64_t from_stride, to_stride, rows, columns;
  float alpha, beta;
} Rows;

INLINE void apply_kind(ActivationKind kind, Rows job) {
  for (; job.rows > 0; job.rows--, job.from += job.from_stride, job.to += job.to_stride) {
    int64_t i = 0;
    for (; i + 2 * LANES <= job.columns; i += 2 * LANES) {
      Vec first = vec_load(job.from + i), second = vec_load(job.from + i + LANES);
      vec_store(job.to + i, vec_activate(first, kind, job.alpha, job.beta));
      vec_store(job.to + i + LANES, vec_activate(second, kind, job.alpha, job.beta));
    }
    for (; i < job.columns; i += LANES) {
      Vec x = vec_load_up_to(job.from + i, job.columns - i);
      vec_store_up_to(job.to + i, vec_activate(x, kind, job.alpha, job.beta), job.columns - i);
    }
  }
}

static void apply(const Activation *activation, const float *from, int64_t from_stride, float *to,
                  int64_t to_stride, int64_t rows, int64_t columns) {
  Rows job = {from, to, from_stride, to_stride, rows, columns, activation->alpha, activation->beta};
  switch (activation->kind) {
  case ACTIVATION_RELU: apply_kind(ACTIVATION_RELU, job); break;
  case ACTIVATION_CLIP: apply_kind(ACTIVATION_CLIP, job); break;
  case ACTIVATION_LEAKY_RELU: apply_kind(ACTIVATION_LEAKY_RELU, job); break;
  case ACTIVATION_SIGMOID: apply_kind(ACTIVATION_SIGMOID, job); break;
  case ACTIVATION_TANH: apply_kind(ACTIVATION_TANH, job); break;
  case ACTIVATION_SILU: apply_kind(ACTIVATION_SILU, job); break;
  case ACTIVATION_HARD_SIGMOID: apply_kind(ACTIVATION_HARD_SIGMOID, job); break;
  case ACTIVATION_HARD_SWISH: apply_kind(ACTIVATION_HARD_SWISH, job); break;
  case ACTIVATION_GELU: apply_kind(ACTIVATION_GELU, job); break;
  case ACTIVATION_GELU_TANH: apply_kind(ACTIVATION_GELU_TANH, job); break;
  case ACTIVATION_QUICK_GELU: apply_kind(ACTIVATION_QUICK_GELU, job); break;
  default:
    if (from != to) apply_kind(ACTIVATION_NONE, job);
  }
}

const ActivationKernels KERNELS(activation_kernels) = {.apply = apply};
