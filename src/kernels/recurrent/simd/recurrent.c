#include "kernels/recurrent/recurrent.h"

#include "kernels/elementwise/simd/activation.h"

#include <math.h>

static Vec apply_uncommon(const GateFunction *function, Vec x) {
  float alpha = function->alpha, beta = function->beta;
  switch (function->kind) {
  case GATE_RELU: return vec_activate(x, ACTIVATION_RELU, 0, 0);
  case GATE_AFFINE: return x * alpha + beta;
  case GATE_LEAKY_RELU: return vec_activate(x, ACTIVATION_LEAKY_RELU, alpha, 0);
  case GATE_THRESHOLDED_RELU: return vec_keep(~(x < alpha), x);
  case GATE_SCALED_TANH: return vec_tanh(x * beta) * alpha;
  case GATE_HARD_SIGMOID: return vec_activate(x, ACTIVATION_HARD_SIGMOID, alpha, beta);
  case GATE_ELU: return vec_select(x < 0.0f, vec_expm1_negative(-vec_abs(x)) * alpha, x);
  case GATE_SOFTSIGN: return x / (1.0f + vec_abs(x));
  default:
    for (int lane = 0; lane < LANES; lane++)
      x[lane] = fmaxf(x[lane], 0) + log1pf(expf(-fabsf(x[lane])));
    return x;
  }
}

// A cell is worked out in passes over all its units, since short loops overlap their long chains of
// dependent instructions better than one long loop does.
static void apply(const GateFunction *function, const float *from, float *to, int64_t units) {
  if (function->kind == GATE_SIGMOID || function->kind == GATE_TANH) {
    Activation common = {function->kind == GATE_TANH ? ACTIVATION_TANH : ACTIVATION_SIGMOID};
    KERNELS(activation_kernels).apply(&common, from, 0, to, 0, 1, units);
    return;
  }
  for (int64_t unit = 0; unit < units; unit += LANES)
    vec_store(to + unit, apply_uncommon(function, vec_load(from + unit)));
}

// Works out a gate in place of its products with the hidden state, and returns it.
static const float *gate(const CellStep *step, int index, int function, const float *peepholes) {
  const float *from_input = step->from_input + index * step->gate_stride;
  float *values = step->from_hidden + index * step->gate_stride, clip = step->cell->clip;
  for (int64_t unit = 0, units = step->units; unit < units; unit += LANES) {
    Vec x = vec_load(from_input + unit) + vec_load(values + unit);
    if (peepholes)
      x = vec_fma(vec_load(peepholes + index * step->gate_stride + unit),
                  vec_load(step->cell_state + unit), x);
    vec_store(values + unit, vec_clamp(x, -clip, clip));
  }
  apply(&step->cell->functions[function], values, values, step->units);
  return values;
}

static void multiply_into(float *to, const float *a, const float *b, int64_t units) {
  for (int64_t unit = 0; unit < units; unit += LANES)
    vec_store(to + unit, vec_load(a + unit) * vec_load(b + unit));
}

static void update_lstm(const CellStep *step) {
  const float *input = gate(step, 0, 0, step->extra), *candidate = gate(step, 3, 1, NULL);
  const float *forget = step->cell->input_forget ? NULL : gate(step, 2, 0, step->extra);
  float *state = step->cell_state;
  for (int64_t unit = 0, units = step->units; unit < units; unit += LANES) {
    Vec admitted = vec_load(input + unit),
        kept = forget ? vec_load(forget + unit) : 1.0f - admitted;
    vec_store(state + unit,
              vec_fma(kept, vec_load(state + unit), admitted * vec_load(candidate + unit)));
  }
  apply(&step->cell->functions[2], state, step->hidden, step->units);
  multiply_into(step->hidden, step->hidden, gate(step, 1, 0, step->extra), step->units);
}

static void update_gru(const CellStep *step) {
  if (step->cell->linear_before_reset) {
    const float *reset = gate(step, 1, 0, NULL);
    float *recalled = step->from_hidden + 2 * step->gate_stride;
    for (int64_t unit = 0; unit < step->units; unit += LANES)
      vec_store(recalled + unit, (vec_load(recalled + unit) + vec_load(step->extra + unit)) *
                                     vec_load(reset + unit));
  }
  const float *update = gate(step, 0, 0, NULL), *candidate = gate(step, 2, 1, NULL);
  for (int64_t unit = 0; unit < step->units; unit += LANES) {
    Vec kept = vec_load(update + unit);
    vec_store(step->hidden + unit, vec_fma(kept, vec_load(step->previous + unit),
                                           (1.0f - kept) * vec_load(candidate + unit)));
  }
}

static void update_cell(const CellStep *step) {
  switch (step->cell->kind) {
  case CELL_LSTM: update_lstm(step); break;
  case CELL_GRU: update_gru(step); break;
  default: memcpy(step->hidden, gate(step, 0, 0, NULL), step->units * sizeof(float));
  }
}

static void reset_gru(const CellStep *step) {
  multiply_into(step->hidden, step->previous, gate(step, 1, 0, NULL), step->units);
}

const CellKernels KERNELS(cell_kernels) = {.update = update_cell, .reset = reset_gru};
