// One direction of a recurrent layer, as ONNX defines RNN, GRU and LSTM.
#pragma once

#include "kernels/matmul/gemm.h"

typedef enum { CELL_RNN, CELL_GRU, CELL_LSTM } CellKind;

// A GRU's are update, reset and candidate; an LSTM's are input, output, forget and candidate.
static inline int cell_gates(CellKind kind) {
  return kind == CELL_LSTM ? 4 : kind == CELL_GRU ? 3 : 1;
}

typedef struct {
  enum {
    GATE_SIGMOID,
    GATE_TANH,
    GATE_RELU,
    GATE_AFFINE,
    GATE_LEAKY_RELU,
    GATE_THRESHOLDED_RELU,
    GATE_SCALED_TANH,
    GATE_HARD_SIGMOID,
    GATE_ELU,
    GATE_SOFTSIGN,
    GATE_SOFTPLUS,
    GATE_KIND_COUNT,
  } kind;
  float alpha, beta;
} GateFunction;

typedef struct {
  CellKind kind;
  GateFunction functions[3];
  float clip; // Bounds the input of each gate; may be infinite
  bool input_forget, linear_before_reset;
} Cell;

enum { HIDDEN_STATE, CELL_STATE };

// The arrays hold floats or doubles, and strides count those. Only the input and the weights are
// required.
typedef struct {
  Cell cell;
  int64_t steps, batch, input_size, hidden_size;
  bool reverse;
  bool batch_first;       // Of the input, which is otherwise [steps, batch, input_size]
  const int32_t *lengths; // From 0 to `steps`. The output past a length is left alone
  const void *input;
  const void *input_weights, *hidden_weights; // [gates * hidden_size, input_size or hidden_size]
  // If set, two products in place of those weights. They lack their rows, input, format and result.
  const struct IntegerProduct *quantized;
  const void *bias;      // [2, gates * hidden_size]
  const void *peepholes; // [3, hidden_size]
  const void *initial[2];
  void *final[2];       // Zero for a sequence without steps
  int64_t state_stride; // Between the batch's entries
  void *output;
  int64_t output_step_stride, output_batch_stride;
} Recurrence;

static inline int64_t recurrence_length(const Recurrence *job, int64_t entry) {
  return job->lengths ? job->lengths[entry] : job->steps;
}
// Where in its sequence an entry is after `step` steps.
static inline int64_t recurrence_time(const Recurrence *job, int64_t entry, int64_t step) {
  return job->reverse ? recurrence_length(job, entry) - 1 - step : step;
}
static inline int64_t recurrence_input_row(const Recurrence *job, int64_t entry, int64_t time) {
  return job->batch_first ? entry * job->steps + time : time * job->batch + entry;
}

// One direction's weights, as pack_weights wants them: each gate is a group.
WeightSource gate_weights(OperandType type, const void *weights, int gates, int64_t hidden_size,
                          int64_t depth);
// Both weights must point to a Packed of such a source, unless they are quantized. Then the layer
// is an LSTM with its steps first. It quantizes its whole input, and the hidden states of each
// step.
void recur_floats(Pool *pool, Arena *scratch, const Recurrence *job);
// The definition, in plain loops.
void recur_doubles(Arena *scratch, const Recurrence *job);

// Some units of one entry in one step. The arrays hold whole vectors, and gates lie `gate_stride`
// apart.
typedef struct {
  const Cell *cell;
  int64_t units, gate_stride;
  const float *from_input; // The input's products, with the biases
  float *from_hidden;      // The hidden state's products, which are used up
  // An LSTM's peepholes or NULL; with linear_before_reset, the candidate's second bias.
  const float *extra;
  const float *previous;
  float *hidden, *cell_state;
} CellStep;

typedef struct {
  void (*update)(const CellStep *step);
  // For a GRU without linear_before_reset: `hidden` becomes `previous` times the reset gate.
  void (*reset)(const CellStep *step);
} CellKernels;
DECLARE_KERNELS(CellKernels, cell_kernels)
