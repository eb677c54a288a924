// Operators that put axes, or parts of axes, in another order.
#include "ops/movement/transpose.h"

#include <inttypes.h>

#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

typedef struct {
  int rank; // -1 without `perm`, which reverses the axes
  int8_t perm[MAX_RANK];
} Transpose;

static Status parse_transpose(ParseContext *ctx, void *state) {
  Transpose *op = state;
  Integers perm = parse_integers(ctx, "perm");
  if (perm.count > MAX_RANK)
    return fail(UNSUPPORTED, "perm has %" PRId64 " entries, but the limit is %d", perm.count,
                MAX_RANK);
  op->rank = perm.count ? perm.count : -1;
  unsigned seen;
  TRY(status_prefix(resolve_axes(perm.items, perm.count, perm.count, &seen), "perm: "));
  for (int axis = 0; axis < op->rank; axis++)
    op->perm[axis] = axis_from_start(perm.items[axis], op->rank);
  return OK;
}

void read_permutation(const Node *transpose, int rank, int64_t *permutation) {
  const Attribute *stated = node_attribute(transpose, "perm");
  for (int axis = 0; axis < rank; axis++)
    permutation[axis] = stated && stated->count == rank
                            ? axis_from_start(stated->integers[axis], rank)
                            : rank - 1 - axis;
}

static int source_axis(const Transpose *op, int axis, int rank) {
  return op->rank < 0 ? rank - 1 - axis : op->perm[axis];
}

static Status infer_transpose(InferContext *ctx, const void *state) {
  const Transpose *op = state;
  const Fact *input = ctx->inputs[0];
  int rank = input->rank;
  if (rank < 0) return infer_unknown_output(ctx, 0, input->type, op->rank);
  if (op->rank >= 0 && op->rank != rank)
    return fail(INVALID_MODEL, "perm has %d entries but the input has %d axes", op->rank, rank);
  Fact *output = infer_output(ctx, 0, input->type, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = input->dims[source_axis(op, axis, rank)];

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  for (int axis = 0; copy && axis < rank; axis++)
    copy_add_source_axis(copy, output->dims[axis].value, strides[source_axis(op, axis, rank)]);
  return OK;
}

static void lanes_transpose(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank;
  for (int axis = 0; axis < rank; axis++) {
    lane_input(lanes, axis, 0, source_axis(state, axis, rank));
    lane_output(lanes, axis, 0, axis);
  }
}

typedef struct {
  int64_t block;
  bool channel_first; // The depth is [channel, row, column], and not [row, column, channel]
} Blocks;

static Status parse_blocks(ParseContext *ctx, void *state) {
  Blocks *op = state;
  parse_require(ctx, "blocksize");
  op->block = parse_bounded(ctx, "blocksize", 1, 1, INT32_MAX);
  op->channel_first = parse_choice(ctx, "mode", "DCR CRD", 0);
  return OK;
}

static Status divide_axis(InferContext *ctx, int axis, int64_t divisor, Dim *quotient) {
  Dim size = ctx->inputs[0]->dims[axis];
  if (dim_is_integer(size) && size.value % divisor != 0)
    return fail(RUN_FAILED, "axis %d has size %" PRId64 ", but must be a multiple of %" PRId64,
                axis, size.value, divisor);
  *quotient = dim_floor_div(size, dim_of(divisor));
  return OK;
}

static Status infer_depth_to_space(InferContext *ctx, const void *state) {
  const Blocks *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 4, 4));
  Dim *dims = infer_output(ctx, 0, input->type, 4)->dims;
  dims[0] = input->dims[0];
  TRY(divide_axis(ctx, 1, op->block * op->block, &dims[1]));
  for (int axis = 2; axis < 4; axis++)
    dims[axis] = dim_mul(input->dims[axis], dim_of(op->block));

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  if (!copy) return OK;
  int64_t channel = op->channel_first ? op->block * op->block * strides[1] : strides[1];
  int64_t column = op->channel_first ? strides[1] : dims[1].value * strides[1];
  copy_add_source_axis(copy, dims[0].value, strides[0]);
  copy_add_source_axis(copy, dims[1].value, channel);
  copy_add_source_axis(copy, input->dims[2].value, strides[2]);
  copy_add_source_axis(copy, op->block, op->block * column);
  copy_add_source_axis(copy, input->dims[3].value, 1);
  copy_add_source_axis(copy, op->block, column);
  return OK;
}

static Status infer_space_to_depth(InferContext *ctx, const void *state) {
  const Blocks *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 4, 4));
  Dim *dims = infer_output(ctx, 0, input->type, 4)->dims;
  dims[0] = input->dims[0];
  dims[1] = dim_mul(input->dims[1], dim_of(op->block * op->block));
  for (int axis = 2; axis < 4; axis++)
    TRY(divide_axis(ctx, axis, op->block, &dims[axis]));

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  if (!copy) return OK;
  copy_add_source_axis(copy, dims[0].value, strides[0]);
  if (op->channel_first) copy_add_source_axis(copy, input->dims[1].value, strides[1]);
  copy_add_source_axis(copy, op->block, strides[2]);
  copy_add_source_axis(copy, op->block, 1);
  if (!op->channel_first) copy_add_source_axis(copy, input->dims[1].value, strides[1]);
  copy_add_source_axis(copy, dims[2].value, op->block * strides[2]);
  copy_add_source_axis(copy, dims[3].value, op->block);
  return OK;
}

const Operator transpose_operators[] = {
    {"Transpose", .min_inputs = 1, .flags = OP_PARTIAL_FACTS, .moves = INPUT_BIT(0),
     .state_size = sizeof(Transpose), .parse = parse_transpose, .infer = infer_transpose,
     PLANNED_COPY, .lanes = lanes_transpose, .axes = AXES_PERMUTED, .arithmetic = DOES_SELECT},
    {"DepthToSpace", .min_inputs = 1, .state_size = sizeof(Blocks), .parse = parse_blocks,
     .infer = infer_depth_to_space, PLANNED_COPY, .lanes = lanes_leading,
     .arithmetic = DOES_SELECT},
    {"SpaceToDepth", .min_inputs = 1, .state_size = sizeof(Blocks), .parse = parse_blocks,
     .infer = infer_space_to_depth, PLANNED_COPY, .lanes = lanes_leading,
     .arithmetic = DOES_SELECT},
    {0},
};
