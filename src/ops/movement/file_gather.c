// The internal operator FileGather(indices, table): rows of a large constant matrix, which each run
// reads from the model's data file. Where the file cannot be relied on, the table is in memory.
#include <stdatomic.h>

#include "ops/movement/gather.h"
#include "ops/movement/operands.h"
#include "platform/file_range.h"

enum { INDICES, TABLE };
enum { TASK_ROWS = 16 };

typedef struct {
  const FileRange *table; // Or NULL
} FileGather;

static Status infer(InferContext *ctx, const void *state) {
  const Fact *indices = ctx->inputs[INDICES], *table = ctx->inputs[TABLE];
  TRY(require_rank(ctx, INDICES, 0, MAX_RANK - 1));
  Dim *dims = infer_output(ctx, 0, table->type, indices->rank + 1)->dims;
  for (int axis = 0; axis < indices->rank; axis++)
    dims[axis] = indices->dims[axis];
  dims[indices->rank] = table->dims[1];
  return OK;
}

static Status prepare(PrepareContext *ctx, void *state) {
  FileGather *op = state;
  const Tensor *table = prepare_constant(ctx, TABLE);
  op->table = file_range_open(ctx->arena, (Bytes){table->data, tensor_bytes(table)});
  if (op->table) ctx->consumed |= INPUT_BIT(TABLE);
  return OK;
}

typedef struct {
  const FileRange *table;
  const int64_t *indices;
  char *rows;
  int64_t row_bytes;
  atomic_bool has_failed;
} Job;

static void read_rows(void *context, int64_t begin, int64_t end, int worker) {
  Job *job = context;
  const int64_t bytes = job->row_bytes;
  for (int64_t i = begin; i < end && !job->has_failed; i++)
    if (!file_range_read(job->table, job->indices[i] * bytes, job->rows + i * bytes, bytes))
      job->has_failed = true;
}

static Status run(RunContext *ctx, const void *state) {
  const Tensor *table = ctx->inputs[TABLE];
  const int64_t count = ctx->inputs[INDICES]->count;
  Job job = {.table = ((const FileGather *)state)->table,
             .rows = ctx->outputs[0]->data,
             .row_bytes = type_bytes(table->type, table->dims[1])};
  TRY(resolve_indices(ctx->scratch, ctx->inputs[INDICES], table->dims, 1, &job.indices));
  if (!job.table) {
    gather_blocks(ctx->pool, table, 1, table->dims[0], table->dims[1], job.indices, count,
                  ctx->outputs[0]);
    return OK;
  }
  pool_run_ranges(ctx->pool, count, TASK_ROWS, read_rows, &job);
  return file_range_check(job.table, job.has_failed);
}

static void lanes(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[INDICES]->rank; axis++)
    lane_through(lanes, axis);
}

const Operator file_gather_operators[] = {
    {"FileGather", DOMAIN_INTERNAL, .min_inputs = 2, .types = TYPES_INDEX,
     .state_size = sizeof(FileGather), .infer = infer, .prepare = prepare, .run = run,
     .lanes = lanes},
    {0},
};
