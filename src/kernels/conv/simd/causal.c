#include "kernels/conv/causal.h"

#include "base/vectorize.h"
#include "kernels/vector/vector.h"

static void filter(const float *from, const float *weights, int64_t taps, int64_t dilation,
                   float bias, float *to, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    Vec sum = vec_splat(bias);
    for (int64_t tap = 0; tap < taps; tap++)
      sum = vec_fma(vec_load_up_to(from + i + tap * dilation, count - i), vec_splat(weights[tap]),
                    sum);
    vec_store_up_to(to + i, sum, count - i);
  }
}

static void filter_across(const float *const *rows, const float *weights, int64_t taps,
                          const float *biases, float *to, int64_t channels) {
  for (int64_t i = 0; i < channels; i += LANES) {
    const int64_t left = channels - i;
    Vec sum = vec_load_up_to(biases + i, left);
    for (int64_t tap = 0; tap < taps; tap++)
      sum = vec_fma(vec_load_up_to(rows[tap] + i, left),
                    vec_load_up_to(weights + tap * channels + i, left), sum);
    vec_store_up_to(to + i, sum, left);
  }
}

// Where `taps` is a constant, the compiler vectorizes this across the channels.
INLINE void step_taps(const float *past, const float *input, const float *weights, int64_t taps,
                      const float *biases, float *to, float *present, int64_t channels) {
  const int64_t kept = taps - 1;
  FOR_EACH_INDEX(channel, channels) {
    float sum = biases[channel];
    UNROLL for (int64_t tap = 0; tap < kept; tap++) {
      sum += past[channel * kept + tap] * weights[channel * taps + tap];
    }
    to[channel] = sum + input[channel] * weights[channel * taps + kept];
  }
  if (!kept) return;
  // Moving the whole state by one leaves only the last place of each channel to fill.
  memmove(present, past + 1, (channels * kept - 1) * sizeof *past);
  for (int64_t channel = 0; channel < channels; channel++)
    present[channel * kept + kept - 1] = input[channel];
}

static void step(const float *past, const float *input, const float *weights, int64_t taps,
                 const float *biases, float *to, float *present, int64_t channels) {
  switch (taps) {
  case 3: step_taps(past, input, weights, 3, biases, to, present, channels); break;
  case 4: step_taps(past, input, weights, 4, biases, to, present, channels); break;
  default: step_taps(past, input, weights, taps, biases, to, present, channels);
  }
}

const CausalKernels KERNELS(causal_kernels) = {
    .filter = filter, .filter_across = filter_across, .step = step};
