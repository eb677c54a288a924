// Activation functions, those that gate a second input, and Clip.
#include "ops/elementwise/activations.h"

#include "base/vectorize.h"
#include "kernels/elementwise/activation.h"
#include "kernels/elementwise/gating.h"
#include "kernels/elementwise/typed_loops.h"
#include "ops/elementwise/binary.h"
#include "tensor/convert.h"

#include <float.h>
#include <math.h>
#include <string.h>

// The kinds that no product applies to its result follow those of ActivationKind.
enum {
  CURVE_ELU = ACTIVATION_KIND_COUNT,
  CURVE_SELU,
  CURVE_CELU,
  CURVE_THRESHOLD,
  CURVE_SHRINK,
  CURVE_AFFINE,
  CURVE_SCALED_TANH,
  CURVE_SCALED_SOFTPLUS,
  CURVE_SOFTSIGN,
};

#define SELU_PARAMETERS 1.67326319f, 1.05070102f

Curve parse_named_curve(ParseContext *ctx) {
  static const Curve choices[] = {{ACTIVATION_RELU},
                                  {ACTIVATION_SIGMOID},
                                  {ACTIVATION_TANH},
                                  {ACTIVATION_LEAKY_RELU, 0.01f},
                                  {ACTIVATION_HARD_SIGMOID, 0.2f, 0.5f},
                                  {CURVE_ELU, 1},
                                  {CURVE_SELU, SELU_PARAMETERS},
                                  {CURVE_CELU, 1},
                                  {CURVE_THRESHOLD, 1},
                                  {CURVE_SOFTSIGN},
                                  {CURVE_SCALED_TANH, 1, 1},
                                  {CURVE_SCALED_SOFTPLUS, 1, 1}};
  const float alpha = parse_real(ctx, "activation_alpha", NAN),
              beta = parse_real(ctx, "activation_beta", NAN),
              gamma = parse_real(ctx, "activation_gamma", NAN);
  const int choice = parse_choice(ctx, "activation",
                                  "Relu Sigmoid Tanh LeakyRelu HardSigmoid Elu Selu Celu "
                                  "ThresholdedRelu Softsign ScaledTanh ParametricSoftplus Softplus",
                                  -1);
  if (choice < 0) return (Curve){ACTIVATION_NONE};
  if (choice == COUNT_OF(choices)) return (Curve){CURVE_SCALED_SOFTPLUS, 1, 1};
  Curve curve = choices[choice];
  const float second = curve.kind == CURVE_SELU ? gamma : beta;
  if (!isnan(alpha)) curve.alpha = alpha;
  if (!isnan(second)) curve.beta = second;
  return curve;
}

static Status parse_curve(ParseContext *ctx, void *state) {
  Curve *curve = state;
  *curve = *(const Curve *)ctx->variant;
  if (curve->alpha_name) curve->alpha = parse_real(ctx, curve->alpha_name, curve->alpha);
  if (curve->beta_name) curve->beta = parse_real(ctx, curve->beta_name, curve->beta);
  if (curve->kind == ACTIVATION_GELU && parse_choice(ctx, "approximate", "none tanh", 0))
    curve->kind = ACTIVATION_GELU_TANH;
  return OK;
}

// Keeps NaN, and `high` wins if the bounds cross.
static double clamp(double x, double low, double high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

static double curve_at(const Curve *curve, double x) {
  double alpha = curve->alpha, beta = curve->beta;
  switch (curve->kind) {
  case ACTIVATION_RELU: return x < 0 ? 0 : x;
  case ACTIVATION_CLIP: return clamp(x, alpha, beta);
  case ACTIVATION_LEAKY_RELU: return x < 0 ? alpha * x : x;
  case ACTIVATION_SIGMOID: return 1 / (1 + exp(-x));
  case ACTIVATION_TANH: return tanh(x);
  case ACTIVATION_HARD_SIGMOID: return clamp(alpha * x + beta, 0, 1);
  case ACTIVATION_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
  case ACTIVATION_GELU: return x * erfc(-x * M_SQRT1_2) / 2;
  case ACTIVATION_GELU_TANH:
    return x / (1 + exp(-M_SQRT2 * M_2_SQRTPI * (x + 0.044715 * x * x * x)));
  case ACTIVATION_QUICK_GELU: return x / (1 + exp(-alpha * x));
  case CURVE_ELU: return x < 0 ? alpha * expm1(x) : x;
  case CURVE_SELU: return beta * (x < 0 ? alpha * expm1(x) : x);
  case CURVE_CELU: return x < 0 ? alpha * expm1(x / alpha) : x;
  case CURVE_THRESHOLD: return x > alpha ? x : 0;
  case CURVE_AFFINE: return alpha * x + beta;
  case CURVE_SCALED_TANH: return alpha * tanh(beta * x);
  case CURVE_SCALED_SOFTPLUS: return alpha * (fmax(beta * x, 0) + log1p(exp(-fabs(beta * x))));
  default: return x < -alpha ? x + beta : x > alpha ? x - beta : 0;
  }
}

static void curve_of_doubles(Tile *tile) {
  const double *x = tile->inputs[0].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((double *)tile->output)[i] = curve_at(tile->parameters, x[i]);
}

static void curve_of_floats(Tile *tile) {
  const Curve *curve = tile->parameters;
  const float *x = tile->inputs[0].data, alpha = curve->alpha, beta = curve->beta;
  float *y = tile->output;
  const ArithmeticKernels *kernels = arithmetic_kernels();
  switch (curve->kind) {
  case CURVE_ELU: kernels->unary(UNARY_ELU, alpha, 1, x, y, tile->count); break;
  case CURVE_SELU: kernels->unary(UNARY_ELU, alpha * beta, beta, x, y, tile->count); break;
  case CURVE_CELU: kernels->unary(UNARY_CELU, alpha, 0, x, y, tile->count); break;
  case CURVE_THRESHOLD: kernels->unary(UNARY_THRESHOLD, alpha, 0, x, y, tile->count); break;
  case CURVE_SOFTSIGN: kernels->unary(UNARY_SOFTSIGN, 0, 0, x, y, tile->count); break;
  case CURVE_AFFINE:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = alpha * x[i] + beta;
    break;
  case CURVE_SCALED_TANH:
  case CURVE_SCALED_SOFTPLUS:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = beta * x[i];
    if (curve->kind == CURVE_SCALED_TANH)
      activate(&(Activation){ACTIVATION_TANH}, y, y, tile->count);
    else
      kernels->unary(UNARY_SOFTPLUS, 0, 0, y, y, tile->count);
    FOR_EACH_INDEX(i, tile->count)
      y[i] *= alpha;
    break;
  case CURVE_SHRINK:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = x[i] < -alpha ? x[i] + beta : x[i] > alpha ? x[i] - beta : 0;
    break;
  default: activate(&(Activation){(ActivationKind)curve->kind, alpha, beta}, x, y, tile->count);
  }
}

// For a whole bias, which keeps all 64 bits.
static void shrink_integers(Tile *tile, bool is_signed) {
  const Curve *curve = tile->parameters;
  const uint64_t *x = tile->inputs[0].data, bias = (int64_t)curve->beta;
  for (int64_t i = 0; i < tile->count; i++) {
    long double value = is_signed ? (long double)(int64_t)x[i] : (long double)x[i];
    ((uint64_t *)tile->output)[i] = value < -curve->alpha  ? x[i] + bias
                                    : value > curve->alpha ? x[i] - bias
                                                           : 0;
  }
}
static void shrink_signed(Tile *tile) { shrink_integers(tile, true); }
static void shrink_unsigned(Tile *tile) { shrink_integers(tile, false); }

typedef struct {
  ClampLoop loop;
  union {
    uint64_t integer;
    double real;
  } low, high; // Each has an element of the tensor's type at its start
} Bounds;

static void clamp_tile(Tile *tile) {
  const Bounds *bounds = tile->parameters;
  bounds->loop(tile->inputs[0].data, &bounds->low, &bounds->high, tile->output, tile->count);
}

// Of integers or doubles, in their own type. A bound is NULL, or points to an element.
static void clamp_tensor(Pool *pool, const Tensor *input, const void *low, const void *high,
                         Tensor *output) {
  const size_t size = type_size(input->type);
  Bounds bounds = {typed_loops()->clamp_doubles, {.real = -INFINITY}, {.real = INFINITY}};
  if (input->type != TYPE_F64) {
    const bool is_signed = type_in(input->type, TYPES_SIGNED);
    bounds.loop = (is_signed ? typed_loops()->clamp_signed
                             : typed_loops()->clamp_unsigned)[width_index(size)];
    bounds.low.integer = (uint64_t)is_signed << (8 * size - 1);
    bounds.high.integer = ~bounds.low.integer;
  }
  if (low) memcpy(&bounds.low, low, size);
  if (high) memcpy(&bounds.high, high, size);
  map_elements(pool, &(Elementwise){{input}, output, .loop = clamp_tile, .parameters = &bounds});
}

Status apply_curve(Pool *pool, const Curve *curve, const Tensor *input, Tensor *output) {
  ElementType type = arithmetic_type(input->type);
  bool is_integer = type_in(type, TYPES_INTEGER);
  if (is_integer && curve->kind == ACTIVATION_RELU) {
    clamp_tensor(pool, input, &(int64_t){0}, NULL, output);
    return OK;
  }
  Loop loop = curve_of_doubles;
  if (type == TYPE_F32 && (curve->kind != CURVE_CELU || curve->alpha > 0))
    loop = curve_of_floats;
  else if (is_integer && curve->beta == floorf(curve->beta) && fabsf(curve->beta) < 0x1p63f)
    loop = type == TYPE_I64 ? shrink_signed : shrink_unsigned;
  else
    type = TYPE_F64;
  int cost = type != TYPE_F32 ? 40 : curve->kind <= ACTIVATION_LEAKY_RELU ? 0 : 3;
  map_elements(pool, &(Elementwise){{input}, output, {type}, type, loop, curve, .cost = cost});
  return OK;
}

static Status run_curve(RunContext *ctx, const void *state) {
  return apply_curve(ctx->pool, state, ctx->inputs[0], ctx->outputs[0]);
}

static Status infer_clip(InferContext *ctx, const void *state) {
  for (int i = 1; i <= 2; i++) {
    TRY(require_same_type(ctx, i, 0));
    TRY(require_scalar(ctx, i));
  }
  return infer_same(ctx, state);
}

static Status run_clip(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0], *low = run_input(ctx, 1), *high = run_input(ctx, 2);
  Tensor *output = ctx->outputs[0];
  const double least = low ? tensor_real_at(low, 0) : -INFINITY,
               most = high ? tensor_real_at(high, 0) : INFINITY;
  if (isnan(least) || isnan(most))
    return combine_tensors(ctx->pool, BINARY_MAXIMUM, input, isnan(least) ? low : high, output);
  if (arithmetic_type(input->type) == TYPE_F32)
    return apply_curve(ctx->pool, &(Curve){ACTIVATION_CLIP, (float)least, (float)most}, input,
                       output);
  clamp_tensor(ctx->pool, input, low ? low->data : NULL, high ? high->data : NULL, output);
  return OK;
}

static Status infer_biased(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  if (infer_input(ctx, 1)) {
    TRY(require_same_type(ctx, 1, 0));
    TRY(require_rank(ctx, 0, 1, MAX_RANK));
    TRY(require_shape(ctx, 1, 1, &input->dims[input->rank - 1]));
  }
  return infer_same(ctx, state);
}

static void biased_curve_of_floats(Tile *tile) {
  arithmetic_kernels()->binary(BINARY_ADD, &tile->inputs[0], &tile->inputs[1], tile->output,
                               tile->rows, tile->columns);
  tile->inputs[0].data = tile->output;
  curve_of_floats(tile);
}

static Status run_biased(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0], *bias = run_input(ctx, 1);
  Tensor *output = ctx->outputs[0];
  if (!bias) return run_curve(ctx, state);
  if (input->type == TYPE_F64) {
    TRY(combine_tensors(ctx->pool, BINARY_ADD, input, bias, output));
    return apply_curve(ctx->pool, state, output, output);
  }
  Elementwise job = {{input, bias},          output, {TYPE_F32, TYPE_F32},  TYPE_F32,
                     biased_curve_of_floats, state,  .takes_strides = true, .cost = 4};
  map_elements(ctx->pool, &job);
  return OK;
}

static Status infer_gated(InferContext *ctx, const void *state) {
  TRY(require_same_type(ctx, 1, 0));
  TRY(require_shape(ctx, 1, ctx->inputs[0]->rank, ctx->inputs[0]->dims));
  return infer_same(ctx, state);
}

static void gate_floats(Tile *tile) {
  const Curve *curve = tile->parameters;
  // Only an offset of minus zero leaves both zeros as they are.
  const Gating gating = {{(ActivationKind)curve->kind, curve->alpha}, INFINITY, .offset = -0.0f};
  gating_kernels()->gate(&gating, tile->inputs[0].data, tile->inputs[1].data, tile->output,
                         tile->count);
}

static void gate_doubles(Tile *tile) {
  const double *gates = tile->inputs[0].data, *values = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((double *)tile->output)[i] = curve_at(tile->parameters, gates[i]) * values[i];
}

static Status run_gated(RunContext *ctx, const void *state) {
  const ElementType type = arithmetic_type(ctx->inputs[0]->type);
  map_elements(ctx->pool, &(Elementwise){.inputs = {ctx->inputs[0], ctx->inputs[1]},
                                         .output = ctx->outputs[0],
                                         .input_types = {type, type},
                                         .output_type = type,
                                         .loop = type == TYPE_F32 ? gate_floats : gate_doubles,
                                         .parameters = state,
                                         .cost = type == TYPE_F32 ? 4 : 40});
  return OK;
}

// These do not broadcast, which rewrites would take for granted of OP_ELEMENTWISE.
#define GATED(...)                                                                                 \
  .min_inputs = 2, .types = TYPES_FLOAT, .flags = OP_SHAPED_BY_SHAPES, .in_place = ALL_INPUTS,     \
  .variant = &(const Curve){__VA_ARGS__}, .state_size = sizeof(Curve), .parse = parse_curve,       \
  .infer = infer_gated, .run = run_gated, .lanes = lanes_elementwise
#define SHAPE_OF(...)                                                                              \
  .flags = OP_ELEMENTWISE, .in_place = INPUT_BIT(0), .variant = &(const Curve){__VA_ARGS__},       \
  .state_size = sizeof(Curve), .parse = parse_curve, .lanes = lanes_elementwise
#define CURVE(...) SHAPE_OF(__VA_ARGS__), .min_inputs = 1, .infer = infer_same, .run = run_curve
#define REAL_CURVE(...) CURVE(__VA_ARGS__), .types = TYPES_FLOAT
#define BIASED(kind)                                                                               \
  DOMAIN_MICROSOFT, SHAPE_OF(kind), .max_inputs = 2, .types = TYPES_FLOAT, .infer = infer_biased,  \
                                    .run = run_biased

const Operator activation_operators[] = {
    {"Relu", CURVE(ACTIVATION_RELU), .types = TYPES_FLOAT | TYPES_SIGNED,
     .arithmetic = DOES_SELECT},
    {"Shrink", CURVE(CURVE_SHRINK, 0.5f, 0, "lambd", "bias"), .types = TYPES_NUMBER,
     .arithmetic = DOES_STEP},
    {"LeakyRelu", REAL_CURVE(ACTIVATION_LEAKY_RELU, 0.01f, 0, "alpha"),
     .arithmetic = DOES_ACTIVATE},
    {"Sigmoid", REAL_CURVE(ACTIVATION_SIGMOID), .arithmetic = DOES_SQUASH},
    {"Tanh", REAL_CURVE(ACTIVATION_TANH), .arithmetic = DOES_SQUASH},
    {"HardSigmoid", REAL_CURVE(ACTIVATION_HARD_SIGMOID, 0.2f, 0.5f, "alpha", "beta"),
     .arithmetic = DOES_SQUASH},
    {"HardSwish", REAL_CURVE(ACTIVATION_HARD_SWISH), .arithmetic = DOES_ACTIVATE},
    {"Gelu", REAL_CURVE(ACTIVATION_GELU), .arithmetic = DOES_ACTIVATE},
    {"Swish", REAL_CURVE(ACTIVATION_QUICK_GELU, 1, 0, "alpha")},
    {"SwiGLU", .since = 28, GATED(ACTIVATION_QUICK_GELU, 1, 0, "alpha")},
    {"GeGLU", .since = 29, GATED(ACTIVATION_GELU)},
    {"Elu", REAL_CURVE(CURVE_ELU, 1, 0, "alpha"), .arithmetic = DOES_ACTIVATE},
    {"Selu", REAL_CURVE(CURVE_SELU, SELU_PARAMETERS, "alpha", "gamma"),
     .arithmetic = DOES_ACTIVATE},
    {"Celu", REAL_CURVE(CURVE_CELU, 1, 0, "alpha")},
    {"ThresholdedRelu", REAL_CURVE(CURVE_THRESHOLD, 1, 0, "alpha"), .arithmetic = DOES_STEP},
    {"Clip", .until = 10, REAL_CURVE(ACTIVATION_CLIP, -FLT_MAX, FLT_MAX, "min", "max"),
     .arithmetic = DOES_SELECT},
    {"Clip", .since = 11, .min_inputs = 1, .max_inputs = 3, .types = TYPES_NUMBER,
     .flags = OP_ELEMENTWISE, .in_place = INPUT_BIT(0), .infer = infer_clip, .run = run_clip,
     .lanes = lanes_all_through, .arithmetic = DOES_SELECT},
    {"Affine", .until = 9, REAL_CURVE(CURVE_AFFINE, 1, 0, "alpha", "beta")},
    {"Scale", .until = 9, REAL_CURVE(CURVE_AFFINE, 1, -0.0f, "scale")},
    {"ScaledTanh", .until = 9, REAL_CURVE(CURVE_SCALED_TANH, 1, 1, "alpha", "beta")},
    {"ParametricSoftplus", .until = 9, REAL_CURVE(CURVE_SCALED_SOFTPLUS, 1, 1, "alpha", "beta")},
    {"Gelu", DOMAIN_MICROSOFT, REAL_CURVE(ACTIVATION_GELU), .arithmetic = DOES_ACTIVATE},
    {"QuickGelu", DOMAIN_MICROSOFT, REAL_CURVE(ACTIVATION_QUICK_GELU, 1.702f, 0, "alpha")},
    {"BiasGelu", BIASED(ACTIVATION_GELU), .min_inputs = 2},
    {"FastGelu", BIASED(ACTIVATION_GELU_TANH), .min_inputs = 1},
    {0},
};
