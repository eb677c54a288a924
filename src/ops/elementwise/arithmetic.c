// Add, Sub, Mul, Div, Mod, PRelu, and the variadic Min, Max, Sum and Mean.
#include "ops/elementwise/binary.h"
#include "ops/elementwise/broadcast.h"

#include <math.h>
#include <string.h>

typedef struct {
  Alignment alignment;
  BinaryKind kind;
  bool truncates; // Mod: the remainder has the sign of the dividend, not of the divisor
} Combination;

static Status parse_kind(ParseContext *ctx, void *state) {
  ((Combination *)state)->kind = *(const BinaryKind *)ctx->variant;
  return OK;
}

static Status parse_arithmetic(ParseContext *ctx, void *state) {
  TRY(parse_kind(ctx, state));
  return parse_alignment(ctx, state);
}

static Dim negated(Dim dim) { return dim_mul(dim, dim_of(-1)); }

// Div rounds toward zero, while the dimension algebra rounds down.
static bool truncated_quotient(Dim a, Dim b, Dim *result) {
  if (dim_is(b, 0) || dim_is(a, INT64_MIN) || dim_is(b, INT64_MIN)) return false;
  *result = dim_floor_div(a, b);
  if (dim_equal(dim_mul(*result, b), a)) return true;
  bool flips = !dim_is_nonnegative(b);
  if (flips) b = negated(b);
  if (!dim_is_nonnegative(b)) return false;
  *result = dim_floor_div(dim_max(a, dim_of(0)), b);
  if (!dim_at_most(dim_of(1), dim_add(a, b)))
    *result = dim_sub(*result, dim_floor_div(dim_max(negated(a), dim_of(0)), b));
  if (flips) *result = negated(*result);
  return true;
}

static bool saturated(Dim dim) { return dim_is(dim, INT64_MAX) || dim_is(dim, INT64_MIN); }

static bool track_pair(BinaryKind kind, bool is_real, Dim a, Dim b, Dim *result) {
  switch (kind) {
  case BINARY_ADD: *result = dim_add(a, b); return !saturated(*result);
  case BINARY_SUBTRACT: *result = dim_sub(a, b); return !saturated(*result);
  case BINARY_MULTIPLY:
    *result = dim_mul(a, b);
    // No integer stands for minus zero.
    return !saturated(*result) && !(is_real && dim_is(*result, 0));
  case BINARY_DIVIDE:
    if (!truncated_quotient(a, b, result)) return false;
    return !is_real || (dim_is_integer(b) && !dim_is(a, 0) && dim_equal(dim_mul(*result, b), a));
  case BINARY_MINIMUM: *result = dim_min(a, b); return true;
  case BINARY_MAXIMUM: *result = dim_max(a, b); return true;
  default: return false;
  }
}

static bool track_arithmetic(const InferContext *ctx, const void *state, const Dim *operands,
                             Dim *result) {
  const Combination *op = state;
  bool is_real = type_in(ctx->inputs[0]->type, TYPES_FLOAT);
  *result = operands[0];
  for (int i = 1; i < ctx->input_count; i++)
    if (!track_pair(op->kind, is_real, *result, operands[i], result)) return false;
  return true;
}

static Status infer_untracked(InferContext *ctx, const void *state) {
  for (int i = 1; i < ctx->input_count; i++)
    TRY(require_same_type(ctx, i, 0));
  return infer_broadcast_output(ctx, state, ctx->inputs[0]->type);
}

static Status infer_arithmetic(InferContext *ctx, const void *state) {
  const Combination *op = state;
  TRY(infer_untracked(ctx, state));
  if (ctx->analysis && !op->alignment.is_set)
    track_elements(ctx, ctx->input_count, track_arithmetic, op);
  return OK;
}

static Status run_arithmetic(RunContext *ctx, const void *state) {
  const Combination *op = state;
  Tensor storage;
  const Tensor *b = aligned_operand(ctx, &op->alignment, &storage);
  return combine_tensors(ctx->pool, op->kind, ctx->inputs[0], b, ctx->outputs[0]);
}

static Status parse_prelu(ParseContext *ctx, void *state) {
  *(Combination *)state = (Combination){{.is_set = ctx->opset < 7, .axis = 1}, BINARY_LEAKY};
  return OK;
}

// Before opset 7, a vector of slopes has one for each channel.
static const Combination *prelu_for_ranks(const Combination *op, int input_rank, int slope_rank) {
  static const Combination from_the_right = {.kind = BINARY_LEAKY};
  return slope_rank == 1 && input_rank > 1 ? op : &from_the_right;
}

static Status infer_prelu(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  const Combination *op = prelu_for_ranks(state, input->rank, ctx->inputs[1]->rank);
  if (op->alignment.is_set) return infer_untracked(ctx, op);
  TRY(require_same_type(ctx, 1, 0));
  TRY(require_broadcast_to(ctx, 1, input->rank, input->dims));
  return infer_same(ctx, state);
}

static Status run_prelu(RunContext *ctx, const void *state) {
  return run_arithmetic(ctx, prelu_for_ranks(state, ctx->inputs[0]->rank, ctx->inputs[1]->rank));
}

static void lanes_prelu(Lanes *lanes, const void *state) {
  lanes_aligned(lanes, prelu_for_ranks(state, lanes->inputs[0]->rank, lanes->inputs[1]->rank));
}

static Status parse_mod(ParseContext *ctx, void *state) {
  ((Combination *)state)->truncates = parse_flag(ctx, "fmod", false);
  return OK;
}

static bool track_mod(const InferContext *ctx, const void *state, const Dim *operands,
                      Dim *result) {
  Dim a = operands[0], b = operands[1], quotient;
  if (type_in(ctx->inputs[0]->type, TYPES_FLOAT) || dim_is(b, 0)) return false;
  if (!((const Combination *)state)->truncates)
    quotient = dim_floor_div(a, b);
  else if (!truncated_quotient(a, b, &quotient))
    return false;
  Dim whole = dim_mul(quotient, b);
  *result = dim_sub(a, whole);
  return !saturated(quotient) && !saturated(whole);
}

static Status infer_mod(InferContext *ctx, const void *state) {
  TRY(infer_untracked(ctx, state));
  track_elements(ctx, 2, track_mod, state);
  return OK;
}

static double real_remainder(double a, double b, bool truncates) {
  double rest = fmod(a, b);
  if (truncates) return rest;
  return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static void mod_floats(Tile *tile) {
  const float *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((float *)tile->output)[i] = real_remainder(a[i], b[i], *(const bool *)tile->parameters);
}

static void mod_doubles(Tile *tile) {
  const double *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((double *)tile->output)[i] = real_remainder(a[i], b[i], *(const bool *)tile->parameters);
}

static void mod_signed(Tile *tile) {
  const int64_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  bool truncates = *(const bool *)tile->parameters;
  for (int64_t i = 0; i < tile->count; i++) {
    tile->refused |= b[i] == 0;
    int64_t rest = b[i] == 0 || b[i] == -1 ? 0 : a[i] % b[i];
    ((int64_t *)tile->output)[i] =
        !truncates && rest != 0 && (rest < 0) != (b[i] < 0) ? rest + b[i] : rest;
  }
}

static void mod_unsigned(Tile *tile) {
  const uint64_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++) {
    tile->refused |= b[i] == 0;
    ((uint64_t *)tile->output)[i] = b[i] ? a[i] % b[i] : 0;
  }
}

static Status run_mod(RunContext *ctx, const void *state) {
  static const PairLoops loops = {mod_floats, mod_doubles, mod_signed, mod_unsigned};
  const Combination *op = state;
  bool done = map_pair(ctx->pool, &loops, &op->truncates, 30, ctx->inputs[0], ctx->inputs[1],
                       ctx->outputs[0]);
  return done ? OK : fail_division_by_zero();
}

// The shape of the first two inputs alone may be smaller than the output's.
static Tensor *partial_result(RunContext *ctx, const Tensor *a, const Tensor *b) {
  Tensor *output = ctx->outputs[0];
  int64_t dims[MAX_RANK];
  for (int back = 1; back <= output->rank; back++) {
    bool moves = (back <= a->rank && a->dims[a->rank - back] != 1) ||
                 (back <= b->rank && b->dims[b->rank - back] != 1);
    dims[output->rank - back] = moves ? output->dims[output->rank - back] : 1;
  }
  if (dims_product(dims, 0, output->rank) == output->count) return output;
  return tensor_new(ctx->scratch, output->type, output->rank, dims);
}

static Status run_variadic(RunContext *ctx, const void *state) {
  const Tensor *total = ctx->inputs[0];
  if (ctx->input_count == 1) memcpy(ctx->outputs[0]->data, total->data, tensor_bytes(total));
  for (int i = 1; i < ctx->input_count; i++) {
    Tensor *next = partial_result(ctx, total, ctx->inputs[i]);
    TRY(combine_tensors(ctx->pool, ((const Combination *)state)->kind, total, ctx->inputs[i],
                        next));
    total = next;
  }
  return OK;
}

static Status run_mean(RunContext *ctx, const void *state) {
  TRY(run_variadic(ctx, state));
  Tensor *output = ctx->outputs[0];
  double count = ctx->input_count;
  Tensor divisor = {.type = TYPE_F64, .count = 1, .data = &count};
  return combine_tensors(ctx->pool, BINARY_DIVIDE, output, &divisor, output);
}

static const BinaryKind add = BINARY_ADD, subtract = BINARY_SUBTRACT, multiply = BINARY_MULTIPLY,
                        divide = BINARY_DIVIDE, minimum = BINARY_MINIMUM, maximum = BINARY_MAXIMUM;

#define PAIR                                                                                       \
  .min_inputs = 2, .types = TYPES_NUMBER, .flags = OP_ELEMENTWISE,                                 \
  .in_place = INPUT_BIT(0) | INPUT_BIT(1), .state_size = sizeof(Combination)
#define BASIC                                                                                      \
  PAIR, .parse = parse_arithmetic, .infer = infer_arithmetic, .run = run_arithmetic,               \
        .lanes = lanes_aligned
#define MANY                                                                                       \
  .min_inputs = 1, .max_inputs = VARIADIC, .flags = OP_ELEMENTWISE,                                \
  .state_size = sizeof(Combination), .parse = parse_kind, .lanes = lanes_elementwise

const Operator arithmetic_operators[] = {
    {"Add", BASIC, .variant = &add, .arithmetic = DOES_ADD},
    {"Sub", BASIC, .variant = &subtract, .arithmetic = DOES_ADD},
    {"Mul", BASIC, .variant = &multiply, .arithmetic = DOES_MULTIPLY},
    {"Div", BASIC, .variant = &divide, .arithmetic = DOES_DIVIDE},
    {"Mod", PAIR, .parse = parse_mod, .infer = infer_mod, .run = run_mod,
     .lanes = lanes_elementwise, .arithmetic = DOES_STEP},
    {"PRelu", PAIR, .parse = parse_prelu, .infer = infer_prelu, .run = run_prelu,
     .lanes = lanes_prelu, .arithmetic = DOES_MULTIPLY},
    {"Min", MANY, .types = TYPES_NUMBER, .variant = &minimum, .infer = infer_arithmetic,
     .run = run_variadic, .arithmetic = DOES_SELECT},
    {"Max", MANY, .types = TYPES_NUMBER, .variant = &maximum, .infer = infer_arithmetic,
     .run = run_variadic, .arithmetic = DOES_SELECT},
    {"Sum", MANY, .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .variant = &add,
     .infer = infer_untracked, .run = run_variadic, .arithmetic = DOES_ADD},
    {"Mean", MANY, .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .variant = &add,
     .infer = infer_untracked, .run = run_mean, .arithmetic = DOES_SUM},
    {0},
};
