// Operators that read at given indices.
#include "ops/movement/gather.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

// A scattered read costs about as much as copying this many more bytes.
enum { PICK_BYTES = 16 };

typedef struct {
  const char *from;
  char *to;
  const int64_t *indices;
  int64_t count, size, block;
} BlockGather;

static inline __attribute__((always_inline)) void
pick_blocks(char *to, const char *from, const int64_t *indices, int64_t count, size_t block) {
  for (int64_t i = 0; i < count; i++)
    memcpy(to + i * block, from + indices[i] * block, block);
}

static void gather_range(void *context, int64_t begin, int64_t end, int worker) {
  BlockGather job = *(const BlockGather *)context;
  const char *from = job.from + begin / job.count * job.size * job.block;
  for (int64_t first = begin % job.count; begin < end; first = 0, from += job.size * job.block) {
    int64_t count = min_i64(job.count - first, end - begin);
    char *to = job.to + begin * job.block;
    if (job.block == 4)
      pick_blocks(to, from, job.indices + first, count, 4);
    else if (job.block == 8)
      pick_blocks(to, from, job.indices + first, count, 8);
    else if (job.block == 2)
      pick_blocks(to, from, job.indices + first, count, 2);
    else if (job.block == 1)
      pick_blocks(to, from, job.indices + first, count, 1);
    else if (job.block == 16)
      pick_blocks(to, from, job.indices + first, count, 16);
    else
      pick_blocks(to, from, job.indices + first, count, job.block);
    begin += count;
  }
}

void gather_blocks(Pool *pool, const Tensor *input, int64_t outer, int64_t size, int64_t inner,
                   const int64_t *indices, int64_t count, Tensor *output) {
  if (output->count == 0) return;
  BlockGather job = {input->data, output->data, indices,
                     count,       size,         inner * type_size(input->type)};
  pool_run_ranges(pool, outer * count, ceil_div(COPY_TASK_BYTES, job.block + PICK_BYTES),
                  gather_range, &job);
}

static Status require_output_rank(int64_t rank) {
  if (rank <= MAX_RANK) return OK;
  return fail(UNSUPPORTED, "the result would have %" PRId64 " axes, but the limit is %d", rank,
              MAX_RANK);
}

static Status infer_gather(InferContext *ctx, const void *state) {
  const Fact *data = ctx->inputs[0], *indices = ctx->inputs[1];
  TRY(require_type(ctx, 1, TYPES_INDEX));
  int picked;
  TRY(resolve_axis(((const AlongAxis *)state)->axis, data->rank, &picked));
  TRY(require_output_rank(data->rank - 1 + indices->rank));
  Dim *dims = infer_output(ctx, 0, data->type, data->rank - 1 + indices->rank)->dims;
  for (int axis = 0; axis < picked; axis++)
    *dims++ = data->dims[axis];
  for (int axis = 0; axis < indices->rank; axis++)
    *dims++ = indices->dims[axis];
  for (int axis = picked + 1; axis < data->rank; axis++)
    *dims++ = data->dims[axis];
  return OK;
}

static Status run_gather(RunContext *ctx, const void *state) {
  const Tensor *data = ctx->inputs[0];
  int axis = axis_from_start(((const AlongAxis *)state)->axis, data->rank);
  const int64_t *indices;
  TRY(resolve_indices(ctx->scratch, ctx->inputs[1], &data->dims[axis], 1, &indices));
  if (ctx->inputs[1]->count == 1)
    copy_piece_out(ctx->pool, data, axis, *indices, ctx->outputs[0]);
  else
    gather_blocks(ctx->pool, data, dims_product(data->dims, 0, axis), data->dims[axis],
                  dims_product(data->dims, axis + 1, data->rank), indices, ctx->inputs[1]->count,
                  ctx->outputs[0]);
  return OK;
}

// One index that is known and in range picks a slice.
static int describe_gather(const RunContext *ctx, const void *state, CopyPart *parts) {
  const Tensor *data = ctx->inputs[0], *indices = ctx->inputs[1];
  if (indices->count != 1 || !indices->data) return 0;
  const int axis = axis_from_start(((const AlongAxis *)state)->axis, data->rank);
  const int64_t index = tensor_integer_at(indices, 0), size = data->dims[axis];
  if (index < -size || index >= size) return 0;
  *parts = (CopyPart){
      .copy = piece_out_of(data, axis, index < 0 ? index + size : index, ctx->outputs[0])};
  return 1;
}

static void lanes_gather(Lanes *lanes, const void *state) {
  int picked = axis_from_start(((const AlongAxis *)state)->axis, lanes->inputs[0]->rank);
  int index_rank = lanes->inputs[1]->rank;
  for (int axis = 0; axis < lanes->outputs[0]->rank; axis++) {
    lane_output(lanes, axis, 0, axis);
    if (axis < picked)
      lane_input(lanes, axis, 0, axis);
    else if (axis < picked + index_rank)
      lane_input(lanes, axis, 1, axis - picked);
    else
      lane_input(lanes, axis, 0, axis - index_rank + 1);
  }
}

Status check_element_indices(InferContext *ctx, int64_t axis) {
  const Fact *data = ctx->inputs[0], *indices = ctx->inputs[1];
  int picked;
  TRY(resolve_axis(axis, data->rank, &picked));
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_rank(ctx, 1, data->rank, data->rank));
  for (int other = 0; other < data->rank; other++)
    if (other != picked && dim_at_most(dim_add(data->dims[other], dim_of(1)), indices->dims[other]))
      return fail(RUN_FAILED, "the indices %s are larger than the data %s on axis %d",
                  fact_format(ctx->arena, indices), fact_format(ctx->arena, data), other);
  return OK;
}

int64_t element_row_offset(const Tensor *data, const Tensor *indices, int axis, int64_t row) {
  int64_t offset = 0, stride = 1;
  for (int other = data->rank - 2; other >= 0 && row > 0; other--) {
    stride *= data->dims[other + 1];
    if (other != axis) offset += row % indices->dims[other] * stride;
    row /= indices->dims[other];
  }
  return offset;
}

void lanes_elements(Lanes *lanes, const void *state) {
  const Fact *data = lanes->inputs[0], *indices = lanes->inputs[1];
  int picked = axis_from_start(((const AlongAxis *)state)->axis, data->rank);
  for (int axis = 0; axis < data->rank; axis++) {
    Dim size = data->dims[axis], covered = indices->dims[axis];
    if (axis != picked && size.is_symbolic == covered.is_symbolic && !dim_differs(size, covered))
      lane_broadcast(lanes, axis);
  }
}

static Status infer_gather_elements(InferContext *ctx, const void *state) {
  TRY(check_element_indices(ctx, ((const AlongAxis *)state)->axis));
  infer_output_like(ctx, 0, ctx->inputs[0]->type, ctx->inputs[1]);
  return OK;
}

typedef struct {
  const Tensor *data, *output;
  const int64_t *indices;
  int axis;
  atomic_bool is_unfinished; // An index was negative or too large
} ElementGather;

static inline __attribute__((always_inline)) bool
pick_elements(char *to, const char *from, const int64_t *indices, int64_t count, uint64_t limit,
              int64_t step, int64_t stride, size_t size) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i++) {
    if ((uint64_t)indices[i] >= limit) return false;
    copy_block(to + i * size, from + (i * step + indices[i] * stride) * size, size);
  }
  return true;
}

static void gather_element_rows(void *context, int64_t begin, int64_t end, int worker) {
  ElementGather *job = context;
  const Tensor *data = job->data;
  int64_t size = type_size(data->type), length = job->output->dims[data->rank - 1];
  int64_t stride = dims_product(data->dims, job->axis + 1, data->rank),
          limit = data->dims[job->axis];
  bool is_last = job->axis == data->rank - 1, is_done = true;
  for (int64_t row = begin; row < end && is_done; row++) {
    const char *from = data->data;
    from += element_row_offset(data, job->output, job->axis, row) * size;
    const int64_t *indices = job->indices + row * length;
    char *to = (char *)job->output->data + row * length * size;
    if (size == 4 && is_last)
      is_done = pick_elements(to, from, indices, length, limit, 0, 1, 4);
    else if (size == 4)
      is_done = pick_elements(to, from, indices, length, limit, 1, stride, 4);
    else
      is_done = pick_elements(to, from, indices, length, limit, !is_last, stride, size);
  }
  if (!is_done) job->is_unfinished = true;
}

// There is an index for every element, so the indices are first tried as they are.
static Status run_gather_elements(RunContext *ctx, const void *state) {
  const Tensor *data = ctx->inputs[0], *indices = ctx->inputs[1];
  ElementGather job = {data, ctx->outputs[0], indices->data,
                       axis_from_start(((const AlongAxis *)state)->axis, data->rank)};
  int64_t length = indices->dims[indices->rank - 1], rows = indices->count / length;
  int64_t grain = ceil_div(COPY_TASK_BYTES / PICK_BYTES, length);
  if (indices->type == TYPE_I64) {
    pool_run_ranges(ctx->pool, rows, grain, gather_element_rows, &job);
    if (!job.is_unfinished) return OK;
  }
  TRY(resolve_indices(ctx->scratch, indices, &data->dims[job.axis], 1, &job.indices));
  pool_run_ranges(ctx->pool, rows, grain, gather_element_rows, &job);
  return OK;
}

static void lanes_gather_elements(Lanes *lanes, const void *state) {
  lanes_elements(lanes, state);
  int picked = axis_from_start(((const AlongAxis *)state)->axis, lanes->inputs[0]->rank);
  lane_input(lanes, picked, 1, picked);
  lane_output(lanes, picked, 0, picked);
}

Status shape_of_picks(InferContext *ctx, int64_t batch_axes, Dim *dims, int *rank) {
  const Fact *data = ctx->inputs[0], *indices = ctx->inputs[1];
  TRY(require_type(ctx, 1, TYPES_INDEX));
  TRY(require_rank(ctx, 0, batch_axes + 1, MAX_RANK));
  TRY(require_rank(ctx, 1, batch_axes + 1, MAX_RANK));
  for (int axis = 0; axis < batch_axes; axis++)
    TRY(require_equal_axis(ctx, 0, axis, 1, axis));
  Dim length = indices->dims[indices->rank - 1];
  *rank = -1;
  if (length.is_symbolic) return OK;
  if (length.value > data->rank - batch_axes)
    return fail(RUN_FAILED, "an index has %" PRId64 " coordinates, but the data has room for %d",
                length.value, (int)(data->rank - batch_axes));
  TRY(require_output_rank(indices->rank - 1 + data->rank - batch_axes - length.value));
  *rank = 0;
  for (int axis = 0; axis < indices->rank - 1; axis++)
    dims[(*rank)++] = indices->dims[axis];
  for (int axis = batch_axes + length.value; axis < data->rank; axis++)
    dims[(*rank)++] = data->dims[axis];
  return OK;
}

Status resolve_picks(RunContext *ctx, int batch_axes, Picks *picks) {
  const Tensor *data = ctx->inputs[0], *tuples = ctx->inputs[1];
  int length = tuples->dims[tuples->rank - 1];
  const int64_t *sizes = data->dims + batch_axes, *indices;
  TRY(resolve_indices(ctx->scratch, tuples, sizes, length, &indices));
  picks->count = dims_product(tuples->dims, 0, tuples->rank - 1);
  picks->block_size = dims_product(data->dims, batch_axes + length, data->rank);
  int64_t *blocks = NEW_BUFFER(ctx->scratch, int64_t, picks->count);
  picks->blocks = blocks;
  int64_t per_batch = dims_product(tuples->dims, batch_axes, tuples->rank - 1);
  for (int64_t batch = 0; batch * per_batch < picks->count; batch++)
    for (int64_t i = 0; i < per_batch; i++) {
      int64_t block = batch;
      for (int axis = 0; axis < length; axis++)
        block = block * sizes[axis] + *indices++;
      *blocks++ = block;
    }
  return OK;
}

typedef struct {
  int batch_axes;
} GatherND;

static Status parse_gather_nd(ParseContext *ctx, void *state) {
  ((GatherND *)state)->batch_axes = parse_bounded(ctx, "batch_dims", 0, 0, MAX_RANK - 1);
  return OK;
}

static Status infer_gather_nd(InferContext *ctx, const void *state) {
  Dim dims[MAX_RANK];
  int rank;
  TRY(shape_of_picks(ctx, ((const GatherND *)state)->batch_axes, dims, &rank));
  Fact *output = infer_output(ctx, 0, ctx->inputs[0]->type, rank);
  for (int axis = 0; axis < rank; axis++)
    output->dims[axis] = dims[axis];
  return OK;
}

static Status run_gather_nd(RunContext *ctx, const void *state) {
  const Tensor *data = ctx->inputs[0];
  Picks picks;
  TRY(resolve_picks(ctx, ((const GatherND *)state)->batch_axes, &picks));
  gather_blocks(ctx->pool, data, 1, data->count / picks.block_size, picks.block_size, picks.blocks,
                picks.count, ctx->outputs[0]);
  return OK;
}

static void lanes_gather_nd(Lanes *lanes, const void *state) {
  int rank = lanes->outputs[0]->rank, tuple_axes = lanes->inputs[1]->rank - 1;
  for (int axis = 0; axis < rank; axis++) {
    lane_output(lanes, axis, 0, axis);
    if (axis < ((const GatherND *)state)->batch_axes) lane_input(lanes, axis, 0, axis);
    if (axis < tuple_axes)
      lane_input(lanes, axis, 1, axis);
    else
      lane_input(lanes, axis, 0, axis - rank + lanes->inputs[0]->rank);
  }
}

const Operator gather_operators[] = {
    {"Gather", .min_inputs = 2, .types = TYPES_UNPACKED, .moves = INPUT_BIT(0),
     .state_size = sizeof(AlongAxis), .parse = parse_along_axis, .infer = infer_gather,
     .run = run_gather, .copies = describe_gather, .lanes = lanes_gather,
     .flags = OP_SHAPED_BY_SHAPES, .axes = AXES_PICKED, .arithmetic = DOES_SELECT},
    {"GatherElements", .min_inputs = 2, .types = TYPES_UNPACKED, .moves = INPUT_BIT(0),
     .state_size = sizeof(AlongAxis), .parse = parse_along_axis, .infer = infer_gather_elements,
     .run = run_gather_elements, .lanes = lanes_gather_elements, .arithmetic = DOES_SELECT},
    {"GatherND", .min_inputs = 2, .types = TYPES_UNPACKED, .moves = INPUT_BIT(0),
     .state_size = sizeof(GatherND), .parse = parse_gather_nd, .infer = infer_gather_nd,
     .run = run_gather_nd, .lanes = lanes_gather_nd, .arithmetic = DOES_SELECT},
    {"GatherND", DOMAIN_MICROSOFT, .min_inputs = 2, .types = TYPES_UNPACKED, .moves = INPUT_BIT(0),
     .state_size = sizeof(GatherND), .parse = parse_gather_nd, .infer = infer_gather_nd,
     .run = run_gather_nd, .lanes = lanes_gather_nd, .arithmetic = DOES_SELECT},
    {0},
};
