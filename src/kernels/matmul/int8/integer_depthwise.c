// Depthwise convolution of 8-bit images, in which each channel has rows of its own.
#include "kernels/matmul/int8/integer_product.h"

#include <string.h>

// A block's input and its sums stay in the first-level cache.
enum { BLOCK_ROWS = 64, BLOCK_COLUMNS = 64, BLOCK_BYTES = 16 << 10 };

typedef struct {
  const void **table;
  int32_t *sums;
} Workspace;

typedef struct {
  const IntegerProduct *product;
  ColumnTerms terms;
  int64_t block_rows;
  Workspace *workspaces;
  const int16_t *by_tap;
  uint8_t *padding;
} IntegerJob;

static void filter_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const IntegerJob *job = context;
  const IntegerProduct *product = job->product;
  const Workspace *space = &job->workspaces[worker];
  const int64_t channels = integer_format(product->weights)->groups;
  const ByteTaps taps = {(const uint8_t *const *)space->table,
                         integer_format(product->weights)->depth, product->format.is_signed};
  for (int64_t index = begin; index < end; index++) {
    SumBlock block = {space->sums, BLOCK_COLUMNS, index * job->block_rows};
    block.rows = min_i64(job->block_rows, product->rows - block.row);
    window_point(product->window, product->input, channels, job->padding, block.row, block.rows,
                 space->table);
    for (; block.column < channels; block.column += BLOCK_COLUMNS) {
      block.columns = min_i64(BLOCK_COLUMNS, channels - block.column);
      byte_kernels()->depthwise(&taps, (const int32_t *)job->by_tap, channels, &block);
      byte_kernels()->finish(&block, &job->terms, &product->result);
    }
  }
}

// Each channel has rows of its own, so the weights' zero points go into the weights.
static void centre_depthwise(Arena *scratch, IntegerJob *job) {
  const IntegerFormat *weights = integer_format(job->product->weights);
  int16_t *centred =
      NEW_ARRAY(scratch, int16_t, (weights->depth + 1) * weights->groups + 2L * COLUMN_SLACK);
  for (int64_t channel = 0; channel < weights->groups; channel++) {
    const int64_t zero = job->terms.zeros[channel];
    for (int64_t tap = 0; tap < weights->depth; tap++) {
      const int64_t at = tap_weight_index(tap, channel, weights->groups);
      centred[at] = (int16_t)(job->by_tap[at] - zero);
    }
    job->terms.offsets[channel] =
        (int32_t)(job->terms.offsets[channel] + zero * weights->depth * input_zero(job->product));
  }
  job->by_tap = centred;
  job->terms.zeros = NULL;
}

void filter_integer_depthwise(Pool *pool, Arena *scratch, const IntegerProduct *product) {
  IntegerJob *job =
      &(IntegerJob){product, .workspaces = NEW_ARRAY(scratch, Workspace, pool_size(pool))};
  const IntegerFormat *weights = integer_format(job->product->weights);
  job->terms = column_terms(scratch, job->product, 0);
  job->by_tap = product->weights->parts[INT8_BY_TAP];
  if (job->terms.zeros) centre_depthwise(scratch, job);
  job->padding = NEW_BUFFER(scratch, uint8_t, weights->groups);
  memset(job->padding, job->product->format.zero, weights->groups);
  job->block_rows = clamp_i64(BLOCK_BYTES / weights->groups, 1, BLOCK_ROWS);
  for (int worker = 0; worker < pool_size(pool); worker++)
    job->workspaces[worker] =
        (Workspace){.table = NEW_BUFFER(scratch, const void *, job->block_rows * weights->depth),
                    .sums = NEW_BUFFER(scratch, int32_t, job->block_rows * BLOCK_COLUMNS)};
  pool_run_ranges(pool, ceil_div(job->product->rows, job->block_rows), 1, filter_blocks, job);
}
