// Operators that give the same elements another shape.
#include <inttypes.h>

#include "ops/movement/operands.h"

static Status infer_identity(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  if (input->kind != KIND_TENSOR || input->rank < 0)
    ctx->outputs[0] = *input;
  else
    infer_output_like(ctx, 0, input->type, input);
  return OK;
}

// The internal operator NotEmpty stands in for a later node that could not take an empty axis.
static Status infer_not_empty(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  const int64_t axis = ((const AlongAxis *)state)->axis;
  if (dim_is(input->dims[axis], 0))
    return status_from_input(fail(RUN_FAILED, "axis %" PRId64 " of %s must not be empty", axis,
                                  fact_format(ctx->arena, input)),
                             ctx->node->inputs[0]);
  Fact *output = infer_output(ctx, 0, input->type, input->rank);
  for (int i = 0; i < input->rank; i++)
    output->dims[i] = i == axis ? dim_max(input->dims[i], dim_of(1)) : input->dims[i];
  return OK;
}

// An axis is carried through where it has the same size, and as many elements before it.
static void lanes_reshaped(Lanes *lanes, const void *state) {
  const Fact *input = lanes->inputs[0], *output = lanes->outputs[0];
  for (int from = 0, next = 0; from < input->rank; from++)
    for (int to = next; to < output->rank; to++) {
      if (!dim_equal(input->dims[from], output->dims[to]) ||
          !dim_equal(dim_product(input->dims, 0, from), dim_product(output->dims, 0, to)))
        continue;
      lane_input(lanes, to, 0, from);
      lane_output(lanes, to, 0, to);
      next = to + 1;
      break;
    }
}

typedef struct {
  bool allow_zero;
} Reshape;

static Status parse_reshape(ParseContext *ctx, void *state) {
  ((Reshape *)state)->allow_zero = parse_flag(ctx, "allowzero", false);
  return OK;
}

static Dim product_without_zeros(const Fact *fact, int *zeros) {
  Dim product = dim_of(1);
  for (int axis = 0; axis < fact->rank; axis++)
    if (dim_is(fact->dims[axis], 0))
      ++*zeros;
    else
      product = dim_mul(product, fact->dims[axis]);
  return product;
}

// What -1 stands for, while the output has 1 in its place. Empty axes cancel, so that a batch of no
// rows gets the other sizes that any batch would.
static Dim remaining_size(const Fact *input, const Fact *output) {
  int input_zeros = 0, output_zeros = 0;
  Dim total = product_without_zeros(input, &input_zeros);
  Dim others = product_without_zeros(output, &output_zeros);
  return input_zeros > output_zeros ? dim_of(0) : dim_floor_div(total, others);
}

static Dim plus_one(const Symbol *symbol, Dim itself, void *context) {
  return dim_add(itself, dim_of(1));
}

static Dim zero_for(const Symbol *symbol, Dim itself, void *chosen) {
  return symbol == chosen ? dim_of(0) : itself;
}

static bool leaves_filled(const Symbol *symbol, void *axis) {
  return !dim_is(dim_substitute(*(Dim *)axis, zero_for, (void *)symbol), 0);
}

// A symbolic size in the target may turn out to be 0, which copies `axis`, or -1. True if it is
// the output's size even so.
static bool stands_for_itself(Dim size, Dim axis) {
  if (dim_at_most(dim_of(1), size) || dim_at_most(axis, size)) return true;
  // It is 0 only if one of its symbols is, and each of those empties the axis too.
  return dim_is_nonnegative(size) && dim_at_most(dim_of(1), dim_substitute(size, plus_one, NULL)) &&
         !dim_find_symbol(size, leaves_filled, &axis);
}

static Status read_target(InferContext *ctx, const Reshape *op, const Dim *target, Fact *output,
                          int *open_axis) {
  const Fact *input = ctx->inputs[0];
  for (int axis = 0; axis < output->rank; axis++) {
    Dim *size = &output->dims[axis];
    if (target && dim_is(target[axis], -1)) {
      if (*open_axis >= 0)
        return fail(RUN_FAILED, "the shape %s has -1 twice, but only one size can be left open",
                    dim_format_shape(ctx->arena, target, output->rank));
      *open_axis = axis;
      *size = dim_of(1);
    } else if (target && dim_is(target[axis], 0) && !op->allow_zero) {
      if (input->rank >= 0 && axis >= input->rank)
        return fail(RUN_FAILED, "the 0 at position %d of the shape copies an axis that %s lacks",
                    axis, fact_format(ctx->arena, input));
      *size = input->rank < 0 ? infer_unknown(ctx) : input->dims[axis];
    } else {
      TRY(size_from_operand(ctx, target, axis, size));
      const Dim copied = op->allow_zero || axis >= input->rank ? dim_of(0) : input->dims[axis];
      if (size->is_symbolic && ctx->analysis->for_all_sizes &&
          (input->rank < 0 || !stands_for_itself(*size, copied)))
        *size = infer_unknown(ctx);
    }
  }
  return OK;
}

static Status infer_reshape(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0], *shape = ctx->inputs[1];
  if (shape->rank < 0 || shape->type == TYPE_UNKNOWN)
    return infer_unknown_output(ctx, 0, input->type, -1);
  TRY(require_rank(ctx, 1, 1, 1));
  const Dim *target;
  int rank, open_axis = -1;
  TRY(infer_values(ctx, 1, MAX_RANK, &target, &rank));
  if (rank < 0) return infer_unknown_output(ctx, 0, input->type, -1);

  Fact *output = infer_output(ctx, 0, input->type, rank);
  TRY(read_target(ctx, state, target, output, &open_axis));
  if (open_axis >= 0)
    output->dims[open_axis] = input->rank < 0 ? infer_unknown(ctx) : remaining_size(input, output);
  if (input->rank < 0 || !target) return OK;

  Status status = require_equal(ctx, fact_count(input), fact_count(output), "the element counts");
  if (status == OK) return OK;
  status_free(status);
  return fail(RUN_FAILED, "cannot reshape %s (%s elements) to %s", fact_format(ctx->arena, input),
              dim_format(ctx->arena, fact_count(input)),
              dim_format_shape(ctx->arena, target, rank));
}

static Status parse_flatten(ParseContext *ctx, void *state) {
  ((AlongAxis *)state)->axis = parse_integer(ctx, "axis", 1);
  return OK;
}

static Status infer_flatten(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  if (input->rank < 0) return infer_unknown_output(ctx, 0, input->type, 2);
  int64_t axis = ((const AlongAxis *)state)->axis;
  if (axis < -input->rank || axis > input->rank)
    return fail(INVALID_MODEL, "axis is %" PRId64 ", but must be from %d to %d", axis, -input->rank,
                input->rank);
  int cut = axis_from_start(axis, input->rank);
  Fact *output = infer_output(ctx, 0, input->type, 2);
  output->dims[0] = dim_product(input->dims, 0, cut);
  output->dims[1] = dim_product(input->dims, cut, input->rank);
  return OK;
}

// An axis that is alone on its side of the cut stays what it is.
static void lanes_flatten(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank, cut = axis_from_start(((const AlongAxis *)state)->axis, rank);
  if (cut == 1) lane_through(lanes, 0);
  if (cut == rank - 1) {
    lane_input(lanes, 1, 0, cut);
    lane_output(lanes, 1, 0, 1);
  }
}

// Squeeze and Unsqueeze have their axes in an attribute up to opset 12, and then in input 1.
static Status parse_axes(ParseContext *ctx, void *state) {
  *(Integers *)state = parse_integers(ctx, "axes");
  parse_unless_input(ctx, "axes", 1);
  return OK;
}

static Status read_axes(InferContext *ctx, Integers *axes) {
  if (!infer_input(ctx, 1)) return OK;
  int count;
  TRY(infer_integers(ctx, 1, MAX_RANK, &axes->items, &count));
  axes->count = count;
  return OK;
}

static Status infer_squeeze(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  Integers axes = *(const Integers *)state;
  TRY(read_axes(ctx, &axes));
  if (axes.count != 0 && !axes.items)
    return infer_unknown_output(ctx, 0, input->type,
                                axes.count < 0 ? -1 : max_i64(input->rank - axes.count, -1));
  unsigned dropped = 0;
  TRY(resolve_axes(axes.items, axes.count, input->rank, &dropped));
  bool finds_ones = !axes.count && !infer_input(ctx, 1);
  for (int axis = 0; axis < input->rank; axis++) {
    Dim size = input->dims[axis];
    if (dim_is(size, 1)) {
      dropped |= (unsigned)finds_ones << axis;
    } else if (finds_ones) {
      if (!dim_differs(size, dim_of(1))) return infer_unknown_output(ctx, 0, input->type, -1);
    } else if (dropped >> axis & 1) {
      TRY(require_equal(ctx, size, dim_of(1),
                        arena_format(ctx->arena, "the size of squeezed axis %d and 1", axis)));
    }
  }
  Fact *output = infer_output(ctx, 0, input->type, input->rank - __builtin_popcount(dropped));
  for (int axis = 0, kept = 0; axis < input->rank; axis++)
    if (!(dropped >> axis & 1)) output->dims[kept++] = input->dims[axis];
  return OK;
}

static Status infer_unsqueeze(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  Integers axes = *(const Integers *)state;
  if (!axes.items && !infer_input(ctx, 1)) return fail(INVALID_MODEL, "the axes are missing");
  TRY(read_axes(ctx, &axes));
  if (axes.count < 0) return infer_unknown_output(ctx, 0, input->type, -1);
  int64_t rank = input->rank + axes.count;
  if (rank > MAX_RANK)
    return fail(UNSUPPORTED, "the output would have %" PRId64 " axes, but the limit is %d", rank,
                MAX_RANK);
  if (axes.count > 0 && !axes.items) return infer_unknown_output(ctx, 0, input->type, rank);
  unsigned added = 0;
  TRY(resolve_axes(axes.items, axes.count, rank, &added));
  Fact *output = infer_output(ctx, 0, input->type, rank);
  for (int axis = 0, kept = 0; axis < rank; axis++)
    output->dims[axis] = added >> axis & 1 ? dim_of(1) : input->dims[kept++];
  return OK;
}

static void lanes_squeezed(Lanes *lanes, const void *state) {
  const Fact *input = lanes->inputs[0], *output = lanes->outputs[0];
  Integers axes = *(const Integers *)state;
  int64_t integers[MAX_RANK];
  if (lanes->input_count > 1 && lanes->inputs[1]) {
    int count = 0;
    axes.items = lane_integers(lanes, 1, integers, &count);
    axes.count = count;
    if (!axes.items) return;
  } else if (!axes.count) {
    lanes_reshaped(lanes, NULL);
    return;
  }
  bool grows = output->rank > input->rank;
  int rank = grows ? output->rank : input->rank;
  unsigned ones = 0;
  for (int i = 0; i < axes.count; i++)
    ones |= 1U << axis_from_start(axes.items[i], rank);
  for (int axis = 0, kept = 0; axis < rank; axis++) {
    if (ones >> axis & 1) continue;
    int to = grows ? axis : kept;
    lane_input(lanes, to, 0, grows ? kept : axis);
    lane_output(lanes, to, 0, to);
    kept++;
  }
}

#define IDENTITY                                                                                   \
  .min_inputs = 1, .flags = OP_VIEW | OP_CONTAINERS | OP_PARTIAL_FACTS, .moves = INPUT_BIT(0),     \
  .infer = infer_identity, .lanes = lanes_all_through, .arithmetic = DOES_SELECT

const Operator view_operators[] = {
    {"Identity", IDENTITY},
    // ONNX Runtime leaves these in a model that it saves from a session with a GPU.
    {"MemcpyFromHost", IDENTITY},
    {"MemcpyToHost", IDENTITY},
    {"NotEmpty", DOMAIN_INTERNAL, .min_inputs = 1, .flags = OP_VIEW, .moves = INPUT_BIT(0),
     .state_size = sizeof(AlongAxis), .parse = parse_along_axis, .infer = infer_not_empty,
     .lanes = lanes_all_through, .arithmetic = DOES_SELECT},
    {"Reshape", .since = 5, .min_inputs = 2, .flags = OP_VIEW | OP_PARTIAL_FACTS,
     .moves = INPUT_BIT(0), .state_size = sizeof(Reshape), .parse = parse_reshape,
     .infer = infer_reshape, .lanes = lanes_reshaped, .size_inputs = INPUT_BIT(1),
     .arithmetic = DOES_SELECT},
    {"Flatten", .min_inputs = 1, .flags = OP_VIEW | OP_PARTIAL_FACTS, .moves = INPUT_BIT(0),
     .state_size = sizeof(AlongAxis), .parse = parse_flatten, .infer = infer_flatten,
     .lanes = lanes_flatten, .arithmetic = DOES_SELECT},
    {"Squeeze", .min_inputs = 1, .max_inputs = 2, .flags = OP_VIEW, .moves = INPUT_BIT(0),
     .state_size = sizeof(Integers), .parse = parse_axes, .infer = infer_squeeze,
     .lanes = lanes_squeezed, .steering_inputs = INPUT_BIT(1), .arithmetic = DOES_SELECT},
    {"Unsqueeze", .min_inputs = 1, .max_inputs = 2, .flags = OP_VIEW, .moves = INPUT_BIT(0),
     .state_size = sizeof(Integers), .parse = parse_axes, .infer = infer_unsqueeze,
     .lanes = lanes_squeezed, .steering_inputs = INPUT_BIT(1), .arithmetic = DOES_SELECT},
    {0},
};
