#include "kernels/attention/rotary.h"

#include "kernels/vector/vector.h"

// Each lane changes places with its neighbour, and the one that lands first is negated.
INLINE Vec quarter_turns(Vec x) {
  typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vec))));
  return (Vec)(((Pairs)x << 32 | (Pairs)x >> 32) ^ 0x80000000U);
}

static void rotate(const float *from, float *to, const float *cosines, const float *sines,
                   int64_t pairs, bool interleaved) {
  for (int64_t i = 0; i < pairs; i += LANES) {
    int64_t left = pairs - i;
    Vec cosine = vec_load_up_to(cosines + i, left), sine = vec_load_up_to(sines + i, left);
    if (!interleaved) {
      Vec x = vec_load_up_to(from + i, left), y = vec_load_up_to(from + pairs + i, left);
      vec_store_up_to(to + i, x * cosine - y * sine, left);
      vec_store_up_to(to + pairs + i, x * sine + y * cosine, left);
      continue;
    }
    Vec x = vec_load_up_to(from + 2 * i, 2 * left);
    x = x * vec_zip_low(cosine, cosine) + quarter_turns(x) * vec_zip_low(sine, sine);
    vec_store_up_to(to + 2 * i, x, 2 * left);
    if (2 * left <= LANES) break;
    x = vec_load_up_to(from + 2 * i + LANES, 2 * left - LANES);
    x = x * vec_zip_high(cosine, cosine) + quarter_turns(x) * vec_zip_high(sine, sine);
    vec_store_up_to(to + 2 * i + LANES, x, 2 * left - LANES);
  }
}

enum { STRIP_VECTORS = 4 };

// The state's columns are independent. This takes `vectors` vectors of `lanes` of them.
INLINE void step_columns(const StateStep *step, float *state, int64_t first, int vectors,
                         int64_t lanes) {
  const int64_t rows = step->key_size, stride = step->value_size;
  const float *decay = step->decay, *key = step->key;
  Vec written[STRIP_VECTORS], sums[STRIP_VECTORS];
  state += first;
  UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_zero();
  for (int64_t row = 0; step->corrects && row < rows; row++) {
    Vec weight = vec_splat(decay ? key[row] * decay[row] : key[row]);
    UNROLL for (int v = 0; v < vectors; v++) {
      sums[v] = vec_fma(vec_load_up_to(state + row * stride + v * LANES, lanes), weight, sums[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    written[v] = vec_load_up_to(step->value + first + v * LANES, lanes);
    if (step->corrects) written[v] = (written[v] - sums[v]) * step->rate;
  }
  for (int64_t reader = 0; reader < step->readers; reader++) {
    const float *query = step->queries + reader * rows;
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_zero();
    for (int64_t row = 0; row < rows; row++) {
      Vec kept = vec_splat(decay ? decay[row] : 1), weight = vec_splat(key[row]);
      Vec asked = vec_splat(query[row]);
      UNROLL for (int v = 0; v < vectors; v++) {
        float *cell = state + row * stride + v * LANES;
        Vec x = vec_load_up_to(cell, lanes);
        if (reader == 0) vec_store_up_to(cell, x = vec_fma(weight, written[v], x * kept), lanes);
        sums[v] = vec_fma(x, asked, sums[v]);
      }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
      vec_store_up_to(step->outputs + reader * stride + first + v * LANES, sums[v] * step->scale,
                      lanes);
    }
  }
}

static void step_state(const StateStep *step, float *state) {
  int64_t first = 0;
  for (; first + STRIP_VECTORS * LANES <= step->value_size; first += STRIP_VECTORS * LANES)
    step_columns(step, state, first, STRIP_VECTORS, LANES);
  for (; first < step->value_size; first += LANES)
    step_columns(step, state, first, 1, step->value_size - first);
}

static void filter(const float *from, const float *weights, int64_t taps, float bias, float *to,
                   int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    Vec sum = vec_splat(bias);
    for (int64_t tap = 0; tap < taps; tap++)
      sum = vec_fma(vec_load(from + i + tap), vec_splat(weights[tap]), sum);
    vec_store(to + i, sum);
  }
  for (; i < count; i++) {
    float sum = bias;
    for (int64_t tap = 0; tap < taps; tap++)
      sum += from[i + tap] * weights[tap];
    to[i] = sum;
  }
}

const TokenMixingKernels KERNELS(token_mixing_kernels) = {
    .rotate = rotate, .step = step_state, .filter = filter};
