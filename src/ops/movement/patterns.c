// Operators that place elements by a pattern of positions: diagonals, classes and reversed runs.
#include <string.h>

#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

static Status parse_trilu(ParseContext *ctx, void *state) {
  *(bool *)state = parse_flag(ctx, "upper", true);
  return OK;
}

static Status infer_trilu(InferContext *ctx, const void *state) {
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_scalar(ctx, 1));
  return infer_same(ctx, NULL);
}

typedef struct {
  const char *from;
  char *to;
  int64_t rows, columns, size, diagonal;
  bool upper;
} Triangle;

static void keep_triangle(void *context, int64_t begin, int64_t end, int worker) {
  const Triangle *job = context;
  int64_t bytes = job->columns * job->size;
  if (job->from != job->to)
    memcpy(job->to + begin * bytes, job->from + begin * bytes, (end - begin) * bytes);
  for (int64_t row = begin; row < end; row++) {
    int64_t column = saturating_add(job->diagonal, row % job->rows + !job->upper);
    int64_t cut = clamp_i64(column, 0, job->columns) * job->size;
    if (job->upper)
      memset(job->to + row * bytes, 0, cut);
    else
      memset(job->to + row * bytes + cut, 0, bytes - cut);
  }
}

static Status run_trilu(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0], *diagonal = run_input(ctx, 1);
  Triangle job = {.from = input->data,
                  .to = ctx->outputs[0]->data,
                  .rows = input->dims[input->rank - 2],
                  .columns = input->dims[input->rank - 1],
                  .size = type_size(input->type),
                  .diagonal = diagonal ? tensor_integer_at(diagonal, 0) : 0,
                  .upper = *(const bool *)state};
  pool_run_ranges(ctx->pool, input->count / job.columns,
                  ceil_div(COPY_TASK_BYTES, job.columns * job.size), keep_triangle, &job);
  return OK;
}

static void lanes_trilu(Lanes *lanes, const void *state) {
  lanes_except(lanes, 3U << (lanes->inputs[0]->rank - 2));
}

typedef struct {
  ElementType type;
  int64_t diagonal;
} EyeLike;

static Status parse_eye(ParseContext *ctx, void *state) {
  *(EyeLike *)state = (EyeLike){parse_type(ctx, "dtype", TYPE_UNKNOWN), parse_integer(ctx, "k", 0)};
  return OK;
}

static Status infer_eye(InferContext *ctx, const void *state) {
  const EyeLike *op = state;
  ElementType type = op->type ? op->type : ctx->inputs[0]->type;
  if (!type_in(type, TYPES_NUMBER | TYPE_BIT(TYPE_BOOL)))
    return fail(INVALID_MODEL, "the output must be of numbers or bool, not of %s", type_name(type));
  TRY(require_rank(ctx, 0, 2, 2));
  infer_output_like(ctx, 0, type, ctx->inputs[0]);
  return OK;
}

static Status run_eye(RunContext *ctx, const void *state) {
  Tensor *output = ctx->outputs[0];
  int64_t rows = output->dims[0], columns = output->dims[1];
  int64_t diagonal = clamp_i64(((const EyeLike *)state)->diagonal, -rows, columns);
  int64_t row = max_i64(-diagonal, 0), column = max_i64(diagonal, 0);
  fill_tensor(ctx->pool, NULL, 0, output);
  Tensor one = {.type = TYPE_F32, .count = 1, .data = &(float){1}};
  StridedCopy copy;
  copy_begin(&copy, 0, row * columns + column);
  copy_add_axis(&copy, min_i64(rows - row, columns - column), 0, columns + 1);
  strided_copy(ctx->pool, &copy, tensor_as(ctx->scratch, &one, output->type), output);
  return OK;
}

typedef struct {
  int64_t axis;
  bool counts_from_end; // A negative index names a class
} OneHot;

static Status parse_one_hot(ParseContext *ctx, void *state) {
  *(OneHot *)state = (OneHot){parse_integer(ctx, "axis", -1), ctx->opset >= 11};
  return OK;
}

static Status infer_one_hot(InferContext *ctx, const void *state) {
  const Fact *indices = ctx->inputs[0], *depth = ctx->inputs[1];
  TRY(require_type(ctx, 1, TYPES_NUMBER));
  TRY(require_type(ctx, 2, TYPES_UNPACKED));
  TRY(require_scalar(ctx, 1));
  TRY(require_shape(ctx, 2, 1, (Dim[]){dim_of(2)}));
  TRY(require_rank(ctx, 0, 0, MAX_RANK - 1));
  int added;
  TRY(resolve_axis(((const OneHot *)state)->axis, indices->rank + 1, &added));
  Dim *dims = infer_output(ctx, 0, ctx->inputs[2]->type, indices->rank + 1)->dims;
  for (int axis = 0; axis < indices->rank; axis++)
    dims[axis + (axis >= added)] = indices->dims[axis];
  if (depth->values || !depth->constant)
    return size_from_operand(ctx, depth->values, 0, &dims[added]);
  dims[added] = dim_of(tensor_integer_at(depth->constant, 0));
  return OK;
}

static Status run_one_hot(RunContext *ctx, const void *state) {
  const OneHot *op = state;
  const Tensor *values = ctx->inputs[2];
  const int64_t *indices = tensor_as(ctx->scratch, ctx->inputs[0], TYPE_I64)->data;
  Tensor *output = ctx->outputs[0];
  int axis = axis_from_start(op->axis, output->rank);
  int64_t depth = output->dims[axis], inner = dims_product(output->dims, axis + 1, output->rank);
  int64_t size = type_size(output->type);
  bool wraps = op->counts_from_end && type_in(ctx->inputs[0]->type, ~TYPES_UNSIGNED);
  fill_tensor(ctx->pool, values, 0, output);
  for (int64_t first = 0; first < output->count; first += depth * inner)
    for (int64_t i = 0; i < inner; i++, indices++) {
      int64_t index = *indices < 0 && wraps ? *indices + depth : *indices;
      if (index >= 0 && index < depth)
        copy_block((char *)output->data + (first + index * inner + i) * size,
                   (const char *)values->data + size, size);
    }
  return OK;
}

static void lanes_one_hot(Lanes *lanes, const void *state) {
  int rank = lanes->inputs[0]->rank,
      added = axis_from_start(((const OneHot *)state)->axis, rank + 1);
  for (int axis = 0; axis < rank; axis++) {
    int to = axis + (axis >= added);
    lane_input(lanes, to, 0, axis);
    lane_output(lanes, to, 0, to);
  }
}

typedef struct {
  int batch_axis; // The other of the first two axes is the time
} ReverseSequence;

static Status parse_reverse(ParseContext *ctx, void *state) {
  int batch_axis = ((ReverseSequence *)state)->batch_axis =
      parse_bounded(ctx, "batch_axis", 1, 0, 1);
  if (batch_axis != parse_bounded(ctx, "time_axis", 0, 0, 1)) return OK;
  return fail(INVALID_MODEL, "batch_axis and time_axis are both %d, but must differ", batch_axis);
}

static Status infer_reverse(InferContext *ctx, const void *state) {
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_shape(ctx, 1, 1,
                    &ctx->inputs[0]->dims[((const ReverseSequence *)state)->batch_axis]));
  return infer_same(ctx, NULL);
}

static Status run_reverse(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  int batch_axis = ((const ReverseSequence *)state)->batch_axis;
  int64_t strides[MAX_RANK], steps = input->dims[!batch_axis];
  dims_strides(input->dims, input->rank, strides);
  int64_t stride = strides[!batch_axis];
  for (int64_t row = 0; row < input->dims[batch_axis]; row++) {
    int64_t length = tensor_integer_at(ctx->inputs[1], row), first = row * strides[batch_axis];
    TRY(require_length(length, steps));
    StridedCopy reversed, rest;
    copy_begin(&reversed, first + (length - 1) * stride, first);
    copy_add_axis(&reversed, length, -stride, stride);
    copy_add_axis(&reversed, strides[1], 1, 1);
    strided_copy(ctx->pool, &reversed, input, ctx->outputs[0]);
    copy_begin(&rest, first + length * stride, first + length * stride);
    copy_add_axis(&rest, steps - length, stride, stride);
    copy_add_axis(&rest, strides[1], 1, 1);
    strided_copy(ctx->pool, &rest, input, ctx->outputs[0]);
  }
  return OK;
}

static void lanes_reverse(Lanes *lanes, const void *state) {
  int batch_axis = ((const ReverseSequence *)state)->batch_axis;
  lanes_except(lanes, 1U << !batch_axis);
  lane_input(lanes, batch_axis, 1, 0);
}

const Operator pattern_operators[] = {
    {"Trilu", .min_inputs = 1, .max_inputs = 2, .types = TYPES_UNPACKED, .in_place = INPUT_BIT(0),
     .state_size = sizeof(bool), .parse = parse_trilu, .infer = infer_trilu, .run = run_trilu,
     .lanes = lanes_trilu, .arithmetic = DOES_SELECT},
    {"Trilu", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = 2, .types = TYPES_UNPACKED,
     .in_place = INPUT_BIT(0), .state_size = sizeof(bool), .parse = parse_trilu,
     .infer = infer_trilu, .run = run_trilu, .lanes = lanes_trilu, .arithmetic = DOES_SELECT},
    {"EyeLike", .min_inputs = 1, .state_size = sizeof(EyeLike), .parse = parse_eye,
     .infer = infer_eye, .run = run_eye},
    {"OneHot", .min_inputs = 3, .types = TYPES_NUMBER, .state_size = sizeof(OneHot),
     .parse = parse_one_hot, .infer = infer_one_hot, .run = run_one_hot, .lanes = lanes_one_hot,
     .size_inputs = INPUT_BIT(1), .arithmetic = DOES_STEP},
    {"ReverseSequence", .min_inputs = 2, .state_size = sizeof(ReverseSequence),
     .parse = parse_reverse, .infer = infer_reverse, .run = run_reverse, .lanes = lanes_reverse},
    {0},
};
