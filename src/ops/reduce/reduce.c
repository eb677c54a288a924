// The Reduce operators, and the normalizations that are made of them.
#include "ops/elementwise/binary.h"
#include "ops/elementwise/broadcast.h"
#include "ops/reduce/blocks.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

#include <math.h>

// Large enough to share among threads, and small enough to stay in their caches once converted.
enum { BLOCK_ELEMENTS = 1 << 17 };

typedef struct {
  FoldKind fold;
  enum { THEN_NOTHING, THEN_DIVIDE, THEN_ROOT, THEN_LOG, LOG_OF_EXPONENTIALS } finish;
} Recipe;

typedef struct {
  Recipe recipe;
  Integers axes;
  bool keeps_axes, empty_means_none;
  bool only_centres; // MeanVarianceNormalization leaves the variance as it is
  double epsilon;    // Or adds this to the deviation
} Reduce;

static Status parse_reduce(ParseContext *ctx, void *state) {
  *(Reduce *)state =
      (Reduce){*(const Recipe *)ctx->variant, parse_integers(ctx, "axes"),
               parse_flag(ctx, "keepdims", true), parse_flag(ctx, "noop_with_empty_axes", false)};
  parse_unless_input(ctx, "axes", 1);
  return OK;
}

// `given` is input 1 if there is one, and has at most MAX_RANK elements.
static Status reduced_axes(const Reduce *op, int rank, const Tensor *given, unsigned *mask) {
  int64_t listed[MAX_RANK];
  Integers axes = given ? (Integers){listed, given->count} : op->axes;
  for (int i = 0; given && i < given->count; i++)
    listed[i] = tensor_integer_at(given, i);
  *mask = op->empty_means_none ? 0 : (1U << rank) - 1;
  if (axes.count) *mask = 0;
  for (int64_t i = 0; i < axes.count; i++) {
    int axis; // ONNX Runtime lets one be listed twice
    TRY(resolve_axis(axes.items[i], rank, &axis));
    *mask |= 1U << axis;
  }
  return OK;
}

// Follows a shape's sum, product or extreme.
static void track_reduce(InferContext *ctx, const Recipe *recipe) {
  static Dim (*const joins[])(Dim, Dim) = {[FOLD_SUM] = dim_add,
                                           [FOLD_PRODUCT] = dim_mul,
                                           [FOLD_MAXIMUM] = dim_max,
                                           [FOLD_MINIMUM] = dim_min};
  const Fact *input = ctx->inputs[0];
  Fact *output = &ctx->outputs[0];
  if (!input->values || input->constant || !is_trackable(ctx, input) || !is_trackable(ctx, output))
    return;
  int64_t count = fact_count(input).value;
  if (recipe->finish || !joins[recipe->fold] || count == 0 || !dim_is(fact_count(output), 1) ||
      type_in(input->type, TYPES_FLOAT))
    return;
  Dim *total = NEW(ctx->arena, Dim);
  *total = input->values[0];
  for (int64_t i = 1; i < count; i++) {
    *total = joins[recipe->fold](*total, input->values[i]);
    if (dim_is(*total, INT64_MAX) || dim_is(*total, INT64_MIN)) return;
  }
  *total = tracked_result(ctx, true, *total);
  output->values = total;
}

static Status infer_reduce(InferContext *ctx, const void *state) {
  const Reduce *op = state;
  const Fact *input = ctx->inputs[0];
  Tensor given = {.type = TYPE_I64};
  if (infer_input(ctx, 1)) {
    const int64_t *axes;
    int count;
    TRY(infer_integers(ctx, 1, MAX_RANK, &axes, &count));
    if (!axes) {
      int rank = op->keeps_axes                     ? input->rank
                 : count < 0 || count > input->rank ? -1
                                                    : input->rank - count;
      return infer_unknown_output(ctx, 0, input->type, rank);
    }
    given.data = (void *)axes;
    given.count = count;
  }
  unsigned mask;
  TRY(reduced_axes(op, input->rank, infer_input(ctx, 1) ? &given : NULL, &mask));
  Fact *output = infer_output(ctx, 0, input->type,
                              input->rank - (op->keeps_axes ? 0 : __builtin_popcount(mask)));
  for (int axis = 0, kept = 0; axis < input->rank; axis++) {
    if (!(mask >> axis & 1))
      output->dims[kept++] = input->dims[axis];
    else if (op->keeps_axes)
      output->dims[kept++] = dim_of(1);
  }
  track_reduce(ctx, &op->recipe);
  return OK;
}

static void lanes_reduce(Lanes *lanes, const void *state) {
  const Reduce *op = state;
  const Fact *given = lanes->input_count > 1 ? lanes->inputs[1] : NULL;
  if (given && !given->constant) return;
  unsigned mask;
  status_free(reduced_axes(op, lanes->inputs[0]->rank, given ? given->constant : NULL, &mask));
  for (int axis = 0, kept = 0; axis < lanes->inputs[0]->rank; axis++) {
    if (!(mask >> axis & 1)) {
      lane_input(lanes, kept, 0, axis);
      lane_output(lanes, kept, 0, kept);
    }
    kept += op->keeps_axes || !(mask >> axis & 1);
  }
}

// What a fold over no elements gives.
static void fill_with_neutral(const Recipe *recipe, Tensor *output) {
  ElementType type = output->type;
  double real = recipe->fold == FOLD_PRODUCT;
  if (recipe->fold == FOLD_MAXIMUM || recipe->finish >= THEN_LOG) real = -INFINITY;
  if (recipe->fold == FOLD_MINIMUM) real = INFINITY;
  if (recipe->finish == THEN_DIVIDE) real = NAN;
  uint64_t highest = UINT64_MAX >> (64 - type_bits(type) + type_in(type, TYPES_SIGNED));
  uint64_t integer = real == INFINITY ? highest : real == -INFINITY ? ~highest : real == 1;
  if (type == TYPE_BOOL) integer &= 1;
  bool is_real = type_in(type, TYPES_FLOAT);
  for (int64_t i = 0; i < output->count; i++)
    convert_elements(is_real ? TYPE_F64 : TYPE_U64, is_real ? (void *)&real : &integer, 0, type,
                     output->data, i, 1);
}

static void apply_to_floats(Tile *tile) {
  arithmetic_kernels()->unary(*(const UnaryKind *)tile->parameters, 0, 0, tile->inputs[0].data,
                              tile->output, tile->count);
}

static void apply_to_doubles(Tile *tile) {
  UnaryKind kind = *(const UnaryKind *)tile->parameters;
  double (*function)(double) = kind == UNARY_EXP ? exp : kind == UNARY_LOG ? log : sqrt;
  for (int64_t i = 0; i < tile->count; i++)
    ((double *)tile->output)[i] = function(((const double *)tile->inputs[0].data)[i]);
}

// The exponential, logarithm or square root of floats or doubles, in place.
static void apply(const RunContext *ctx, UnaryKind kind, Tensor *tensor) {
  Loop loop = tensor->type == TYPE_F32 ? apply_to_floats : apply_to_doubles;
  map_elements(ctx->pool,
               &(Elementwise){{tensor}, tensor, .loop = loop, .parameters = &kind, .cost = 4});
}

static Status combine_with(const RunContext *ctx, BinaryKind kind, Tensor *tensor, double number) {
  Tensor scalar = {.type = TYPE_F64, .count = 1, .data = &number};
  return combine_tensors(ctx->pool, kind, tensor, tensor_as(ctx->scratch, &scalar, tensor->type),
                         tensor);
}

// Replaces the infinities and NaN, or else the zeros, among floats or doubles.
static void replace_elements(Tensor *tensor, bool zeros, double replacement) {
  for (int64_t i = 0; i < tensor->count; i++) {
    double x = tensor->type == TYPE_F32 ? ((float *)tensor->data)[i] : ((double *)tensor->data)[i];
    if (zeros ? x == 0 : !isfinite(x))
      convert_elements(TYPE_F64, &replacement, 0, tensor->type, tensor->data, i, 1);
  }
}

// The blocks of an input that give one run of results, which are computed in `type`.
typedef struct {
  const RunContext *ctx; // Its scratch lasts as long as the results
  Arena *block_scratch;  // Reset for each block. NULL if there is only one
  const Blocks *blocks;
  int64_t index;
  ElementType type;
} Group;

// With a `shift`, folds the exponentials of the elements less that.
static Status fold_block(const RunContext *ctx, const Group *group, int64_t index, FoldKind kind,
                         const Tensor *shift, void *into, Tensor *result) {
  const Tensor block = block_at(group->blocks, group->index, index);
  const Tensor *terms = tensor_as(ctx->scratch, &block, group->type);
  if (shift) {
    Tensor *powers = tensor_new(ctx->scratch, group->type, block.rank, block.dims);
    TRY(combine_tensors(ctx->pool, BINARY_SUBTRACT, terms, shift, powers));
    apply(ctx, UNARY_EXP, powers);
    terms = powers;
  }
  *result = fold_axes(ctx, kind, terms, group->blocks->axes, into);
  return OK;
}

static Status fold_group(const Group *group, FoldKind kind, const Tensor *shift, void *into,
                         Tensor *total) {
  static const BinaryKind joins[] = {
      [FOLD_SUM] = BINARY_ADD,         [FOLD_MAGNITUDES] = BINARY_ADD,
      [FOLD_SQUARES] = BINARY_ADD,     [FOLD_PRODUCT] = BINARY_MULTIPLY,
      [FOLD_MAXIMUM] = BINARY_MAXIMUM, [FOLD_MINIMUM] = BINARY_MINIMUM};
  TRY(fold_block(group->ctx, group, 0, kind, shift, into, total));
  for (int64_t index = 1; index < group->blocks->blocks_per_group; index++) {
    const RunContext brief = {.pool = group->ctx->pool, .scratch = group->block_scratch};
    Tensor part;
    arena_reset(brief.scratch);
    TRY(fold_block(&brief, group, index, kind, shift, NULL, &part));
    TRY(combine_tensors(brief.pool, joins[kind], total, &part, total));
  }
  return OK;
}

// The largest element is taken out first, so that nothing overflows.
static Status log_of_exponentials(const Group *group, void *into, Tensor *result) {
  Tensor shift;
  TRY(fold_group(group, FOLD_MAXIMUM, NULL, NULL, &shift));
  replace_elements(&shift, false, 0);
  TRY(fold_group(group, FOLD_SUM, &shift, into, result));
  apply(group->ctx, UNARY_LOG, result);
  return combine_tensors(group->ctx->pool, BINARY_ADD, result, &shift, result);
}

static Status reduce_group(const Group *group, Recipe recipe, void *into, Tensor *result) {
  if (recipe.finish == LOG_OF_EXPONENTIALS) return log_of_exponentials(group, into, result);
  TRY(fold_group(group, recipe.fold, NULL, into, result));
  if (recipe.finish == THEN_DIVIDE) {
    const Tensor *input = group->blocks->input;
    int64_t folded = 1;
    for (int axis = 0; axis < input->rank; axis++)
      if (group->blocks->axes >> axis & 1) folded *= input->dims[axis];
    return combine_with(group->ctx, BINARY_DIVIDE, result, (double)folded);
  }
  if (recipe.finish)
    apply(group->ctx, recipe.finish == THEN_ROOT ? UNARY_SQUARE_ROOT : UNARY_LOG, result);
  return OK;
}

// With the contract of fold_axes.
static Status follow_recipe(const RunContext *ctx, Recipe recipe, const Tensor *input,
                            unsigned axes, void *into, Tensor *result) {
  const Blocks whole = cut_into_blocks(input, axes, input->count);
  return reduce_group(&(Group){.ctx = ctx, .blocks = &whole, .type = input->type}, recipe, into,
                      result);
}

static Status reduce_blocks(const RunContext *ctx, Recipe recipe, const Blocks *blocks,
                            ElementType type, Tensor *output) {
  const bool is_cut = blocks->cut >= 0;
  const RunContext own = {.pool = ctx->pool,
                          .scratch = is_cut ? arena_child(ctx->scratch) : ctx->scratch};
  Group group = {.ctx = &own,
                 .block_scratch = is_cut ? arena_child(ctx->scratch) : NULL,
                 .blocks = blocks,
                 .type = type};
  for (int64_t done = 0; group.index < blocks->groups; group.index++) {
    if (is_cut) arena_reset(own.scratch);
    Tensor result;
    void *into = type == output->type ? (char *)output->data + done * type_size(type) : NULL;
    TRY(reduce_group(&group, recipe, into, &result));
    if (!into)
      convert_elements(type, result.data, 0, output->type, output->data, done, result.count);
    done += result.count;
  }
  return OK;
}

static Status run_reduce(RunContext *ctx, const void *state) {
  const Reduce *op = state;
  const Tensor *input = ctx->inputs[0];
  Tensor *output = ctx->outputs[0];
  if (input->count == 0) {
    fill_with_neutral(&op->recipe, output);
    return OK;
  }
  unsigned axes;
  TRY(reduced_axes(op, input->rank, run_input(ctx, 1), &axes));
  ElementType type = arithmetic_type(input->type);
  if (type != TYPE_F32 && op->recipe.finish >= THEN_ROOT) type = TYPE_F64;
  const bool copies = type != input->type || op->recipe.finish == LOG_OF_EXPONENTIALS;
  const Blocks blocks = cut_into_blocks(input, axes, copies ? BLOCK_ELEMENTS : input->count);
  return reduce_blocks(ctx, op->recipe, &blocks, type, output);
}

static Status parse_lp_normalization(ParseContext *ctx, void *state) {
  Reduce *op = state;
  int64_t *axis = NEW(ctx->arena, int64_t);
  *axis = parse_axis(ctx);
  op->axes = (Integers){axis, 1};
  op->recipe = parse_bounded(ctx, "p", 2, 1, 2) == 1 ? (Recipe){FOLD_MAGNITUDES}
                                                     : (Recipe){FOLD_SQUARES, THEN_ROOT};
  return OK;
}

// Before opset 9 it was an experiment with other attributes, which ONNX Runtime still runs.
static Status parse_standardization(ParseContext *ctx, void *state) {
  static const int64_t all_but_channels[] = {0, 2, 3};
  Reduce *op = state;
  op->epsilon = parse_real(ctx, "epsilon", 1e-9f);
  if (ctx->opset < 9) {
    op->only_centres = !parse_flag(ctx, "normalize_variance", true);
    if (!parse_flag(ctx, "across_channels", false)) op->axes = (Integers){all_but_channels, 3};
  } else {
    op->axes =
        parse_has(ctx, "axes") ? parse_integers(ctx, "axes") : (Integers){all_but_channels, 3};
  }
  return OK;
}

static Status infer_normalization(InferContext *ctx, const void *state) {
  unsigned axes;
  TRY(reduced_axes(state, ctx->inputs[0]->rank, NULL, &axes));
  return infer_same(ctx, state);
}

static void lanes_normalization(Lanes *lanes, const void *state) {
  unsigned axes;
  status_free(reduced_axes(state, lanes->inputs[0]->rank, NULL, &axes));
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    if (!(axes >> axis & 1)) lane_through(lanes, axis);
}

static Status run_lp_normalization(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  unsigned axes;
  Tensor norm;
  TRY(reduced_axes(state, input->rank, NULL, &axes));
  TRY(follow_recipe(ctx, ((const Reduce *)state)->recipe, input, axes, NULL, &norm));
  replace_elements(&norm, true, INFINITY); // Such a vector becomes zero
  return combine_tensors(ctx->pool, BINARY_DIVIDE, input, &norm, ctx->outputs[0]);
}

// The variance is that of the centred values, which a large mean cannot spoil.
static Status run_standardization(RunContext *ctx, const void *state) {
  const Reduce *op = state;
  const Tensor *centred = ctx->inputs[0];
  Tensor mean, deviation, *output = ctx->outputs[0];
  unsigned axes;
  TRY(reduced_axes(state, output->rank, NULL, &axes));
  // The second round takes out what rounding the mean left over.
  for (int round = 0; round < 2; round++, centred = output) {
    TRY(follow_recipe(ctx, (Recipe){FOLD_SUM, THEN_DIVIDE}, centred, axes, NULL, &mean));
    TRY(combine_tensors(ctx->pool, BINARY_SUBTRACT, centred, &mean, output));
  }
  if (op->only_centres) return OK;
  TRY(follow_recipe(ctx, (Recipe){FOLD_SQUARES, THEN_DIVIDE}, output, axes, NULL, &deviation));
  apply(ctx, UNARY_SQUARE_ROOT, &deviation);
  TRY(combine_with(ctx, BINARY_ADD, &deviation, op->epsilon));
  return combine_tensors(ctx->pool, BINARY_DIVIDE, output, &deviation, output);
}

#define REDUCE(...)                                                                                \
  .min_inputs = 1, .max_inputs = 2, .variant = &(const Recipe){__VA_ARGS__},                       \
  .state_size = sizeof(Reduce), .parse = parse_reduce, .infer = infer_reduce, .run = run_reduce,   \
  .lanes = lanes_reduce, .steering_inputs = INPUT_BIT(1), .axes = AXES_REDUCED
#define NORMALIZATION                                                                              \
  .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .in_place = INPUT_BIT(0),     \
  .state_size = sizeof(Reduce), .infer = infer_normalization, .lanes = lanes_normalization

const Operator reduce_operators[] = {
    {"ReduceSum", REDUCE(FOLD_SUM), .types = TYPES_NUMBER, .arithmetic = DOES_SUM},
    {"ReduceMean", REDUCE(FOLD_SUM, THEN_DIVIDE), .types = TYPES_NUMBER, .arithmetic = DOES_SUM},
    {"ReduceProd", REDUCE(FOLD_PRODUCT), .types = TYPES_NUMBER},
    {"ReduceMax", REDUCE(FOLD_MAXIMUM), .types = TYPES_NUMBER | TYPE_BIT(TYPE_BOOL),
     .arithmetic = DOES_SELECT},
    {"ReduceMin", REDUCE(FOLD_MINIMUM), .types = TYPES_NUMBER | TYPE_BIT(TYPE_BOOL),
     .arithmetic = DOES_SELECT},
    {"ReduceL1", REDUCE(FOLD_MAGNITUDES), .types = TYPES_NUMBER, .arithmetic = DOES_SUM},
    {"ReduceL2", REDUCE(FOLD_SQUARES, THEN_ROOT), .types = TYPES_NUMBER},
    {"ReduceSumSquare", REDUCE(FOLD_SQUARES), .types = TYPES_NUMBER},
    {"ReduceLogSum", REDUCE(FOLD_SUM, THEN_LOG), .types = TYPES_NUMBER},
    {"ReduceLogSumExp", REDUCE(FOLD_SUM, LOG_OF_EXPONENTIALS), .types = TYPES_NUMBER},
    {"LpNormalization", NORMALIZATION, .parse = parse_lp_normalization, .run = run_lp_normalization,
     .axes = AXES_ONE, .default_axis = -1},
    {"MeanVarianceNormalization", NORMALIZATION, .parse = parse_standardization,
     .run = run_standardization},
    {0},
};
