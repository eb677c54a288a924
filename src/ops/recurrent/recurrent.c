// LSTM, GRU and RNN, and ONNX Runtime's DynamicQuantizeLSTM.
#include "kernels/recurrent/recurrent.h"
#include "base/ascii.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

enum { X, W, R, BIAS, LENGTHS, INITIAL_HIDDEN, INITIAL_CELL, PEEPHOLES };
// The further inputs of DynamicQuantizeLSTM. Each scale is followed by its zero point.
enum { W_SCALE = PEEPHOLES + 1, R_SCALE = W_SCALE + 2, QUANTIZED_INPUTS = R_SCALE + 2 };
enum { Y, FINAL_HIDDEN, FINAL_CELL };

typedef struct {
  CellKind kind;
  int function_count;
  GateFunction functions[3];
} CellForm;

static const CellForm rnn = {CELL_RNN, 1, {{GATE_TANH}}};
static const CellForm gru = {CELL_GRU, 2, {{GATE_SIGMOID}, {GATE_TANH}}};
static const CellForm lstm = {CELL_LSTM, 3, {{GATE_SIGMOID}, {GATE_TANH}, {GATE_TANH}}};

typedef struct {
  Cell cells[2];
  int directions;
  bool reverse, batch_first;
  bool is_quantized;          // Then W and R have bytes, and their last two axes are exchanged
  int64_t hidden_size;        // -1 if only the weights tell
  const Packed *packed[2][2]; // W and R, for each direction
} Recurrent;

// Each function takes the next alpha and beta, if it has such parameters and any are left.
static Status parse_function(String name, Reals *alphas, Reals *betas, GateFunction *function) {
  static const struct {
    const char *name;
    int parameters;
    GateFunction defaults;
  } known[] = {{"Sigmoid", 0, {GATE_SIGMOID}},
               {"Tanh", 0, {GATE_TANH}},
               {"Relu", 0, {GATE_RELU}},
               {"Affine", 2, {GATE_AFFINE, 1, 0}},
               {"LeakyRelu", 1, {GATE_LEAKY_RELU, 0.01f}},
               {"ThresholdedRelu", 1, {GATE_THRESHOLDED_RELU, 1}},
               {"ScaledTanh", 2, {GATE_SCALED_TANH, 1, 1}},
               {"HardSigmoid", 2, {GATE_HARD_SIGMOID, 0.2f, 0.5f}},
               {"Elu", 1, {GATE_ELU, 1}},
               {"Softsign", 0, {GATE_SOFTSIGN}},
               {"Softplus", 0, {GATE_SOFTPLUS}}};
  for (int i = 0; i < COUNT_OF(known) && name.bytes; i++) {
    if (!ascii_same(name.bytes, known[i].name)) continue;
    *function = known[i].defaults;
    if (known[i].parameters > 0 && alphas->count-- > 0) function->alpha = *alphas->items++;
    if (known[i].parameters > 1 && betas->count-- > 0) function->beta = *betas->items++;
    return OK;
  }
  return fail(INVALID_MODEL,
              "an activation is none of Sigmoid, Tanh, Relu, Affine, LeakyRelu, "
              "ThresholdedRelu, ScaledTanh, HardSigmoid, Elu, Softsign and Softplus");
}

static Status parse_recurrent(ParseContext *ctx, void *state) {
  const CellForm *form = ctx->variant;
  Recurrent *op = state;
  int direction = parse_choice(ctx, "direction", "forward reverse bidirectional", 0);
  op->directions = direction == 2 ? 2 : 1;
  op->reverse = direction == 1;
  op->is_quantized = !strcmp(ctx->node->domain, DOMAIN_MICROSOFT);
  op->batch_first = !op->is_quantized && parse_flag(ctx, "layout", false);
  op->hidden_size = parse_bounded(ctx, "hidden_size", -1, 1, INT32_MAX);
  Cell cell = {form->kind, .clip = parse_real(ctx, "clip", INFINITY),
               .input_forget = form == &lstm && parse_flag(ctx, "input_forget", false),
               .linear_before_reset =
                   form == &gru && parse_flag(ctx, "linear_before_reset", false)};
  if (ctx->opset < 7 && !op->is_quantized)
    parse_ignore(ctx, "output_sequence"); // The outputs tell that
  if (!(cell.clip > 0)) return fail(INVALID_MODEL, "clip is %g, but must be positive", cell.clip);
  memcpy(cell.functions, form->functions, sizeof cell.functions);
  op->cells[0] = op->cells[1] = cell;

  Strings names = parse_strings(ctx, "activations");
  Reals alphas = parse_reals(ctx, "activation_alpha"), betas = parse_reals(ctx, "activation_beta");
  int count = form->function_count, needed = count * op->directions;
  if (names.count == 0) return OK;
  // RNN's own default lists both directions, whichever are in use.
  if (names.count != needed && names.count != 2 * count)
    return fail(INVALID_MODEL, "activations has %lld entries, but must have %d",
                (long long)names.count, needed);
  for (int i = 0; i < needed; i++)
    TRY(parse_function(names.items[i], &alphas, &betas,
                       &op->cells[i / count].functions[i % count]));
  return OK;
}

static int scale_of(int weights) { return weights == W ? W_SCALE : R_SCALE; }

// Quantized ones have a scale and a zero point for each direction, or for each column of each.
static Status check_weights(InferContext *ctx, const Recurrent *op, int index, Dim gates,
                            Dim depth) {
  const Dim directions = dim_of(op->directions);
  if (!op->is_quantized) {
    TRY(require_same_type(ctx, index, X));
    return require_shape(ctx, index, 3, (Dim[]){directions, gates, depth});
  }
  const int scale = scale_of(index);
  TRY(require_type(ctx, index, TYPES_BYTE));
  TRY(require_same_type(ctx, scale, X));
  TRY(require_same_type(ctx, scale + 1, index));
  for (int i = scale; i <= scale + 1; i++) {
    if (!infer_input(ctx, i))
      return fail(INVALID_MODEL, "input %d, a scale or a zero point, is missing", i);
    TRY(require_shape(ctx, i, ctx->inputs[i]->rank > 1 ? 2 : 1, (Dim[]){directions, gates}));
  }
  if (dim_is(depth, 0)) return fail(INVALID_MODEL, "the weights of input %d are empty", index);
  return require_shape(ctx, index, 3, (Dim[]){directions, depth, gates});
}

static Status infer_recurrent(InferContext *ctx, const void *state) {
  const Recurrent *op = state;
  for (int index = 0; index <= PEEPHOLES; index++) {
    if (index <= R) TRY(require_rank(ctx, index, 3, 3));
    if (index >= BIAS && index != LENGTHS) TRY(require_same_type(ctx, index, X));
  }
  TRY(require_type(ctx, LENGTHS, TYPE_BIT(TYPE_I32)));
  const Fact *x = ctx->inputs[X];
  Dim steps = x->dims[op->batch_first], batch = x->dims[!op->batch_first];
  Dim directions = dim_of(op->directions);
  Dim hidden =
      op->hidden_size > 0 ? dim_of(op->hidden_size) : ctx->inputs[R]->dims[2 - op->is_quantized];
  Dim gates = dim_mul(hidden, dim_of(cell_gates(op->cells[0].kind)));
  TRY(check_weights(ctx, op, W, gates, x->dims[2]));
  TRY(check_weights(ctx, op, R, gates, hidden));
  TRY(require_shape(ctx, BIAS, 2, (Dim[]){directions, dim_mul(gates, dim_of(2))}));
  TRY(require_shape(ctx, LENGTHS, 1, &batch));
  TRY(require_shape(ctx, PEEPHOLES, 2, (Dim[]){directions, dim_mul(hidden, dim_of(3))}));

  Dim *state_dims =
      op->batch_first ? (Dim[]){batch, directions, hidden} : (Dim[]){directions, batch, hidden};
  TRY(require_shape(ctx, INITIAL_HIDDEN, 3, state_dims));
  TRY(require_shape(ctx, INITIAL_CELL, 3, state_dims));
  Dim *y_dims = op->batch_first ? (Dim[]){batch, steps, directions, hidden}
                                : (Dim[]){steps, directions, batch, hidden};
  infer_output_like(ctx, Y, x->type, &(Fact){.rank = 4, .dims = y_dims});
  for (int index = FINAL_HIDDEN; index < ctx->output_count; index++)
    infer_output_like(ctx, index, x->type, &(Fact){.rank = 3, .dims = state_dims});
  return OK;
}

static WeightSource direction_weights(const Recurrent *op, const Tensor *weights, int direction) {
  if (op->is_quantized) return matrix_weights(weights, direction, false);
  int gates = cell_gates(op->cells[0].kind);
  int64_t start = direction * weights->dims[1] * weights->dims[2];
  return gate_weights(float_operand(weights->type),
                      (const char *)weights->data + start * type_size(weights->type), gates,
                      weights->dims[1] / gates, weights->dims[2]);
}

static Status prepare_recurrent(PrepareContext *ctx, void *state) {
  Recurrent *op = state;
  const TypeSet types = op->is_quantized ? TYPES_BYTE : TYPE_BIT(TYPE_F32) | TYPES_HALF;
  for (int index = W; index <= R; index++) {
    const Tensor *weights = prepare_constant(ctx, index);
    if (!weights || !type_in(weights->type, types) || weights->rank != 3 ||
        weights->dims[0] != op->directions || weights->count == 0)
      continue;
    for (int direction = 0; direction < op->directions; direction++) {
      const WeightSource source = direction_weights(op, weights, direction);
      op->packed[index - W][direction] = prepare_matrix(ctx, index, &source);
    }
  }
  return OK;
}

// NULL if the tensor is absent or has no data.
static void *element_at(const Tensor *tensor, int64_t index) {
  return tensor && tensor->data ? (char *)tensor->data + index * type_size(tensor->type) : NULL;
}

static Recurrence describe_direction(RunContext *ctx, const Recurrent *op, int direction) {
  const Tensor *x = ctx->inputs[X];
  int64_t steps = x->dims[op->batch_first], batch = x->dims[!op->batch_first], size = x->dims[2];
  int64_t gates = ctx->inputs[R]->dims[1 + op->is_quantized],
          hidden = ctx->inputs[R]->dims[2 - op->is_quantized];
  int64_t start = direction * hidden * (op->batch_first ? 1 : batch),
          both = op->directions * hidden;
  return (Recurrence){op->cells[direction],
                      steps,
                      batch,
                      size,
                      hidden,
                      .reverse = op->reverse || direction == 1,
                      .batch_first = op->batch_first,
                      .lengths = element_at(run_input(ctx, LENGTHS), 0),
                      .input = x->data,
                      .input_weights = element_at(ctx->inputs[W], direction * gates * size),
                      .hidden_weights = element_at(ctx->inputs[R], direction * gates * hidden),
                      .bias = element_at(run_input(ctx, BIAS), direction * 2 * gates),
                      .peepholes = element_at(run_input(ctx, PEEPHOLES), direction * 3 * hidden),
                      .initial = {element_at(run_input(ctx, INITIAL_HIDDEN), start),
                                  element_at(run_input(ctx, INITIAL_CELL), start)},
                      .final = {element_at(run_output(ctx, FINAL_HIDDEN), start),
                                element_at(run_output(ctx, FINAL_CELL), start)},
                      .state_stride = op->batch_first ? both : hidden,
                      .output = steps ? element_at(run_output(ctx, Y), start) : NULL,
                      .output_step_stride = op->batch_first ? both : batch * both,
                      .output_batch_stride = op->batch_first ? steps * both : hidden};
}

static IntegerProduct quantized_product(const RunContext *ctx, int index, int direction,
                                        const Packed *weights) {
  const Tensor *scales = ctx->inputs[scale_of(index)], *zeros = ctx->inputs[scale_of(index) + 1];
  return (IntegerProduct){.weights = weights,
                          .zeros = element_at(zeros, direction * (zeros->count / zeros->dims[0])),
                          .scales =
                              element_at(scales, direction * (scales->count / scales->dims[0])),
                          .zero_per_column = zeros->rank > 1,
                          .scale_per_column = scales->rank > 1};
}

static Status run_recurrent(RunContext *ctx, const void *state) {
  const Recurrent *op = state;
  const Tensor *lengths = run_input(ctx, LENGTHS);
  int64_t steps = ctx->inputs[X]->dims[op->batch_first];
  for (int64_t i = 0; lengths && i < lengths->count; i++) {
    int32_t length = ((const int32_t *)lengths->data)[i];
    if (length < 0 || length > steps)
      return fail(INVALID_ARGUMENT, "sequence_lens holds %d, but must hold values from 0 to %lld",
                  length, (long long)steps);
  }
  Tensor *y = run_output(ctx, Y);
  if (lengths && y && y->count) memset(y->data, 0, tensor_bytes(y));

  for (int direction = 0; direction < op->directions; direction++) {
    Recurrence job = describe_direction(ctx, op, direction);
    if (ctx->inputs[X]->type == TYPE_F64) {
      recur_doubles(ctx->scratch, &job);
      continue;
    }
    const void **weights[] = {&job.input_weights, &job.hidden_weights};
    for (int i = 0; i < COUNT_OF(weights); i++) {
      *weights[i] = op->packed[i][direction];
      if (*weights[i]) continue;
      const WeightSource source = direction_weights(op, ctx->inputs[W + i], direction);
      *weights[i] = pack_for_one_run(ctx->pool, ctx->scratch, &source);
    }
    IntegerProduct products[2];
    for (int i = 0; op->is_quantized && i < COUNT_OF(products); i++)
      products[i] = quantized_product(ctx, W + i, direction, *weights[i]);
    job.quantized = op->is_quantized ? products : NULL;
    recur_floats(ctx->pool, ctx->scratch, &job);
  }
  return OK;
}

static void recurrent_lanes(Lanes *lanes, const void *state) {
  bool first = ((const Recurrent *)state)->batch_first;
  lane_input(lanes, 0, X, !first);
  lane_input(lanes, 0, LENGTHS, 0);
  lane_input(lanes, 0, INITIAL_HIDDEN, !first);
  lane_input(lanes, 0, INITIAL_CELL, !first);
  lane_output(lanes, 0, Y, first ? 0 : 2);
  lane_output(lanes, 0, FINAL_HIDDEN, !first);
  lane_output(lanes, 0, FINAL_CELL, !first);
}

#define RECURRENT                                                                                  \
  .min_inputs = 3, .types = TYPES_FLOAT, .flags = OP_WHOLE_BATCH, .compute = COMPUTE_WIDENED,      \
  .state_size = sizeof(Recurrent), .parse = parse_recurrent, .infer = infer_recurrent,             \
  .weights = INPUT_BIT(W) | INPUT_BIT(R) | INPUT_BIT(BIAS), .prepare = prepare_recurrent,          \
  .run = run_recurrent, .lanes = recurrent_lanes

const Operator recurrent_operators[] = {
    {"LSTM", .max_inputs = 8, .max_outputs = 3, .variant = &lstm, RECURRENT},
    {"GRU", .max_inputs = 6, .max_outputs = 2, .variant = &gru, RECURRENT},
    {"RNN", .max_inputs = 6, .max_outputs = 2, .variant = &rnn, RECURRENT},
    // Without lanes, like DynamicQuantizeLinear: every row has a say in the scales.
    {"DynamicQuantizeLSTM", DOMAIN_MICROSOFT, .min_inputs = 3, .max_inputs = QUANTIZED_INPUTS,
     .max_outputs = 3, .types = TYPE_BIT(TYPE_F32), .variant = &lstm,
     .state_size = sizeof(Recurrent), .parse = parse_recurrent, .infer = infer_recurrent,
     .prepare = prepare_recurrent, .run = run_recurrent},
    {0},
};
