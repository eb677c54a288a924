// Comparisons, and Where.
#include "base/vectorize.h"
#include "kernels/elementwise/comparison.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/elementwise.h"

#include <string.h>

typedef struct {
  Relation relation;
  bool swaps; // Of the second input to the first
} Order;

typedef struct {
  Alignment alignment;
  Order order;
} Comparison;

static Status parse_comparison(ParseContext *ctx, void *state) {
  ((Comparison *)state)->order = *(const Order *)ctx->variant;
  return parse_alignment(ctx, state);
}

static bool track_comparison(const InferContext *ctx, const void *state, const Dim *operands,
                             Dim *result) {
  const Order *order = state;
  Dim a = operands[order->swaps], b = operands[!order->swaps];
  bool holds, fails;
  if (order->relation == IS_EQUAL) {
    holds = dim_equal(a, b);
    fails = dim_differs(a, b);
  } else if (order->relation == IS_LESS) {
    holds = dim_at_most(a, b) && dim_differs(a, b);
    fails = dim_at_most(b, a);
  } else {
    holds = dim_at_most(a, b);
    fails = dim_at_most(b, a) && dim_differs(a, b);
  }
  *result = dim_of(holds);
  return holds || fails;
}

static Status infer_comparison(InferContext *ctx, const void *state) {
  const Comparison *op = state;
  TRY(require_same_type(ctx, 1, 0));
  TRY(infer_broadcast_output(ctx, &op->alignment, TYPE_BOOL));
  if (!op->alignment.is_set) track_elements(ctx, 2, track_comparison, &op->order);
  return OK;
}

typedef struct {
  CompareArrays kernel;
  Relation relation;
} NumberComparison;

static void compare_numbers(Tile *tile) {
  const NumberComparison *how = tile->parameters;
  how->kernel(how->relation, tile->inputs[0].data, tile->inputs[1].data, tile->output, tile->count);
}

static CompareArrays kernel_for(ElementType type) {
  const ComparisonKernels *kernels = comparison_kernels();
  switch (type) {
  case TYPE_F32: return kernels->floats;
  case TYPE_F64: return kernels->doubles;
  case TYPE_I64: return kernels->int64s;
  case TYPE_U64: return kernels->uint64s;
  default: return kernels->int32s;
  }
}

static void compare_strings(Tile *tile) {
  const String *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((uint8_t *)tile->output)[i] =
        a[i].size == b[i].size &&
        (a[i].size == 0 || memcmp(a[i].bytes, b[i].bytes, a[i].size) == 0);
}

static Status run_comparison(RunContext *ctx, const void *state) {
  const Comparison *op = state;
  Tensor storage;
  const Tensor *pair[] = {ctx->inputs[0], aligned_operand(ctx, &op->alignment, &storage)};
  const Tensor *a = pair[op->order.swaps], *b = pair[!op->order.swaps];
  if (a->type == TYPE_STRING) {
    map_elements(ctx->pool,
                 &(Elementwise){{a, b}, ctx->outputs[0], .loop = compare_strings, .cost = 30});
    return OK;
  }
  ElementType type = arithmetic_type(a->type);
  if (type == TYPE_I64 && a->type != TYPE_I64 && a->type != TYPE_U32) type = TYPE_I32;
  NumberComparison how = {kernel_for(type), op->order.relation};
  map_elements(
      ctx->pool,
      &(Elementwise){{a, b}, ctx->outputs[0], {type, type}, TYPE_BOOL, compare_numbers, &how});
  return OK;
}

static bool track_where(const InferContext *ctx, const void *state, const Dim *operands,
                        Dim *result) {
  *result = operands[dim_is(operands[0], 0) ? 2 : 1];
  return dim_is_integer(operands[0]) || dim_equal(operands[1], operands[2]);
}

static Status infer_where(InferContext *ctx, const void *state) {
  TRY(require_type(ctx, 1, TYPES_UNPACKED));
  TRY(require_same_type(ctx, 2, 1));
  TRY(infer_broadcast_output(ctx, NULL, ctx->inputs[1]->type));
  track_elements(ctx, 3, track_where, NULL);
  return OK;
}

// Masks instead of branches: conditions are often unpredictable.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SELECTION_LOOP(name, Type)                                                                 \
  static void name(Tile *tile) {                                                                   \
    const uint8_t *condition = tile->inputs[0].data;                                               \
    const Type *a = tile->inputs[1].data, *b = tile->inputs[2].data;                               \
    Type *y = tile->output;                                                                        \
    FOR_EACH_INDEX(i, tile->count)                                                                 \
      y[i] = b[i] ^ ((a[i] ^ b[i]) & -(Type)(condition[i] != 0));                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)
SELECTION_LOOP(select_1_byte, uint8_t)
SELECTION_LOOP(select_2_bytes, uint16_t)
SELECTION_LOOP(select_4_bytes, uint32_t)
SELECTION_LOOP(select_8_bytes, uint64_t)

static void select_16_bytes(Tile *tile) {
  const uint8_t *condition = tile->inputs[0].data;
  for (int64_t i = 0; i < tile->count; i++)
    memmove((char *)tile->output + 16 * i,
            (const char *)tile->inputs[condition[i] ? 1 : 2].data + 16 * i, 16);
}

static Status run_where(RunContext *ctx, const void *state) {
  static const Loop loops[] = {select_1_byte, select_2_bytes, select_4_bytes, select_8_bytes,
                               select_16_bytes};
  Tensor *output = ctx->outputs[0];
  Elementwise job = {{ctx->inputs[0], ctx->inputs[1], ctx->inputs[2]},
                     output,
                     .loop = loops[__builtin_ctz(type_size(output->type))]};
  map_elements(ctx->pool, &job);
  return OK;
}

#define COMPARISON                                                                                 \
  .min_inputs = 2, .flags = OP_ELEMENTWISE, .state_size = sizeof(Comparison),                      \
  .parse = parse_comparison, .infer = infer_comparison, .run = run_comparison,                     \
  .lanes = lanes_aligned

const Operator comparison_operators[] = {
    {"Equal", COMPARISON, .types = TYPES_NUMBER | TYPE_BIT(TYPE_BOOL) | TYPE_BIT(TYPE_STRING),
     .variant = &(const Order){IS_EQUAL}},
    {"Less", COMPARISON, .types = TYPES_NUMBER, .variant = &(const Order){IS_LESS}},
    {"LessOrEqual", COMPARISON, .types = TYPES_NUMBER, .variant = &(const Order){IS_AT_MOST}},
    {"Greater", COMPARISON, .types = TYPES_NUMBER, .variant = &(const Order){IS_LESS, true}},
    {"GreaterOrEqual", COMPARISON, .types = TYPES_NUMBER,
     .variant = &(const Order){IS_AT_MOST, true}},
    {"Where", .min_inputs = 3, .types = TYPE_BIT(TYPE_BOOL), .flags = OP_ELEMENTWISE,
     .in_place = INPUT_BIT(1) | INPUT_BIT(2), .infer = infer_where, .run = run_where,
     .lanes = lanes_elementwise, .arithmetic = DOES_SELECT},
    {0},
};
