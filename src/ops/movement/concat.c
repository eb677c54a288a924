// Joining tensors along an axis, and cutting one.
#include <inttypes.h>

#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

static Status parse_concat(ParseContext *ctx, void *state) {
  if (ctx->opset >= 4) parse_require(ctx, "axis");
  ((AlongAxis *)state)->axis = parse_axis(ctx);
  return OK;
}

// An input with nothing along the joined axis need not agree on the others. The standard says it
// must, but decoders are run with such placeholders for their first cache.
static Status merge_axis(InferContext *ctx, int joined, int axis, Dim *size) {
  int first = -1;
  bool is_sure = false, all_equal = true;
  for (int index = 0; index < ctx->input_count; index++) {
    const Dim *dims = ctx->inputs[index]->dims;
    all_equal &= dim_equal(dims[axis], ctx->inputs[0]->dims[axis]);
    if (dim_is(dims[joined], 0) && (first >= 0 || index < ctx->input_count - 1)) continue;
    if (first < 0) first = index;
    TRY(require_equal_axis(ctx, first, axis, index, axis));
    bool counts =
        !ctx->analysis || !ctx->analysis->for_all_sizes || dim_at_most(dim_of(1), dims[joined]);
    if (counts) *size = is_sure ? dim_merge(*size, dims[axis]) : dims[axis];
    is_sure |= counts;
  }
  if (!is_sure) *size = all_equal ? ctx->inputs[0]->dims[axis] : infer_unknown(ctx);
  return OK;
}

static Status infer_concat(InferContext *ctx, const void *state) {
  const Fact *first = ctx->inputs[0];
  int joined;
  TRY(resolve_axis(((const AlongAxis *)state)->axis, first->rank, &joined));
  Dim *dims = infer_output(ctx, 0, first->type, first->rank)->dims;
  dims[joined] = first->dims[joined];
  for (int index = 1; index < ctx->input_count; index++) {
    TRY(require_same_type(ctx, index, 0));
    TRY(require_rank(ctx, index, first->rank, first->rank));
    dims[joined] = dim_add(dims[joined], ctx->inputs[index]->dims[joined]);
  }
  for (int axis = 0; axis < first->rank; axis++)
    if (axis != joined) TRY(merge_axis(ctx, joined, axis, &dims[axis]));
  return OK;
}

static Status run_concat(RunContext *ctx, const void *state) {
  Tensor *output = ctx->outputs[0];
  int axis = axis_from_start(((const AlongAxis *)state)->axis, output->rank);
  int64_t start = 0;
  for (int index = 0; index < ctx->input_count; index++) {
    copy_piece_in(ctx->pool, ctx->inputs[index], output, axis, start);
    start += ctx->inputs[index]->dims[axis];
  }
  return OK;
}

static int describe_concat(const RunContext *ctx, const void *state, CopyPart *parts) {
  const Tensor *output = ctx->outputs[0];
  int axis = axis_from_start(((const AlongAxis *)state)->axis, output->rank), count = 0;
  int64_t start = 0;
  for (int index = 0; index < ctx->input_count; index++) {
    const Tensor *input = ctx->inputs[index];
    if (input->count) parts[count++] = (CopyPart){index, 0, piece_into(input, output, axis, start)};
    start += input->dims[axis];
  }
  return count;
}

static void lanes_concat(Lanes *lanes, const void *state) {
  int rank = lanes->outputs[0]->rank;
  int joined = axis_from_start(((const AlongAxis *)state)->axis, rank);
  for (int axis = 0; axis < rank; axis++)
    if (axis != joined) lane_broadcast(lanes, axis);
}

typedef struct {
  int64_t axis;
  Integers lengths; // Up to opset 12
  bool last_may_be_shorter;
} Split;

static Status parse_split(ParseContext *ctx, void *state) {
  Split *op = state;
  op->axis = parse_axis(ctx);
  op->lengths = parse_integers(ctx, "split");
  op->last_may_be_shorter = ctx->opset >= 18;
  int outputs = ctx->node->output_count;
  parse_unless_input(ctx, "split", 1);
  int64_t wanted = parse_integer(ctx, "num_outputs", outputs);
  if (wanted == outputs && op->lengths.count) wanted = op->lengths.count;
  if (wanted != outputs || outputs == 0)
    return fail(INVALID_MODEL,
                "the attributes ask for %" PRId64 " pieces, but there are %d outputs", wanted,
                outputs);
  return OK;
}

static Status split_evenly(InferContext *ctx, const Split *op, Dim size, Dim *lengths) {
  int pieces = ctx->output_count;
  Dim length = (op->last_may_be_shorter ? dim_ceil_div : dim_floor_div)(size, dim_of(pieces));
  Dim last = dim_sub(size, dim_mul(length, dim_of(pieces - 1)));
  if (dim_is_integer(size) &&
      (op->last_may_be_shorter ? last.value < 0 : last.value != length.value))
    return fail(RUN_FAILED, "an axis of size %" PRId64 " cannot be split into %d equal pieces",
                size.value, pieces);
  for (int index = 0; index < pieces; index++)
    lengths[index] = length;
  if (op->last_may_be_shorter) lengths[pieces - 1] = last;
  return OK;
}

static Status split_lengths(InferContext *ctx, const Split *op, Dim size, Dim *lengths) {
  int pieces = ctx->output_count, count;
  const Dim *given = lengths;
  if (infer_input(ctx, 1) && !dim_is(fact_count(ctx->inputs[1]), 0)) {
    TRY(require_equal(ctx, fact_count(ctx->inputs[1]), dim_of(pieces),
                      "the numbers of lengths and of outputs"));
    TRY(infer_values(ctx, 1, pieces, &given, &count));
  } else if (op->lengths.count) {
    for (int index = 0; index < pieces; index++)
      lengths[index] = dim_of(op->lengths.items[index]);
  } else {
    return split_evenly(ctx, op, size, lengths);
  }
  Dim sum = dim_of(0);
  for (int index = 0; index < pieces; index++) {
    TRY(size_from_operand(ctx, given, index, &lengths[index]));
    sum = dim_add(sum, lengths[index]);
  }
  return given ? require_equal(ctx, size, sum, "the axis's size and the sum of the pieces") : OK;
}

static Status infer_split(InferContext *ctx, const void *state) {
  const Split *op = state;
  const Fact *input = ctx->inputs[0];
  int cut;
  TRY(resolve_axis(op->axis, input->rank, &cut));
  Dim *lengths = NEW_ARRAY(ctx->arena, Dim, ctx->output_count);
  TRY(split_lengths(ctx, op, input->dims[cut], lengths));
  for (int index = 0; index < ctx->output_count; index++) {
    Dim *dims = infer_output(ctx, index, input->type, input->rank)->dims;
    for (int axis = 0; axis < input->rank; axis++)
      dims[axis] = axis == cut ? lengths[index] : input->dims[axis];
  }
  if (!ctx->analysis) ctx->plan = lengths;
  return OK;
}

static Status run_split(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const Dim *lengths = ctx->plan;
  int axis = axis_from_start(((const Split *)state)->axis, input->rank);
  int64_t start = 0;
  for (int index = 0; index < ctx->output_count; index++) {
    if (ctx->outputs[index]) copy_piece_out(ctx->pool, input, axis, start, ctx->outputs[index]);
    start += lengths[index].value;
  }
  return OK;
}

static int describe_split(const RunContext *ctx, const void *state, CopyPart *parts) {
  const Tensor *input = ctx->inputs[0];
  const Dim *lengths = ctx->plan;
  int axis = axis_from_start(((const Split *)state)->axis, input->rank), count = 0;
  int64_t start = 0;
  for (int index = 0; index < ctx->output_count; index++) {
    const Tensor *output = ctx->outputs[index];
    if (output && output->count)
      parts[count++] = (CopyPart){0, index, piece_out_of(input, axis, start, output)};
    start += lengths[index].value;
  }
  return count;
}

static void lanes_split(Lanes *lanes, const void *state) {
  lanes_except(lanes, 1U << axis_from_start(((const Split *)state)->axis, lanes->inputs[0]->rank));
}

const Operator piece_operators[] = {
    {"Concat", .min_inputs = 1, .max_inputs = VARIADIC, .moves = ALL_INPUTS,
     .state_size = sizeof(AlongAxis), .parse = parse_concat, .infer = infer_concat,
     .run = run_concat, .copies = describe_concat, .lanes = lanes_concat,
     .flags = OP_SHAPED_BY_SHAPES, .axes = AXES_ONE, .default_axis = 1, .arithmetic = DOES_SELECT},
    {"Split", .min_inputs = 1, .max_inputs = 2, .max_outputs = VARIADIC, .moves = INPUT_BIT(0),
     .state_size = sizeof(Split), .parse = parse_split, .infer = infer_split, .run = run_split,
     .copies = describe_split, .lanes = lanes_split, .size_inputs = INPUT_BIT(1), .axes = AXES_ONE,
     .arithmetic = DOES_SELECT},
    {0},
};
