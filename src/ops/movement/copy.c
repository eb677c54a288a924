#include "ops/movement/copy.h"

#include <string.h>

#include "ops/movement/copy_plane.h"
#include "tensor/codes.h"

enum { TILE = 16 }; // Tasks share a contiguous axis in steps of this many elements

void copy_add_axis(StridedCopy *copy, int64_t size, int64_t from_stride, int64_t to_stride) {
  copy->count = saturating_mul(copy->count, size);
  if (size <= 1) return;
  if (copy->rank > 0) {
    CopyAxis *last = &copy->axes[copy->rank - 1];
    if (last->from == size * from_stride && last->to == size * to_stride) {
      *last = (CopyAxis){last->size * size, from_stride, to_stride};
      return;
    }
  }
  copy->axes[copy->rank++] = (CopyAxis){size, from_stride, to_stride};
}

void copy_add_source_axis(StridedCopy *copy, int64_t size, int64_t from_stride) {
  for (int axis = 0; axis < copy->rank; axis++)
    copy->axes[axis].to *= size;
  copy_add_axis(copy, size, from_stride, 1);
}

static void copy_planes(const CopyAxis *outer, int rank, const Plane *plane, const char *from,
                        char *to) {
  if (rank == 0) {
    copy_plane(plane, from, to);
    return;
  }
  for (int64_t index = 0; index < outer->size; index++)
    copy_planes(outer + 1, rank - 1, plane, from + index * outer->from, to + index * outer->to);
}

static void copy_on_this_thread(const CopyAxis *given, int rank, int64_t size, const char *from,
                                char *to) {
  Plane plane = {.rows = {1}, .block = size};
  if (rank > 0 && given[rank - 1].from == 1 && given[rank - 1].to == 1)
    plane.block *= given[--rank].size;
  if (rank < 1) {
    copy_block(to, from, plane.block);
    return;
  }
  CopyAxis axes[2 * MAX_RANK];
  for (int axis = 0; axis < rank; axis++)
    axes[axis] = (CopyAxis){given[axis].size, given[axis].from * size, given[axis].to * size};
  plane.columns = axes[--rank];
  if (rank > 0) {
    int rows = rank - 1;
    for (int axis = 0; axis < rank; axis++)
      if (axes[axis].from == plane.block && plane.columns.to == plane.block && plane.block < 64 &&
          plane.columns.from > plane.block) {
        rows = axis;
        plane.transposes = true;
      }
    plane.rows = axes[rows];
    for (rank--; rows < rank; rows++)
      axes[rows] = axes[rows + 1];
  }
  copy_planes(axes, rank, &plane, from, to);
}

// Tasks take ranges of one axis, in steps of `unit`.
typedef struct {
  const StridedCopy *copy;
  const char *from;
  char *to;
  int64_t size, unit;
  int axis;
} SharedCopy;

static void copy_range(void *context, int64_t begin, int64_t end, int worker) {
  const SharedCopy *job = context;
  CopyAxis axes[2 * MAX_RANK];
  memcpy(axes, job->copy->axes, job->copy->rank * sizeof *axes);
  CopyAxis *cut = &axes[job->axis];
  int64_t first = begin * job->unit;
  cut->size = min_i64(end * job->unit, cut->size) - first;
  copy_on_this_thread(axes, job->copy->rank, job->size, job->from + first * cut->from * job->size,
                      job->to + first * cut->to * job->size);
}

static void copy_on_pool(Pool *pool, SharedCopy job) {
  const CopyAxis *axes = job.copy->axes;
  int64_t most = 0;
  for (int axis = 0; axis < job.copy->rank && most < 4 * pool_size(pool); axis++) {
    int64_t unit = axes[axis].from == 1 || axes[axis].to == 1 ? TILE : 1;
    int64_t steps = ceil_div(axes[axis].size, unit);
    if (steps > most) most = steps, job.axis = axis, job.unit = unit;
  }
  int64_t step_bytes = job.copy->count * job.size / most;
  pool_run_ranges(pool, most, ceil_div(COPY_TASK_BYTES, step_bytes), copy_range, &job);
}

static void copy_packed(const CopyAxis *axes, int rank, const Tensor *from, int64_t from_at,
                        Tensor *to, int64_t to_at) {
  if (rank > 0) {
    for (int64_t index = 0; index < axes->size; index++)
      copy_packed(axes + 1, rank - 1, from, from_at + index * axes->from, to,
                  to_at + index * axes->to);
    return;
  }
  const int bits = type_bits(to->type), used = (int)(to->count % 8) * bits % 8;
  code_write(to->data, bits, to_at, code_read(from->data, bits, from_at));
  // The last element also clears the unused bits above it.
  if (to_at == to->count - 1 && used)
    ((uint8_t *)to->data)[tensor_bytes(to) - 1] &= (1 << used) - 1;
}

void strided_copy(Pool *pool, const StridedCopy *copy, const Tensor *from, Tensor *to) {
  if (copy->count == 0) return;
  int64_t size = type_size(to->type);
  if (size == 0) {
    copy_packed(copy->axes, copy->rank, from, copy->from_start, to, copy->to_start);
    return;
  }
  const char *source = (const char *)from->data + copy->from_start * size;
  char *target = (char *)to->data + copy->to_start * size;
  if (pool && copy->count * size >= 2 * COPY_TASK_BYTES)
    copy_on_pool(pool, (SharedCopy){copy, source, target, size});
  else
    copy_on_this_thread(copy->axes, copy->rank, size, source, target);
}

void copy_elements(Pool *pool, const Tensor *from, int64_t from_start, Tensor *to, int64_t to_start,
                   int64_t count) {
  StridedCopy copy;
  copy_begin(&copy, from_start, to_start);
  copy_add_axis(&copy, count, 1, 1);
  strided_copy(pool, &copy, from, to);
}

void copy_tensor(Pool *pool, const Tensor *from, Tensor *to) {
  if (from->data != to->data) copy_elements(pool, from, 0, to, 0, from->count);
}

void fill_tensor(Pool *pool, const Tensor *from, int64_t index, Tensor *to) {
  String zero = {0};
  Tensor zeros = {.type = to->type, .count = 1, .data = &zero};
  StridedCopy copy;
  copy_begin(&copy, from ? index : 0, 0);
  copy_add_axis(&copy, to->count, 0, 1);
  strided_copy(pool, &copy, from ? from : &zeros, to);
}

StridedCopy piece_out_of(const Tensor *whole, int axis, int64_t start, const Tensor *piece) {
  int64_t outer = dims_product(whole->dims, 0, axis), run = piece->count / outer;
  int64_t inner = dims_product(whole->dims, axis + 1, whole->rank);
  StridedCopy copy;
  copy_begin(&copy, start * inner, 0);
  copy_add_axis(&copy, outer, whole->dims[axis] * inner, run);
  copy_add_axis(&copy, run, 1, 1);
  return copy;
}

StridedCopy piece_into(const Tensor *piece, const Tensor *whole, int axis, int64_t start) {
  int64_t outer = dims_product(whole->dims, 0, axis), run = piece->count / outer;
  int64_t inner = dims_product(whole->dims, axis + 1, whole->rank);
  StridedCopy copy;
  copy_begin(&copy, 0, start * inner);
  copy_add_axis(&copy, outer, run, whole->dims[axis] * inner);
  copy_add_axis(&copy, run, 1, 1);
  return copy;
}

void copy_piece_out(Pool *pool, const Tensor *whole, int axis, int64_t start, Tensor *piece) {
  if (piece->count == 0) return;
  const StridedCopy copy = piece_out_of(whole, axis, start, piece);
  strided_copy(pool, &copy, whole, piece);
}

void copy_piece_in(Pool *pool, const Tensor *piece, Tensor *whole, int axis, int64_t start) {
  if (piece->count == 0) return;
  const StridedCopy copy = piece_into(piece, whole, axis, start);
  strided_copy(pool, &copy, piece, whole);
}

const Tensor *dense_input(RunContext *ctx, int index) {
  const Tensor *input = ctx->inputs[index];
  if (!ctx->strides || !ctx->strides[index]) return input;
  StridedCopy copy;
  copy_begin(&copy, 0, 0);
  for (int axis = 0; axis < input->rank; axis++)
    copy_add_source_axis(&copy, input->dims[axis], ctx->strides[index][axis]);
  Tensor *dense = tensor_new(ctx->scratch, input->type, input->rank, input->dims);
  strided_copy(ctx->pool, &copy, input, dense);
  return dense;
}

StridedCopy *plan_copy(InferContext *ctx, int64_t *strides) {
  if (ctx->analysis || ctx->deferred) return NULL;
  // An output that is empty, or so large that it will be refused, is never filled.
  int64_t count = fact_count(&ctx->outputs[0]).value;
  if (count <= 0 || count == INT64_MAX) return NULL;
  const Fact *input = ctx->inputs[0];
  int64_t stride = 1;
  for (int axis = input->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    stride *= input->dims[axis].value;
  }
  StridedCopy *copy = NEW_BUFFER(ctx->arena, StridedCopy, 1);
  copy_begin(copy, 0, 0);
  ctx->plan = copy;
  return copy;
}

Status run_planned_copy(RunContext *ctx, const void *state) {
  strided_copy(ctx->pool, ctx->plan, ctx->inputs[0], ctx->outputs[0]);
  return OK;
}

int describe_planned_copy(const RunContext *ctx, const void *state, CopyPart *parts) {
  if (ctx->plan) *parts = (CopyPart){.copy = *(const StridedCopy *)ctx->plan};
  return ctx->plan != NULL;
}
