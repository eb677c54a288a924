// LayerNormalization, RMSNormalization, and ONNX Runtime's simplified and skip forms of them.
#include "kernels/reduce/normalize.h"
#include "ops/core/operator.h"
#include "ops/movement/expand.h"
#include "tensor/convert.h"

#include <math.h>

// Past the last input and output of every form, so it reads as absent.
enum { NONE = 9 };

// Where an operator has each operand.
typedef struct {
  int scale, bias, skip, input_bias; // Inputs
  int mean, inverse_deviation, sum;  // Outputs
  bool root_mean_square;
  float epsilon;
} Form;

static const Form layer = {1, 2, NONE, NONE, 1, 2, NONE, false, 1e-5f};
static const Form simplified = {1, NONE, NONE, NONE, NONE, 1, NONE, true, 1e-5f};
static const Form skip_layer = {2, 3, 1, 4, 1, 2, 3, false, 1e-12f};
static const Form skip_simplified = {2, NONE, 1, 3, 1, 2, 3, true, 1e-12f};

typedef struct {
  const Form *form;
  int64_t axis;
  float epsilon;
  ElementType stash_type;
} Normalization;

static Status parse_normalization(ParseContext *ctx, void *state) {
  const Form *form = ctx->variant;
  Normalization *op = state;
  *op = (Normalization){form, form->skip == NONE ? parse_axis(ctx) : -1,
                        parse_real(ctx, "epsilon", form->epsilon),
                        parse_type(ctx, "stash_type", TYPE_F32)};
  if (!type_in(op->stash_type, TYPES_FLOAT))
    return fail(INVALID_MODEL, "stash_type is %s, but must be a floating-point type",
                type_name(op->stash_type));
  return OK;
}

static Status infer_normalization(InferContext *ctx, const void *state) {
  const Normalization *op = state;
  const Form *form = op->form;
  const Fact *input = ctx->inputs[0];
  int axis;
  TRY(resolve_axis(op->axis, input->rank, &axis));
  for (int index = 1; index < ctx->input_count; index++) {
    TRY(require_type(ctx, index, TYPES_FLOAT));
    TRY(require_broadcast_to(ctx, index, input->rank, input->dims));
  }
  bool typed_as_scale = form == &simplified;
  infer_output_like(ctx, 0, (typed_as_scale ? ctx->inputs[form->scale] : input)->type, input);
  const int statistics[] = {form->mean, form->inverse_deviation};
  for (int i = 0; i < COUNT_OF(statistics); i++) {
    if (statistics[i] >= ctx->output_count) continue;
    Fact *output = infer_output(ctx, statistics[i], op->stash_type, input->rank);
    for (int other = 0; other < input->rank; other++)
      output->dims[other] = other < axis ? input->dims[other] : dim_of(1);
  }
  if (form->sum < ctx->output_count) infer_output_like(ctx, form->sum, input->type, input);
  return OK;
}

static int first_axis(const Normalization *op, int rank) {
  return (int)(op->axis < 0 ? op->axis + rank : op->axis);
}

// The kernel takes floats, and parameters that are the same for every row.
static bool suits_kernel(RunContext *ctx, const Normalization *op, int axis) {
  const Tensor *input = ctx->inputs[0];
  for (int index = 0; index < ctx->input_count; index++) {
    const Tensor *operand = ctx->inputs[index];
    if (!operand) continue;
    if (operand->type != TYPE_F32) return false;
    int leading = (int)max_i64(operand->rank - (input->rank - axis), 0);
    if (index > 0 && index != op->form->skip && dims_product(operand->dims, 0, leading) != 1)
      return false;
  }
  return op->stash_type != TYPE_F64 && ctx->outputs[0] && input->count > 0;
}

static const float *parameter_row(RunContext *ctx, int index, int axis) {
  const Tensor *input = ctx->inputs[0], *parameter = run_input(ctx, index);
  if (!parameter) return NULL;
  int64_t dims[MAX_RANK];
  for (int i = 0; i < input->rank; i++)
    dims[i] = i < axis ? 1 : input->dims[i];
  return expanded_elements(ctx->scratch, parameter, input->rank, dims);
}

static float *output_floats(RunContext *ctx, int index) {
  return run_output(ctx, index) ? ctx->outputs[index]->data : NULL;
}

// An input as doubles in the shape of input 0, or NULL.
static const double *input_doubles(RunContext *ctx, int index) {
  const Tensor *input = ctx->inputs[0], *operand = run_input(ctx, index);
  if (!operand) return NULL;
  return expanded_elements(ctx->scratch, tensor_as(ctx->scratch, operand, TYPE_F64), input->rank,
                           input->dims);
}

static void store_doubles(RunContext *ctx, int index, int64_t start, const double *values,
                          int64_t count) {
  Tensor *output = run_output(ctx, index);
  if (output) convert_elements(TYPE_F64, values, 0, output->type, output->data, start, count);
}

static void normalize_doubles(RunContext *ctx, const Normalization *op, int64_t rows,
                              int64_t columns) {
  const Form *form = op->form;
  const double *input = input_doubles(ctx, 0), *skip = input_doubles(ctx, form->skip);
  const double *scale = input_doubles(ctx, form->scale), *bias = input_doubles(ctx, form->bias);
  const double *input_bias = input_doubles(ctx, form->input_bias);
  double *x = NEW_BUFFER(ctx->scratch, double, columns);
  for (int64_t row = 0, start = 0; row < rows; row++, start += columns) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < columns; i++) {
      x[i] = input[start + i] + (skip ? skip[start + i] : 0) +
             (input_bias ? input_bias[start + i] : 0);
      sum += x[i];
    }
    store_doubles(ctx, form->sum, start, x, columns);
    double mean = form->root_mean_square ? 0 : sum / (double)columns;
    for (int64_t i = 0; i < columns; i++)
      squares += (x[i] - mean) * (x[i] - mean);
    double inverse = 1 / sqrt(squares / (double)columns + op->epsilon);
    for (int64_t i = 0; i < columns; i++)
      x[i] = (x[i] - mean) * inverse * scale[start + i] + (bias ? bias[start + i] : 0);
    store_doubles(ctx, 0, start, x, columns);
    store_doubles(ctx, form->mean, row, &mean, 1);
    store_doubles(ctx, form->inverse_deviation, row, &inverse, 1);
  }
}

static Status run_normalization(RunContext *ctx, const void *state) {
  const Normalization *op = state;
  const Form *form = op->form;
  const Tensor *input = ctx->inputs[0], *skip = run_input(ctx, form->skip);
  int axis = first_axis(op, input->rank);
  int64_t rows = dims_product(input->dims, 0, axis);
  int64_t columns = dims_product(input->dims, axis, input->rank);
  if (!suits_kernel(ctx, op, axis)) {
    normalize_doubles(ctx, op, rows, columns);
    return OK;
  }
  RowNormalization job = {
      rows,
      columns,
      input->data,
      .residual = skip ? expanded_elements(ctx->scratch, skip, input->rank, input->dims) : NULL,
      .input_bias = parameter_row(ctx, form->input_bias, axis),
      .scale = parameter_row(ctx, form->scale, axis),
      .bias = parameter_row(ctx, form->bias, axis),
      .epsilon = op->epsilon,
      .root_mean_square = form->root_mean_square,
      .output = output_floats(ctx, 0),
      .sum = output_floats(ctx, form->sum),
      .mean = output_floats(ctx, form->mean),
      .inverse_deviation = output_floats(ctx, form->inverse_deviation)};
  normalize_rows(ctx->pool, &job);
  return OK;
}

static void normalization_lanes(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank;
  for (int axis = 0; axis < first_axis(state, rank); axis++) {
    lane_through(lanes, axis);
    for (int input = 1; input < lanes->input_count; input++)
      if (lanes->inputs[input])
        lane_input(lanes, axis, input, axis - rank + lanes->inputs[input]->rank);
  }
}

#define NORMALIZATION                                                                              \
  .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .in_place = INPUT_BIT(0),                      \
  .state_size = sizeof(Normalization), .parse = parse_normalization, .infer = infer_normalization, \
  .run = run_normalization, .lanes = normalization_lanes

// ONNX Runtime wrote the first two into the default domain long before any opset had them.
const Operator layer_normalization_operators[] = {
    {"LayerNormalization", .min_inputs = 2, .max_inputs = 3, .max_outputs = 3, .variant = &layer,
     .flags = OP_OPEN_ATTRIBUTES, NORMALIZATION, .broadcast_inputs = ALL_INPUTS,
     .axes = AXES_ONWARD, .default_axis = -1, .arithmetic = DOES_NORMALIZE},
    {"SimplifiedLayerNormalization", .min_inputs = 2, .max_outputs = 2, .variant = &simplified,
     .flags = OP_OPEN_ATTRIBUTES, NORMALIZATION, .axes = AXES_ONWARD, .default_axis = -1},
    {"RMSNormalization", .since = 23, .min_inputs = 2, .variant = &simplified, NORMALIZATION,
     .broadcast_inputs = ALL_INPUTS, .axes = AXES_ONWARD, .default_axis = -1},
    {"SkipLayerNormalization", DOMAIN_MICROSOFT, .min_inputs = 3, .max_inputs = 5, .max_outputs = 4,
     .variant = &skip_layer, NORMALIZATION},
    {"SkipSimplifiedLayerNormalization", DOMAIN_MICROSOFT, .min_inputs = 3, .max_inputs = 4,
     .max_outputs = 4, .variant = &skip_simplified, NORMALIZATION},
    {0},
};
