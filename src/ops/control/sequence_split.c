// Cutting a tensor into a sequence, and joining one.
#include <inttypes.h>

#include "ops/control/containers.h"
#include "ops/control/iteration.h"
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

typedef struct {
  int64_t axis;
  bool items_lack_axis;
} Pieces;

static Status parse_cutting(ParseContext *ctx, void *state) {
  *(Pieces *)state = (Pieces){parse_integer(ctx, "axis", 0), !parse_flag(ctx, "keepdims", true)};
  return OK;
}

// The specification ignores keepdims beside any split. But PyTorch writes unbind as a split of 1
// without keepdims, and ONNX Runtime then drops the axis.
static bool drops_axis(const Pieces *op, bool is_listed, int64_t length) {
  return op->items_lack_axis && !is_listed && length == 1;
}

static Status infer_cutting(InferContext *ctx, const void *state) {
  const Pieces *op = state;
  const Fact *input = ctx->inputs[0], *split = infer_input(ctx, 1);
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_rank(ctx, 1, 0, 1));
  infer_sequence(ctx, input->type, -1);
  if (input->rank < 0) return OK;
  int cut;
  TRY(resolve_axis(op->axis, input->rank, &cut));
  if (split && !split->values) return OK;

  bool is_listed = split && split->rank == 1;
  Dim size = input->dims[cut], length = split && !is_listed ? split->values[0] : dim_of(1);
  if (!is_listed && (size.is_symbolic || length.is_symbolic || length.value <= 0)) return OK;
  int64_t count = is_listed ? split->dims[0].value : ceil_div(size.value, length.value);
  const bool drops = drops_axis(op, is_listed, length.value);
  Fact *items = infer_sequence(ctx, input->type, count);
  for (int i = 0; items && i < count; i++) {
    if (is_listed)
      TRY(size_from_operand(ctx, split->values, i, &length));
    else if (i == count - 1)
      length = dim_sub(size, dim_mul(length, dim_of(i)));
    Fact *item = &items[i];
    *item = (Fact){KIND_TENSOR, input->type, 0, NEW_ARRAY(ctx->arena, Dim, input->rank)};
    for (int axis = 0; axis < input->rank; axis++)
      if (axis != cut)
        item->dims[item->rank++] = input->dims[axis];
      else if (!drops)
        item->dims[item->rank++] = length;
  }
  return OK;
}

static Status count_pieces(const Tensor *split, int64_t size, int64_t *count) {
  if (!split || split->rank == 0) {
    int64_t length = split ? tensor_integer_at(split, 0) : 1;
    if (length <= 0)
      return fail(RUN_FAILED, "the pieces' length is %" PRId64 ", but must be positive", length);
    *count = ceil_div(size, length);
    return OK;
  }
  int64_t sum = 0;
  for (int64_t i = 0; i < split->count; i++) {
    int64_t length = tensor_integer_at(split, i);
    if (length < 0)
      return fail(RUN_FAILED, "piece %" PRId64 " has the negative length %" PRId64, i, length);
    sum = saturating_add(sum, length);
  }
  *count = split->count;
  if (sum == size) return OK;
  return fail(RUN_FAILED, "the pieces add up to %" PRId64 ", but the axis has size %" PRId64, sum,
              size);
}

static Status run_cutting(RunContext *ctx, const void *state) {
  const Pieces *op = state;
  const Tensor *input = ctx->inputs[0], *split = run_input(ctx, 1);
  int cut = axis_from_start(op->axis, input->rank);
  int64_t size = input->dims[cut], count = 0, dims[MAX_RANK];
  TRY(count_pieces(split, size, &count));
  const bool is_listed = split && split->rank == 1;
  const bool drops =
      drops_axis(op, is_listed, split && !is_listed ? tensor_integer_at(split, 0) : 1);
  Tensor *sequence = container_new(ctx->lasting, KIND_SEQUENCE, input->type, count);
  for (int64_t i = 0, start = 0; i < count; i++) {
    int64_t length =
        min_i64(split ? tensor_integer_at(split, split->rank ? i : 0) : 1, size - start);
    int rank = 0;
    for (int axis = 0; axis < input->rank; axis++)
      if (axis != cut)
        dims[rank++] = input->dims[axis];
      else if (!drops)
        dims[rank++] = length;
    Tensor *item = tensor_new(ctx->lasting, input->type, rank, dims);
    copy_piece_out(ctx->pool, input, cut, start, item);
    container_items(sequence)[i] = item;
    start += length;
  }
  run_set_output(ctx, 0, sequence);
  return OK;
}

static Status parse_joining(ParseContext *ctx, void *state) {
  parse_require(ctx, "axis");
  *(Pieces *)state = (Pieces){parse_integer(ctx, "axis", 0), parse_flag(ctx, "new_axis", false)};
  return OK;
}

// The items as they are at run time, so that one rule gives the shape there too.
static const Fact *items_at_run_time(InferContext *ctx, const Tensor *sequence) {
  Fact *items = NEW_ARRAY(ctx->arena, Fact, sequence->count);
  for (int64_t i = 0; i < sequence->count; i++)
    items[i] = fact_of_shape(ctx->arena, container_items(sequence)[i]);
  return items;
}

static Status infer_joining(InferContext *ctx, const void *state) {
  const Pieces *op = state;
  const Fact *sequence = ctx->inputs[0], *items = sequence->items;
  TRY(require_kind(ctx, 0, KIND_SEQUENCE));
  int64_t count = sequence->item_count;
  if (sequence->constant) {
    items = items_at_run_time(ctx, sequence->constant);
    count = sequence->constant->count;
  }
  for (int64_t i = 0; items && i < count; i++)
    if (items[i].rank < 0) items = NULL;
  if (!items) return infer_unknown_output(ctx, 0, sequence->type, -1);
  if (count == 0) return fail(RUN_FAILED, "the sequence is empty, so there is nothing to join");

  Fact *joined = infer_output_like(ctx, 0, items->type, items);
  int summed = -1;
  if (!op->items_lack_axis) TRY(resolve_axis(op->axis, items->rank, &summed));
  for (int64_t i = 1; i < count; i++) {
    if (items[i].kind != KIND_TENSOR || items[i].rank != items->rank)
      return fail(RUN_FAILED, "item %" PRId64 " has %d axes, but the first has %d", i,
                  items[i].rank, items->rank);
    for (int axis = 0; axis < items->rank; axis++)
      if (axis == summed)
        joined->dims[axis] = dim_add(joined->dims[axis], items[i].dims[axis]);
      else
        TRY(require_equal(ctx, items->dims[axis], items[i].dims[axis], "the items' other axes"));
  }
  if (!op->items_lack_axis) return OK;
  return fact_with_axis(ctx->arena, joined, op->axis, dim_of(count), joined);
}

static Status run_joining(RunContext *ctx, const void *state) {
  const Pieces *op = state;
  const Tensor *sequence = ctx->inputs[0];
  Tensor *output = ctx->outputs[0];
  int axis = axis_from_start(op->axis, output->rank);
  for (int64_t i = 0, start = 0; i < sequence->count; i++) {
    const Tensor *item = container_items(sequence)[i];
    copy_piece_in(ctx->pool, item, output, axis, start);
    start += op->items_lack_axis ? 1 : item->dims[axis];
  }
  return OK;
}

const Operator sequence_piece_operators[] = {
    {"SplitToSequence", .min_inputs = 1, .max_inputs = 2, .flags = OP_PARTIAL_FACTS,
     .state_size = sizeof(Pieces), .parse = parse_cutting, .infer = infer_cutting,
     .run = run_cutting},
    {"ConcatFromSequence", .min_inputs = 1, .flags = CONTAINER_FLAGS, .state_size = sizeof(Pieces),
     .parse = parse_joining, .infer = infer_joining, .run = run_joining},
    {0},
};
