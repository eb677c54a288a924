#include "kernels/attention/gathered_product.h"

#include "kernels/image/window.h"

// A multiple of every set's tile and vector. More rows would need more columns each.
enum { BLOCK_ROWS = 48 };

typedef struct {
  const GatheredProduct *job;
  int64_t blocks, row_runs; // Of one matrix of indices, and of one of its rows
  IndexRun *runs;
  Interval *ranges; // The columns that each block picks from
  int64_t product_stride, pick_stride;
  float *buffers; // For each worker, a block's products and then its picks
} Plan;

static int64_t table_size(int64_t depth, int64_t columns) {
  return depth * round_up(columns, gemm_kernels()->panel_width);
}

Packed pack_tables(const Packer *packer, MatrixView first, int64_t count, int64_t depth,
                   int64_t columns) {
  const int64_t size = table_size(depth, columns);
  Packed packed = {0};
  float *panels = packed_part(packer, &packed, 0, saturating_mul(count, size), sizeof(float));
  for (int64_t index = 0; index < count; index++) {
    gemm_kernels()->pack(first, depth, columns, 1, panels + index * size,
                         depth * gemm_kernels()->panel_width);
    first.data = (const char *)first.data + depth * columns * sizeof(float);
  }
  return packed;
}

static void survey_block(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const GatheredProduct *job = plan->job;
  const int64_t top = index % plan->blocks * BLOCK_ROWS;
  const int64_t first = index / plan->blocks * job->rows + top;
  int64_t least = job->columns, most = 0;
  for (int64_t row = first; row < first + min_i64(BLOCK_ROWS, job->rows - top); row++)
    gathering_kernels()->survey(job->indices + row * job->picks, job->picks,
                                plan->runs + row * plan->row_runs, &least, &most);
  plan->ranges[index] = (Interval){least - least % gemm_kernels()->panel_width, most + 1};
}

static void compute_block(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const GatheredProduct *job = plan->job;
  const int64_t product = index / plan->blocks, matrix = product % job->index_count;
  const int64_t top = index % plan->blocks * BLOCK_ROWS,
                rows = min_i64(BLOCK_ROWS, job->rows - top);
  const Interval range = plan->ranges[matrix * plan->blocks + index % plan->blocks];
  float *products =
      plan->buffers + worker * BLOCK_ROWS * (plan->product_stride + plan->pick_stride);
  float *picks = products + BLOCK_ROWS * plan->product_stride;
  const float *table =
      job->tables + product % job->table_count * table_size(job->depth, job->columns);
  gemm_kernels()->multiply(
      &(GemmBlock){.rows = rows,
                   .columns = round_up(range.end - range.begin, gemm_kernels()->lanes),
                   .depth = job->depth,
                   .a = job->a + product * job->a_stride + top * job->a_row_stride,
                   .a_stride = job->a_row_stride,
                   .b = table + range.begin * job->depth,
                   .b_panel_stride = job->depth * gemm_kernels()->panel_width,
                   .b_next = table,
                   .c = products,
                   .c_stride = plan->product_stride});
  for (int64_t i = 0, row = matrix * job->rows + top; i < rows; i++, row++)
    gathering_kernels()->pick(products + i * plan->product_stride, range.begin,
                              job->indices + row * job->picks, plan->runs + row * plan->row_runs,
                              job->picks, picks + i * plan->pick_stride);
  gathering_kernels()->finish(job, picks, plan->pick_stride, rows,
                              product * job->rows * job->picks +
                                  top * (job->transposed ? 1 : job->picks));
}

void multiply_and_gather(Pool *pool, Arena *scratch, const GatheredProduct *job) {
  // Rows lie an odd number of cache lines apart, and so fall into different sets.
  Plan plan = {.job = job,
               .blocks = ceil_div(job->rows, BLOCK_ROWS),
               .row_runs = ceil_div(job->picks, gathering_kernels()->lanes),
               .product_stride = round_up(job->columns, 16) | 16,
               .pick_stride = round_up(job->picks, 16) | 16};
  plan.runs = NEW_BUFFER(scratch, IndexRun, (job->index_count * job->rows * plan.row_runs));
  plan.ranges = NEW_BUFFER(scratch, Interval, (job->index_count * plan.blocks));
  plan.buffers = NEW_BUFFER(
      scratch, float, (pool_size(pool) * BLOCK_ROWS * (plan.product_stride + plan.pick_stride)));
  pool_run(pool, job->index_count * plan.blocks, survey_block, &plan);
  pool_run(pool, job->count * plan.blocks, compute_block, &plan);
}
