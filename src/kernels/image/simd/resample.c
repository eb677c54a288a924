#include "kernels/image/resample.h"

#include "kernels/vector/vector.h"

static void blend(const float *from, float weight, bool add, float *to, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    const Vec term = vec_load_up_to(from + i, count - i) * weight;
    vec_store_up_to(to + i, add ? term + vec_load_up_to(to + i, count - i) : term, count - i);
  }
}

INLINE void resample_row(const ResampledAxis *axis, int64_t taps, const float *weights,
                         int64_t inner, const float *from, float *to) {
  const int64_t *sources = axis->sources;
  for (int64_t left = axis->output; left > 0;
       left--, sources += taps, weights += taps, to += inner) {
    if (sources[0] < 0) continue;
    if (inner == 1) {
      float sum = from[sources[0]] * weights[0];
      for (int64_t tap = 1; tap < taps; tap++)
        sum += from[sources[tap]] * weights[tap];
      *to = sum;
      continue;
    }
    for (int64_t i = 0; i < inner; i += LANES) {
      Vec sum = vec_load_up_to(from + sources[0] * inner + i, inner - i) * weights[0];
      for (int64_t tap = 1; tap < taps; tap++)
        sum += vec_load_up_to(from + sources[tap] * inner + i, inner - i) * weights[tap];
      vec_store_up_to(to + i, sum, inner - i);
    }
  }
}

static void row(const ResampledAxis *axis, const float *weights, int64_t inner, const float *from,
                float *to) {
  if (axis->taps == 2 && inner == 1)
    resample_row(axis, 2, weights, 1, from, to);
  else if (axis->taps == 2)
    resample_row(axis, 2, weights, inner, from, to);
  else
    resample_row(axis, axis->taps, weights, inner, from, to);
}

const ResampleKernels KERNELS(resample_kernels) = {blend, row};
