// From tensors to their shapes, and from shapes to tensors.
#include <inttypes.h>

#include "ops/movement/copy.h"
#include "ops/movement/operands.h"

typedef struct {
  int64_t start, end;
} Shape;

static Status parse_shape(ParseContext *ctx, void *state) {
  *(Shape *)state = (Shape){parse_integer(ctx, "start", 0), parse_integer(ctx, "end", INT64_MAX)};
  return OK;
}

static int clamped_axis(int64_t axis, int rank) {
  return clamp_i64(axis < 0 ? axis + rank : axis, 0, rank);
}

static Status infer_shape(InferContext *ctx, const void *state) {
  const Shape *op = state;
  const Fact *input = ctx->inputs[0];
  if (input->rank < 0) return infer_unknown_output(ctx, 0, TYPE_I64, 1);
  int start = clamped_axis(op->start, input->rank), end = clamped_axis(op->end, input->rank);
  int count = max_i64(end - start, 0);
  Dim *values = NEW_ARRAY(ctx->arena, Dim, count);
  for (int i = 0; i < count; i++)
    values[i] = input->dims[start + i];
  Fact *output = infer_output(ctx, 0, TYPE_I64, 1);
  output->dims[0] = dim_of(count);
  output->values = values;
  return OK;
}

static Status run_shape(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  int start = clamped_axis(((const Shape *)state)->start, input->rank);
  int64_t *sizes = ctx->outputs[0]->data;
  for (int i = 0; i < ctx->outputs[0]->count; i++)
    sizes[i] = input->dims[start + i];
  return OK;
}

static Status infer_size(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  Dim *count = NEW(ctx->arena, Dim);
  *count = input->rank < 0 ? infer_unknown(ctx) : fact_count(input);
  infer_output(ctx, 0, TYPE_I64, 0)->values = count;
  return OK;
}

static Status run_size(RunContext *ctx, const void *state) {
  *(int64_t *)ctx->outputs[0]->data = ctx->inputs[0]->count;
  return OK;
}

typedef struct {
  const Tensor *value; // NULL for a float zero
} ConstantOfShape;

static Status parse_constant_of_shape(ParseContext *ctx, void *state) {
  const Tensor *value = ((ConstantOfShape *)state)->value = parse_tensor(ctx, "value");
  if (value && value->count != 1)
    return fail(INVALID_MODEL, "value has %" PRId64 " elements, but must have one", value->count);
  return OK;
}

static Status infer_constant_of_shape(InferContext *ctx, const void *state) {
  const Tensor *value = ((const ConstantOfShape *)state)->value;
  ElementType type = value ? value->type : TYPE_F32;
  TRY(require_rank(ctx, 0, 0, 1));
  const Dim *sizes;
  int rank;
  TRY(infer_values(ctx, 0, MAX_RANK, &sizes, &rank));
  if (rank < 0) return infer_unknown_output(ctx, 0, type, -1);
  Fact *output = infer_output(ctx, 0, type, rank);
  for (int axis = 0; axis < rank; axis++)
    TRY(size_from_operand(ctx, sizes, axis, &output->dims[axis]));
  return OK;
}

static Status run_constant_of_shape(RunContext *ctx, const void *state) {
  fill_tensor(ctx->pool, ((const ConstantOfShape *)state)->value, 0, ctx->outputs[0]);
  return OK;
}

static Status infer_expand(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 1, 0, 1));
  const Dim *values;
  int count;
  TRY(infer_values(ctx, 1, MAX_RANK, &values, &count));
  if (count < 0) return infer_unknown_output(ctx, 0, input->type, -1);
  Dim wanted[MAX_RANK], dims[MAX_RANK];
  for (int axis = 0; axis < count; axis++)
    TRY(size_from_operand(ctx, values, axis, &wanted[axis]));
  int rank = 0;
  TRY(infer_broadcast(ctx, dims, &rank, input->dims, input->rank));
  TRY(infer_broadcast(ctx, dims, &rank, wanted, count));
  Fact *output = infer_output(ctx, 0, input->type, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = dims[axis];

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  for (int axis = 0, from = input->rank - rank; copy && axis < rank; axis++, from++) {
    bool repeats = from < 0 || input->dims[from].value == 1;
    copy_add_source_axis(copy, dims[axis].value, repeats ? 0 : strides[from]);
  }
  return OK;
}

static void lanes_expand(Lanes *lanes, const void *state) {
  const Fact *input = lanes->inputs[0], *output = lanes->outputs[0];
  for (int from = 0, to = output->rank - input->rank; from < input->rank; from++, to++) {
    if (!dim_equal(input->dims[from], output->dims[to])) continue;
    lane_input(lanes, to, 0, from);
    lane_output(lanes, to, 0, to);
  }
}

static Status infer_tile(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 1, 1, 1));
  TRY(require_equal(ctx, ctx->inputs[1]->dims[0], dim_of(input->rank),
                    "the number of repeats and the input's rank"));
  const Dim *values;
  int count;
  TRY(infer_values(ctx, 1, MAX_RANK, &values, &count));
  Fact *output = infer_output(ctx, 0, input->type, input->rank);
  for (int axis = 0; axis < input->rank; axis++) {
    Dim repeats;
    TRY(size_from_operand(ctx, values, axis, &repeats));
    // The origin of the repeats says more than that of an axis of size 1.
    Dim size = input->dims[axis];
    output->dims[axis] = dim_is(size, 1) ? dim_mul(repeats, size) : dim_mul(size, repeats);
  }

  int64_t strides[MAX_RANK];
  StridedCopy *copy = plan_copy(ctx, strides);
  for (int axis = 0; copy && axis < input->rank; axis++) {
    copy_add_source_axis(copy, values[axis].value, 0);
    copy_add_source_axis(copy, input->dims[axis].value, strides[axis]);
  }
  return OK;
}

static void lanes_tile(Lanes *lanes, const void *state) {
  const Dim *repeats = lanes->inputs[1]->values;
  for (int axis = 0; repeats && axis < lanes->inputs[0]->rank; axis++)
    if (dim_is(repeats[axis], 1)) lane_through(lanes, axis);
}

const Operator shape_operators[] = {
    {"Shape", .min_inputs = 1, .flags = OP_READS_SHAPE | OP_PARTIAL_FACTS,
     .state_size = sizeof(Shape), .parse = parse_shape, .infer = infer_shape, .run = run_shape,
     .axes = AXES_MEASURED, .arithmetic = DOES_SELECT},
    {"Size", .min_inputs = 1, .flags = OP_READS_SHAPE | OP_PARTIAL_FACTS, .infer = infer_size,
     .run = run_size, .arithmetic = DOES_SELECT},
    {"ConstantOfShape", .min_inputs = 1, .state_size = sizeof(ConstantOfShape),
     .parse = parse_constant_of_shape, .infer = infer_constant_of_shape,
     .run = run_constant_of_shape, .size_inputs = INPUT_BIT(0)},
    {"Expand", .min_inputs = 2, .moves = INPUT_BIT(0), .infer = infer_expand, PLANNED_COPY,
     .lanes = lanes_expand, .size_inputs = INPUT_BIT(1), .arithmetic = DOES_SELECT},
    {"Tile", .since = 6, .min_inputs = 2, .moves = INPUT_BIT(0), .infer = infer_tile, PLANNED_COPY,
     .lanes = lanes_tile, .size_inputs = INPUT_BIT(1), .arithmetic = DOES_SELECT},
    {0},
};
