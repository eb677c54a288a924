#include "kernels/matmul/f32/dot_products.h"

#include "base/integers.h"

enum { BLOCK_ROWS = 48, BLOCK_COLUMNS = 96, TASK_PRODUCTS = 1 << 15 };

static void multiply_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const DotProducts *job = context;
  int64_t across = ceil_div(job->columns, BLOCK_COLUMNS), size = dot_element_size(job->kind);
  for (int64_t index = begin; index < end; index++) {
    int64_t row = index / across * BLOCK_ROWS, column = index % across * BLOCK_COLUMNS;
    DotProducts block = *job;
    block.rows = min_i64(BLOCK_ROWS, job->rows - row);
    block.columns = min_i64(BLOCK_COLUMNS, job->columns - column);
    block.a = (const char *)job->a + row * job->a_stride * size;
    block.b = (const char *)job->b + column * job->b_stride * size;
    block.c = (char *)job->c + (row * job->c_stride + column) * size;
    dot_kernels()->multiply(&block);
  }
}

void dot_products(Pool *pool, const DotProducts *job) {
  int64_t block = min_i64(job->rows, BLOCK_ROWS) * min_i64(job->columns, BLOCK_COLUMNS);
  if (block == 0) return;
  pool_run_ranges(pool, ceil_div(job->rows, BLOCK_ROWS) * ceil_div(job->columns, BLOCK_COLUMNS),
                  ceil_div(TASK_PRODUCTS, saturating_mul(block, job->depth + 1)), multiply_blocks,
                  (void *)job);
}
