#include "kernels/recurrent/recurrent.h"

#include <math.h>

static double bounded(double x, double low, double high) {
  return x < low ? low : x > high ? high : x;
}

static double apply(GateFunction function, double x) {
  double alpha = function.alpha, beta = function.beta;
  switch (function.kind) {
  case GATE_SIGMOID: return 1 / (1 + exp(-x));
  case GATE_TANH: return tanh(x);
  case GATE_RELU: return x < 0 ? 0 : x;
  case GATE_AFFINE: return alpha * x + beta;
  case GATE_LEAKY_RELU: return x < 0 ? alpha * x : x;
  case GATE_THRESHOLDED_RELU: return x < alpha ? 0 : x;
  case GATE_SCALED_TANH: return alpha * tanh(beta * x);
  case GATE_HARD_SIGMOID: return bounded(alpha * x + beta, 0, 1);
  case GATE_ELU: return x < 0 ? alpha * expm1(x) : x;
  case GATE_SOFTSIGN: return x / (1 + fabs(x));
  default: return fmax(x, 0) + log1p(exp(-fabs(x)));
  }
}

static double gate(const Cell *cell, int function, double x) {
  return apply(cell->functions[function], bounded(x, -cell->clip, cell->clip));
}

// One entry of the batch.
typedef struct {
  const Recurrence *job;
  const double *input;
  double *previous, *hidden, *cell_state, *reset;
} Entry;

// A row of the input's weights (side 0) or of the hidden state's (side 1) times `x`, with its bias.
static double project(const Recurrence *job, int side, int64_t row, const double *x) {
  int64_t depth = side ? job->hidden_size : job->input_size;
  const double *weights = side ? job->hidden_weights : job->input_weights, *bias = job->bias;
  double sum = bias ? bias[side * job->hidden_size * cell_gates(job->cell.kind) + row] : 0;
  for (int64_t k = 0; k < depth; k++)
    sum += weights[row * depth + k] * x[k];
  return sum;
}

static double gate_input(const Entry *entry, int index, int64_t unit) {
  int64_t row = index * entry->job->hidden_size + unit;
  return project(entry->job, 0, row, entry->input) + project(entry->job, 1, row, entry->previous);
}

static double lstm_unit(const Entry *entry, int64_t unit) {
  const Cell *cell = &entry->job->cell;
  const double *given = entry->job->peepholes;
  double peepholes[3], *state = entry->cell_state + unit;
  for (int i = 0; i < 3; i++)
    peepholes[i] = given ? given[i * entry->job->hidden_size + unit] : 0;
  double input = gate(cell, 0, gate_input(entry, 0, unit) + peepholes[0] * *state);
  double forget = cell->input_forget
                      ? 1 - input
                      : gate(cell, 0, gate_input(entry, 2, unit) + peepholes[2] * *state);
  *state = forget * *state + input * gate(cell, 1, gate_input(entry, 3, unit));
  return gate(cell, 0, gate_input(entry, 1, unit) + peepholes[1] * *state) *
         apply(cell->functions[2], *state);
}

static double gru_unit(const Entry *entry, int64_t unit) {
  const Recurrence *job = entry->job;
  int64_t row = 2 * job->hidden_size + unit;
  double recalled = job->cell.linear_before_reset
                        ? entry->reset[unit] * project(job, 1, row, entry->previous)
                        : project(job, 1, row, entry->reset);
  double update = gate(&job->cell, 0, gate_input(entry, 0, unit));
  return (1 - update) * gate(&job->cell, 1, project(job, 0, row, entry->input) + recalled) +
         update * entry->previous[unit];
}

static void advance(const Entry *entry) {
  const Cell *cell = &entry->job->cell;
  int64_t units = entry->job->hidden_size;
  for (int64_t unit = 0; cell->kind == CELL_GRU && unit < units; unit++)
    entry->reset[unit] = gate(cell, 0, gate_input(entry, 1, unit)) *
                         (cell->linear_before_reset ? 1 : entry->previous[unit]);
  for (int64_t unit = 0; unit < units; unit++)
    entry->hidden[unit] = cell->kind == CELL_LSTM  ? lstm_unit(entry, unit)
                          : cell->kind == CELL_GRU ? gru_unit(entry, unit)
                                                   : gate(cell, 0, gate_input(entry, 0, unit));
}

void recur_doubles(Arena *scratch, const Recurrence *job) {
  int64_t units = job->hidden_size;
  double *memory = NEW_BUFFER(scratch, double, 4 * units);
  Entry entry = {job, NULL, memory, memory + units, memory + 2 * units, memory + 3 * units};
  double *states[] = {entry.previous, entry.cell_state};
  for (int64_t index = 0; index < job->batch; index++) {
    int64_t length = recurrence_length(job, index), start = index * job->state_stride;
    for (int i = 0; i < 2; i++)
      for (int64_t unit = 0; unit < units; unit++)
        states[i][unit] =
            job->initial[i] && length > 0 ? ((const double *)job->initial[i])[start + unit] : 0;
    for (int64_t step = 0; step < length; step++) {
      int64_t time = recurrence_time(job, index, step);
      int64_t place = time * job->output_step_stride + index * job->output_batch_stride;
      entry.input =
          (const double *)job->input + recurrence_input_row(job, index, time) * job->input_size;
      advance(&entry);
      for (int64_t unit = 0; unit < units; unit++) {
        entry.previous[unit] = entry.hidden[unit];
        if (job->output) ((double *)job->output)[place + unit] = entry.hidden[unit];
      }
    }
    for (int i = 0; i < 2; i++)
      for (int64_t unit = 0; job->final[i] && unit < units; unit++)
        ((double *)job->final[i])[start + unit] = states[i][unit];
  }
}
