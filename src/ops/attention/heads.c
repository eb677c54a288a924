#include "ops/attention/heads.h"

#include <inttypes.h>

#include "ops/movement/copy.h"
#include "tensor/convert.h"

Status head_size(Dim size, int64_t heads, Dim *each) {
  if (heads <= 0) return fail(INVALID_MODEL, "an input of three axes needs its number of heads");
  if (dim_is_integer(size) && size.value % heads != 0)
    return fail(RUN_FAILED, "a size of %" PRId64 " cannot be shared among %" PRId64 " heads",
                size.value, heads);
  *each = dim_floor_div(size, dim_of(heads));
  return OK;
}

Status infer_heads(InferContext *ctx, int index, int64_t heads, HeadsShape *shape) {
  TRY(require_rank(ctx, index, 3, 4));
  const Dim *dims = ctx->inputs[index]->dims;
  if (ctx->inputs[index]->rank == 4) {
    *shape = (HeadsShape){dims[0], dims[1], dims[2], dims[3]};
    return OK;
  }
  *shape = (HeadsShape){dims[0], dim_of(heads), dims[1]};
  return head_size(dims[2], heads, &shape->columns);
}

void infer_heads_output(InferContext *ctx, int index, ElementType type, int rank,
                        HeadsShape shape) {
  Dim *dims = infer_output(ctx, index, type, rank)->dims;
  *dims++ = shape.batch;
  if (rank == 4) *dims++ = shape.heads;
  *dims++ = shape.rows;
  *dims = rank == 4 ? shape.columns : dim_mul(shape.heads, shape.columns);
}

Status require_attention_shapes(InferContext *ctx, HeadsShape query, HeadsShape key,
                                HeadsShape value) {
  TRY(require_equal(ctx, query.batch, key.batch, "the batch sizes of the queries and the keys"));
  TRY(require_equal(ctx, query.batch, value.batch,
                    "the batch sizes of the queries and the values"));
  TRY(require_equal(ctx, query.columns, key.columns, "the head sizes of the queries and the keys"));
  TRY(require_equal(ctx, key.heads, value.heads, "the numbers of key heads and value heads"));
  TRY(require_equal(ctx, key.rows, value.rows, "the numbers of keys and values"));
  if (query.heads.is_symbolic || key.heads.is_symbolic) return OK;
  if (key.heads.value > 0 && query.heads.value % key.heads.value == 0) return OK;
  return fail(RUN_FAILED, "%" PRId64 " query heads cannot share %" PRId64 " key heads evenly",
              query.heads.value, key.heads.value);
}

Status infer_cache(InferContext *ctx, int index, HeadsShape entries, Dim *length) {
  *length = dim_of(0);
  if (!infer_input(ctx, index)) return OK;
  TRY(require_rank(ctx, index, 4, 4));
  *length = ctx->inputs[index]->dims[2];
  return require_shape(ctx, index, 4,
                       (Dim[]){entries.batch, entries.heads, *length, entries.columns});
}

Status require_same_types(const InferContext *ctx, unsigned inputs, int other) {
  for (int index = 0; index < ctx->input_count; index++)
    if (input_in(index, inputs)) TRY(require_same_type(ctx, index, other));
  return OK;
}

Status require_stored_type(const InferContext *ctx, int index, int other) {
  const Fact *stored = infer_input(ctx, index), *operand = infer_input(ctx, other);
  const bool is_widened = stored && operand &&
                          (stored->type == TYPE_F32 || operand->type == TYPE_F32) &&
                          (type_in(stored->type, TYPES_HALF) || type_in(operand->type, TYPES_HALF));
  return is_widened ? OK : require_same_type(ctx, index, other);
}

ElementType present_type(const InferContext *ctx, int past, int entries) {
  return ctx->inputs[infer_input(ctx, past) ? past : entries]->type;
}

Status require_result(const Node *node) {
  return node_output(node, 0) ? OK : fail(INVALID_MODEL, "output 0 is missing");
}

Status require_pair(const Node *node, int first, const char *names) {
  if (!node_input(node, first) == !node_input(node, first + 1)) return OK;
  return fail(INVALID_MODEL, "%s must be given together", names);
}

void lane_batch(Lanes *lanes, unsigned inputs) {
  for (int index = 0; index < lanes->input_count; index++)
    if (input_in(index, inputs)) lane_input(lanes, 0, index, 0);
  for (int index = 0; index < lanes->output_count; index++)
    lane_output(lanes, 0, index, 0);
}

Heads heads_within(const Tensor *tensor, int64_t first_column, int64_t heads, int64_t columns) {
  int64_t rows = tensor->dims[1], width = dims_product(tensor->dims, 2, tensor->rank);
  return (Heads){tensor,  first_column, tensor->dims[0], heads, rows,
                 columns, rows * width, columns,         width};
}

Heads heads_of(const Tensor *tensor, int64_t heads) {
  if (!tensor) return (Heads){0};
  if (tensor->rank == 3) return heads_within(tensor, 0, heads, tensor->dims[2] / heads);
  const int64_t *dims = tensor->dims + tensor->rank - 4;
  int64_t strides[4];
  dims_strides(dims, 4, strides);
  return (Heads){tensor, 0, dims[0], dims[1], dims[2], dims[3], strides[0], strides[1], strides[2]};
}

Heads heads_broadcast(const Tensor *tensor) {
  if (!tensor) return (Heads){0};
  int64_t dims[4] = {1, 1, 1, 1}, strides[4];
  for (int axis = 0; axis < tensor->rank; axis++)
    dims[4 - tensor->rank + axis] = tensor->dims[axis];
  dims_strides(dims, 4, strides);
  for (int axis = 0; axis < 3; axis++)
    strides[axis] *= dims[axis] != 1;
  return (Heads){tensor, 0, dims[0], dims[1], dims[2], dims[3], strides[0], strides[1], strides[2]};
}

Heads heads_new(Arena *arena, Heads like, int64_t rows) {
  int64_t dims[] = {like.batch, like.heads, rows, like.columns};
  return heads_of(tensor_new(arena, like.tensor->type, 4, dims), like.heads);
}

Heads heads_entry(Heads whole, int64_t entry, int64_t first_row, int64_t rows) {
  whole.start = heads_offset(&whole, entry, 0, first_row);
  whole.batch = 1;
  whole.rows = rows;
  return whole;
}

static void convert_heads(const Heads *from, const Heads *to, int64_t first_row) {
  for (int64_t entry = 0; entry < from->batch; entry++)
    for (int64_t head = 0; head < from->heads; head++)
      for (int64_t row = 0; row < from->rows; row++)
        convert_elements(from->tensor->type, from->tensor->data,
                         heads_offset(from, entry, head, row), to->tensor->type, to->tensor->data,
                         heads_offset(to, entry, head, first_row + row), from->columns);
}

void heads_copy(Pool *pool, Heads from, Heads to, int64_t first_row) {
  if (!from.tensor || !from.tensor->count || from.tensor->data == to.tensor->data) return;
  if (from.tensor->type != to.tensor->type) {
    convert_heads(&from, &to, first_row);
    return;
  }
  StridedCopy copy;
  copy_begin(&copy, from.start, heads_offset(&to, 0, 0, first_row));
  copy_add_axis(&copy, from.batch, from.batch_stride, to.batch_stride);
  copy_add_axis(&copy, from.heads, from.head_stride, to.head_stride);
  copy_add_axis(&copy, from.rows, from.row_stride, to.row_stride);
  copy_add_axis(&copy, from.columns, 1, 1);
  Tensor target = *to.tensor;
  strided_copy(pool, &copy, from.tensor, &target);
}

Heads heads_append(RunContext *ctx, Heads past, int64_t kept, Heads entries, Heads present) {
  if (!present.tensor) {
    if (kept == 0) return entries;
    past.rows = kept;
    present = heads_new(ctx->scratch, past, kept + entries.rows);
  }
  heads_copy(ctx->pool, past, present, 0);
  heads_copy(ctx->pool, entries, present, kept);
  present.rows = kept + entries.rows;
  return present;
}
