// Functions of one number, without attributes; IsNaN and IsInf.
#include "base/vectorize.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/elementwise.h"

#include <math.h>

typedef struct {
  double (*of_double)(double);
  UnaryKind kind; // The kernel for floats, unless there is `of_float`
  float (*of_float)(float);
} UnaryFunction;

static Status parse_function(ParseContext *ctx, void *state) {
  *(UnaryFunction *)state = *(const UnaryFunction *)ctx->variant;
  return OK;
}

static double negate(double x) { return -x; }
static double sign(double x) { return isnan(x) ? x : (x > 0) - (x < 0); }
static double reciprocal(double x) { return 1 / x; }
static double softplus(double x) { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); }
static double softsign(double x) { return x / (1 + fabs(x)); }
static double mish(double x) { return x * tanh(softplus(x)); }

static bool track_function(const InferContext *ctx, const void *state, const Dim *operands,
                           Dim *result) {
  Dim x = operands[0], opposite = dim_mul(x, dim_of(-1));
  switch (((const UnaryFunction *)state)->kind) {
  case UNARY_NEGATE:
    *result = opposite;
    return !dim_is(x, type_in(ctx->inputs[0]->type, TYPES_FLOAT) ? 0 : INT64_MIN);
  case UNARY_ABSOLUTE: *result = dim_max(x, opposite); return !dim_is(x, INT64_MIN);
  case UNARY_SIGN: *result = dim_min(dim_max(x, dim_of(-1)), dim_of(1)); return true;
  default: *result = x; return true; // Rounding leaves an integer alone
  }
}

static Status infer_tracked(InferContext *ctx, const void *state) {
  TRY(infer_same(ctx, state));
  track_elements(ctx, 1, track_function, state);
  return OK;
}

static void apply_to_floats(Tile *tile) {
  const UnaryFunction *function = tile->parameters;
  const float *x = tile->inputs[0].data;
  float *y = tile->output;
  if (!function->of_float) {
    arithmetic_kernels()->unary(function->kind, 0, 0, x, y, tile->count);
    return;
  }
  for (int64_t i = 0; i < tile->count; i++)
    y[i] = function->of_float(x[i]);
}

static void apply_to_doubles(Tile *tile) {
  const UnaryFunction *function = tile->parameters;
  const double *x = tile->inputs[0].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((double *)tile->output)[i] = function->of_double(x[i]);
}

static void apply_to_signed(Tile *tile) {
  const int64_t *x = tile->inputs[0].data;
  uint64_t *y = tile->output;
  switch (((const UnaryFunction *)tile->parameters)->kind) {
  case UNARY_NEGATE:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = -(uint64_t)x[i];
    break;
  case UNARY_ABSOLUTE:
    FOR_EACH_INDEX(i, tile->count)
      y[i] = x[i] < 0 ? -(uint64_t)x[i] : (uint64_t)x[i];
    break;
  default: FOR_EACH_INDEX(i, tile->count) y[i] = (x[i] > 0) - (x[i] < 0);
  }
}

static void apply_to_unsigned(Tile *tile) {
  const uint64_t *x = tile->inputs[0].data;
  uint64_t *y = tile->output;
  bool is_sign = ((const UnaryFunction *)tile->parameters)->kind == UNARY_SIGN;
  FOR_EACH_INDEX(i, tile->count)
    y[i] = is_sign ? x[i] != 0 : x[i];
}

static Status run_function(RunContext *ctx, const void *state) {
  const UnaryFunction *function = state;
  ElementType type = arithmetic_type(ctx->inputs[0]->type);
  if (function->kind == UNARY_ERF && type != TYPE_F32) type = TYPE_F64;
  Loop loop = type == TYPE_F32   ? apply_to_floats
              : type == TYPE_F64 ? apply_to_doubles
              : type == TYPE_I64 ? apply_to_signed
                                 : apply_to_unsigned;
  int cost = function->of_float || type == TYPE_F64 ? 60 : function->kind >= UNARY_EXP ? 4 : 0;
  map_elements(ctx->pool,
               &(Elementwise){
                   {ctx->inputs[0]}, ctx->outputs[0], {type}, type, loop, function, .cost = cost});
  return OK;
}

typedef struct {
  bool nan, negative, positive; // What is looked for: NaN, or the infinities
} Detection;

static Status parse_is_nan(ParseContext *ctx, void *state) {
  *(Detection *)state = (Detection){.nan = true};
  return OK;
}

static Status parse_is_infinite(ParseContext *ctx, void *state) {
  *(Detection *)state = (Detection){.negative = parse_flag(ctx, "detect_negative", true),
                                    .positive = parse_flag(ctx, "detect_positive", true)};
  return OK;
}

static Status infer_detection(InferContext *ctx, const void *state) {
  infer_output_like(ctx, 0, TYPE_BOOL, ctx->inputs[0]);
  return OK;
}

static void detect_floats(Tile *tile) {
  const Detection *wanted = tile->parameters;
  const float *x = tile->inputs[0].data;
  uint8_t *y = tile->output;
  float low = wanted->negative ? -INFINITY : NAN, high = wanted->positive ? INFINITY : NAN;
  if (wanted->nan) {
    FOR_EACH_INDEX(i, tile->count)
      y[i] = isunordered(x[i], 0.0f);
  } else {
    FOR_EACH_INDEX(i, tile->count)
      y[i] = (x[i] == low) | (x[i] == high);
  }
}

static void detect_doubles(Tile *tile) {
  const Detection *wanted = tile->parameters;
  const double *x = tile->inputs[0].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((uint8_t *)tile->output)[i] =
        isnan(x[i]) ? wanted->nan : isinf(x[i]) && (x[i] < 0 ? wanted->negative : wanted->positive);
}

static Status run_detection(RunContext *ctx, const void *state) {
  ElementType type = arithmetic_type(ctx->inputs[0]->type);
  Elementwise job = {{ctx->inputs[0]},
                     ctx->outputs[0],
                     {type},
                     TYPE_BOOL,
                     type == TYPE_F32 ? detect_floats : detect_doubles,
                     state};
  map_elements(ctx->pool, &job);
  return OK;
}

#define UNARY .min_inputs = 1, .flags = OP_ELEMENTWISE, .lanes = lanes_elementwise
#define FUNCTION(...)                                                                              \
  UNARY, .in_place = INPUT_BIT(0), .variant = &(const UnaryFunction){__VA_ARGS__},                 \
         .state_size = sizeof(UnaryFunction), .parse = parse_function, .run = run_function
#define REAL .types = TYPES_FLOAT, .infer = infer_same
#define DETECTION                                                                                  \
  UNARY, .types = TYPES_FLOAT | TYPES_FLOAT8, .state_size = sizeof(Detection),                     \
         .infer = infer_detection, .run = run_detection

const Operator unary_operators[] = {
    {"Neg", FUNCTION(negate, UNARY_NEGATE), .types = TYPES_FLOAT | TYPES_SIGNED,
     .infer = infer_tracked, .arithmetic = DOES_SELECT},
    {"Abs", FUNCTION(fabs, UNARY_ABSOLUTE), .types = TYPES_NUMBER, .infer = infer_tracked,
     .arithmetic = DOES_SELECT},
    {"Sign", FUNCTION(sign, UNARY_SIGN), .types = TYPES_NUMBER, .infer = infer_tracked,
     .arithmetic = DOES_STEP},
    {"Floor", FUNCTION(floor, UNARY_FLOOR), .types = TYPES_FLOAT, .infer = infer_tracked,
     .arithmetic = DOES_STEP},
    {"Ceil", FUNCTION(ceil, UNARY_CEILING), .types = TYPES_FLOAT, .infer = infer_tracked,
     .arithmetic = DOES_STEP},
    {"Round", FUNCTION(rint, UNARY_ROUND), .types = TYPES_FLOAT, .infer = infer_tracked,
     .arithmetic = DOES_STEP},
    {"Erf", FUNCTION(erf, UNARY_ERF), .types = TYPES_NUMBER, .infer = infer_same,
     .arithmetic = DOES_SQUASH},
    {"Reciprocal", FUNCTION(reciprocal, UNARY_RECIPROCAL), REAL},
    {"Sqrt", FUNCTION(sqrt, UNARY_SQUARE_ROOT), REAL},
    {"Exp", FUNCTION(exp, UNARY_EXP), REAL},
    {"Log", FUNCTION(log, UNARY_LOG), REAL},
    {"Expm1", .since = 29, FUNCTION(expm1, UNARY_EXPM1), REAL},
    {"Log1p", .since = 29, FUNCTION(log1p, UNARY_LOG1P), REAL},
    {"Sin", FUNCTION(sin, UNARY_SINE), REAL, .arithmetic = DOES_SQUASH},
    {"Cos", FUNCTION(cos, UNARY_COSINE), REAL, .arithmetic = DOES_SQUASH},
    {"Softplus", FUNCTION(softplus, UNARY_SOFTPLUS), REAL, .arithmetic = DOES_ACTIVATE},
    {"Softsign", FUNCTION(softsign, UNARY_SOFTSIGN), REAL, .arithmetic = DOES_SQUASH},
    {"Mish", FUNCTION(mish, UNARY_MISH), REAL, .arithmetic = DOES_ACTIVATE},
    {"Tan", FUNCTION(tan, .of_float = tanf), REAL},
    {"Asin", FUNCTION(asin, UNARY_ARCSINE), REAL},
    {"Acos", FUNCTION(acos, UNARY_ARCCOSINE), REAL},
    {"Atan", FUNCTION(atan, UNARY_ARCTANGENT), REAL},
    {"Sinh", FUNCTION(sinh, .of_float = sinhf), REAL},
    {"Cosh", FUNCTION(cosh, .of_float = coshf), REAL},
    {"Asinh", FUNCTION(asinh, .of_float = asinhf), REAL},
    {"Acosh", FUNCTION(acosh, .of_float = acoshf), REAL},
    {"Atanh", FUNCTION(atanh, .of_float = atanhf), REAL},
    {"IsNaN", DETECTION, .parse = parse_is_nan},
    {"IsInf", DETECTION, .parse = parse_is_infinite},
    {0},
};
